"""Standard hand poses, and the wrist of a hand that is not observed. Imports only NumPy, for Blender's process."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import SettingsError
from ..geometry.rotations import (
    X_AXIS,
    build_axis_rotations,
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
    invert_rotations,
)
from ..numerics.arrays import Array
from ..numerics.time_series import apply_smoothstep
from ..skeleton.fingers import SIDE_MIRRORS, FingerMotion
from ..skeleton.motion import Motion
from .joint_angles import ANGLE_NAMES, NEUTRAL_ANGLES, compute_local_rotations

_TRANSITION_S = 0.2  # before and after a pose's range
# Empirical: the angles by which gravity bends a relaxed wrist on a horizontal forearm.
_SAG_FLEXION_RAD = np.radians(22)  # with the palm down
_SAG_EXTENSION_RAD = np.radians(12)  # with the palm up
_SAG_DEVIATION_RAD = np.radians(10)  # with the thumb up
_ACTIVE_BEND_RAD = np.radians(40)  # a wrist that the body fit bends this far is not relaxed


def _build_pose_angles(**angles_deg: float) -> Array:
    """Return `ANGLE_NAMES` in radians, from keywords that are either a full name or a joint of all four fingers."""
    return np.radians([angles_deg.get(name, angles_deg.get(name.partition("_")[2], 0)) for name in ANGLE_NAMES])


# The angles of a left hand for each of `settings.HAND_POSES`. Grip fits a handle about 4 cm thick.
POSE_ANGLES = {
    "relaxed": NEUTRAL_ANGLES,
    "fist": _build_pose_angles(
        knuckle=85, middle=100, end=60, thumb_opposition=28, thumb_adduction=12, thumb_knuckle=35, thumb_end=50
    ),
    "grip": _build_pose_angles(
        knuckle=48, middle=62, end=38, thumb_opposition=55, thumb_adduction=-12, thumb_knuckle=18, thumb_end=35
    ),
    "flat": _build_pose_angles(thumb_opposition=-22),  # the thumb is in the plane of the palm
}


@dataclass(frozen=True)
class HandPoseRange:
    """A pose that replaces the fingers of one hand from `start_s` to `end_s`, in the motion's time base."""

    side: int  # 0 for the left hand, 1 for the right
    pose: str  # a key of `POSE_ANGLES`
    start_s: float
    end_s: float


def compute_wrist_sag(forearm_rotations: Array, wrist_angles: Array) -> Array:
    """Return the change (frames, 3) in radians that gravity causes in the `wrist_angles` of a relaxed left hand.

    `forearm_rotations` (frames, 3, 3) are in the world, without twist. The angles are twist, deviation and flexion.
    """
    gravity = -(forearm_rotations @ build_axis_rotations(X_AXIS, wrist_angles[:, 0]))[:, 2]
    flexion = -gravity[:, 2] * np.where(gravity[:, 2] < 0, _SAG_FLEXION_RAD, _SAG_EXTENSION_RAD)
    weights = 1 - apply_smoothstep(np.hypot(*wrist_angles[:, 1:].T) / _ACTIVE_BEND_RAD)
    return weights[:, None] * np.column_stack([np.zeros_like(flexion), _SAG_DEVIATION_RAD * gravity[:, 1], flexion])


def apply_hand_poses(motion: Motion, ranges: Sequence[HandPoseRange]) -> Motion:
    """Return `motion` with the fingers posed over `ranges`, of which a later one overrides an earlier one.

    A motion without fingers gets relaxed ones outside the ranges. Raises `SettingsError` if a range is reversed.
    """
    if not ranges:
        return motion
    if motion.fingers:
        fingers = replace(motion.fingers, rotations=motion.fingers.rotations.copy(), seen=motion.fingers.seen.copy())
    else:
        relaxed = np.array([_compute_pose_rotations("relaxed", side) for side in (0, 1)])
        fingers = FingerMotion(relaxed[None].repeat(len(motion.hips), 0), np.zeros((len(motion.hips), 2), bool))
    for pose_range in ranges:
        if pose_range.end_s < pose_range.start_s:
            raise SettingsError(
                f"A hand pose ends at {pose_range.end_s:g} s, before it starts at {pose_range.start_s:g} s. "
                "Change its From or To under Hand Poses."
            )
        distances_s = np.maximum(pose_range.start_s - motion.time, motion.time - pose_range.end_s)
        frames = np.flatnonzero(distances_s < _TRANSITION_S)
        weights = apply_smoothstep(1 - distances_s[frames] / _TRANSITION_S)
        rotations = fingers.rotations[frames, pose_range.side].astype(float)
        differences = invert_rotations(rotations) @ _compute_pose_rotations(pose_range.pose, pose_range.side)
        rotvecs = weights[:, None, None, None] * convert_matrices_to_rotvecs(differences)
        fingers.rotations[frames, pose_range.side] = rotations @ convert_rotvecs_to_matrices(rotvecs)
    return replace(motion, fingers=fingers)


def _compute_pose_rotations(pose: str, side: int) -> Array:
    """Return the parent-relative rotations (fingers, phalanges, 3, 3) of `pose` for the hand `side`."""
    rotations = compute_local_rotations(POSE_ANGLES[pose][None])[0, 2:].reshape(5, 3, 3, 3)
    return rotations * np.outer(SIDE_MIRRORS[side], SIDE_MIRRORS[side])
