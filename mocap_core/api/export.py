"""Writing a take's stored motion to a file, trimmed, mirrored or looped, without solving again."""

from dataclasses import replace
from pathlib import Path

from ..errors import SettingsError, TakeError
from ..formats.take_file import read_take
from ..pipeline.outputs import OutputPaths
from ..progress import ignore_progress
from ..retarget import cycles
from ..retarget.editing import trim_motion
from ..retarget.motion_export import edit_motion
from ..retarget.retargeting import select_motion
from ..retarget.settings import RetargetingSettings
from ..take import Result


def export(
    take: Path | str,
    output: Path | str,
    *,
    start: float = 0.0,
    end: float | None = None,
    mirror: bool = False,
    loop: bool = False,
    find_loop: bool = False,
    symmetric: bool = False,
) -> Result:
    """Write the motion of the take file `take` to `output`, a BVH, TRC or CSV file. The take is not modified.

    `start` and `end` are in seconds of the footage. `loop` makes that range one straight cycle, and `find_loop` first
    narrows it to the best whole stride. `symmetric` makes the cycle's halves mirror images. With several performers,
    `output` is numbered, the first determines the stride, and all stay where they were filmed.
    Returns the edited motions, with messages for the user in `notes`. Raises a `LimbwiseError` on failure.
    """
    settings = RetargetingSettings(start=start, end=end, mirror=mirror, loop=loop or find_loop, symmetric=symmetric)
    if symmetric and not settings.loop:
        raise SettingsError("Only a loop can be symmetric. Add --loop or --find-loop.")
    stored = read_take(Path(take))
    if stored.result is None:
        raise TakeError(f"{take} has no result. Solve it first.")
    outputs = OutputPaths(Path(output), None, None, None, None)
    outputs.check_paths(stored, [Path(take), *(Path(view.source) for view in stored.views)], None)
    motions = stored.result.motions
    messages = []
    if find_loop:
        start, end = cycles.find_loop(trim_motion(motions[0], start, end))
        settings = replace(settings, start=start, end=end)
        messages.append(f"The loop runs from {start:.3f} s to {end:.3f} s.")
    elif loop:
        messages += cycles.check_loop(select_motion(motions[0], settings))
    settings = replace(settings, placement="filmed" if len(motions) > 1 else "origin")
    result = Result(tuple(edit_motion(motion, settings) for motion in motions), stored.result.cameras)
    messages += outputs.write_files(replace(stored, result=result), ignore_progress)
    return replace(result, notes=tuple(messages))
