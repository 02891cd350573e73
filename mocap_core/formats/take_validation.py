"""Checking the types, ranges and array shapes of a take that was read from a file. Needs NumPy alone.

Each function raises `ValueError` with the name of the first invalid field.
"""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from ..geometry.camera import Camera
from ..settings import Settings
from ..skeleton.appearance_cues import CUE_COUNT
from ..skeleton.face import BLENDSHAPES
from ..skeleton.humanoid import BONES, Skeleton
from ..skeleton.motion import Motion
from ..take import Correction, Result, SolveWarning, Take, Thumbnail, Track, View
from ..take.corrections import JOINTS_BY_KIND, get_view_names, has_valid_value
from ..take.face_detections import FACE_LANDMARK_COUNT, FaceDetections
from ..take.solve_state import FittedFrames, SolveState

_RATE_LIMITS_HZ = (1e-6, 1e9)
_MAX_TIME_S = 1e10
_MAX_FRAME_COUNT = 1e9


def validate_take(take: Take) -> None:
    """Raise `ValueError` if `take` is inconsistent. Runs in O(frames), and checks only the shapes of large arrays."""
    _check_type(take, Take, "take")
    for view in take.views:
        _validate_view(view)
    for camera in take.calibration:
        _validate_camera(camera)
    if take.performer:
        _validate_skeleton(take.performer)
    view_names = get_view_names(take)
    for correction in take.corrections:
        _validate_correction(correction, view_names)
    _check_field(len(take.offsets) in (0, len(take.views)), "Take.offsets", take.offsets)
    _check_times([offset for offset in take.offsets if offset is not None], "Take.offsets")
    _check_field(all(take.casting.roles), "PerformerAssignment.roles", take.casting.roles)
    if take.result:
        _validate_result(take.result, len(take.views))


def _check_field(is_valid: object, name: str, value: object) -> None:
    if not is_valid:
        raise ValueError(f"{name} is {reprlib.repr(value)}")


@cache
def _get_field_types(record_type: type) -> dict[str, Any]:
    return get_type_hints(record_type, localns={"Correction": Correction})


def _check_type(value: Any, annotation: Any, name: str) -> None:
    """Check `value` recursively against `annotation`. `Settings` and `SolveWarning` validate themselves."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin in (Union, UnionType):  # always `T | None`
        if value is not None:
            _check_type(value, arguments[0], name)
    elif origin is tuple:
        _check_field(isinstance(value, tuple), name, value)
        item_types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        _check_field(len(value) == len(item_types), name, value)
        for item, item_type in zip(value, item_types):
            _check_type(item, item_type, name)
    elif isinstance(annotation, type) and is_dataclass(annotation):
        _check_field(isinstance(value, annotation), name, value)
        if annotation not in (Settings, SolveWarning):
            for field, field_type in _get_field_types(annotation).items():
                _check_type(getattr(value, field), field_type, f"{annotation.__name__}.{field}")
    elif annotation in (str, bool, int, float):
        _check_field(isinstance(value, (int, float) if annotation is float else annotation), name, value)
    else:
        _check_field(isinstance(value, np.ndarray) and value.dtype.kind in "biuf", name, value)


def _check_shapes(record: object, **shapes: tuple[int | None, ...]) -> None:
    """None in a shape matches any length. Fields that are None are skipped."""
    for field, expected in shapes.items():
        if (array := getattr(record, field)) is not None:
            is_valid = array.ndim == len(expected) and all(
                expected_size in (None, size) for expected_size, size in zip(expected, array.shape)
            )
            _check_field(is_valid, f"the shape of {type(record).__name__}.{field}", array.shape)


def _check_finite(record: object, *fields: str) -> None:
    for field in fields:
        _check_field(np.isfinite(getattr(record, field)).all(), f"a value of {type(record).__name__}.{field}", math.nan)


def _check_positive(record: object, field: str) -> None:
    """A field that is None is skipped."""
    if (value := getattr(record, field)) is not None:
        _check_field(np.all(np.isfinite(value) & (value > 0)), f"{type(record).__name__}.{field}", value)


def _check_rate(rate: float, name: str) -> None:
    _check_field(_RATE_LIMITS_HZ[0] <= rate <= _RATE_LIMITS_HZ[1], name, rate)


def _check_times(times: Any, name: str, *, is_sorted: bool = False) -> None:
    seconds = np.asarray(times, float)
    is_valid = seconds.ndim == 1 and (abs(seconds) <= _MAX_TIME_S).all()
    _check_field(is_valid and not (is_sorted and (np.diff(seconds) < 0).any()), name, times)


def _validate_view(view: View) -> None:
    _check_rate(view.rate, "View.rate")
    _check_times(view.span, "View.span", is_sorted=True)
    _check_field((view.span[1] - view.span[0]) * view.rate <= _MAX_FRAME_COUNT, "View.span", view.span)
    _check_times(view.cuts, "View.cuts")
    _check_times([view.heard_s or 0], "View.heard_s")
    _check_field(view.size is None or min(view.size) > 0, "View.size", view.size)
    for track in view.tracks:
        _validate_track(track)
    for thumbnail in view.bystanders:
        _validate_thumbnail(thumbnail)
    if background := view.background:
        _check_times(background.time, "BackgroundTracks.time")
        _check_shapes(background, pixels=(len(background.time), None, 2), age=background.pixels.shape[:2])
    if camera_track := view.camera_track:
        _validate_camera(camera_track.lens)
        count = camera_track.frames.size
        _check_shapes(camera_track, frames=(count,), rotations=(count, 3, 3), centres=(count, 3))
    if hands := view.hands:
        _check_times(hands.time, "HandDetections.time")
        count = len(hands.time)
        _check_shapes(hands, side=(count,), anchor=(count, 2), presence=(count,), agreement=(count,))
        _check_shapes(hands, points=(count, 21, 3), world=(count, 21, 3))
    if view.faces:
        _validate_faces(view.faces)
    if lines := view.lines:
        _check_times(lines.time, "LineSegments.time")
        _check_shapes(lines, endpoints=(len(lines.time), 2, 2))
        _check_finite(lines, "endpoints")
    if view.active_area:
        left, top, right, bottom = view.active_area
        width, height = view.size or (0, 0)
        _check_field(0 <= left < right <= width and 0 <= top < bottom <= height, "View.active_area", view.active_area)
    _check_positive(view, "focal_length_mm")


def _validate_faces(faces: FaceDetections) -> None:
    _check_times(faces.time, "FaceDetections.time", is_sorted=True)
    count = len(faces.time)
    _check_field(count, "the shape of FaceDetections.time", faces.time.shape)
    landmark_shape = (count, FACE_LANDMARK_COUNT, 3)
    _check_shapes(faces, crops=(count, 4), points=landmark_shape, colors=landmark_shape, presence=(count,))
    _check_finite(faces, "crops", "points", "presence")


def _validate_track(track: Track) -> None:
    _check_times(track.time, "Track.time", is_sorted=True)
    shape = (len(track.time), len(track.joints))
    _check_shapes(track, candidates=(*shape, None, 2), confidence=shape, world=(*shape, 3), movement=shape)
    _check_field(track.candidates.shape[2], "the shape of Track.candidates", track.candidates.shape)
    _check_shapes(track, scores=track.candidates.shape[:3], descriptors=(*track.candidates.shape[:3], None))
    _check_shapes(track, appearance_cues=(len(track.time), CUE_COUNT))
    if track.portrait:
        _validate_thumbnail(track.portrait)


def _validate_thumbnail(thumbnail: Thumbnail) -> None:
    _check_shapes(thumbnail, image=(None, None, 3))


def _validate_camera(camera: Camera) -> None:
    _check_shapes(camera, matrix=(3, 3), distortion=(None,), rotation=(3, 3), translation=(3,))
    _check_finite(camera, "matrix", "distortion", "rotation", "translation")
    _check_field(camera.matrix[0, 0] and camera.matrix[1, 1], "a focal length in Camera.matrix", 0)
    _check_field(camera.size is None or min(camera.size) > 0, "Camera.size", camera.size)


def _validate_skeleton(skeleton: Skeleton) -> None:
    _check_shapes(skeleton, offsets=(len(BONES), 3))
    _check_finite(skeleton, "offsets")


def _validate_correction(correction: Correction, view_names: Sequence[str]) -> None:
    _check_field(correction.kind in JOINTS_BY_KIND, "Correction.kind", correction.kind)
    _check_field(correction.joint in JOINTS_BY_KIND[correction.kind], "Correction.joint", correction.joint)
    _check_field(correction.view in view_names, "Correction.view", correction.view)
    _check_times(correction.span, "Correction.span", is_sorted=True)
    _check_times([correction.display_offset_s], "Correction.display_offset_s")
    _check_field(has_valid_value(correction), "Correction.value", correction.value)


def _validate_result(result: Result, view_count: int) -> None:
    _check_field(result.motions, "Result.motions", result.motions)
    _check_field(len(result.cameras) == view_count, "the length of Result.cameras", len(result.cameras))
    _check_field(len(result.offsets) in (0, view_count), "Result.offsets", result.offsets)
    _check_shapes(result, camera_path=(None, 3, 4))
    _check_shapes(result, camera_zoom=(0 if result.camera_path is None else len(result.camera_path),))
    _check_positive(result, "camera_zoom")
    for motion in result.motions:
        _validate_motion(motion)
    for camera in filter(None, result.cameras):
        _validate_camera(camera)
    for tracks in result.cast:
        for track in filter(None, tracks):
            _validate_track(track)
    for solve_state in result.bases:
        _check_field(0 <= solve_state.person < len(result.motions), "SolveState.person", solve_state.person)
        _validate_solve_state(solve_state, view_count)


def _validate_motion(motion: Motion) -> None:
    _check_rate(motion.fps, "Motion.fps")
    _check_times([motion.start_s], "Motion.start_s")
    _validate_skeleton(motion.skeleton)
    _check_shapes(motion, hips=(None, 3))
    _check_field(len(motion.hips), "the shape of Motion.hips", motion.hips.shape)
    shape = (len(motion.hips), len(BONES))
    _check_shapes(motion, rotations=(*shape, 3, 3), seen=shape, error=shape)
    if motion.fingers:
        shape = (len(motion.hips), 2)
        _check_shapes(motion.fingers, rotations=(*shape, 5, 3, 3, 3), seen=shape, wrist_corrections=(*shape, 2, 3, 3))
    if face := motion.face:
        count = len(motion.hips)
        _check_shapes(
            face,
            weights=(count, len(BLENDSHAPES)),
            gaze=(count, 2, 2),
            seen=(count,),
            head_corrections=(count, 2, 3, 3),
        )
        _check_finite(face, "weights", "gaze")


def _validate_solve_state(solve_state: SolveState, view_count: int) -> None:
    _check_rate(solve_state.fps, "SolveState.fps")
    _check_times(solve_state.span, "SolveState.span", is_sorted=True)
    _validate_fit(solve_state.uncorrected, view_count)
    frame_count = len(solve_state.uncorrected.time)
    _check_shapes(
        solve_state,
        contiguous=(frame_count - 1,),
        root_offset=(frame_count, 3),
        global_parameters=(None,),
        monocular_up=(3,),
    )
    if camera_motion := solve_state.camera_motion:
        _check_shapes(camera_motion, zoom=(frame_count,))
        _check_positive(camera_motion, "zoom")
    for patch in solve_state.patches:
        _validate_fit(patch.fit, view_count)
        _check_field(
            0 <= patch.start_frame <= frame_count - len(patch.fit.time),
            "CorrectionPatch.start_frame",
            patch.start_frame,
        )


def _validate_fit(fit: FittedFrames, view_count: int) -> None:
    _check_times(fit.time, "FittedFrames.time", is_sorted=True)
    for record in (fit, *fit.keypoints):
        for field, value in vars(record).items():
            if isinstance(value, np.ndarray):
                _check_shapes(record, **{field: (len(fit.time), *value.shape[1:])})
    for keypoints in fit.keypoints:
        _check_field(0 <= keypoints.view < view_count, "StoredKeypoints.view", keypoints.view)
        _check_shapes(keypoints, appearance_cues=(len(fit.time), CUE_COUNT))
