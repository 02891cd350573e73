"""Removal of finger penetration into the floor, z = 0."""

import numpy as np

from ..geometry.rotations import (
    Z_AXIS,
    build_orthonormal_frames,
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
    invert_rotations,
)
from ..numerics.arrays import Array, normalize_vectors
from ..numerics.time_series import compute_upper_envelope, find_runs
from ..skeleton.fingers import FINGER_REST_POINTS, accumulate_finger_rotations, compute_finger_points
from .joint_angles import compute_local_rotations
from .poses import POSE_ANGLES

# Empirical values. Lengths are for a skeleton of scale 1.
_MAX_WRIST_HEIGHT_M = 0.2  # above this, the fingers cannot reach the floor
_FINGER_RADIUS_M = 0.008
_BLEND_WEIGHTS = np.linspace(0, 1, 17)  # candidates between the fitted pose and the flat pose
_SMOOTHING_SIGMA_S = 0.06


def resolve_floor_penetration(
    hand_rotations: Array, angles: Array, wrist_heights: Array, scale: float, fps: float
) -> tuple[Array, Array]:
    """Blend a left hand toward a flat pose by the smallest weight that keeps its fingers above the floor.

    Returns corrected copies of the world `hand_rotations` (frames, 3, 3) and the `angles` (frames, ANGLE_NAMES).
    `wrist_heights` (frames,) is in meters, and `scale` is the skeleton's.
    """
    hand_rotations = hand_rotations.copy()
    angles = angles.copy()
    for run in find_runs(wrist_heights < _MAX_WRIST_HEIGHT_M * scale):
        rotations = hand_rotations[run]
        run_angles = angles[run]
        # The palm faces down, unless it clearly faces up on average.
        up = Z_AXIS if rotations[:, 2, 2].mean() > -0.5 else -Z_AXIS
        # A hand that points down is extended at the wrist, in the dorsal direction.
        forward = normalize_vectors(
            (rotations[..., 0] - rotations[:, 2:, 0].clip(max=0) * rotations[..., 2] * up[2]) * [1, 1, 0] + [1e-6, 0, 0]
        )
        swing = convert_matrices_to_rotvecs(
            build_orthonormal_frames(forward, np.cross(up, forward)) @ invert_rotations(rotations)
        )
        min_heights = np.array(
            [
                _compute_min_heights(*_blend_to_flat_pose(rotations, swing, run_angles, weight), scale)
                for weight in _BLEND_WEIGHTS[:, None]
            ]
        )
        # If the wrist itself is too low, the flat pose is the best possible.
        penetrations = np.minimum(_FINGER_RADIUS_M * scale - wrist_heights[run], min_heights[-1]) - min_heights
        required_weights = _BLEND_WEIGHTS[(penetrations <= 0).argmax(0)]
        hand_rotations[run], angles[run] = _blend_to_flat_pose(
            rotations, swing, run_angles, compute_upper_envelope(required_weights, _SMOOTHING_SIGMA_S * fps).clip(0, 1)
        )
    return hand_rotations, angles


def _blend_to_flat_pose(rotations: Array, swing: Array, angles: Array, weight: Array) -> tuple[Array, Array]:
    return convert_rotvecs_to_matrices(weight[:, None] * swing) @ rotations, angles + weight[:, None] * (
        POSE_ANGLES["flat"] - angles
    )


def _compute_min_heights(rotations: Array, angles: Array, scale: float) -> Array:
    """Return the height (frames,) of the lowest finger joint or fingertip, relative to the wrist."""
    points = compute_finger_points(
        accumulate_finger_rotations(compute_local_rotations(angles)[:, 2:].reshape(-1, 5, 3, 3, 3)),
        scale * FINGER_REST_POINTS[0],
    )
    return np.einsum("fdpi,fi->fdp", points, rotations[:, 2]).min((1, 2))
