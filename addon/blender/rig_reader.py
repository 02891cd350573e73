"""Reading any armature into arrays, without changing it."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import bpy
import numpy as np
from bpy.types import Object

from ...mocap_core.geometry.rotations import build_rigid_transforms, orthogonalize_matrices, transform_points
from ...mocap_core.numerics.arrays import Array
from ...mocap_core.retarget.rig import SIDES, BoneMap, Rig
from .constraints import read_bone_constraints, read_copy_sources, read_ik_constraints, read_ik_hinge_axes
from .errors import SceneError

if TYPE_CHECKING:
    from ...mocap_core.retarget.rest_pose import RestPose


def find_skinned_meshes(armature: Object) -> list[Object]:
    """Return the mesh objects that `armature` deforms and that are in a scene."""
    return [
        candidate
        for candidate in bpy.data.objects
        if candidate.type == "MESH" and candidate.users_scene and candidate.find_armature() == armature
    ]


def read_rig(armature: Object, *, in_world: bool = True) -> Rig:
    """Return the bones and constraints of `armature`, in world space or else in armature space.

    A non-uniform scale is replaced by its geometric mean.
    """
    bones = list(armature.pose.bones)
    if not bones:
        raise SceneError(f'"{armature.name}" has no bones. Choose another Target.')
    bone_indices = {bone.name: bone_index for bone_index, bone in enumerate(bones)}
    parents = [bone_indices[bone.parent.name] if bone.parent else -1 for bone in bones]
    if armature.data.get("rig_id") and "root" in bone_indices:
        # Rigify attaches its parentless mechanism bones to the root with a constraint.
        parents = [
            bone_indices["root"] if parent < 0 and bone.name.startswith("MCH-") else parent
            for bone, parent in zip(bones, parents)
        ]
    world = np.array(armature.matrix_world if in_world else np.eye(4))
    bone_scales = np.cbrt(abs(np.array([bone.scale for bone in bones]).prod(1)))
    object_scale = np.cbrt(abs(np.linalg.det(world)))
    if object_scale < 1e-9:
        raise SceneError(f'"{armature.name}" has a scale of zero. Give it a size.')
    origin = build_rigid_transforms(object_scale * orthogonalize_matrices(world[:3, :3]), world[:3, 3])
    rest = np.array([bone.bone.matrix_local for bone in bones], np.float64)

    @cache
    def compute_neutral_matrix(bone: int) -> Array:
        parent = parents[bone]
        if parent < 0:
            matrix = origin @ rest[bone]
        else:
            matrix = compute_neutral_matrix(parent) @ np.linalg.solve(rest[parent], rest[bone])
        return matrix * [*3 * [max(bone_scales[bone], 1e-6)], 1]

    neutral = np.array([compute_neutral_matrix(bone) for bone in range(len(bones))])
    parent_axes = np.array([*neutral, origin])[parents, :3, :3]
    uses_local_location = np.array([bone.bone.use_local_location for bone in bones])[:, None, None]
    deforms = np.array([bone.bone.use_deform for bone in bones])
    lengths = np.array([bone.bone.length for bone in bones])
    ik_constraints = read_ik_constraints(armature, bone_indices)
    return Rig(
        name=armature.name,
        names=tuple(bone_indices),
        parents=tuple(parents),
        matrix_world=origin,
        neutral=neutral,
        tails=neutral[:, :3, 3] + neutral[:, :3, 1] * lengths[:, None],
        location_axes=np.where(
            uses_local_location, neutral[:, :3, :3] / bone_scales.clip(1e-6)[:, None, None], parent_axes
        ),
        rotation_modes=tuple(bone.rotation_mode for bone in bones),
        deforms=deforms,
        connected=np.array([bone.bone.use_connect for bone in bones]),
        constrained=np.array(
            [any(constraint.enabled and constraint.influence for constraint in bone.constraints) for bone in bones]
        ),
        inherits_rotation=np.array([bone.bone.use_inherit_rotation for bone in bones]),
        skin_vertices=np.empty((0, 3)),
        ik_constraints=ik_constraints,
        bone_constraints=read_bone_constraints(armature, bone_indices),
        ik_hinge_axes=read_ik_hinge_axes(armature, ik_constraints),
        copy_sources=read_copy_sources(armature, bone_indices),
        location_locked=frozenset(bone_indices[bone.name] for bone in bones if np.array(bone.lock_location).all()),
    )


def add_skin(armature: Object, rig: Rig, bones: BoneMap) -> Rig:
    """Return `rig` with the world-space vertices of its skinned meshes, aligned to the left foot's neutral pose."""
    foot = rig.bone_indices.get(bones.get("LeftFoot", ""))
    if foot is None:
        return rig
    points = [
        transform_points(compute_neutral_from_mesh(armature, rig, foot, skin), read_vertices(skin))
        for skin in find_skinned_meshes(armature)
    ]
    return replace(rig, skin_vertices=np.vstack([rig.skin_vertices, *points]))


def compute_neutral_from_mesh(armature: Object, rig: Rig, bone: int, skin: Object) -> Array:
    """Return the transform (4, 4) from the local space of `skin` to the neutral pose, for vertices bound to `bone`."""
    in_armature = armature.matrix_world.inverted() @ skin.matrix_world
    return rig.neutral[bone] @ np.array(armature.data.bones[rig.names[bone]].matrix_local.inverted() @ in_armature)


def read_rest_pose(armature: Object, bones: BoneMap, *, in_world: bool = True) -> "RestPose":
    """Return the rest pose of `armature` under the mapping `bones`, in world space or else in armature space."""
    # Deferred to keep start-up fast.
    from ...mocap_core.retarget.controls import derive_rigify_name, is_rigify
    from ...mocap_core.retarget.rest_pose import measure_rest_pose

    rig = read_rig(armature, in_world=in_world)
    if in_world:
        rig = add_skin(armature, rig, bones)
    if not is_rigify(rig, bones):
        return measure_rest_pose(rig, bones)
    hinge_axes = {}
    for name in (bones.get(side + role, "") for side in SIDES for role in ("LowerArm", "LowerLeg")):
        if ik_bone := armature.pose.bones.get(derive_rigify_name(name, "_ik", "MCH-")):
            hinge_axes[name] = rig.neutral[rig.bone_indices[ik_bone.name], :3, 2 if ik_bone.lock_ik_x else 0]
    return measure_rest_pose(rig, bones, hinge_axes)


def read_vertices(skin: Object) -> Array:
    """Return the undeformed vertex positions (vertices, 3) of the mesh object `skin`, in its local space."""
    points = np.empty(3 * len(skin.data.vertices), np.float32)
    skin.data.vertices.foreach_get("co", points)
    return points.reshape(-1, 3)
