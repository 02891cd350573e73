"""The intermediate values that a result stores, to review and refit an interval. Needs NumPy alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..geometry.camera import Camera
from ..keypoints import MAIN_JOINTS
from ..numerics.arrays import Array, Mask

if TYPE_CHECKING:
    from .records import Correction

BODY_SIZE_M = 0.44  # the size that `StoredKeypoints.compute_body_size_px` measures, for an average adult
# The last axis of `FittedFrames.error_features`, which is stored by position.
ERROR_FEATURES = ("uncertainty", "reprojection_error", "lifter_deviation", "occlusion", "outliers", "jumps")


@dataclass(frozen=True)
class StoredKeypoints:
    """One view's keypoints, as the fit used them. Arrays are (frames, keypoints), as in `SmoothedKeypoints`."""

    view: int  # index into `Take.views`
    pixels: Array  # (..., 2) in the real image; the fitted body's projection where a keypoint is not visible
    visible: Mask
    robust_weights: Array
    scores: Array
    confidence: Array
    world: Array  # (..., 3)
    appearance_cues: Array | None = None  # (frames, cues) as in `Track`

    def compute_body_size_px(self) -> float:
        """Return the median over frames of the main joints' RMS distance from their centroid; at least 1.

        Joints whose pixels are NaN, such as legs that were never detected, are omitted.
        """
        sizes = np.sqrt(np.ma.masked_invalid(self.pixels[:, MAIN_JOINTS]).var(1).filled(0).sum(1))
        return max(float(np.median(sizes[sizes > 0])), 1.0) if (sizes > 0).any() else 1.0


@dataclass(frozen=True)
class FittedFrames:
    """The body fit's output for one performer. The first axis of every array is the frame."""

    time: Array  # seconds on the first view's time base
    hips: Array  # `hips`, `root_rotation` and `angles` are as in `BodyState`
    root_rotation: Array
    angles: Array
    error: Array  # (frames, bones) as in `Motion`
    error_features: Array  # (frames, MAIN_JOINTS, ERROR_FEATURES) meters
    stationary_contact: Array  # (frames, points) as in `ContactTerm`
    ground_contact: Array
    keypoints: tuple[StoredKeypoints, ...]  # one for each view that was used

    def __getitem__(self, frames: slice) -> "FittedFrames":
        return _map_arrays(lambda array: array[frames].copy(), self)


@dataclass(frozen=True)
class CorrectionPatch:
    """An interval that was refitted. It is reused while its `corrections` are unchanged."""

    corrections: tuple["Correction", ...]
    start_frame: int  # index into `SolveState.uncorrected`
    fit: FittedFrames


@dataclass(frozen=True)
class CameraMotion:
    """A single moving camera, relative to the stabilized virtual camera that the fit used."""

    intrinsics: Camera  # the real camera's, at the origin
    rotations: Array  # (frames, 3, 3) real camera from virtual camera
    translations: Array  # (frames, 3) displacement of both cameras, in meters in the world frame
    virtual_rotations: Array | None = None  # as in `ViewObservation`, if the virtual camera follows a wide pan
    zoom: Array | None = None  # (frames,) the real focal length divided by that of `intrinsics`; None: constant


@dataclass(frozen=True, kw_only=True)
class SolveState:
    """The solve of one performer in one shot. Footage without cuts is a single shot."""

    person: int  # index into `Result.motions`
    span: tuple[float, float]  # times of the shot's first and last frame in the performer's motion
    uncorrected: FittedFrames
    contiguous: Mask  # (frames - 1,) False across a gap
    fps: float
    global_parameters: Array  # as in `BodyState`, with the floor at z = 0
    root_offset: Array  # (frames, 3) meters from the fit's hips to the motion's, such as for In Place
    foot_locking: float
    cameras: tuple[Camera | None, ...]  # as in `Result`
    monocular_up: Array | None  # (3,) approximate up direction in a single camera's axes; None for several cameras
    camera_motion: CameraMotion | None = None
    patches: tuple[CorrectionPatch, ...] = ()

    def apply_patches(self) -> FittedFrames:
        """Return a copy of `uncorrected` in which each patch replaces its frames."""
        corrected = self.uncorrected[:]
        for patch in self.patches:
            rows = slice(patch.start_frame, patch.start_frame + len(patch.fit.time))
            _map_arrays(lambda target, source, rows=rows: np.copyto(target[rows], source), corrected, patch.fit)
        return corrected


SOLVE_STATE_TYPES = (StoredKeypoints, FittedFrames, CorrectionPatch, CameraMotion, SolveState)


def concatenate_fits(states: Sequence[SolveState], person: int, *, corrected: bool = True) -> FittedFrames:
    """Return the fitted frames of performer `person` in all shots, in temporal order."""
    fits = [state.apply_patches() if corrected else state.uncorrected for state in states if state.person == person]
    return _map_arrays(lambda *arrays: np.concatenate(arrays), *sorted(fits, key=lambda fit: fit.time[0]))


def get_max_time_step_s(states: Sequence[SolveState]) -> float:
    """Return the longest time between consecutive fitted frames, excluding gaps."""
    return 1 / min(state.fps for state in states)


def _map_arrays(function: Callable[..., Any], *records: Any) -> Any:
    """Return the first record with each array replaced by `function` of the corresponding arrays of all `records`.

    An optional field is None if it is None in any of `records`.
    """
    first = records[0]
    if any(record is None for record in records):
        return None
    if isinstance(first, np.ndarray):
        return function(*records)
    if isinstance(first, tuple):
        return tuple(_map_arrays(function, *items) for items in zip(*records, strict=True))
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        values = {name: _map_arrays(function, *(getattr(record, name) for record in records)) for name in names}
        return replace(first, **values)
    return first
