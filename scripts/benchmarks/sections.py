"""Print benchmark tables, one section at a time.

Renders and detections are cached in WORK, and solved again on each run. After a change to a detector, delete the takes
and the .npy files there.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name

from .workspace import Workspace

# By section: its "module:function" in this package, which is imported only when the section runs.
SUITE_SECTIONS = {
    "accuracy": "accuracy:report_accuracy",
    "turns": "accuracy:report_rotation_errors",
    "postures": "postures:report_postures",
    "cameras": "cameras:report_multiview_faults",
    "files": "files:report_encodings",
    "interfaces": "interfaces:report_interface_times",
    "lengths": "lengths:report_long_footage",
    "people": "people:report_multiple_people",
    "phones": "phones:report_phones",
    "physics": "physics:report_physics",
    "smoothing": "smoothing:report_smoothing",
    "speed": "speed:report_speed",
}
TRAINING_SECTIONS = {
    "smoothing": "thesis:report_smoothing",
    "lifting": "thesis:report_lifting",
    "lifters": "training:report_lifters",
    "character": "training:report_character_detector",
}
_SLOW_SECTIONS = ("interfaces", "lengths", "physics")  # run only when named


def run_suites_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the tables of docs/development/benchmarks.md."""
    _add_arguments(parser, SUITE_SECTIONS)
    parser.add_argument("--mediapipe", type=Path, help="a Python with mediapipe 0.10.21, to time beside Limbwise")
    arguments = parser.parse_args(argv)
    _run_sections(SUITE_SECTIONS, arguments.only, Workspace(arguments.shared, arguments.work, arguments.mediapipe))


def run_training_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the tables of docs/development/thesis.md, and those of user-trained models."""
    _add_arguments(parser, TRAINING_SECTIONS)
    arguments = parser.parse_args(argv)
    _run_sections(TRAINING_SECTIONS, arguments.only, Workspace(arguments.shared, arguments.work.resolve(), None))


def _add_arguments(parser: argparse.ArgumentParser, sections: Mapping[str, str]) -> None:
    parser.add_argument("shared", type=Path, help="holds bench, footage, motion and characters")
    parser.add_argument("work", type=Path)
    default_sections = [name for name in sections if name not in _SLOW_SECTIONS]
    parser.add_argument("--only", nargs="+", choices=sections, default=default_sections)


def _run_sections(sections: Mapping[str, str], names: Sequence[str], workspace: Workspace) -> None:
    workspace.work_directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"## {name}\n", flush=True)
        resolve_name(f"benchmarks.{sections[name]}")(workspace)
