"""One take of a batch: checking whether it is up to date, and processing it in a separate process.

A decoder crash or an out-of-memory error therefore affects only that take.
"""

import logging
import re
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import EXPECTED_ERRORS, TakeError, format_error_message
from ..footage.fingerprint import compute_fingerprint, matches_fingerprint
from ..formats.calibration import list_calibration_files
from ..formats.keypoints import is_keypoint_source
from ..formats.motion_files import get_motion_paths
from ..formats.take_file import is_take, read_performer, read_take
from ..pipeline.backups import back_up_take, rename_stale_files
from ..progress import Progress, ignore_progress
from ..review.uncertainty import summarize_errors
from ..settings import SETTING_SPECS, Settings
from ..skeleton.humanoid import BONES
from ..take import Result
from ..worker.client import WorkerClient, WorkerRequest
from .discovery import TakeSource
from .manifest import (
    BLENDSHAPES_SUFFIX,
    PREVIEW_SUFFIX,
    ManifestEntry,
    check_outputs_replaceable,
    compute_file_digest,
    compute_json_digest,
    is_unmodified_output,
    publish_files,
    read_entry,
    write_entry,
)
from .report import BatchRow

_logger = logging.getLogger(__name__)

# A wrist or an ankle is visible if its forearm or shin is.
_DISTAL_LIMB_INDICES = [BONES.index(f"{side}Lower{limb}") for limb in ("Arm", "Leg") for side in ("Left", "Right")]


@dataclass(frozen=True)
class BatchJob:
    """The inputs and options for one take. All paths are absolute."""

    source: TakeSource
    output_directory: Path
    settings: Settings
    suffix: str  # of the motion file
    performer: Path | None
    preview: bool
    again: bool
    blendshapes: bool = False


def run_job(job: BatchJob, progress: Progress = ignore_progress) -> BatchRow:
    """Process one take and return its report row. An expected error gives a row with the status "failed"."""
    if job.source.error_message:
        return BatchRow(job.source.name, "failed", (job.source.error_message,))
    try:
        return _process_take(job, progress)
    except EXPECTED_ERRORS as error:
        return BatchRow(job.source.name, "failed", (format_error_message(error),))


def _process_take(job: BatchJob, progress: Progress) -> BatchRow:
    name = job.source.name
    directory = job.output_directory
    take_path = job.output_directory / f"{job.source.name}.take"
    fingerprints = [compute_fingerprint(path) for path in job.source.footage]
    detection_key, result_key = _compute_cache_keys(
        job, [[path.name, value] for path, value in zip(job.source.footage, fingerprints)]
    )
    previous_entry = _upgrade_entry(job, read_entry(directory, name), detection_key, result_key)
    # The user may have corrected the take file in place. It is then an input, whose edits the next result inherits.
    is_edited = (
        take_path.name in previous_entry.files
        and is_take(take_path)
        and not is_unmodified_output(directory, previous_entry, take_path.name)
    )
    if is_edited:
        previous_entry = replace(
            previous_entry, files={**previous_entry.files, take_path.name: [compute_file_digest(take_path)]}
        )
    has_all_files = all((directory / filename).exists() for filename in previous_entry.current)
    if (
        previous_entry.solved == result_key
        and previous_entry.quality
        and has_all_files
        and not job.again
        and not is_edited
    ):
        _logger.debug("Skipping %s: its outputs are up to date", name)
        return replace(previous_entry.quality, status="skipped")
    preview = name + PREVIEW_SUFFIX if job.preview and not all(map(is_keypoint_source, job.source.footage)) else ""
    files = {"motion": name + job.suffix, "take": take_path.name, "preview": preview}
    files["blendshapes"] = name + BLENDSHAPES_SUFFIX if job.blendshapes else ""
    numbered_paths = [Path(files[file_type]) for file_type in ("motion", "blendshapes") if files[file_type]]
    expected_files = [str(path) for base in numbered_paths for path in get_motion_paths(base, job.settings.people)]
    expected_files += [files["take"], preview]
    # fail before the slow detection stage
    check_outputs_replaceable(directory, previous_entry, list(filter(None, expected_files)))
    is_reusable = (
        previous_entry.detected == detection_key and not job.again and _is_take_reusable(job, take_path, fingerprints)
    )
    _logger.debug("Processing %s: reusable detections=%s, edited take=%s", name, is_reusable, is_edited)
    request = _build_request(job, files, is_reusable, has_new_settings=previous_entry.solved != result_key)
    with closing(WorkerClient(request, list(filter(None, sys.path)))) as worker:
        worker.wait_for_result(progress)
        take = read_take(worker.output_path / files["take"])
        temporary_paths = sorted(worker.output_path.iterdir())
        row = _add_quality_metrics(BatchRow(name, "re-solved" if is_reusable else "captured"), take.result)
        messages = [] if is_reusable else back_up_take(take_path, take, is_modified=is_edited)
        publish_files(
            directory, name, temporary_paths, ManifestEntry({}, detection_key, result_key, row), previous_entry
        )
    messages += _handle_stale_files(job, previous_entry, [path.name for path in temporary_paths])
    return replace(row, messages=tuple(messages))


def _build_request(job: BatchJob, files: dict[str, str], is_reusable: bool, *, has_new_settings: bool) -> WorkerRequest:
    """Build the worker request. Without new settings a re-solve keeps the take's, which the user may have changed."""
    take_path = str(job.output_directory / files["take"])
    stages = ["solve"] if is_reusable else ["detect", "solve"]
    settings = {key: value for key, value in asdict(job.settings).items() if SETTING_SPECS[key].stage in stages}
    settings["performer"] = str(job.performer or "")
    if is_reusable:
        arguments = {"files": files, "take": take_path}
        if not has_new_settings:  # only the model paths are sent, since the files may have moved
            settings = {
                key: value
                for key, value in settings.items()
                if key in SETTING_SPECS and SETTING_SPECS[key].path and value
            }
        return WorkerRequest("batch:solve", arguments | settings, suffix="")
    inputs = {"footage": list(map(str, job.source.footage)), "calibration": str(job.source.calibration or "")}
    return WorkerRequest("batch:capture", {"files": files, "previous_take": take_path, **inputs, **settings}, suffix="")


def _is_take_reusable(job: BatchJob, take_path: Path, fingerprints: Sequence[str]) -> bool:
    """Return whether the stored take can be re-solved. A preview requires the footage at its stored path."""
    with suppress(TakeError):
        views = read_take(take_path).views
        return len(views) == len(fingerprints) and all(
            view.fingerprint in (None, fingerprint)
            and (not job.preview or matches_fingerprint(Path(view.source), fingerprint))
            for view, fingerprint in zip(views, fingerprints)
        )
    return False


def _handle_stale_files(job: BatchJob, previous_entry: ManifestEntry, current_files: Sequence[str]) -> list[str]:
    """Rename the motions of performers that the take no longer has, and report the other files of the last run."""
    pattern = re.compile(rf"{re.escape(job.source.name)}(_\d+)?{re.escape(job.suffix)}")
    stale_files = [
        filename
        for filename in previous_entry.files
        if filename not in current_files and (job.output_directory / filename).is_file()
    ]
    # A renamed NAME_2.bvh may since have been written again, by the take NAME_2.
    motion_files = [filename for filename in stale_files if pattern.fullmatch(filename)]
    motion_files = [
        filename
        for filename in motion_files
        if filename in previous_entry.current or is_unmodified_output(job.output_directory, previous_entry, filename)
    ]
    other_files = [
        filename for filename in stale_files if filename not in motion_files and filename in previous_entry.current
    ]
    return [
        *rename_stale_files(job.output_directory / filename for filename in motion_files),
        *(f"{filename} is from an earlier run, and was not updated." for filename in other_files),
    ]


def _upgrade_entry(job: BatchJob, entry: ManifestEntry, detection_key: str, result_key: str) -> ManifestEntry:
    """Release 0.2 identified footage by size and modification time. Such an entry gets the current digests."""
    if not entry.detected or entry.detected == detection_key:
        return entry
    footage = [
        [file_path.name, file_path.stat().st_size, file_path.stat().st_mtime_ns]
        for path in job.source.footage
        for file_path in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])
    ]
    legacy_detection_key, legacy_result_key = _compute_cache_keys(job, footage)
    if entry.detected != legacy_detection_key:
        return entry
    if entry.solved != legacy_result_key:
        return replace(entry, detected=detection_key)
    write_entry(
        job.output_directory, job.source.name, upgraded := replace(entry, detected=detection_key, solved=result_key)
    )
    return upgraded


def _compute_cache_keys(job: BatchJob, footage: Sequence[Any]) -> tuple[str, str]:
    """Return digests of the inputs of detection, and of the inputs of the results. Neither depends on any path.

    `footage` identifies the footage, as JSON values. Settings with default values are omitted, so that a release that
    adds a setting does not invalidate every take.
    """

    def normalize_value(key: str, value: Any) -> str | float:
        if SETTING_SPECS[key].path:
            return compute_file_digest(Path(value))
        return value if isinstance(value, str) else float(value)

    def get_changed_settings(stage: str) -> dict[str, Any]:
        return {
            key: normalize_value(key, value)
            for key, value in asdict(job.settings).items()
            if SETTING_SPECS[key].stage == stage and value != getattr(Settings(), key)
        }

    calibration_digests = (
        [compute_file_digest(path) for path in list_calibration_files(job.source.calibration)]
        if job.source.calibration
        else []
    )
    detection_key = compute_json_digest([footage, calibration_digests, get_changed_settings("detect")])
    # The bone offsets are hashed instead of the file, since this batch may re-solve the performer's take.
    performer_offsets = job.performer and read_performer(job.performer).offsets.round(6).tolist()
    result_inputs = [detection_key, get_changed_settings("solve"), performer_offsets, job.suffix, job.preview]
    if job.blendshapes:  # omitted otherwise, so that the digests of earlier releases stay valid
        result_inputs.append("blendshapes")
    return detection_key, compute_json_digest(result_inputs)


def _add_quality_metrics(row: BatchRow, result: Result | None) -> BatchRow:
    assert result is not None  # the worker has just solved the take
    motions = result.motions
    camera_count = sum(camera is not None for camera in result.cameras)
    is_visible = np.concatenate([motion.seen[:, _DISTAL_LIMB_INDICES] for motion in motions])
    row = replace(row, notes=result.notes, cameras=camera_count, people=len(motions))
    row = replace(row, seconds=len(motions[0].time) / motions[0].fps, seen_pct=100 * float(is_visible.mean()))
    summaries = [summarize_errors(result, person) for person in {state.person for state in result.bases}]
    if not (medians_m := [summary.median_m for summary in summaries if np.isfinite(summary.median_m)]):
        return row
    worst = max(summaries, key=lambda summary: summary.max_m)
    return replace(row, error_cm=100 * float(np.median(medians_m)), worst_cm=100 * worst.max_m, worst_at_s=worst.time_s)
