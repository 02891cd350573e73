"""Reading what can animate a character's face: shape keys, VRM expressions and custom properties."""

from collections.abc import Iterator
from typing import Any

import bpy
import numpy as np
from bpy.types import Object

from ...mocap_core.numerics.arrays import Array, compute_norms

_VRM1_PRESETS = (
    *("aa", "ih", "ou", "ee", "oh", "blink", "blink_left", "blink_right", "happy", "angry", "sad", "relaxed"),
    *("look_up", "look_down", "look_left", "look_right"),
)
_MIN_BONE_WEIGHT = 0.5  # a vertex with a larger total weight belongs to a bone


def find_character_meshes(armature: Object) -> list[Object]:
    """Return the mesh objects in a scene that `armature` deforms, or carries as its descendants."""

    def find_owner(mesh: Object) -> Object | None:
        ancestor = mesh.find_armature() or mesh.parent
        while ancestor and ancestor.type != "ARMATURE":
            ancestor = ancestor.parent
        constraints: Any = mesh.constraints
        return ancestor or next((item.target for item in constraints if item.type == "CHILD_OF"), None)

    return [
        candidate
        for candidate in bpy.data.objects
        if candidate.type == "MESH" and find_owner(candidate) == armature and candidate.users_scene
    ]


def find_shape_key_owners(armature: Object) -> list[Object]:
    """Return the character's mesh objects that have relative shape keys: only the first of those that share a mesh."""
    return list(
        {mesh.data: mesh for mesh in reversed(find_character_meshes(armature)) if get_shape_keys(mesh)}.values()
    )


def get_shape_keys(source: Object) -> list[Any]:
    """Return the object's relative shape keys, without the basis."""
    key = getattr(source.data, "shape_keys", None)
    return list(key.key_blocks)[1:] if key and key.use_relative else []


def get_driven_paths(owner: Any) -> set[str]:
    """Return the data paths of the data-block `owner` that have an enabled driver."""
    drivers = owner.animation_data.drivers if owner.animation_data else ()
    return {curve.data_path for curve in drivers if not curve.mute}


def list_face_properties(armature: Object) -> list[str]:
    """Return the object's custom float properties that have no driver. Imported Daz figures pose the face by these."""
    driven_paths = get_driven_paths(armature)
    return [
        name
        for name, value in armature.items()
        if isinstance(value, float) and f'["{bpy.utils.escape_identifier(name)}"]' not in driven_paths
    ]


def iterate_vrm_binds(armature: Object) -> Iterator[tuple[str, str, str, float]]:
    """Yield the expression, mesh name, shape key and weight of each bind that the VRM add-on stores on `armature`."""
    extension = getattr(armature.data, "vrm_addon_extension", None)
    if extension is None:
        return
    if extension.spec_version == "0.0":
        for group in extension.vrm0.blend_shape_master.blend_shape_groups:
            name = group.name if group.preset_name == "unknown" else group.preset_name
            yield from ((name, bind.mesh.mesh_object_name, bind.index, bind.weight) for bind in group.binds)
        return
    expressions = extension.vrm1.expressions
    presets = [(name, getattr(expressions.preset, name)) for name in _VRM1_PRESETS]
    for name, expression in (*presets, *((custom.custom_name, custom) for custom in expressions.custom)):
        for bind in expression.morph_target_binds:
            yield name, bind.node.mesh_object_name, bind.index, bind.weight


def measure_shape_rotation(armature: Object, bone_name: str, shape_names: set[str]) -> float:
    """Return the median angle in radians by which the shape keys `shape_names` rotate the bone's vertices about it.

    It is 0 if the bone has no vertices. Descendants' vertices are included, since teeth often have their own bones.
    """
    bone = armature.data.bones[bone_name]
    bone_names = {bone_name, *(child.name for child in bone.children_recursive)}
    angles = [np.empty(0)]
    for mesh in find_character_meshes(armature):
        groups = {group.index for group in mesh.vertex_groups if group.name in bone_names}
        is_carried = mesh.parent_type == "BONE" and mesh.parent_bone in bone_names
        if not (groups or is_carried):
            continue
        indices = [
            vertex.index
            for vertex in mesh.data.vertices
            if is_carried or sum(item.weight for item in vertex.groups if item.group in groups) > _MIN_BONE_WEIGHT
        ]
        offsets = np.zeros((len(indices), 3))
        for shape_key in get_shape_keys(mesh):
            if shape_key.name in shape_names:
                offsets += (_read_points(shape_key.data) - _read_points(shape_key.relative_key.data))[indices]
        pivot = mesh.matrix_world.inverted_safe() @ armature.matrix_world @ bone.head_local
        radii = compute_norms(_read_points(mesh.data.vertices)[indices] - np.array(pivot))
        angles.append(compute_norms(offsets) / radii.clip(1e-9))
    all_angles = np.concatenate(angles)
    return float(np.median(all_angles)) if all_angles.size else 0.0


def _read_points(collection: Any) -> Array:
    points = np.empty(3 * len(collection), np.float32)
    collection.foreach_get("co", points)
    return points.reshape(-1, 3)
