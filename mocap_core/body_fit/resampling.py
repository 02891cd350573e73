"""Resamples the fitted frames to a motion at any frame rate, interpolating across gaps."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.spatial.transform import Rotation

from ..numerics.arrays import Array, Mask
from ..numerics.time_series import find_nearest_indices
from ..skeleton.humanoid import BONES, FOREARM_TWIST_FRACTION, PARENTS, Skeleton
from ..skeleton.joint_angles import compute_rotation_matrices, get_angle_indices
from ..skeleton.kinematics import ANKLE_HEIGHT_M, LOG_SCALE, BodyState
from ..skeleton.motion import Motion, compute_forward_kinematics
from ..skeleton.toes import compute_toe_bend
from .absences import fill_absences

_OCCLUDED_ERROR_M = 0.3  # the error that is reported for a joint whose parent bone is occluded; empirical


def resample_to_motion(
    state: BodyState,
    fitted_time: Array,
    contiguous: Mask,
    visible_bones: Mask,
    error: Array,
    span: tuple[float, float],
    fps: float,
) -> Motion:
    """Return the motion over `span`, in seconds, with forearm twist and toe bend added.

    `state`, `visible_bones` and `error` (fitted frames, bones) are at `fitted_time`, in a world whose floor is z = 0.
    `contiguous` (fitted frames - 1,) is False across a gap.
    """
    time = span[0] + np.arange(round((span[1] - span[0]) * fps) + 1) / fps
    state, filled_time, filled_contiguous = fill_absences(state, fitted_time, contiguous, span)
    quaternions = Rotation.from_matrix(state.root_rotation).as_quat()
    quaternions[1:] *= np.cumprod(np.where((quaternions[1:] * quaternions[:-1]).sum(1) < 0, -1, 1))[:, None]
    values = np.hstack([state.hips, quaternions, state.angles])
    values = _interpolate_splines(filled_time, values, filled_contiguous, time)
    hips, quaternions, angles = np.split(values, [3, 7], axis=1)
    resampled = BodyState(hips, Rotation.from_quat(quaternions).as_matrix(), angles, state.global_parameters)

    scale = np.exp(state.global_parameters[LOG_SCALE])
    offsets = resampled.offsets
    rotations = resampled.rotations
    offsets[0, 2] += scale * ANKLE_HEIGHT_M - Skeleton(offsets).joint_positions[BONES.index("LeftFoot"), 2]
    world_rotations, joint_positions = compute_forward_kinematics(offsets, hips, rotations)
    for side in ("Left", "Right"):
        forearm, hand, toes = (BONES.index(side + name) for name in ("LowerArm", "Hand", "Toes"))
        twist_angles = FOREARM_TWIST_FRACTION * angles[:, get_angle_indices(f"{side.lower()}_hand_twist")]
        twist = compute_rotation_matrices(np.outer(twist_angles, [1, 0, 0]))
        rotations[:, forearm] = rotations[:, forearm] @ twist
        rotations[:, hand] = twist.swapaxes(1, 2) @ rotations[:, hand]
        toe_bend = compute_toe_bend(world_rotations[:, toes], joint_positions[:, toes, 2], scale, fps)
        rotations[:, toes] = compute_rotation_matrices(np.outer(-toe_bend, [1, 0, 0]))

    nearest = find_nearest_indices(time, fitted_time)
    time_step_s = np.diff(fitted_time)[contiguous].min() if contiguous.any() else 1 / fps
    is_fitted = abs(fitted_time[nearest] - time) <= time_step_s
    seen = visible_bones[nearest] & is_fitted[:, None]
    error = np.where(seen[:, [0, *PARENTS[1:]]], error[nearest], _OCCLUDED_ERROR_M).astype("f4")
    return Motion(Skeleton(offsets), fps, span[0], hips, rotations, seen, error)


def _interpolate_splines(source_time: Array, values: Array, contiguous: Mask, time: Array) -> Array:
    """Interpolate with one cubic spline per contiguous interval. Velocity is zero at a gap, and the ends are held."""
    if len(values) == 1:
        return values.repeat(len(time), 0)
    derivatives = np.zeros_like(values)
    for interval in np.split(np.arange(len(values)), np.flatnonzero(~contiguous) + 1):
        if len(interval) > 2:
            derivatives[interval] = CubicSpline(source_time[interval], values[interval])(source_time[interval], 1)
    derivatives[:-1][~contiguous] = derivatives[1:][~contiguous] = 0
    return CubicHermiteSpline(source_time, values, derivatives)(time.clip(source_time[0], source_time[-1]))
