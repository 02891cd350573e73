"""The `limbwise` command. Each module declares a group of subcommands without importing heavy dependencies."""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from inspect import signature
from pkgutil import resolve_name

from ..errors import EXPECTED_ERRORS, format_error_message
from ..progress import Progress
from ..worker.debug_log import log_to_stderr
from ..worker.failure_report import report_failure
from ..worker.loading import import_entry_point
from . import batch, boards, capture, export, review, training

_COMMAND_MODULES = (capture, review, export, batch, boards, training)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands."""
    parser = argparse.ArgumentParser(
        prog="limbwise", description="Markerless motion capture from one or several cameras."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        module.add_commands(commands)
    return parser


@contextmanager
def _open_progress_bar() -> Iterator[Progress]:
    from tqdm import tqdm  # deferred: it would double the start-up time of --help

    tqdm.set_lock(threading.RLock())  # The default multiprocessing lock starts a resource tracker process.
    bar_format = "{desc} {percentage:3.0f}% |{bar}| {remaining} left"
    with tqdm(total=1.0, bar_format=bar_format, leave=False, disable=None, smoothing=0, miniters=0) as bar:

        def update_bar(stage: str, fraction: float) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(fraction - bar.n)

        yield update_bar


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command `argv`, by default `sys.argv[1:]`, and return its exit status."""
    arguments = vars(build_parser().parse_args(argv))
    if check_outputs := arguments.pop("check_outputs", None):
        check_outputs(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are deleted
    debug_logging = log_to_stderr() if arguments.pop("verbose", False) else nullcontext()
    try:
        with debug_logging, _open_progress_bar() as progress:
            entry_point = arguments.pop("function")
            # `import_entry_point` freezes the garbage collector, which makes an embedding Blender hang at exit.
            function = (
                import_entry_point(entry_point, arguments)
                if argv is None
                else resolve_name(f"mocap_core.{entry_point}")
            )
            if "progress" in signature(function).parameters:
                arguments["progress"] = progress
            outcome = function(**arguments)
    except EXPECTED_ERRORS as error:
        print(f"limbwise: {format_error_message(error)}", file=sys.stderr)
        return 1
    except Exception as error:
        print(f"limbwise: {report_failure(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("limbwise: Cancelled.", file=sys.stderr)
        return 130
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe's code page cannot encode every filename
    try:
        for note in getattr(getattr(outcome, "result", outcome), "notes", ()):
            print(note, flush=True)
    # The reader closed the pipe, as `head` does. Redirect stdout, or Python's flush at exit would fail too.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return getattr(outcome, "exit_status", 0)
