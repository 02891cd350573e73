"""Keyframes for IK targets and poles that are separate objects."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..geometry.rotations import invert_rotations, orthogonalize_matrices, transform_points
from ..numerics.arrays import Array, compute_norms
from .channels import LEVER_ARM, Channel, create_rotation_channel
from .retargeting import RetargetedMotion
from .rig import ControlObject


@dataclass(frozen=True)
class ObjectMotion:
    """The world-space animation of an IK target or pole object."""

    control: ControlObject
    positions: Array  # (frames, 3) in the world
    rotations: Array | None  # (frames, 3, 3) in the world; None if no constraint reads them
    joint: int


def create_object_channels(
    retargeted: RetargetedMotion, motions: Mapping[str, ObjectMotion], get_bone_transforms: Callable[[int], Array]
) -> Iterator[Channel]:
    """Yield the local channels of each object in `motions`.

    `get_bone_transforms` returns a bone's world transforms (frames, 4, 4) from its neutral pose.
    """
    rig = retargeted.rest_pose.rig

    def compute_transforms(control: ControlObject) -> tuple[Array, Array]:
        """Return the world matrices of the object's parent space, and its local matrices, both (frames, 4, 4)."""
        if control.parent:
            parent_matrices = np.matmul(*compute_transforms(control.parent))
        elif control.parent_bone is not None:
            parent_matrices = get_bone_transforms(control.parent_bone) @ rig.neutral[control.parent_bone]
        elif control.is_armature_child:
            parent_matrices = retargeted.object_transforms @ rig.matrix_world
        else:
            parent_matrices = np.broadcast_to(np.eye(4), retargeted.object_transforms.shape)
        spaces = parent_matrices @ control.parent_matrix
        local_matrices = np.tile(control.basis, (len(spaces), 1, 1))
        if motion := motions.get(control.name):
            local_matrices[:, :3, 3] = transform_points(np.linalg.inv(spaces), motion.positions)
            if motion.rotations is not None:
                rotations = invert_rotations(orthogonalize_matrices(spaces[:, :3, :3])) @ motion.rotations
                rotations *= np.sign(np.linalg.det(rotations))[:, None, None]
                local_matrices[:, :3, :3] = rotations * compute_norms(control.basis[:3, :3].T)
        return spaces, local_matrices

    for name, motion in motions.items():
        spaces, local_matrices = compute_transforms(motion.control)
        locations = local_matrices[:, :3, 3] - motion.control.delta_location
        unit_length = float(compute_norms(spaces[0, :3, :3].T).max())
        radians_per_unit = unit_length / (LEVER_ARM * retargeted.rest_pose.leg_length)
        yield Channel(None, "location", locations, radians_per_unit, motion.joint, object_name=name)
        # The rotation is always keyed, so that the action determines the transforms of child objects too.
        rotations = orthogonalize_matrices(local_matrices[: 1 if motion.rotations is None else None, :3, :3])
        channel = create_rotation_channel(None, motion.control.rotation_mode, rotations, motion.joint)
        yield replace(channel, object_name=name)


def has_animated_parent(control: ControlObject, keyed_names: set[str]) -> bool:
    """Return whether an ancestor of `control` has animation that the keyed objects' actions do not replace."""
    parent = control.parent
    if parent is None:
        return False
    return (parent.is_animated and parent.name not in keyed_names) or has_animated_parent(parent, keyed_names)
