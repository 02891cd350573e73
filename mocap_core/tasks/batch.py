"""A complete batch for Blender, and the single takes of a batch.

For a single take, `output` is a directory, and `files` maps "motion", "take", "preview" and "blendshapes" to
filenames in it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..progress import Progress
from ..worker.loading import import_entry_point


def capture_takes(output: Path, progress: Progress, takes: str, results: str, **options: Any) -> Sequence[str]:
    """Capture the directory `takes` into the directory `results`, and write the batch report to `output`."""
    # Deferred: the workers of single takes start sooner without it.
    from ..batch.directory import capture_folder
    from ..batch.report import REPORT_FORMAT

    report = capture_folder(takes, results, progress=progress, **options)
    REPORT_FORMAT.write_record(output, report)
    return report.summary


def capture(output: Path, progress: Progress, files: Mapping[str, str], **options: Any) -> Sequence[str]:
    """Capture one take of a batch."""
    paths = _prepare_output_paths(output, files)
    import_entry_point("api.capture:capture", options)(
        output=paths.pop("motion"), progress=progress, **paths, **options
    )
    return ()


def solve(output: Path, progress: Progress, files: Mapping[str, str], **options: Any) -> Sequence[str]:
    """Re-solve one take of a batch from its stored detections."""
    paths = _prepare_output_paths(output, files)
    motion_path, take_path = paths.pop("motion"), paths.pop("take")
    import_entry_point("api.capture:solve")(
        output=motion_path, save_as=take_path, progress=progress, **paths, **options
    )
    return ()


def _prepare_output_paths(output: Path, files: Mapping[str, str]) -> dict[str, Path]:
    output.mkdir()
    return {file_type: output / filename for file_type, filename in files.items() if filename}
