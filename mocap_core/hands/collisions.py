"""Removal of penetration between the fingers of a performer's two hands, which are modeled as capsules."""

import numpy as np

from ..geometry.rotations import compute_dot_products
from ..numerics.arrays import Array, Indices, compute_norms, normalize_vectors
from ..numerics.time_series import apply_gaussian_filter, compute_upper_envelope, find_runs
from ..skeleton.fingers import FINGER_REST_POINTS, SIDE_MIRRORS
from .joint_angles import (
    ANGLE_STANDARD_DEVIATIONS,
    DEPENDENCY_MASK,
    FINGER_ANGLES,
    MAX_ANGLES,
    MIN_ANGLES,
    WRIST_ANGLES,
    compute_forward_kinematics,
)

# Empirical values. Lengths are for a skeleton of scale 1.
_MAX_WRIST_DISTANCE_M = 0.38  # hands whose wrists are farther apart cannot touch
_MAX_CORRECTION_RAD = np.radians(35)  # a deeper overlap is an error of the wrists, which fingers cannot remove
_CONTACT_STD_M = 0.002
_MAX_CONTACT_COUNT = 24  # the deepest ones of each frame and iteration
# These three trade overlap against jitter. Tuned on an interview with clasped hands.
_SMOOTHING_SIGMA_S = 0.08
_MAX_STEP_RAD = np.radians(15)
_ITERATION_COUNT = 16
_CHUNK_FRAME_COUNT = 256  # bounds the memory of the pairwise distances

_KNUCKLES = FINGER_REST_POINTS[0, :, 0]
_PHALANX_LENGTHS_M = compute_norms(np.diff(FINGER_REST_POINTS[0], axis=1))
_PHALANX_COUNT = _PHALANX_LENGTHS_M.size
# The capsules are the phalanges, followed by the four fingers' metacarpals, which form the palm.
_RADII_M = np.array([*5 * (0.0085, 0.0078, 0.007), *4 * (0.011,)])
_PALM_STARTS = _KNUCKLES[1:] * (0.25, 0.6, 1)
# (capsules, finger angles) whether the angle moves the capsule, and (finger angles,) the first capsule that it moves.
_CAPSULE_DEPENDENCIES = np.pad(DEPENDENCY_MASK[2:, FINGER_ANGLES], ((0, 4), (0, 0)))
_PIVOT_CAPSULES = _CAPSULE_DEPENDENCIES.argmax(0)


def resolve_hand_penetration(angles: Array, hand_rotations: Array, wrists: Array, scale: float, fps: float) -> Array:
    """Return `angles` (frames, sides, ANGLE_NAMES), with the fingers moved out of the other hand. Wrists do not change.

    `hand_rotations` (frames, sides, 3, 3) and the positions `wrists` (frames, sides, 3), in meters, are in the world.
    `scale` is the skeleton's.
    """
    wrists = wrists / scale
    frames = np.flatnonzero(compute_norms(wrists[:, 0] - wrists[:, 1]) < _MAX_WRIST_DISTANCE_M)
    is_penetrating = np.zeros(len(angles))
    for chunk in _split_frames(frames):
        depths = compute_penetration_depths(angles[chunk], hand_rotations[chunk], wrists[chunk])
        is_penetrating[chunk] = depths > 0
    if not is_penetrating.any():
        return angles
    corrected = angles.copy()
    sigma_frames = _SMOOTHING_SIGMA_S * fps
    for run in find_runs(compute_upper_envelope(is_penetrating, 2 * sigma_frames) > 0.01):
        original = angles[run, :, FINGER_ANGLES]
        lower = np.maximum(original - _MAX_CORRECTION_RAD, np.minimum(MIN_ANGLES[FINGER_ANGLES], original))
        upper = np.minimum(original + _MAX_CORRECTION_RAD, np.maximum(MAX_ANGLES[FINGER_ANGLES], original))
        is_active = is_penetrating[run] > 0  # a frame without overlap has a zero step until its angles change
        for _ in range(_ITERATION_COUNT):
            step = np.zeros_like(original)
            for chunk in _split_frames(run.start + np.flatnonzero(is_active)):
                step[chunk - run.start] = _compute_step(corrected[chunk], hand_rotations[chunk], wrists[chunk])
            if not step.any():
                break
            step = step.clip(-_MAX_STEP_RAD, _MAX_STEP_RAD).reshape(len(original), -1)
            # Smoothing prevents jitter, and makes adjacent frames pass a finger on the same side.
            smoothed = apply_gaussian_filter(step, sigma_frames).reshape(original.shape)
            is_active = smoothed.any((1, 2))
            corrected[run, :, FINGER_ANGLES] = (corrected[run, :, FINGER_ANGLES] + smoothed).clip(lower, upper)
    return corrected


def compute_penetration_depths(angles: Array, hand_rotations: Array, wrists: Array) -> Array:
    """Return the deepest overlap (frames,) in meters of a finger with the other hand, for a skeleton of scale 1.

    It is negative if the hands are apart. The arguments are those of `resolve_hand_penetration`.
    """
    starts, vectors, _ = _pose_capsules(angles, hand_rotations, wrists)
    return _find_closest_points(starts, vectors)[0].max((1, 2))


def _split_frames(frames: Indices) -> list[Indices]:
    return [frames[start : start + _CHUNK_FRAME_COUNT] for start in range(0, len(frames), _CHUNK_FRAME_COUNT)]


def _pose_capsules(angles: Array, hand_rotations: Array, wrists: Array) -> tuple[Array, Array, Array]:
    """Return the capsules' world starts and vectors (frames, sides, capsules, 3), and the finger angles' axes."""
    frame_count = len(angles)
    local_angles = angles.reshape(2 * frame_count, -1).copy()
    local_angles[:, WRIST_ANGLES] = 0
    directions, axes = compute_forward_kinematics(local_angles)
    phalanges = directions[:, 2:].reshape(-1, 5, 3, 3) * _PHALANX_LENGTHS_M[..., None]
    joints = _KNUCKLES[:, None] + phalanges.cumsum(2) - phalanges
    world_from_left_hand = (hand_rotations * SIDE_MIRRORS[:, None]).swapaxes(-1, -2)

    def append_palm(finger_values: Array, palm_values: Array) -> Array:
        palms = np.broadcast_to(palm_values, (frame_count, 2, 4, 3))
        return np.concatenate([finger_values.reshape(frame_count, 2, -1, 3), palms], 2) @ world_from_left_hand

    # A rotation axis is a pseudovector, so mirroring also negates it.
    world_axes = (
        axes[:, FINGER_ANGLES].reshape(frame_count, 2, -1, 3) @ world_from_left_hand * SIDE_MIRRORS[:, :1, None]
    )
    starts = wrists[:, :, None] + append_palm(joints, _PALM_STARTS)
    return starts, append_palm(phalanges, _KNUCKLES[1:] - _PALM_STARTS), world_axes


def _find_closest_points(starts: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """Return the overlap (frames, left, right) of each capsule pair, and the closest points (..., 3) of its axes."""
    left, right = vectors[:, 0, :, None], vectors[:, 1, None]
    offsets = starts[:, 1, None] - starts[:, 0, :, None]
    left_squared, right_squared = compute_dot_products(left, left), compute_dot_products(right, right)
    product = compute_dot_products(left, right)
    left_offset, right_offset = compute_dot_products(left, offsets), compute_dot_products(right, offsets)
    determinant = (left_squared * right_squared - product**2).clip(1e-18)
    left_fractions = ((left_offset * right_squared - right_offset * product) / determinant).clip(0, 1)
    right_fractions = ((left_fractions * product - right_offset) / right_squared).clip(0, 1)
    left_fractions = ((right_fractions * product + left_offset) / left_squared).clip(0, 1)
    left_points = starts[:, 0, :, None] + left_fractions[..., None] * left
    right_points = starts[:, 1, None] + right_fractions[..., None] * right
    depths = _RADII_M[:, None] + _RADII_M - compute_norms(left_points - right_points)
    depths[:, _PHALANX_COUNT:, _PHALANX_COUNT:] = -1  # finger angles cannot separate the palms
    return depths, left_points, right_points


def _compute_step(angles: Array, hand_rotations: Array, wrists: Array) -> Array:
    """Return the damped Gauss-Newton step (frames, sides, finger angles) in radians against the deepest overlaps."""
    starts, vectors, axes = _pose_capsules(angles, hand_rotations, wrists)
    all_depths, *all_points = _find_closest_points(starts, vectors)
    frames = np.arange(len(angles))[:, None]
    pairs = np.argpartition(-all_depths.reshape(len(angles), -1), _MAX_CONTACT_COUNT)[:, :_MAX_CONTACT_COUNT]
    capsules = np.divmod(pairs, len(_RADII_M))
    depths = all_depths[frames, *capsules].clip(0)
    points = [side_points[frames, *capsules] for side_points in all_points]
    normals = normalize_vectors(points[0] - points[1]) * np.sign(depths)[..., None]
    blocks = []
    for side, sign in enumerate((1, -1)):
        levers = points[side][:, :, None] - starts[:, side, None][:, :, _PIVOT_CAPSULES]
        velocities = np.cross(axes[:, side, None], levers)
        blocks.append(
            sign * compute_dot_products(velocities, normals[:, :, None]) * _CAPSULE_DEPENDENCIES[capsules[side]]
        )
    jacobian = np.concatenate(blocks, 2)
    # Each step's prior is a quarter of the standard deviation of the angle, which keeps the linearization valid.
    gains = jacobian * np.tile(ANGLE_STANDARD_DEVIATIONS[FINGER_ANGLES] / 4, 2) ** 2
    covariance = gains @ jacobian.swapaxes(1, 2) + _CONTACT_STD_M**2 * np.eye(_MAX_CONTACT_COUNT)
    return (gains.swapaxes(1, 2) @ np.linalg.solve(covariance, depths[..., None])).reshape(len(angles), 2, -1)
