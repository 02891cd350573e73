"""Helpers that declare subcommands and their options."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeAlias

from ..settings import get_setting_specs

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Subparsers,
    name: str,
    entry_point: str,
    description: str,
    output_metavar: str = "",
    *,
    other_output: str = "",
) -> argparse.ArgumentParser:
    """Add a subcommand that calls `entry_point`, a "module:function" of the package, with its options as keywords.

    The function also receives `progress` if it has that parameter. The `notes` of its return value are printed. A
    non-empty `output_metavar` adds a required `-o` option, which may be omitted if the option `other_output` is given.
    """
    parser = commands.add_parser(name, help=description, description=description, argument_default=argparse.SUPPRESS)
    if output_metavar:
        parser.add_argument("-o", "--output", required=not other_output, metavar=output_metavar)
    if other_output:

        def check_outputs(arguments: Mapping[str, Any]) -> None:
            if not {"output", other_output} & arguments.keys():
                parser.error(f"one of the arguments -o/--output --{other_output} is required")

        parser.set_defaults(check_outputs=check_outputs)
    parser.add_argument("--verbose", action="store_true", help="Print debug messages to standard error")
    parser.set_defaults(function=entry_point)
    return parser


def add_settings(
    parser: argparse.ArgumentParser, settings_class: Any, stages: Sequence[str] = ("detect", "solve")
) -> None:
    """Add an option for each field of the dataclass `settings_class` that belongs to one of `stages`."""
    group = parser.add_argument_group("settings")
    for field, spec in zip(fields(settings_class), get_setting_specs(settings_class).values()):
        if spec.applies_to(stages):
            flag = f"--{field.name.replace('_', '-')}"
            help_text = spec.help.replace("%", "%%")
            default_text = f" (default: {field.default})" if field.default and "detect" in stages else ""
            if spec.choices:
                choices_text = "; ".join(f"{value}: {meaning}" for value, meaning in spec.choices.items())
                group.add_argument(flag, choices=list(spec.choices), help=f"{help_text}{default_text}. {choices_text}")
            elif spec.limits:
                value_type = int if type(field.default) is int else float
                group.add_argument(
                    flag, type=value_type, metavar=spec.unit.upper() or "N", help=help_text + default_text
                )
            elif spec.path:
                group.add_argument(flag, metavar="FILE", help=help_text)
            elif isinstance(field.default, bool):
                group.add_argument(flag, action=argparse.BooleanOptionalAction, help=help_text + default_text)
