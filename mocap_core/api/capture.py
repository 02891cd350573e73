"""The Python API, which the command line and Blender's worker both call: files in, files out."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..calibration.arrangement import ViewArrangement
from ..errors import FootageError, SettingsError, TakeError
from ..footage.fingerprint import compute_fingerprint, matches_fingerprint
from ..formats.calibration import read_calibration
from ..formats.camera_tracks import read_camera_track
from ..formats.keypoints import is_keypoint_source
from ..formats.take_file import read_performer, read_take
from ..geometry.camera import Camera
from ..pipeline.backups import back_up_take
from ..pipeline.outputs import OutputPaths
from ..pipeline.solve import solve_take
from ..progress import Progress, ignore_progress, scale_progress
from ..settings import SETTING_SPECS, Settings
from ..skeleton.humanoid import Skeleton
from ..storage.atomic_write import is_same_file
from ..take import CameraTrack, Take
from ..take.casting import apply_assignment, build_assignment
from ..take.correction_inheritance import inherit_edits, preserves_edits

PathLike = Path | str
MAX_CAMERAS = 16
_DETECTION_FRACTION = 0.85  # of a capture's progress range


def capture(
    footage: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    calibration: PathLike | Sequence[Camera] | None = None,
    offsets: Sequence[float | None] | None = None,
    save_calibration: PathLike | None = None,
    camera_track: CameraTrack | PathLike | None = None,
    take: PathLike | None = None,
    previous_take: PathLike | None = None,
    performer: PathLike | Skeleton | None = None,
    preview: PathLike | None = None,
    blendshapes: PathLike | None = None,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> Take:
    """Capture the performers in `footage`, one path for each camera. `settings` are the fields of `Settings`.

    Writes BVH, TRC or CSV to `output`, the take file to `take` and a video of the skeleton over the footage to
    `preview`, for each that is not None. With several `people`, `output` is numbered: OUT_1.bvh, OUT_2.bvh.
    `blendshapes` receives the face in Live Link Face's CSV layout, and is numbered in the same way.
    `performer` is an earlier take, or a skeleton, whose bone lengths are used.
    Several cameras without a `calibration` are self-calibrated from the performer; `save_calibration` writes them.
    `offsets` has each footage's start time in seconds after the first; None is estimated. `camera_track` is for a
    single moving camera: a Nuke .chan file, the directory of a COLMAP text model, or a `CameraTrack`.
    The corrections and the performer assignment of `previous_take`, by default the existing file at `take`, are kept
    where the footage has the same content. If replacing the file at `take` would lose any, it is backed up first,
    which the notes report. Raises a `LimbwiseError` with a message for the user on failure.
    """
    # Deferred to keep the start-up of `solve` light: it loads the decoder and the networks' runtime.
    from ..pipeline.detection import DetectionPipeline

    paths = [Path(path) for path in ([footage] if isinstance(footage, PathLike) else footage)]
    if not 1 <= len(paths) <= MAX_CAMERAS:
        raise FootageError(f"Give footage from 1 to {MAX_CAMERAS} cameras, not {len(paths)}.")
    if camera_track and len(paths) > 1:
        raise SettingsError("A camera track applies to a single camera. With several, each must be static.")
    capture_settings = Settings(**_convert_paths_to_strings(settings))
    user_offsets = _normalize_offsets(offsets or (), len(paths))
    empty_take = Take((), capture_settings, _load_cameras(calibration), _load_skeleton(performer), offsets=user_offsets)
    outputs = OutputPaths(*map(_convert_to_path, (output, take, preview, save_calibration, blendshapes)))
    outputs.check_paths(empty_take, paths, _convert_to_path(calibration))
    pipeline = DetectionPipeline(paths, capture_settings)
    loaded_track = _load_camera_track(camera_track, paths[0])
    fingerprints = [compute_fingerprint(path) for path in paths]
    detected = pipeline.detect_views(empty_take, loaded_track, scale_progress(progress, 0, _DETECTION_FRACTION))
    views = (replace(view, fingerprint=fingerprint) for view, fingerprint in zip(detected.views, fingerprints))
    detected = replace(detected, views=tuple(views))
    messages = []
    if previous_path := _convert_to_path(previous_take or take):
        with suppress(TakeError):  # the file is missing or unreadable; `back_up_take` preserves an unreadable one
            previous = read_take(previous_path)
            detected = inherit_edits(previous, detected)
            if not is_same_file(previous_path, outputs.take) and not preserves_edits(previous, detected):
                messages.append(f"Corrections or casting that do not apply to this footage remain in {previous_path}.")
        # An inherited assignment can change the number of motion files.
        outputs.check_paths(detected, paths, _convert_to_path(calibration))
    solve_progress = scale_progress(progress, _DETECTION_FRACTION, 1)
    solved = _solve_and_write(detected, outputs, solve_progress, arrangement=pipeline.arrangement)
    pipeline.discard_checkpoints()
    return solved.append_notes(messages)


def solve(
    take: PathLike,
    output: PathLike | None = None,
    *,
    calibration: PathLike | Sequence[Camera] | None = None,
    offsets: Sequence[float | None] | None = None,
    save_calibration: PathLike | None = None,
    cast: Sequence[int | Sequence[int]] | None = None,
    swaps: Sequence[Sequence[float]] | None = None,
    save_as: PathLike | None = None,
    performer: PathLike | Skeleton | None = None,
    preview: PathLike | None = None,
    blendshapes: PathLike | None = None,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> Take:
    """Solve the take file `take` again without detecting. Omitted `settings` keep their stored values.

    The file is not modified. `save_as` stores the take with its new result, and may name the same file.
    `performer=""` removes a saved performer, and `calibration=""` or `()` the stored calibration; None keeps them.
    `cast` selects the people to capture by their numbers, and merges those in a group, as in `[2, (1, 3)]`.
    Each of `swaps` is two people's numbers, and the time in seconds from which their identities are swapped.
    The other arguments are as in `capture`.
    """
    stored = read_take(Path(take))
    settings = _convert_paths_to_strings(settings)
    _check_detections_suffice(stored, settings)
    updated = replace(
        apply_assignment(stored, build_assignment(stored.casting, cast, swaps)),
        settings=replace(stored.settings, **settings),
        calibration=stored.calibration if calibration is None else _load_cameras(calibration),
        performer=stored.performer if performer is None else _load_skeleton(performer),
        offsets=stored.offsets if offsets is None else _normalize_offsets(offsets, len(stored.views)),
    )
    outputs = OutputPaths(*map(_convert_to_path, (output, save_as, preview, save_calibration, blendshapes)))
    outputs.check_paths(updated, [Path(view.source) for view in stored.views], _convert_to_path(calibration or None))
    if outputs.preview:
        _check_footage_unchanged(stored)
    return _solve_and_write(updated, outputs, progress, is_in_place=is_same_file(Path(take), outputs.take))


def _check_detections_suffice(take: Take, settings: dict[str, Any]) -> None:
    """Raise `SettingsError` if a value in `settings` needs other detections than those that `take` stores."""
    for name, value in settings.items():
        is_toggled = name == "face" and (not value or take.has_faces)
        spec = SETTING_SPECS.get(name)
        if spec and spec.stage == "detect" and value != getattr(take.settings, name) and not is_toggled:
            raise SettingsError(f"{spec.label} cannot change without detecting again. Capture the footage again.")


def _check_footage_unchanged(take: Take) -> None:
    for view in take.views:
        path = Path(view.source)
        is_checkable = path.exists() and not is_keypoint_source(path)
        if view.fingerprint and is_checkable and not matches_fingerprint(path, view.fingerprint):
            raise FootageError(f"{path} is not the footage that was captured, and the preview needs that. Restore it.")


def _convert_to_path(value: object) -> Path | None:
    return Path(value) if isinstance(value, PathLike) else None


def _convert_paths_to_strings(settings: dict[str, Any]) -> dict[str, Any]:
    """A take stores a model's path as a string."""
    return {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}


def _normalize_offsets(offsets: Sequence[float | None], view_count: int) -> tuple[float | None, ...]:
    """Return `offsets` relative to the first view's; empty if all are None."""
    if all(offset is None for offset in offsets):
        return ()
    if len(offsets) != view_count or not all(offset is None or math.isfinite(offset) for offset in offsets):
        raise SettingsError(
            f"Give {view_count} offsets, one for each footage: its start in seconds, or auto to find it."
        )
    return tuple(None if offset is None else offset - (offsets[0] or 0.0) for offset in offsets)


def _load_cameras(calibration: PathLike | Sequence[Camera] | None) -> tuple[Camera, ...]:
    if not calibration:
        return ()
    return read_calibration(calibration) if isinstance(calibration, PathLike) else tuple(calibration)


def _load_camera_track(camera_track: CameraTrack | PathLike | None, footage_path: Path) -> CameraTrack | None:
    from ..footage.source import open_footage  # deferred, as in `capture`

    if isinstance(camera_track, CameraTrack):
        return camera_track
    if not camera_track:
        return None
    image_size = None if is_keypoint_source(footage_path) else open_footage(footage_path, require_fps=False).size
    return read_camera_track(Path(camera_track), image_size)


def _load_skeleton(performer: PathLike | Skeleton | None) -> Skeleton | None:
    if not performer:
        return None
    return read_performer(Path(performer)) if isinstance(performer, PathLike) else performer


def _solve_and_write(
    take: Take,
    outputs: OutputPaths,
    progress: Progress,
    *,
    arrangement: ViewArrangement | None = None,
    is_in_place: bool = False,
) -> Take:
    """`is_in_place`: `take` was read from `outputs.take`, so every difference from that file was requested."""
    solve_fraction = 0.5 if outputs.preview else 1
    take = replace(take, result=solve_take(take, scale_progress(progress, 0, solve_fraction), arrangement=arrangement))
    messages = back_up_take(outputs.take, take) if outputs.take and not is_in_place else []
    messages += outputs.write_files(take, scale_progress(progress, solve_fraction, 1))
    return take.append_notes(messages)
