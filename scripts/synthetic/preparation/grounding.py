"""Placing converted poses on the floor at z = 0."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, grey_opening

from mocap_core.geometry.rotations import build_axis_rotations, invert_rotations
from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors
from mocap_core.numerics.time_series import apply_smoothstep
from mocap_core.skeleton.humanoid import PARENTS
from mocap_core.skeleton.joint_angles import compute_rotation_vectors
from mocap_core.skeleton.motion import accumulate_joint_positions

from ..corpus import RATE_HZ, REFERENCE_SKELETON, Poses
from ..floor_contact import TRUNK_SPHERES, compute_support_points
from ..pose_channels import get_bone_indices, get_channel_indices, project_rotvecs

_UP = np.array([0.0, 0, 1])
_MAX_FLIGHT_FRAMES = round(0.9 * RATE_HZ)
_MAX_HEIGHT_ERROR_M = 0.10  # a body that stays higher above the floor is on a step or hangs
_HAND_LENGTH_M = 0.17


def measure_floor_height(poses: Poses) -> float:
    """Return the height in meters at which the body's lowest point usually rests."""
    sparse = poses[::3]
    points = compute_support_points(REFERENCE_SKELETON, sparse.hips, sparse.compute_rotations())
    return float(np.percentile(points[..., 2].min(1), 35))


def ground_poses(poses: Poses, floor_height: float) -> Poses:
    """Return `poses` with the floor moved from `floor_height` to 0, resting on it except in flight or on a prop."""
    rotations = poses.compute_rotations()
    hips = poses.hips - [*poses.hips[0, :2], floor_height]
    heights = compute_support_points(REFERENCE_SKELETON, hips, rotations)[..., 2]
    # A lying body rests on its trunk, so limbs that penetrate the floor rotate out of it.
    trunk_height = heights[:, TRUNK_SPHERES].min(1)
    lying_weight = apply_smoothstep((0.12 - trunk_height) / 0.06)
    if lying_weight.any():
        hips[:, 2] -= _smooth_values(lying_weight * trunk_height, 2)
        for limb, radius in (("UpperArm", 0.04), ("UpperLeg", 0.06)):
            for bone in get_bone_indices(limb):
                positions = accumulate_joint_positions(REFERENCE_SKELETON.offsets, hips, rotations)
                for joint in (bone + 1, bone + 2):
                    lever = positions[:, joint] - positions[:, bone]
                    depth = lying_weight * (radius - positions[:, joint, 2]).clip(0)
                    angle = (depth / compute_norms(lever[:, :2]).clip(0.15)).clip(max=0.3)
                    chain = slice(bone, bone + (4 if limb == "UpperLeg" else 3))
                    rotations[:, chain] = _build_lift_rotations(lever, angle)[:, None] @ rotations[:, chain]
                    positions = accumulate_joint_positions(REFERENCE_SKELETON.offsets, hips, rotations)
        heights = compute_support_points(REFERENCE_SKELETON, hips, rotations)[..., 2]
    lowest = heights.min(1)
    baseline = _smooth_values(grey_opening(lowest, _MAX_FLIGHT_FRAMES, mode="mirror"), 3)
    clearance = lowest - baseline * (1 - apply_smoothstep(baseline / _MAX_HEIGHT_ERROR_M - 1))
    clearance *= apply_smoothstep((clearance - 0.015) / 0.04)
    hips[:, 2] += _smooth_values(clearance - lowest, 0.8)
    return conform_extremities(hips, rotations)


def conform_extremities(hips: Array, rotations: Array) -> Poses:
    """Return the poses of `hips` (frames, 3) and world `rotations`, with wrists and toes bent against the floor."""
    rotations = rotations.copy()
    positions = accumulate_joint_positions(REFERENCE_SKELETON.offsets, hips, rotations)
    for sign, hand in zip((1, -1), get_bone_indices("Hand")):
        direction = sign * rotations[:, hand, :, 0]
        min_pitch = np.arcsin(((0.015 - positions[:, hand, 2]) / _HAND_LENGTH_M).clip(-1, 0))
        angle = (min_pitch - np.arcsin(direction[:, 2].clip(-1, 1))).clip(0)
        # A hand that points straight down extends, which moves it toward its back.
        heading = direction + rotations[:, hand, :, 2] * direction[:, 2:] ** 2
        rotations[:, hand] = _build_lift_rotations(heading, angle) @ rotations[:, hand]
    angles = project_rotvecs(compute_rotation_vectors(invert_rotations(rotations[:, list(PARENTS)]) @ rotations))
    feet = rotations[:, get_bone_indices("Foot")]
    pitch = np.arctan2(feet[..., 2, 1], feet[..., 2, 2])  # 0 if flat, and pi if on the instep
    weight = apply_smoothstep((0.09 - positions[:, get_bone_indices("Toes"), 2]) / 0.05)
    weight *= apply_smoothstep((np.radians(130) - pitch) / np.radians(25))
    angles[:, get_channel_indices("toes_raise")] = _smooth_values(weight * pitch.clip(0, np.radians(60)), 1)
    return Poses(hips, rotations[:, 0], angles)


def _build_lift_rotations(lever: Array, angle: Array) -> Array:
    """Return rotations (frames, 3, 3) that raise the vectors `lever` (frames, 3) by the smoothed `angle`."""
    return build_axis_rotations(normalize_vectors(np.cross(lever, _UP)), _smooth_values(angle, 1))


def _smooth_values(values: Array, sigma_frames: float) -> Array:
    return gaussian_filter1d(values, sigma_frames, axis=0, mode="nearest")
