"""The body parts of a performer's character in the scene, and the conversion of their displacements to the take."""

from dataclasses import dataclass

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...mocap_core.geometry.rotations import find_nearest_rotations
from ...mocap_core.numerics.arrays import Array, compute_norms
from ...mocap_core.skeleton.humanoid import BONES
from ...mocap_core.take import Take
from ...mocap_core.take.body_parts import PART_BONES, compute_part_positions
from ...mocap_core.take.pose_corrections import sample_pose
from ..animation.results import find_target
from ..blender.errors import SceneError
from ..state.mappings import get_bone_mapping
from ..state.properties import get_retargeting_settings, get_scene_state
from ..state.review import convert_frame_to_time

_ALIGNMENT_ROLES = tuple(
    side + role for side in ("Left", "Right") for role in ("UpperArm", "LowerArm", "UpperLeg", "LowerLeg", "Foot")
)
_ROLES = (*_ALIGNMENT_ROLES, "LeftHand", "RightHand", "Hips", "Head")


@dataclass(frozen=True)
class CharacterPose:
    """A character on the current frame. Its parts are named as in the take, also when the motion is mirrored."""

    joints: dict[str, Array]  # by bone role: (3,) in the scene's world
    is_mirrored: bool

    def get_part_position(self, part: str) -> Array:
        """Return the position (3,) of one of `BODY_PARTS` in the scene's world."""
        return np.mean([self.joints[bone] for bone in PART_BONES[part]], axis=0)

    def compute_take_from_scene(self, joint_positions: Array) -> Array:
        """Return the linear map (3, 3) of displacements, given the performer's `joint_positions` (bones, 3)."""
        character = np.array([self.joints[role] for role in _ALIGNMENT_ROLES])
        performer = joint_positions[[BONES.index(role) for role in _ALIGNMENT_ROLES]]
        reflection = np.diag([-1.0 if self.is_mirrored else 1.0, 1, 1])
        character = (character - character.mean(0)) @ reflection
        performer = performer - performer.mean(0)
        scale = compute_norms(performer).sum() / max(float(compute_norms(character).sum()), 1e-9)
        return scale * find_nearest_rotations(performer.T @ character) @ reflection


def find_character(scene: Scene, performer: int) -> Object:
    """Return the armature that shows the 0-based `performer` frame by frame. Raises SceneError if there is none."""
    if (armature := find_target(scene, performer)) is None or not armature.animation_data:
        raise SceneError("The take is not on an armature. Press Apply Take.")
    if get_retargeting_settings(scene).loop:
        raise SceneError("A loop differs from the take. Turn off Loop and press Apply Take, then correct the motion.")
    return armature


def read_character_pose(scene: Scene, performer: int) -> CharacterPose:
    """Return the evaluated pose of the performer's character. Raises SceneError if it has none."""
    armature = find_character(scene, performer)
    bones = get_bone_mapping(get_scene_state(scene), armature)
    is_mirrored = get_retargeting_settings(scene).mirror
    joints = {}
    for role in _ROLES:
        mapped_role = _swap_side(role) if is_mirrored else role
        if (bone := armature.pose.bones.get(bones.get(mapped_role, ""))) is None:
            raise SceneError(f'"{armature.name}" has no bone for {mapped_role}. Choose one under Bone Mapping.')
        joints[role] = np.array(armature.matrix_world @ bone.head)
    return CharacterPose(joints, is_mirrored)


def convert_positions_to_take(scene: Scene, take: Take, performer: int, part: str, positions: Array) -> Array:
    """Convert scene `positions` (..., 3) to the take's world, relative to `part` on the current frame."""
    assert take.result is not None
    bpy.context.view_layer.update()
    pose = read_character_pose(scene, performer)
    time_s = convert_frame_to_time(scene, take, scene.frame_current)
    _, joint_positions = sample_pose(take.result.motions[performer], time_s)
    displacements = (positions - pose.get_part_position(part)) @ pose.compute_take_from_scene(joint_positions).T
    return compute_part_positions(joint_positions, part) + displacements


def _swap_side(role: str) -> str:
    return role.replace("Left", "Right") if role.startswith("Left") else role.replace("Right", "Left")
