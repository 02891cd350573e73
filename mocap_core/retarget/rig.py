"""An array representation of a user's armature, and the humanoid roles that its bones can be mapped to."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..numerics.arrays import Array, Mask, compute_norms
from ..skeleton.fingers import FINGER_BONES
from ..skeleton.humanoid import BONES, Skeleton

SIDES = ("Left", "Right")
ARM_ROLES = ("UpperArm", "LowerArm", "Hand")
LEG_ROLES = ("UpperLeg", "LowerLeg", "Foot")
LIMBS = tuple((side, roles) for side in SIDES for roles in (ARM_ROLES, LEG_ROLES))
TRUNK_ROLES = ("Hips", "Spine", "Neck", "Head")
SIDE_ROLES = ("Shoulder", *ARM_ROLES, *LEG_ROLES, "Toes")
# Spine and Neck are the first bones of chains of any length.
BODY_ROLES = ("Root", *TRUNK_ROLES, *(side + role for side in SIDES for role in SIDE_ROLES))
ROLES = BODY_ROLES + FINGER_BONES
REQUIRED_ROLES = tuple(role for role in ROLES if role.endswith(("Hips", "Head", *ARM_ROLES, *LEG_ROLES)))

BoneMap = Mapping[str, str]  # bone name by role


def compute_leg_length(skeleton: Skeleton) -> float:
    """Return the mean length of thigh plus shin of `skeleton`, in meters."""
    return float(
        compute_norms(skeleton.offsets[[BONES.index(side + role) for side in SIDES for role in LEG_ROLES[1:]]]).sum()
        / 2
    )


@dataclass(frozen=True, kw_only=True)
class ControlObject:
    """A separate object that is an IK target or pole, or an ancestor of one."""

    name: str
    parent: "ControlObject | None"
    parent_bone: int | None
    is_armature_child: bool
    parent_matrix: Array  # (4, 4) from the space of `basis` to that of the parent, or to the world
    basis: Array  # (4, 4) the local transform
    delta_location: Array  # (3,)
    rotation_mode: str
    is_animated: bool
    copying_bone: int | None  # a bone that copies its world rotation


@dataclass(frozen=True, kw_only=True)
class BoneConstraint:
    """An enabled constraint other than IK that can change the rotation or location of its bone."""

    name: str
    owner: int
    source_bone: int | None  # the bone or object whose world rotation it copies, if it does
    source_object: str | None


@dataclass(frozen=True, kw_only=True)
class IkConstraint:
    """An enabled Inverse Kinematics constraint. Bones are indices into the rig."""

    name: str
    owner: int
    chain: tuple[int, ...]  # from the bone whose tail is the effector up to the chain's base
    target: int | None  # None: not a bone of this rig
    pole: int | None
    pole_angle: float  # radians
    use_rotation: bool
    target_object: ControlObject | None
    pole_object: ControlObject | None
    is_keyable: bool  # False: the target or the pole is neither a bone of this rig nor a keyable object


@dataclass(frozen=True, kw_only=True)
class Rig:
    """An armature in world space and world units. The neutral pose is the rest pose with each bone's current scale."""

    name: str
    names: tuple[str, ...]
    parents: tuple[int, ...]  # -1: none
    matrix_world: Array  # (4, 4) the object's matrix
    neutral: Array  # (bones, 4, 4)
    tails: Array  # (bones, 3)
    location_axes: Array  # (bones, 3, 3) world displacement per unit of each location channel
    rotation_modes: tuple[str, ...]  # QUATERNION, AXIS_ANGLE or an Euler order
    deforms: Mask
    connected: Mask  # the head is fixed to the parent's tail
    constrained: Mask
    inherits_rotation: Mask
    skin_vertices: Array  # (vertices, 3) of the meshes that it deforms; may be empty
    ik_constraints: tuple[IkConstraint, ...] = ()
    bone_constraints: tuple[BoneConstraint, ...] = ()
    ik_hinge_axes: Mapping[int, int] = field(default_factory=dict)  # bone: the only local axis that IK may rotate
    copy_sources: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # bone: those whose rotation it copies
    location_locked: frozenset[int] = frozenset()

    @property
    def heads(self) -> Array:
        """(bones, 3) head positions in the neutral pose."""
        return self.neutral[:, :3, 3]

    @cached_property
    def bone_indices(self) -> dict[str, int]:
        """The index of each bone, by name."""
        return {name: bone for bone, name in enumerate(self.names)}

    def get_ancestor_chain(self, bone: int) -> list[int]:
        """Return the bone indices from the top-level ancestor to `bone`, inclusive."""
        chain = [bone]
        while self.parents[chain[-1]] >= 0:
            chain.append(self.parents[chain[-1]])
        return chain[::-1]

    def find_movable_ancestor(self, bone: int, excluded: Container[int] = ()) -> int:
        """Return the nearest of `bone` and its ancestors whose location is meant to be keyed, or else `bone`."""
        unconnected = [
            ancestor
            for ancestor in self.get_ancestor_chain(bone)[::-1]
            if not (self.connected[ancestor] or ancestor in excluded)
        ]
        unlocked = [ancestor for ancestor in unconnected if ancestor not in self.location_locked]
        return [*unlocked, *unconnected, bone][0]

    def get_children(self, bone: int) -> list[int]:
        """Return the indices of the direct children of `bone`."""
        return [child for child, parent in enumerate(self.parents) if parent == bone]
