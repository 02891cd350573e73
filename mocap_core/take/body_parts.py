"""The body parts that 3D corrections refer to, and their positions. Needs NumPy alone."""

import numpy as np

from ..numerics.arrays import Array
from ..skeleton.humanoid import BONES

SIDES = ("left", "right")
# For each part, the bones whose heads have its position as their mean.
PART_BONES: dict[str, tuple[str, ...]] = {
    "hips": ("Hips",),
    "chest": ("LeftUpperArm", "RightUpperArm"),
    "head": ("Head",),
} | {
    f"{side}_{name}": (side.title() + bone,)
    for name, bone in (("elbow", "LowerArm"), ("hand", "Hand"), ("knee", "LowerLeg"), ("foot", "Foot"))
    for side in SIDES
}
BODY_PARTS = tuple(PART_BONES)
END_EFFECTORS = tuple(f"{side}_{name}" for name in ("hand", "foot") for side in SIDES)
SMOOTHING_PARTS = ("body", "hips", "spine", "head", "arms", "left_arm", "right_arm", "legs", "left_leg", "right_leg")
_PARTS_BY_KEYPOINT_NAME = {"wrist": "hand", "ankle": "foot", "elbow": "elbow", "knee": "knee"}


def compute_part_positions(joint_positions: Array, part: str) -> Array:
    """Return the positions (..., 3) of one of `BODY_PARTS`, from `joint_positions` (..., bones, 3)."""
    return np.mean(joint_positions[..., [BONES.index(bone) for bone in PART_BONES[part]], :], axis=-2)


def get_part_rotations(world_rotations: Array, part: str) -> Array:
    """Return the world-from-part rotations (..., 3, 3), from `world_rotations` (..., bones, 3, 3)."""
    bone = "UpperChest" if part == "chest" else PART_BONES[part][0]
    return world_rotations[..., BONES.index(bone), :, :]


def get_keypoint_part(keypoint: str) -> str:
    """Return the part at one of the main joints, such as "left_hand" for "left_wrist"."""
    side, _, name = keypoint.partition("_")
    if name in _PARTS_BY_KEYPOINT_NAME:
        return f"{side}_{_PARTS_BY_KEYPOINT_NAME[name]}"
    return "hips" if name == "hip" else "chest"
