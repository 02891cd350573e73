"""The corpus's pose parameterization: the joint axes of `joint_angles`, plus the toes and a separate neck.

The table is part of the prepared directory's format, so it does not follow changes to the body model.
"""

import numpy as np

from mocap_core.numerics.arrays import Array
from mocap_core.skeleton.humanoid import BONES, PARENTS
from mocap_core.skeleton.joint_angles import compute_rotation_matrices

SIDES = ("Left", "Right")
_X, _Y, _Z = np.eye(3)
_SPINE = {"Spine": 0.4, "Chest": 0.35, "UpperChest": 0.25}
_NECK = {"Neck": 0.45, "Head": 0.55}
# Name, rest axis, and the fraction applied to each bone.
_CENTER_ROWS: list[tuple[str, Array, dict[str, float]]] = [
    ("spine_bend", _X, _SPINE),
    ("spine_lean", _Y, _SPINE),
    ("spine_twist", _Z, _SPINE),
    ("head_nod", _X, _NECK),
    ("head_tilt", _Y, _NECK),
    ("head_turn", _Z, _NECK),
    ("head_forward", _X, {"Neck": 1, "Head": -1}),
]
_LEFT_ROWS = [
    ("collar_lift", -_Y, "Shoulder"),
    ("collar_forward", -_Z, "Shoulder"),
    ("arm_twist", _X, "UpperArm"),
    ("arm_lower", _Y, "UpperArm"),
    ("arm_forward", -_Z, "UpperArm"),
    ("elbow", -_Z, "LowerArm"),
    ("hand_twist", _X, "Hand"),
    ("hand_bend", _Y, "Hand"),
    ("hand_sway", _Z, "Hand"),
    ("thigh_raise", -_X, "UpperLeg"),
    ("thigh_out", -_Y, "UpperLeg"),
    ("thigh_twist", _Z, "UpperLeg"),
    ("knee", _X, "LowerLeg"),
    ("foot_point", _X, "Foot"),
    ("foot_roll", _Y, "Foot"),
    ("foot_turn", _Z, "Foot"),
    ("toes_raise", -_X, "Toes"),
]
_ROWS = _CENTER_ROWS + [
    (f"{side.lower()}_{name}", axis * mirror, {side + bone: 1.0})
    for side, mirror in zip(SIDES, np.array([(1, 1, 1), (1, -1, -1)]))
    for name, axis, bone in _LEFT_ROWS
]
CHANNELS = tuple(row[0] for row in _ROWS)
# (CHANNELS, 3 * BONES) linear map from the channels to the local rotation vectors.
_BASIS = np.array([[axis * fractions.get(bone, 0) for bone in BONES] for _, axis, fractions in _ROWS]).reshape(
    len(_ROWS), -1
)
_INVERSE_BASIS = np.linalg.pinv(_BASIS)
_OPPOSITE_INDICES = np.append(
    np.arange(len(_CENTER_ROWS)), np.roll(np.arange(len(_CENTER_ROWS), len(_ROWS)), len(_LEFT_ROWS))
)
_MIRROR_SIGNS = np.where(np.isin(CHANNELS, ("spine_lean", "spine_twist", "head_tilt", "head_turn")), -1, 1)


def get_channel_indices(name: str) -> list[int]:
    """Return the indices of the left and the right channel `name`."""
    return [CHANNELS.index(f"{side.lower()}_{name}") for side in SIDES]


def get_bone_indices(name: str) -> list[int]:
    """Return the indices of the left and the right bone `name`."""
    return [BONES.index(side + name) for side in SIDES]


def mirror_angles(angles: Array) -> Array:
    """Return `angles` (frames, CHANNELS) with the left and the right side exchanged."""
    return angles[:, _OPPOSITE_INDICES] * _MIRROR_SIGNS


def compute_world_rotations(root_rotations: Array, angles: Array) -> Array:
    """Return world rotations (frames, BONES, 3, 3) for the root's (frames, 3, 3) and `angles` (frames, CHANNELS)."""
    rotations = compute_rotation_matrices((angles @ _BASIS).reshape(len(angles), -1, 3))
    rotations[:, 0] = root_rotations
    for bone, parent in enumerate(PARENTS[1:], 1):
        rotations[:, bone] = rotations[:, parent] @ rotations[:, bone]
    return rotations


def project_rotvecs(rotvecs: Array) -> Array:
    """Return the least-squares angles (frames, CHANNELS) in radians for local rotation vectors (frames, BONES, 3)."""
    return rotvecs.reshape(len(rotvecs), -1) @ _INVERSE_BASIS
