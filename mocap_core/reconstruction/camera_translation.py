"""Estimates a single moving camera's translation, from the background, the performer's feet or a camera track."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, percentile_filter

from ..calibration.odometry import Odometry
from ..calibration.stabilization import Stabilization
from ..geometry.camera import Camera
from ..lifting.lifter import Lifter
from ..numerics.arrays import Array, Mask, compute_norms
from ..numerics.robust_loss import compute_geman_mcclure_weights
from ..numerics.time_series import find_nearest_indices, interpolate_linearly
from ..progress import Progress, scale_progress
from ..skeleton.humanoid import Skeleton
from ..skeleton.kinematics import SOLES, BodyState, PosedBody
from ..take import SolveWarning, Take, Track, WarningCode, create_warning
from .performer_solve import PerformerSolution, ShotCameras, solve_performer

_logger = logging.getLogger(__name__)

# The values below are empirical.
_SUPPORT_HEIGHT_SCALE_M = 0.01  # a sole this far above the lowest has 1/e of its weight
_SWING_LOSS_SCALE_M_S = 0.3  # a sole at this speed relative to the others has 1/4 of its weight
_IRLS_ITERATION_COUNT = 8
_VELOCITY_SMOOTHING_S = 0.25  # the time scale on which a camera's velocity can change
_MIN_COSINE_SIMILARITY = 0.5  # between the camera track's displacements and those estimated from the feet
_MIN_TRANSLATION_M = 0.3  # a smaller estimate from the feet neither determines a track's scale nor contradicts it
_MAX_FOCAL_TRANSLATION_M = 0.5  # beyond it, the path's error would bias the focal length that the body fit estimates
# The values below were tuned on the following shots of `synthetic.camera_cases`.
_MAX_FLOOR_TILT_RAD = np.radians(15)  # between the odometry's plane and the body's floor, if they are the same
_MIN_CAMERA_HEIGHT_M = 0.15
_HEIGHT_WINDOW_S = 4.0  # longer than a jump
_SUPPORT_PERCENTILE = 70  # of the camera's height above the lower sole: a runner is airborne half of the time
_MAX_DRIFT_SLOPE = 0.03
_FUSION_SMOOTHING_S = 0.5
_GAP_SMOOTHING_S = 1.5
# The standard deviation of the camera's velocity from each source: a constant, and a fraction of a speed.
_FOOT_SPEED_STD_M_S = 0.03
_FOOT_RELATIVE_STD = 0.2
_FOOT_DEPTH_RELATIVE_STD = 0.4  # of the speed along the optical axis, which only the lifter gives
_ODOMETRY_SPEED_STD_M_S = 0.01
_ODOMETRY_RELATIVE_STD = 0.04
_UNKNOWN_FOCAL_RELATIVE_STD = 0.15  # of the speed along the optical axis, which is proportional to the focal length


def solve_with_camera_translation(
    shot: ShotCameras,
    tracks: Sequence[Track],
    stabilization: Stabilization,
    take: Take,
    lifter: Lifter,
    progress: Progress,
) -> tuple[PerformerSolution, ShotCameras, list[SolveWarning]]:
    """Return the solution, `shot` with its `translation_path` in the solution's world, and warnings.

    A first solve assumes a static camera, without foot locking, so its foot sliding equals the camera's translation.
    It gives the scale of the camera track or of the background's odometry. A second solve uses that path, or else the
    one from the feet, and locks the feet.
    """
    unlocked_settings = replace(take.settings, foot_locking=0)
    # The body alone says nothing about the focal length while the camera's translation is unknown.
    initial_shot = replace(shot, focal_known=True)
    initial = solve_performer(
        initial_shot, tracks, unlocked_settings, lifter, take.performer, scale_progress(progress, 0, 0.5)
    )
    time = initial.time
    translations = estimate_translation_from_feet(initial.state, lifter.marker_offsets, initial.contiguous, initial.fps)
    warnings: list[SolveWarning] = []
    rotation = _get_camera(initial).rotation
    if stabilization.positions is not None:
        track_positions = interpolate_linearly(time, stabilization.time, stabilization.positions @ rotation)
        scale = _estimate_track_scale(track_positions, translations, initial.fps)
        _logger.debug("Camera track scale, in meters per unit: %s", scale)
        if scale is not None:
            scale = _refine_track_scale(scale, track_positions, initial, lifter.marker_offsets)
            time, translations = stabilization.time, scale * stabilization.positions @ rotation
        elif np.ptp(translations, axis=0).max() > _MIN_TRANSLATION_M:
            warnings = [create_warning(WarningCode.CAMERA_TRACK_INCONSISTENT)]
    elif stabilization.odometry:
        odometry = stabilization.odometry.rotate_axes(rotation.T)
        translations = _fuse_odometry(
            odometry, stabilization.time, initial, translations, lifter.marker_offsets, shot.focal_known
        )
        time = stabilization.time
    # The floor is estimated again, since vertical camera motion biases the first solve's.
    shot = replace(
        shot,
        translation_path=np.column_stack([time, translations @ rotation.T]),
        focal_known=shot.focal_known or bool(np.ptp(translations, axis=0).max() > _MAX_FOCAL_TRANSLATION_M),
    )
    performer = take.performer or Skeleton(initial.state.offsets)
    solution = solve_performer(shot, tracks, take.settings, lifter, performer, scale_progress(progress, 0.5, 1))
    path = np.column_stack([time, translations @ rotation.T @ _get_camera(solution).rotation])
    return solution, replace(shot, translation_path=path), warnings


def _get_camera(solution: PerformerSolution) -> Camera:
    (camera,) = solution.cameras
    assert camera is not None  # a single view is never excluded
    return camera


def _fuse_odometry(
    odometry: Odometry,
    time: Array,
    initial: PerformerSolution,
    foot_translations: Array,
    marker_offsets: Array,
    focal_known: bool,
) -> Array:
    """Return the camera's displacement (n, 3) in meters, at the `time` (n,) of the steps of `odometry`.

    All vectors are in the world of `initial`, the solve with a static camera. `foot_translations` is for its frames.
    The floor's parallax is precise in proportion to the camera's speed, and the feet in proportion to the performer's.
    """
    feet = interpolate_linearly(time, initial.time, foot_translations)
    up = odometry.up
    if up is None or up[2] < np.cos(_MAX_FLOOR_TILT_RAD):
        return feet
    fps = (len(time) - 1) / np.ptp(time)
    heights_m = _estimate_camera_heights(initial, up, marker_offsets)
    if heights_m.min() < _MIN_CAMERA_HEIGHT_M:
        return feet
    heights_m = np.interp(time, initial.time, heights_m)

    def smooth_steps(steps: Array, sigma_s: float = _FUSION_SMOOTHING_S) -> Array:
        return gaussian_filter1d(steps, sigma_s * fps, axis=0)

    def compute_steps(positions: Array) -> Array:
        return np.diff(positions, axis=0, prepend=positions[:1])

    foot_steps = compute_steps(feet)
    weights = odometry.floor_weights[:, None]
    differences = weights * (odometry.steps * heights_m[:, None] - foot_steps)
    # Where too little of the floor is seen, the feet are assumed to err as they do before and after.
    foot_errors = smooth_steps(differences, _GAP_SMOOTHING_S) / smooth_steps(weights, _GAP_SMOOTHING_S).clip(0.1)
    steps = foot_steps + differences + (1 - weights) * foot_errors
    # The height above the performer's feet removes the odometry's vertical drift. A larger difference is a climb.
    max_drifts = _MAX_DRIFT_SLOPE * smooth_steps(compute_norms(steps))
    drifts = smooth_steps(steps @ up, _HEIGHT_WINDOW_S / 4) - compute_steps(heights_m)
    steps -= np.outer(drifts.clip(-max_drifts, max_drifts), up)
    hip_steps = compute_steps(interpolate_linearly(time, initial.time, initial.state.hips))
    performer_velocities, camera_velocities = (fps * smooth_steps(part) for part in (hip_steps + steps, steps))
    optical_axis = _get_camera(initial).rotation[2]
    foot_variances = (_FOOT_SPEED_STD_M_S + _FOOT_RELATIVE_STD * compute_norms(performer_velocities)) ** 2
    foot_variances += (_FOOT_DEPTH_RELATIVE_STD * performer_velocities @ optical_axis) ** 2
    odometry_variances = (_ODOMETRY_SPEED_STD_M_S + _ODOMETRY_RELATIVE_STD * compute_norms(camera_velocities)) ** 2
    if not focal_known:
        odometry_variances += (_UNKNOWN_FOCAL_RELATIVE_STD * camera_velocities @ optical_axis) ** 2
    is_fitted = abs(initial.time[find_nearest_indices(time, initial.time)] - time) < 1 / initial.fps
    foot_weights = is_fitted * odometry_variances / (odometry_variances + foot_variances)
    corrections = smooth_steps(foot_weights[:, None] * (foot_steps - steps))
    _logger.debug(
        "Camera travel by the floor %s, with a mean weight of %.2f, and by the feet %s, at a height of %.2f m",
        steps.sum(0),
        weights.mean(),
        foot_steps.sum(0),
        heights_m.mean(),
    )
    return np.cumsum(steps + corrections - np.outer(corrections @ up, up), 0)


def _estimate_camera_heights(solution: PerformerSolution, up: Array, marker_offsets: Array) -> Array:
    """Return the camera's smoothed height (frames,) in meters along `up`, above the performer's supporting sole."""
    soles = PosedBody(solution.state, marker_offsets).outputs[:, SOLES]
    heights_m = ((_get_camera(solution).center - soles) @ up).max(1)
    window = 2 * round(_HEIGHT_WINDOW_S * solution.fps / 2) + 1
    supported_m = percentile_filter(heights_m, _SUPPORT_PERCENTILE, min(window, len(heights_m)))
    return gaussian_filter1d(supported_m, window / 4)


def _refine_track_scale(scale: float, positions: Array, initial: PerformerSolution, marker_offsets: Array) -> float:
    """Correct `scale` by the foot sliding that remains with it, which is slow and so is measured with less bias."""
    state = replace(initial.state, hips=initial.state.hips + scale * positions)
    sliding = estimate_translation_from_feet(state, marker_offsets, initial.contiguous, initial.fps)
    tracked, residuals = _pair_displacements(positions, sliding, initial.fps)
    return scale + float(tracked @ residuals / (tracked @ tracked))


def _pair_displacements(positions: Array, translations: Array, fps: float) -> tuple[Array, Array]:
    """Return the flattened horizontal displacements over 1 s of a track's `positions`, and of the feet's estimate."""
    steps = gaussian_filter1d(np.diff(positions, axis=0), _VELOCITY_SMOOTHING_S * fps, axis=0)  # as for `translations`
    positions = np.cumsum(np.vstack([np.zeros(3), steps]), 0)
    lag = max(min(round(fps), len(positions) // 2), 1)
    tracked, estimated = ((path[lag:, :2] - path[:-lag, :2]).ravel() for path in (positions, translations))
    return tracked, estimated


def _estimate_track_scale(positions: Array, translations: Array, fps: float) -> float | None:
    """Return meters per unit of `positions`, by regression on `translations`; None if they are uncorrelated."""
    tracked, estimated = _pair_displacements(positions, translations, fps)
    if tracked @ estimated <= _MIN_COSINE_SIMILARITY * np.linalg.norm(tracked) * np.linalg.norm(estimated):
        return None
    return float(tracked @ estimated / (tracked @ tracked))


def estimate_translation_from_feet(state: BodyState, marker_offsets: Array, contiguous: Mask, fps: float) -> Array:
    """Return the camera's displacement (frames, 3) in meters, assuming a level floor and a static support foot."""
    soles = PosedBody(state, marker_offsets).outputs[:, SOLES]
    if len(soles) < 3:
        return np.zeros((len(soles), 3))
    steps = np.diff(soles, axis=0) * [1, 1, 0]
    heights = (soles[1:, :, 2] + soles[:-1, :, 2]) / 2
    support = np.exp((heights.min(1, keepdims=True) - heights) / _SUPPORT_HEIGHT_SCALE_M) * contiguous[:, None]
    weights = support
    for _ in range(_IRLS_ITERATION_COUNT):  # rejects a low swing foot by its speed
        weight_sum, step_sum = (
            gaussian_filter1d(values.sum(1), _VELOCITY_SMOOTHING_S * fps, axis=0)
            for values in (weights[..., None], weights[..., None] * steps)
        )
        mean_steps = step_sum / weight_sum.clip(1e-9)
        relative_speed = compute_norms(steps - mean_steps[:, None]) * fps
        weights = support * compute_geman_mcclure_weights((relative_speed / _SWING_LOSS_SCALE_M_S) ** 2)
    return -np.cumsum(np.vstack([np.zeros(3), mean_steps]), 0)
