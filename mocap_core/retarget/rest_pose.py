"""Measurement of a mapped rig: its canonical frame, and the rotation of each bone from its rest pose to the T-pose.

In the canonical frame, the rig stands on z = 0 at the origin and faces -Y. Lengths are in the rig's world units.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import RigError
from ..geometry.rotations import (
    X_AXIS,
    Y_AXIS,
    Z_AXIS,
    build_axis_rotations,
    build_orthonormal_frames,
    build_rigid_transforms,
    compute_shortest_arcs,
    convert_rotvecs_to_matrices,
    transform_points,
)
from ..numerics.arrays import Array, compute_norms, normalize_vectors
from ..skeleton.clavicles import compute_clavicle_angles
from ..skeleton.fingers import FINGER_BONES, FINGER_NAMES, FINGER_REST_POINTS, compute_palm_axes
from .bone_names import is_twist_name
from .fingers import compute_finger_alignments, compute_rest_directions, get_finger_chain
from .mapping import check_mapping
from .rig import ARM_ROLES, LEG_ROLES, SIDES, BoneMap, Rig

_OPPOSITE_SIDES = {"Left": "Right", "Right": "Left"}
_MIN_BEND_SINE = np.sin(np.radians(10))  # the hinge axis of a straighter elbow or knee is ill-conditioned


@dataclass(frozen=True)
class RigJoint:
    """A bone of the rig that retargeting animates."""

    bone: int
    parent: int  # index of the anatomical parent joint, regardless of the rig's hierarchy
    role: str  # or "Chest" for the rest of the spine, or "...Twist" in a forearm
    alignment: Array  # (3, 3) from the neutral pose to the T-pose, in the canonical frame
    fraction: float = 0.0  # of the spine's bend, or of the hand's twist


@dataclass(frozen=True)
class RestPose:
    """A rig with its joints and their alignment to the T-pose."""

    rig: Rig
    joints: tuple[RigJoint, ...]  # parents first
    world_from_canonical: Array  # (4, 4) from the canonical frame to the neutral pose in world space
    root: int | None
    has_forearm_twist: bool  # the forearms take a fraction of the hands' twist, because there are no twist bones

    @cached_property
    def joint_indices(self) -> dict[str, int]:
        """The index of the first joint of each role."""
        return {joint.role: index for index, joint in reversed(list(enumerate(self.joints)))}

    @cached_property
    def joint_positions(self) -> Array:
        """(joints, 3) positions in the neutral pose, in the canonical frame."""
        return transform_points(
            np.linalg.inv(self.world_from_canonical), self.rig.heads[[joint.bone for joint in self.joints]]
        )

    @cached_property
    def offsets(self) -> Array:
        """(joints, 3) the offset of each joint from its parent, in the T-pose."""
        parents = [max(joint.parent, 0) for joint in self.joints]
        return np.array(
            [
                self.joints[parent].alignment @ (position - self.joint_positions[parent])
                for position, parent in zip(self.joint_positions, parents)
            ]
        )

    def get_limb_joints(self, side: str, roles: tuple[str, ...]) -> list[int]:
        """Return the joint indices of `roles` on `side`."""
        return [self.joint_indices[side + role] for role in roles]

    def find_ancestor_joints(self, joint: int) -> list[int]:
        """Return `joint` and its anatomical and rig ancestors (a Biped's thighs descend from its spine)."""
        chain = self.rig.get_ancestor_chain(self.joints[joint].bone)
        ancestors = self.find_ancestor_joints(self.joints[joint].parent) if joint else []
        return sorted({*ancestors, *(index for index, candidate in enumerate(self.joints) if candidate.bone in chain)})

    def find_descendant_joints(self, joint: int) -> list[int]:
        """Return `joint`, followed by its anatomical descendants."""
        descendants = [joint]
        for index, candidate in enumerate(self.joints):
            if candidate.parent in descendants:
                descendants.append(index)
        return descendants

    def remove_fingers(self) -> "RestPose":
        """Return a copy without finger joints. The hands keep the alignment that was measured from the knuckles."""
        return replace(self, joints=tuple(joint for joint in self.joints if joint.role not in FINGER_BONES))

    @property
    def leg_length(self) -> float:
        """The mean length of thigh plus shin."""
        return float(
            np.mean([compute_norms(self.offsets[self.get_limb_joints(side, LEG_ROLES[1:])]).sum() for side in SIDES])
        )


def get_limb_axes(side: str, roles: tuple[str, ...]) -> tuple[Array, Array]:
    """Return the direction (3,) of an arm or a leg in the T-pose, and its bend axis (3,)."""
    sign = 1 if side == "Left" else -1
    return (sign * X_AXIS, -sign * Z_AXIS) if roles == ARM_ROLES else (-Z_AXIS, X_AXIS)


def measure_rest_pose(rig: Rig, names: BoneMap, hinges: Mapping[str, Array] | None = None) -> RestPose:
    """Measure `rig` with the mapping `names`. Raises `RigError` if the mapping is incomplete or degenerate.

    `hinges` is for a rig that distributes twist itself: the world axis (3,) of each elbow and knee, by bone name.
    """
    check_mapping(rig, names)
    bones = {role: rig.bone_indices[name] for role, name in names.items()}
    if np.linalg.det(rig.matrix_world) < 0:  # a mirrored object exchanges left and right
        bones = {re.sub("Left|Right", lambda match: _OPPOSITE_SIDES[match[0]], role): bones[role] for role in bones}
    world_from_canonical = _estimate_canonical_frame(rig, bones)
    heads = transform_points(np.linalg.inv(world_from_canonical), rig.heads)
    joints = _build_trunk_joints(rig, bones)
    chest = max(index for index, joint in enumerate(joints) if joint.role not in ("Neck", "Head"))
    has_forearm_twist = hinges is None

    for side in SIDES:
        for roles, parent in ((ARM_ROLES, chest), (LEG_ROLES, 0)):
            if roles == ARM_ROLES and side + "Shoulder" in bones:
                upper_arm = heads[bones[side + "LowerArm"]] - heads[bones[side + "UpperArm"]]
                alignment = _compute_clavicle_alignment(side, upper_arm)
                joints.append(RigJoint(bones[side + "Shoulder"], parent, side + "Shoulder", alignment))
                parent = len(joints) - 1
            limb = [bones[side + role] for role in roles]
            hinge = (hinges or {}).get(rig.names[limb[1]])
            if hinge is None and limb[1] in rig.ik_hinge_axes:
                hinge = rig.neutral[limb[1], :3, rig.ik_hinge_axes[limb[1]]]
                has_forearm_twist &= roles != ARM_ROLES  # the IK solver would discard the forearm's twist
            upper, lower = _compute_limb_alignments(
                heads[limb], *get_limb_axes(side, roles), hinge, world_from_canonical
            )
            toes = bones.get(side + "Toes")
            end = (
                _compute_hand_alignment(rig, heads, bones, side, lower)
                if roles == ARM_ROLES
                else _compute_foot_alignment(heads, limb[2], toes)
            )
            for bone, role, alignment in zip(limb, roles, (upper, lower, end)):
                joints.append(RigJoint(bone, parent, side + role, alignment))
                parent = len(joints) - 1
            if roles == ARM_ROLES and hinges is None:
                twist_fractions = _find_twist_bones(rig, limb)
                has_forearm_twist &= not twist_fractions
                unconstrained = [bone for bone in twist_fractions if not rig.constrained[bone]]
                joints += [
                    RigJoint(bone, parent - 1, side + "Twist", lower, twist_fractions[bone]) for bone in unconstrained
                ]
            elif roles == LEG_ROLES and toes is not None:
                joints += [
                    RigJoint(bone, parent, side + "Toes", end) for bone in _find_toe_bones(rig, heads, limb[2], toes)
                ]
    for side in SIDES:
        _add_finger_joints(joints, rig, bones, side, world_from_canonical)
    return RestPose(rig, tuple(joints), world_from_canonical, bones.get("Root"), has_forearm_twist)


def _estimate_canonical_frame(rig: Rig, bones: Mapping[str, int]) -> Array:
    """Return the transform (4, 4) from the canonical frame to world space."""
    hips, knees, ankles = (rig.heads[[bones[side + role] for side in SIDES]] for role in LEG_ROLES)
    up = normalize_vectors(rig.heads[bones["Head"]] - ankles.mean(0))
    segments = [
        np.diff(rig.heads[[bones[side + role] for role in limb]], axis=0)
        for side in SIDES
        for limb in (ARM_ROLES, LEG_ROLES)
    ]
    leg_length = float((compute_norms(hips - knees) + compute_norms(knees - ankles)).mean())
    if (
        np.minimum(compute_norms(np.cross(hips[0] - hips[1], up)), compute_norms(np.array(segments)).min())
        <= 1e-3 * leg_length
    ):
        raise RigError(f'Some joints of "{rig.name}" coincide. Check the limbs under Bone Mapping.')
    # The ankle-to-head direction is only approximately vertical, so snap it to an object axis or to world Z.
    axes = np.array(
        [*normalize_vectors(rig.matrix_world[:3, :3].T), *-normalize_vectors(rig.matrix_world[:3, :3].T), Z_AXIS]
    )
    up = next((axis for axis in axes if axis @ up > 0.95), up)
    rotation = build_orthonormal_frames(up, hips[0] - hips[1])[:, [1, 2, 0]]

    ankle_height = float((ankles @ up).mean())
    toe_heights = [rig.heads[bones[side + "Toes"]] @ up for side in SIDES if side + "Toes" in bones]
    foot_vertex_heights = rig.skin_vertices[compute_norms(rig.skin_vertices - ankles[0]) < 0.35 * leg_length] @ up
    floor_candidates = [
        *([foot_vertex_heights.min()] if foot_vertex_heights.size else []),
        rig.matrix_world[:3, 3] @ up,
        0.0,
    ]
    plausible_floors = (
        floor
        for floor in floor_candidates
        if ankle_height - 0.3 * leg_length < floor < min([ankle_height, *toe_heights]) + 0.015 * leg_length
    )
    floor = next(
        plausible_floors, min(toe_heights) - 0.024 * leg_length if toe_heights else ankle_height - 0.097 * leg_length
    )
    return build_rigid_transforms(rotation, hips.mean(0) + (floor - hips.mean(0) @ up) * up)


def _build_trunk_joints(rig: Rig, bones: Mapping[str, int]) -> list[RigJoint]:
    chain = rig.get_ancestor_chain(bones["Head"])
    order = [role for role in ("Hips", "Spine", "Neck", "Head") if role in bones]
    if bones["Hips"] not in chain and "Spine" in bones:  # a control rig's spine need not descend from its hips
        order = order[1:]
    if [bone for bone in chain if bone in map(bones.get, order)] != [bones[role] for role in order]:
        raise RigError(f'In "{rig.name}", {", ".join(order)} do not follow one another. Check Bone Mapping.')
    spine_start = chain.index(bones["Spine"]) if "Spine" in bones else chain.index(bones["Hips"]) + 1
    neck_start = chain.index(bones.get("Neck", bones["Head"]))
    spine = chain[spine_start:neck_start]
    rows = [(bones["Hips"], "Hips", 0.0)]
    rows += [(bone, "Chest" if index else "Spine", (index + 1) / len(spine)) for index, bone in enumerate(spine)]
    rows += [(bone, "Neck", 0.0) for bone in chain[neck_start:-1]] + [(chain[-1], "Head", 0.0)]
    return [RigJoint(bone, index - 1, role, np.eye(3), fraction) for index, (bone, role, fraction) in enumerate(rows)]


def _compute_clavicle_alignment(side: str, upper_arm: Array) -> Array:
    """Return the rotation (3, 3) of a clavicle from the rest pose, where the arm is along `upper_arm`, to the T-pose.

    A character is modeled with shoulders that suit its arms: those of an A-pose are already lowered.
    """
    sign = 1 if side == "Left" else -1
    lift, protraction = compute_clavicle_angles(normalize_vectors(upper_arm) * [sign, 1, 1])
    return convert_rotvecs_to_matrices(sign * (lift * Y_AXIS + protraction * Z_AXIS))


def _compute_limb_alignments(
    points: Array, limb_axis: Array, bend_axis: Array, world_hinge: Array | None, world_from_canonical: Array
) -> list[Array]:
    """Return the rotations (3, 3) that align the upper and lower bones through `points` (3, 3) with the T-pose."""
    upper, lower = normalize_vectors(np.diff(points, axis=0))
    hinge = compute_shortest_arcs(limb_axis, upper) @ bend_axis
    normal = np.cross(upper, lower)
    if world_hinge is not None:
        world_hinge = world_hinge @ world_from_canonical[:3, :3]
        hinge = world_hinge * np.sign(world_hinge @ (hinge + 10 * normal))
    elif compute_norms(normal) > _MIN_BEND_SINE and normalize_vectors(normal) @ hinge > 0.5:
        hinge = normal
    return [
        build_orthonormal_frames(limb_axis, bend_axis) @ build_orthonormal_frames(direction, hinge).T
        for direction in (upper, lower)
    ]


def _compute_hand_alignment(
    rig: Rig, heads: Array, bones: Mapping[str, int], side: str, forearm_alignment: Array
) -> Array:
    """Return the rotation (3, 3) that aligns the knuckles with the T-pose, or `forearm_alignment` without knuckles."""
    index, little = (bones.get(f"{side}{finger}Proximal") for finger in ("Index", "Little"))
    if index is None or little is None:
        return forearm_alignment
    along, across = compute_palm_axes(*(heads[[index, little]] - heads[bones[side + "Hand"]]))
    return (
        build_orthonormal_frames(get_limb_axes(side, ARM_ROLES)[0], -Y_AXIS) @ build_orthonormal_frames(along, across).T
        if across.any()
        else forearm_alignment
    )


def _add_finger_joints(
    joints: list[RigJoint], rig: Rig, bones: Mapping[str, int], side: str, world_from_canonical: Array
) -> None:
    hand = next(index for index, joint in enumerate(joints) if joint.role == side + "Hand")
    for finger, points in zip(FINGER_NAMES, FINGER_REST_POINTS[SIDES.index(side)]):
        if chain := get_finger_chain(bones, side, finger):
            directions = compute_rest_directions(rig, list(chain.values())) @ world_from_canonical[:3, :3]
            alignments = compute_finger_alignments(joints[hand].alignment, directions, points[1] - points[0])
            parent = hand
            for (role, bone), alignment in zip(chain.items(), alignments):
                joints.append(RigJoint(bone, parent, role, alignment))
                parent = len(joints) - 1


def _compute_foot_alignment(heads: Array, foot: int, toes: int | None) -> Array:
    """Return the rotation (3, 3) that removes the foot's yaw. Its rest pitch, as in a high heel, is preserved."""
    x, y, _ = -Y_AXIS if toes is None else heads[toes] - heads[foot]
    return build_axis_rotations(Z_AXIS, -np.arctan2(x, -y) if y < 0 else 0.0)


def _find_twist_bones(rig: Rig, arm: list[int]) -> dict[int, float]:
    """Return the bones that distribute the hand's twist along the forearm, each mapped to its fraction."""
    _, forearm, hand = arm
    forearm_vector = rig.heads[hand] - rig.heads[forearm]
    hand_chain = rig.get_ancestor_chain(hand)
    fractions = {}
    for bone in np.flatnonzero(rig.deforms).tolist():
        chain = rig.get_ancestor_chain(bone)
        is_twist = bone in hand_chain or is_twist_name(rig.names[bone])
        if is_twist and forearm in chain[:-1] and hand not in chain:
            relative_position = (
                (rig.heads[bone] - rig.heads[forearm]) @ forearm_vector / (forearm_vector @ forearm_vector)
            )
            fractions[bone] = float(np.clip(relative_position + 0.25, 0.25, 0.9))
    return fractions


def _find_toe_bones(rig: Rig, heads: Array, foot: int, toes: int) -> list[int]:
    """Return the mapped toe bone, and the other toes if each has its own bone."""
    midfoot_y = (heads[foot, 1] + heads[toes, 1]) / 2
    siblings = [
        bone
        for bone in rig.get_children(foot)
        if bone not in rig.get_ancestor_chain(toes) and heads[bone, 1] < midfoot_y
    ]
    return [toes, *(bone for bone in siblings if rig.deforms[bone] and not rig.constrained[bone])]
