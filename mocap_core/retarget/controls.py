"""Animation channels for a rig's mapped bones or, on a control rig, for its controls and switch properties."""

import re
from collections.abc import Iterator

import numpy as np

from ..errors import RigError
from ..numerics.arrays import Array
from ..skeleton.fingers import FINGER_BONES
from .channels import (
    BoneMotion,
    Channel,
    compute_pole_transforms,
    create_bone_motions,
    create_motion_channels,
    create_rest_channels,
    find_static_ancestors,
)
from .constraints import add_constraint_motions
from .rest_pose import get_limb_axes
from .retargeting import RetargetedMotion
from .rig import ARM_ROLES, LEG_ROLES, SIDES, BoneMap, Rig
from .rigify_mechanisms import create_foot_roll_motions, create_torso_motions

_RIGIFY_INTERNAL_PREFIXES = ("DEF-", "ORG-", "MCH-", "VIS_")
_ROOT_PARENT_INDEX = 1  # of the root in Rigify's parent-switch enumerations


def is_rigify(rig: Rig, bones: BoneMap) -> bool:
    """Return whether `bones` maps the deforming bones of a generated Rigify rig."""
    return bones.get("Hips", "").startswith("DEF-") and "torso" in rig.bone_indices


def derive_rigify_name(bone: str, suffix: str = "", prefix: str = "") -> str:
    """Return the name that Rigify derives from a deforming bone: `DEF-thigh.L` and `_fk` give `thigh_fk.L`."""
    return prefix + re.sub(r"([._-][LR])?(\.\d+)?$", suffix + r"\g<0>", bone.removeprefix("DEF-"), count=1)


def create_generic_channels(retargeted: RetargetedMotion, *, use_ik: bool = True) -> Iterator[Channel]:
    """Yield the channels of a non-Rigify rig. If `use_ik` is False, its limbs' IK constraints get influence 0."""
    rest_pose = retargeted.rest_pose
    motions = create_bone_motions(retargeted)
    yield from add_constraint_motions(retargeted, motions, use_ik=use_ik)
    motions += _create_auto_rig_pro_motions(rest_pose.rig, motions)
    yield from create_motion_channels(retargeted, motions)
    for bone, joint_index in find_static_ancestors(rest_pose.rig, motions).items():
        yield from create_rest_channels(rest_pose.rig, bone, joint_index)
    for joint_index, joint in enumerate(rest_pose.joints):
        if match := re.fullmatch(r"(c_(?:hand|foot))_fk(\.[lr])", rest_pose.rig.names[joint.bone]):  # Auto-Rig Pro
            yield _create_property_channel(f"{match[1]}_ik{match[2]}", "ik_fk_switch", 1, joint_index)


def create_rigify_channels(retargeted: RetargetedMotion, limbs: str, *, has_trunk: bool) -> Iterator[Channel]:
    """Yield the FK and IK channels of a Rigify rig. `limbs` ("fk", "mixed" or "ik") selects the active controls.

    `has_trunk` is False if the hips or the spine will not be keyed. Only the FK controls then bend the spine.
    """
    rest_pose = retargeted.rest_pose
    rig = retargeted.rest_pose.rig
    names = [rig.names[joint.bone] for joint in rest_pose.joints]
    motions: list[BoneMotion] = []
    static_controls: dict[str, int] = {"hips": 0, "chest": rest_pose.joint_indices.get("Spine", 0)}

    def add_motion(joint: int, *candidate_names: str, transforms: Array | None = None, is_keyed: bool = True) -> None:
        transforms = retargeted.transforms[:, joint] if transforms is None else transforms
        motions.append(BoneMotion(_find_control_bone(rig, *candidate_names), transforms, joint, is_keyed))

    add_motion(0, "root", transforms=retargeted.root_transforms)
    trunk = [
        joint_index for joint_index, joint in enumerate(rest_pose.joints) if joint.role in ("Hips", "Spine", "Chest")
    ]
    # Below the pivot, the spine controls are parented in reverse order. The torso follows the topmost of them.
    chains = [
        rig.get_ancestor_chain(_find_control_bone(rig, derive_rigify_name(names[joint_index], "_fk")))
        for joint_index in trunk
    ]
    pivot_joint = max(joint_index for joint_index, chain in zip(trunk, chains) if chain[-1] in chains[0])
    if has_trunk:
        fk_controls = {joint_index: chain[-1] for joint_index, chain in zip(trunk, chains)}
        motions += create_torso_motions(retargeted, fk_controls, trunk.index(pivot_joint) + 1)
    if not any(rig.names[motion.bone] == "torso" for motion in motions):
        add_motion(0, "torso", transforms=retargeted.transforms[:, pivot_joint])
    yield _create_property_channel("torso", "torso_parent", _ROOT_PARENT_INDEX, 0)
    for name in ("neck_follow", "head_follow"):
        yield _create_property_channel("torso", name, 1, rest_pose.joint_indices["Head"])

    for joint_index, (joint, name) in enumerate(zip(rest_pose.joints, names)):
        if joint.role in FINGER_BONES:
            if derive_rigify_name(name) in rig.bone_indices:
                add_motion(joint_index, derive_rigify_name(name))
                static_controls[derive_rigify_name(name) + ".001"] = joint_index  # the fingertip control
            if (master := derive_rigify_name(name, "_master")) in rig.bone_indices:
                static_controls[master] = joint_index
                yield Channel(master, "scale", np.ones((1, 3)), joint=joint_index)  # this scale controls the curl
                yield _create_property_channel(derive_rigify_name(name, "_ik"), "FK_IK", 0, joint_index)
                static_controls["palm" + name[-2:]] = joint_index
            continue
        static_controls |= {
            derive_rigify_name(name, prefix="tweak_"): joint_index,
            derive_rigify_name(name, "_tweak"): joint_index,
        }
        static_controls[derive_rigify_name(name, "_tweak") + ".001"] = joint_index
        if joint.role in ("Neck", "Head"):
            if rest_pose.joint_indices[joint.role] == joint_index:
                add_motion(joint_index, joint.role.lower())
            continue
        add_motion(joint_index, derive_rigify_name(name, "_fk"), derive_rigify_name(name))
        add_motion(joint_index, derive_rigify_name(name, prefix="ORG-"), is_keyed=False)
        if joint.role.endswith("Hand"):  # the fingers are parented to the deforming hand bone
            add_motion(joint_index, name, is_keyed=False)
        if joint.role.endswith("Toes") and derive_rigify_name(name, "_ik") in rig.bone_indices:
            add_motion(joint_index, derive_rigify_name(name, "_ik"))

    for side in SIDES:
        for roles in (ARM_ROLES, LEG_ROLES):
            upper, lower, end = limb = rest_pose.get_limb_joints(side, roles)
            pole = derive_rigify_name(names[upper], "_ik_target")
            roll_motions = _create_roll_motions(retargeted, side) if roles == LEG_ROLES else []
            motions += roll_motions
            if not roll_motions:
                add_motion(end, derive_rigify_name(names[end], "_ik"))
            hinge = get_limb_axes(side, roles)[1]
            add_motion(
                end, pole, transforms=compute_pole_transforms(retargeted, limb, hinge, _find_control_bone(rig, pole))
            )
            # Blender's IK solver stretches a limb slightly while iterating, which rotates a nearly straight one by
            # several degrees. Initializing it with the correct bend avoids that.
            if (solver_bone := derive_rigify_name(names[lower], "_ik", "MCH-")) in rig.bone_indices:
                add_motion(upper, derive_rigify_name(names[upper], "_ik"), is_keyed=False)
                add_motion(lower, solver_bone)
            static_controls |= {derive_rigify_name(names[upper], suffix): upper for suffix in ("_ik", "_parent")}
            static_controls |= {derive_rigify_name(names[end], suffix): end for suffix in ("_heel_ik", "_spin_ik")}
            switches = {"IK_FK": side + roles[2] not in get_ik_roles(limbs), "FK_limb_follow": 0}
            switches |= {"pole_vector": 1, "IK_parent": _ROOT_PARENT_INDEX, "pole_parent": _ROOT_PARENT_INDEX}
            for name, value in switches.items():
                yield _create_property_channel(derive_rigify_name(names[upper], "_parent"), name, value, upper)

    yield from create_motion_channels(retargeted, motions)
    static_bones = find_static_ancestors(rig, motions) | {
        rig.bone_indices[name]: joint for name, joint in static_controls.items() if name in rig.bone_indices
    }
    animated_bones = {motion.bone for motion in motions}
    for bone, joint_index in static_bones.items():
        if bone not in animated_bones and not rig.names[bone].startswith(_RIGIFY_INTERNAL_PREFIXES):
            yield from create_rest_channels(rig, bone, joint_index)


def get_ik_roles(limbs: str) -> list[str]:
    """Return the hands and feet of a Rigify rig that follow their IK controls with the setting `limbs`."""
    return [side + role for side in SIDES for role in {"fk": (), "mixed": ("Foot",), "ik": ("Foot", "Hand")}[limbs]]


def _create_roll_motions(retargeted: RetargetedMotion, side: str) -> list[BoneMotion]:
    rest_pose = retargeted.rest_pose
    if side + "Toes" not in rest_pose.joint_indices:
        return []
    joints = rest_pose.get_limb_joints(side, ("Foot", "Toes"))
    foot, toe = (rest_pose.rig.names[rest_pose.joints[joint].bone] for joint in joints)
    names = [derive_rigify_name(foot, suffix) for suffix in ("_ik", "_heel_ik")]
    names += [derive_rigify_name(foot, "_roll", "MCH-"), derive_rigify_name(toe, "_ik")]
    return create_foot_roll_motions(retargeted, side, names)


def _create_auto_rig_pro_motions(rig: Rig, motions: list[BoneMotion]) -> list[BoneMotion]:
    """Return unkeyed motions for deforming bones that follow a hand or finger control and parent other controls."""
    animated_bones = {motion.bone for motion in motions}
    followers = []
    for motion in motions:
        match = re.fullmatch(r"c_(hand|(?:thumb|index|middle|ring|pinky)1)(?:_fk)?(\.[lr])", rig.names[motion.bone])
        follower = rig.bone_indices.get(match[1] + match[2]) if match else None
        if follower is not None and follower not in animated_bones.union(rig.get_ancestor_chain(motion.bone)):
            followers.append(BoneMotion(follower, motion.transforms, motion.joint, is_keyed=False))
    return followers


def _find_control_bone(rig: Rig, *candidate_names: str) -> int:
    for name in candidate_names:
        if name in rig.bone_indices:
            return rig.bone_indices[name]
    raise RigError(f'The Rigify rig "{rig.name}" has no control "{candidate_names[0]}". Generate it with FK and IK.')


def _create_property_channel(bone: str, name: str, value: float, joint: int) -> Channel:
    return Channel(bone, name, np.array([[float(value)]]), joint=joint, is_custom=True)
