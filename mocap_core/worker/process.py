"""The worker process, which runs one task for a client that must stay responsive.

The client writes `REQUEST_FILE` into a temporary directory, and then one byte to the worker's standard input. The
request's task is a "module:function" in `tasks`. A worker that starts before that prewarms the imports of a re-solve.

The worker appends JSON lines to `EVENTS_FILE`: any number of `{"stage", "fraction"}`, then `{"notes"}` or `{"error"}`.
The task's output is `OUTPUT_STEM` with the request's suffix. Log records go to standard error, which the client stores.
An error has `"logged": true` if its traceback was written there too.

The client keeps the worker's standard input open. The worker exits at end of file, which occurs however the client
terminates.
"""

import json
import logging
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import LimbwiseError
from .debug_log import log_to_stderr
from .failure_report import describe_failure
from .loading import import_entry_point

_logger = logging.getLogger(__name__)

REQUEST_FILE = "request.json"
EVENTS_FILE = "events.jsonl"
OUTPUT_STEM = "output"
# The cameras of a calibration, as a take file with no views, which a client can read and write with NumPy alone.
CAMERAS_FILE = "cameras.npz"
EXIT_CANNOT_WRITE = 74  # the exit status of a worker that cannot write to `EVENTS_FILE`
_BOOTSTRAP_CODE = (
    "import sys; sys.path[:0] = sys.argv[2:]; from mocap_core.worker.process import main; main(sys.argv[1])"
)


def build_command(directory: Path, library_directories: Sequence[str] = ()) -> list[str]:
    """Return the command line of a worker in `directory`, with `library_directories` prepended to its path."""
    package_parent = Path(__file__).resolve().parents[2]
    interpreter = [sys.executable, "-I", "-X", "utf8", "-X", "faulthandler"]
    return [*interpreter, "-c", _BOOTSTRAP_CODE, str(directory), str(package_parent), *library_directories]


def main(directory_name: str) -> None:
    """Run the request in the directory `directory_name`, and exit the process."""
    directory = Path(directory_name)
    with (directory / EVENTS_FILE).open("a", encoding="ascii") as events, log_to_stderr():
        request_ready = _start_client_monitor(directory)
        if not (directory / REQUEST_FILE).exists():
            with suppress(Exception):  # the task imports the same libraries, and reports the failure
                import_entry_point("tasks.review").prewarm_correction()
        request_ready.wait()
        request = json.loads((directory / REQUEST_FILE).read_text("ascii"))

        def emit_event(**event: Any) -> None:
            try:
                print(json.dumps(event), file=events, flush=True)
            except OSError:
                os._exit(EXIT_CANNOT_WRITE)

        def emit_progress(stage: str, fraction: float) -> None:
            emit_event(stage=stage, fraction=float(fraction))

        try:
            _logger.debug("Running task %s", request["task"])
            output = directory / (OUTPUT_STEM + request["suffix"])
            task = import_entry_point(f"tasks.{request['task']}", request["arguments"])
            emit_event(notes=task(output, emit_progress, **request["arguments"]))
        except LimbwiseError as error:
            emit_event(error=str(error))
        except Exception as error:
            with suppress(OSError):
                print(traceback.format_exc(), file=sys.stderr, flush=True)
            emit_event(error=describe_failure(error), logged=True)
    os._exit(0)  # skips the slow teardown of SciPy and OpenCV


def _start_client_monitor(directory: Path) -> threading.Event:
    """Start a thread that exits this process when the client does. Return an event that signals the request."""
    # On Windows, loading a DLL hangs while a thread reads descriptor 0, so the pipe is moved to another descriptor.
    pipe_descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    request_ready = threading.Event()

    def read_until_closed() -> None:
        while os.read(pipe_descriptor, 1):
            request_ready.set()
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=read_until_closed, daemon=True).start()
    return request_ready
