"""Motions for the Rigify controls that act through constraints: torso, hips, chest and the heel roll.

Each function also returns unkeyed motions of the mechanism bones, so that the other controls get only the remainder.
"""

import numpy as np

from ..geometry.rotations import (
    build_axis_rotations,
    build_rigid_transforms,
    compute_dot_products,
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
    interpolate_rotations,
    invert_rotations,
    transform_points,
)
from ..numerics.arrays import Array, normalize_vectors
from ..numerics.time_series import apply_smoothstep
from .channels import BoneMotion
from .retargeting import RetargetedMotion

_MAX_HEEL_HEIGHT = 0.1  # in leg lengths: a higher foot does not roll about its heel; empirical


def create_torso_motions(retargeted: RetargetedMotion, fk_controls: dict[int, int], hip_count: int) -> list[BoneMotion]:
    """Return motions for `torso`, `hips` and `chest`, or none if the spine is not built as Rigify's basic spine.

    `fk_controls` maps each trunk joint, from the hips up, to its FK control. The first `hip_count` are below the pivot.
    """
    rig = retargeted.rest_pose.rig
    joints = list(fk_controls)
    chains = {"hips": joints[:hip_count][::-1], "chest": joints[hip_count:]}
    if not all(name in rig.bone_indices and chain for name, chain in chains.items()) or not all(
        rig.names[rig.parents[bone]].startswith("MCH-") and rig.constrained[rig.parents[bone]]
        for bone in fk_controls.values()
    ):
        return []
    transforms = retargeted.transforms
    rotations = interpolate_rotations(transforms[:, joints[0], :3, :3], transforms[:, joints[-1], :3, :3], 0.5)
    pivot = rig.heads[fk_controls[joints[hip_count]]]
    torso = build_rigid_transforms(
        rotations, transform_points(transforms[:, joints[hip_count]], pivot) - rotations @ pivot
    )
    motions = [BoneMotion(rig.bone_indices["torso"], torso, 0)]
    for name, chain in chains.items():
        control = rig.bone_indices[name]
        relative = invert_rotations(rotations) @ transforms[:, chain[-1], :3, :3]
        motions.append(BoneMotion(control, _rotate_about(torso, relative, rig.heads[control]), chain[-1]))
        # Each mechanism bone copies an equal fraction of the control's local rotation.
        fraction = convert_rotvecs_to_matrices(convert_matrices_to_rotvecs(relative) / len(chain))
        parent_transforms = torso
        for joint in chain:
            bone = rig.parents[fk_controls[joint]]
            motions.append(BoneMotion(bone, _rotate_about(parent_transforms, fraction, rig.heads[bone]), joint, False))
            parent_transforms = transforms[:, joint]
    return motions


def create_foot_roll_motions(retargeted: RetargetedMotion, side: str, bone_names: list[str]) -> list[BoneMotion]:
    """Return motions for a foot's IK control and heel control, or none if the rig lacks the roll mechanism.

    The IK control stays level while the foot rolls about its heel or ball. `bone_names` are the IK control, the heel
    control, the last bone of the roll mechanism, and the toe's IK control.
    """
    rest_pose = retargeted.rest_pose
    rig = rest_pose.rig
    if not all(name in rig.bone_indices for name in bone_names):
        return []
    foot_control, heel_control, roll_bone, toe_control = (rig.bone_indices[name] for name in bone_names)
    ball_bone = rig.parents[roll_bone]
    heel_bone = rig.parents[ball_bone]
    if not ("_roll1" in rig.names[ball_bone] and "_roll2" in rig.names[heel_bone]):
        return []
    foot, toes = rest_pose.get_limb_joints(side, ("Foot", "Toes"))
    transforms = retargeted.transforms[:, foot]
    backward, up = normalize_vectors(rig.neutral[heel_control, :3, 1:3].T)
    axis = np.cross(backward, up)  # the X axis, negated if the object is mirrored

    relative = invert_rotations(retargeted.transforms[:, toes, :3, :3]) @ transforms[:, :3, :3]
    toe_bend = compute_dot_products(convert_matrices_to_rotvecs(relative), axis).clip(0)
    heel_heights = transform_points(transforms, rig.heads[heel_bone])[:, 2] - retargeted.placement[2, 3]
    heel_weights = 1 - apply_smoothstep(heel_heights / (_MAX_HEEL_HEIGHT * rest_pose.leg_length))
    angles = toe_bend + heel_weights * np.arcsin((transforms[:, 2, :3] @ backward).clip(-1, 0))

    toe_parent = _rotate_about(transforms, build_axis_rotations(axis, -angles.clip(0)), rig.heads[ball_bone])
    level = _rotate_about(toe_parent, build_axis_rotations(axis, -angles.clip(max=0)), rig.heads[heel_bone])
    heel = _rotate_about(level, build_axis_rotations(axis, angles), rig.heads[heel_control])
    return [
        BoneMotion(foot_control, level, foot),
        BoneMotion(heel_control, heel, foot),
        BoneMotion(rig.parents[toe_control], toe_parent, foot, is_keyed=False),
    ]


def _rotate_about(transforms: Array, rotations: Array, pivot: Array) -> Array:
    """Return `transforms` (frames, 4, 4), preceded by `rotations` (frames, 3, 3) about the neutral point `pivot`."""
    return transforms @ build_rigid_transforms(rotations, pivot - rotations @ pivot)
