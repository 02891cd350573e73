"""Conversion of world-space bone transforms to local animation channels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..geometry.rotations import (
    X_AXIS,
    build_rigid_transforms,
    compute_continuous_eulers,
    compute_continuous_quaternions,
    invert_rotations,
    multiply_by_matrix,
    transform_points,
)
from ..numerics.arrays import Array, compute_norms, normalize_vectors, transform_vectors
from ..skeleton.fingers import FINGER_BONES
from .retargeting import RetargetedMotion
from .rig import Rig

# In leg lengths. A translation is equivalent to the rotation that displaces a point at this radius equally.
LEVER_ARM = 0.3


@dataclass(frozen=True)
class BoneMotion:
    """The animation of one bone in a `RetargetedMotion`."""

    bone: int
    transforms: Array  # (frames, 4, 4) from the neutral pose to the animated pose, in world space
    joint: int  # index of the associated joint, which selects its masks and keyframe types
    is_keyed: bool = True  # False: the rig's constraints produce this motion


@dataclass(frozen=True)
class Channel:
    """The values of one animated property of a bone, a constraint or an object."""

    bone: str | None  # None: the object
    name: str  # property name; a custom property if `is_custom`
    values: Array  # (frames, n), or (1, n) for one key
    radians_per_unit: float = 0.0  # upper bound on the bone's rotation per unit of `values`; 0: no reduction
    joint: int = 0
    is_custom: bool = False
    constraint: str | None = None  # the name of the bone's constraint that has the property
    object_name: str | None = None  # None: the armature


def create_bone_motions(retargeted: RetargetedMotion) -> list[BoneMotion]:
    """Return the motions of the mapped bones and the root, for a rig whose mapped bones are keyed directly."""
    rest_pose = retargeted.rest_pose
    motions = [
        BoneMotion(joint.bone, retargeted.transforms[:, joint_index], joint_index)
        for joint_index, joint in enumerate(rest_pose.joints)
    ]
    if rest_pose.root is not None:
        motions.append(BoneMotion(rest_pose.root, retargeted.root_transforms, 0))
    # Hips that are connected or locked, as MMD's are, are translated by an ancestor. The root is the last resort.
    hips = rest_pose.joints[0].bone
    excluded = () if rest_pose.root is None or rest_pose.rig.connected[hips] else (rest_pose.root,)
    ancestor = rest_pose.rig.find_movable_ancestor(hips, excluded)
    if ancestor != hips:
        translations = (
            transform_points(retargeted.transforms[:, 0], rest_pose.rig.heads[hips]) - rest_pose.rig.heads[hips]
        )
        motions = [motion for motion in motions if motion.bone != ancestor]
        motions.append(BoneMotion(ancestor, build_rigid_transforms(np.eye(3), translations), 0))
    return motions


def create_motion_channels(retargeted: RetargetedMotion, motions: Iterable[BoneMotion]) -> Iterator[Channel]:
    """Yield the local rotation and location channels of the keyed `motions`.

    A bone that is not in `motions` is assumed to be at rest relative to its parent.
    """
    rig = retargeted.rest_pose.rig
    leg_length = retargeted.rest_pose.leg_length
    motions_by_bone = {motion.bone: motion for motion in motions}
    for bone, motion in motions_by_bone.items():
        if motion.is_keyed:
            chain = rig.get_ancestor_chain(bone)
            parent = next((ancestor for ancestor in chain[-2::-1] if ancestor in motions_by_bone), -1)
            parent_transforms = inherited_transforms = (
                motions_by_bone[parent].transforms if parent >= 0 else retargeted.object_transforms
            )
            if not rig.inherits_rotation[chain[chain.index(parent) + 1 if parent >= 0 else 0 :]].all():
                inherited_transforms = retargeted.object_transforms
            axes = normalize_vectors(rig.neutral[bone, :3, :3].T).T
            inherited_axes = multiply_by_matrix(inherited_transforms[:, :3, :3], axes)
            rotations = invert_rotations(inherited_axes) @ multiply_by_matrix(motion.transforms[:, :3, :3], axes)
            if (
                retargeted.rest_pose.joints[motion.joint].role in FINGER_BONES
                and np.ptp(rotations, axis=0).max() < 1e-5
            ):
                rotations = rotations[:1]  # the fingers of an undetected hand are constant
            yield create_bone_rotation_channel(rig, bone, rotations, motion.joint)
            if not rig.connected[bone]:
                homogeneous_head = np.append(rig.heads[bone], 1)[:, None]
                translations = multiply_by_matrix(motion.transforms - parent_transforms, homogeneous_head)[:, :3, 0]
                translations = transform_vectors(invert_rotations(parent_transforms[:, :3, :3]), translations)
                translations = (
                    translations if compute_norms(translations).max() > 1e-5 * leg_length else np.zeros((1, 3))
                )
                axes = rig.location_axes[bone]
                radians_per_unit = float(compute_norms(axes[:, 0])) / (LEVER_ARM * leg_length)
                yield Channel(
                    rig.names[bone], "location", translations @ np.linalg.inv(axes).T, radians_per_unit, motion.joint
                )


def create_rest_channels(rig: Rig, bone: int, joint: int) -> Iterator[Channel]:
    """Yield single-keyframe channels that hold `bone` at its rest transform."""
    yield create_bone_rotation_channel(rig, bone, np.eye(3)[None], joint)
    if not rig.connected[bone]:
        yield Channel(rig.names[bone], "location", np.zeros((1, 3)), joint=joint)


def find_static_ancestors(rig: Rig, motions: Iterable[BoneMotion]) -> dict[int, int]:
    """Return the ancestors of keyed bones that are not in `motions`, each mapped to a descendant's joint index."""
    motions_by_bone = {motion.bone: motion for motion in motions}
    ancestors: dict[int, int] = {}
    for bone, motion in motions_by_bone.items():
        for ancestor in rig.get_ancestor_chain(bone) if motion.is_keyed else ():
            if ancestor not in motions_by_bone:
                ancestors.setdefault(ancestor, motion.joint)
    return ancestors


def create_object_location_channel(retargeted: RetargetedMotion, location: Array, axes: Array) -> Channel:
    """Return the location channel of the armature object.

    `location` (3,) is its current value, and `axes` (3, 3) the world displacement per unit of each component.
    """
    values = location + retargeted.object_transforms[:, :3, 3] @ np.linalg.inv(axes).T
    return Channel(
        None, "location", values, float(compute_norms(axes[:, 0])) / (LEVER_ARM * retargeted.rest_pose.leg_length)
    )


def create_bone_rotation_channel(rig: Rig, bone: int, rotations: Array, joint: int) -> Channel:
    """Convert local `rotations` (frames, 3, 3) of `bone` to a channel in its rotation mode."""
    return create_rotation_channel(rig.names[bone], rig.rotation_modes[bone], rotations, joint)


def create_rotation_channel(name: str | None, mode: str, rotations: Array, joint: int) -> Channel:
    """Convert local rotations (frames, 3, 3) of the bone `name`, or of an object, to the rotation mode `mode`."""
    if mode not in ("QUATERNION", "AXIS_ANGLE"):
        return Channel(name, "rotation_euler", compute_continuous_eulers(rotations, mode), 3**0.5, joint)
    quaternions = compute_continuous_quaternions(rotations)
    if mode == "QUATERNION":
        return Channel(name, "rotation_quaternion", quaternions, 2, joint)
    half_angle_sines = compute_norms(quaternions[:, 1:])
    axes = np.where(half_angle_sines[:, None] > 1e-9, normalize_vectors(quaternions[:, 1:]), X_AXIS)
    return Channel(
        name,
        "rotation_axis_angle",
        np.column_stack([2 * np.arctan2(half_angle_sines, quaternions[:, 0]), axes]),
        3,
        joint,
    )


def compute_pole_transforms(retargeted: RetargetedMotion, limb: list[int], hinge: Array, pole: int) -> Array:
    """Return the world transforms (frames, 4, 4) of the IK pole bone `pole` that preserve the elbow or knee position.

    `limb` holds the limb's three joint indices, and `hinge` (3,) is its bend axis in the T-pose.
    """
    rest_pose = retargeted.rest_pose
    start, middle, end = (
        transform_points(retargeted.transforms[:, joint], rest_pose.rig.heads[rest_pose.joints[joint].bone])
        for joint in limb
    )
    axis = retargeted.transforms[:, limb[0], :3, :3] @ (
        rest_pose.world_from_canonical[:3, :3] @ rest_pose.joints[limb[0]].alignment.T @ hinge
    )
    positions = (
        middle + normalize_vectors(np.cross(end - start, axis)) * compute_norms(rest_pose.offsets[limb[1:]]).sum() / 2
    )
    rotations = retargeted.root_transforms[:, :3, :3]
    return build_rigid_transforms(rotations, positions - rotations @ rest_pose.rig.heads[pole])
