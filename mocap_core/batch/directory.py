"""Capturing every take in a directory."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import OutputError, SettingsError
from ..formats.motion_files import MOTION_WRITERS
from ..formats.take_file import read_performer
from ..pipeline.outputs import check_face_enabled
from ..progress import Progress, ignore_progress
from ..settings import SETTING_SPECS, Settings
from .cluster import run_on_cluster
from .discovery import find_takes
from .job import BatchJob, run_job
from .manifest import ManifestEntry, lock_output_directory, publish_files
from .report import TABLE_FILE, BatchReport, BatchRow


def capture_folder(
    folder: Path | str,
    output: Path | str,
    *,
    format: str = "bvh",
    calibration: Path | str | None = None,
    performer: Path | str | None = None,
    previews: bool = False,
    blendshapes: bool = False,
    again: bool = False,
    cluster: Any = None,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> BatchReport:
    """Capture each video and each subdirectory of `folder` into `output`. Keywords are the fields of `Settings`.

    A failed take becomes a row of the report. An up-to-date take is skipped unless `again` is set. Files that a batch
    did not write are never replaced. `cluster` is a Dask scheduler address, cluster or client that runs the takes.
    Raises a `LimbwiseError` only for errors that affect every take.
    """
    output = Path(output).absolute()
    suffix = f".{format.lower()}"
    if suffix not in MOTION_WRITERS:
        raise SettingsError(f"Format must be one of {', '.join(key[1:] for key in MOTION_WRITERS)}, not {format!r}.")
    model_paths = {
        name: Path(path).absolute()
        for name, path in settings.items()
        if name in SETTING_SPECS and SETTING_SPECS[name].path and path
    }
    if missing_paths := [path for path in model_paths.values() if not path.is_file()]:
        raise SettingsError(f"{missing_paths[0]} does not exist. Check the path.")
    settings |= {name: str(path) for name, path in model_paths.items()}
    validated_settings = Settings(**settings)
    if blendshapes:
        check_face_enabled(validated_settings)
    performer_path = Path(performer).absolute() if performer else None
    if performer_path:
        read_performer(performer_path)  # validates the file before any take is captured
    sources, remarks = find_takes(Path(folder).absolute(), Path(calibration).absolute() if calibration else None)
    jobs = [
        BatchJob(source, output, validated_settings, suffix, performer_path, previews, again, blendshapes)
        for source in sources
    ]
    with lock_output_directory(output):
        rows = _run_locally(jobs, progress) if cluster is None else run_on_cluster(jobs, cluster, progress)
        return _save_table(BatchReport(str(output), tuple(rows), tuple(remarks)))


def _run_locally(jobs: list[BatchJob], progress: Progress) -> list[BatchRow]:
    def run_indexed_job(index: int, job: BatchJob) -> BatchRow:
        title = f"{job.source.name} ({index + 1} of {len(jobs)})"
        progress(title, index / len(jobs))
        return run_job(job, lambda stage, fraction: progress(f"{title}: {stage}", (index + fraction) / len(jobs)))

    return [run_indexed_job(index, job) for index, job in enumerate(jobs)]


def _save_table(report: BatchReport) -> BatchReport:
    """Write the quality table. If that fails, return `report` with a remark instead of raising."""
    try:
        with tempfile.TemporaryDirectory(prefix="limbwise-") as directory:
            report.write_table(table_path := Path(directory, TABLE_FILE))
            # The entry name cannot collide with a take's, since hidden files are not takes.
            publish_files(Path(report.output_directory), ".table", [table_path], ManifestEntry({}))
    except (OutputError, OSError) as error:
        return replace(report, remarks=(*report.remarks, f"The table was not saved. {error}"))
    return report
