"""Tasks that apply the client's corrections, and that transcode footage for review.

`changes` holds the keyword arguments of `_read_edited_take`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..api.review import update_result
from ..formats.take_file import read_take, write_take
from ..lifting.model_file import load_general_lifter
from ..numerics.parallel import limit_blas_threads
from ..progress import Progress
from ..take import Correction, Take
from ..take.corrections import add_corrections, remove_correction_groups


def correct(output: Path, progress: Progress, take: str, changes: Mapping[str, Any]) -> Sequence[str]:
    """Apply `changes` to the file `take`, and refit only the intervals whose corrections changed."""
    write_take(output, solved_take := update_result(_read_edited_take(take, **changes), progress))
    return solved_take.result.notes if solved_take.result else ()


def prewarm_correction() -> None:
    """Do the first-use work of `correct` while the worker is idle."""
    with limit_blas_threads():  # scans the loaded libraries
        load_general_lifter()


def solve(output: Path, progress: Progress, take: str, changes: Mapping[str, Any], **settings: Any) -> Sequence[str]:
    """Apply `changes` to the file `take`, and re-solve all of it with `settings`."""
    from . import capture  # deferred: `correct` starts sooner without it

    write_take(output, _read_edited_take(take, **changes))
    return capture.solve(output, progress, str(output), **settings)


def capture_again(
    output: Path, progress: Progress, take: str, changes: Mapping[str, Any], footage: list[str], **settings: Any
) -> Sequence[str]:
    """Capture `footage`, inheriting the edits of `take` for the views that have the same content."""
    from . import capture  # deferred: `correct` starts sooner without it

    previous_path = output.with_name("previous.take")
    write_take(previous_path, _read_edited_take(take, **changes))
    messages = capture.capture(output, progress, footage, previous_take=previous_path, **settings)
    return [message.replace(str(previous_path), take) for message in messages]


def write_proxy(output: Path, progress: Progress, video: str, **arguments: Any) -> Sequence[str]:
    """Write the proxy `video`. `output` receives the source time of each frame in seconds, and the image size."""
    from ..footage.proxy import transcode_proxy  # deferred: `correct` starts sooner without PyAV

    times, size = transcode_proxy(Path(video), progress=progress, **arguments)
    np.savez(output, times=times, size=size)
    return ()


def _read_edited_take(
    path: str,
    sources: Sequence[str] = (),
    add: Sequence[Sequence[Any]] = (),
    remove: Sequence[int] = (),
    clear: bool = False,
) -> Take:
    """Read a take, set its views' footage paths to `sources` if given, and then remove and add corrections."""
    take = read_take(Path(path))
    if sources:
        take = replace(take, views=tuple(replace(view, source=source) for view, source in zip(take.views, sources)))
    take = replace(take, corrections=()) if clear else remove_correction_groups(take, remove)
    return add_corrections(take, (Correction(*values) for values in add))
