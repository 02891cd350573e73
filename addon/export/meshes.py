"""Temporary meshes that have both the modifiers applied and the shape keys. Blender's exporters keep only one."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import bpy
import numpy as np
from bpy.types import Mesh, Object, Scene

from ...mocap_core.numerics.arrays import Array
from ..blender.face_reader import get_shape_keys
from ..blender.scene import open_temporary_scene

GEOMETRY_TYPES = ("MESH", "CURVE", "SURFACE", "FONT", "META")
# Modifiers that merge by distance, such as Mirror, can change the vertex count at a shape key's full value.
# The offsets are then extrapolated from a small value.
_PROBE_VALUES = (1.0, 1 / 128)


@dataclass(frozen=True)
class EvaluatedMesh:
    """A mesh with its modifiers applied, and the offsets of its shape keys."""

    mesh: Mesh  # in the object's local space, without shape keys
    shape_offsets: dict[str, Array]  # (vertices, 3) for each shape key at a value of 1
    warnings: list[str]


def evaluate_meshes(
    cleanup: ExitStack, scene: Scene, armature: Object, sources: Sequence[Object]
) -> dict[Object, EvaluatedMesh]:
    """Evaluate each of `sources` that has geometry, with `armature` in its rest pose. `cleanup` deletes the meshes."""
    pose_position = armature.data.pose_position
    try:
        armature.data.pose_position = "REST"
        return {source: _evaluate_mesh(cleanup, scene, source) for source in sources if source.type in GEOMETRY_TYPES}
    finally:
        armature.data.pose_position = pose_position
        scene.frame_set(scene.frame_current, subframe=scene.frame_subframe)


def _evaluate_mesh(cleanup: ExitStack, scene: Scene, source: Object) -> EvaluatedMesh:
    with ExitStack() as local_cleanup:
        copy = cast(Object, source.copy())
        data: Any = source.data.copy()
        local_cleanup.callback(bpy.data.batch_remove, [copy, data])
        copy.data = data
        copy.animation_data_clear()  # its visibility may be animated
        copy.show_only_shape_key = False
        if shape_keys := get_shape_keys(copy):
            data.shape_keys.animation_data_clear()
        for shape_key in shape_keys:
            shape_key.slider_min = 0
            shape_key.slider_max = 1
            shape_key.value = 0
            shape_key.mute = False
        temporary_scene = local_cleanup.enter_context(open_temporary_scene(source.name, scene, [copy]))
        temporary_scene.frame_set(scene.frame_current)
        depsgraph = bpy.context.evaluated_depsgraph_get()
        evaluated = copy.evaluated_get(depsgraph)
        mesh = bpy.data.meshes.new_from_object(evaluated, preserve_all_data_layers=True, depsgraph=depsgraph)
        cleanup.callback(bpy.data.meshes.remove, mesh)
        for index, slot in zip(range(len(mesh.materials)), source.material_slots):
            if slot.link == "OBJECT":
                mesh.materials[index] = slot.material

        basis = read_vertices(mesh)
        shape_offsets = {}
        warnings = []
        for shape_key in shape_keys:
            if (offsets := _evaluate_shape_offsets(copy, shape_key, basis)) is not None:
                shape_offsets[shape_key.name] = offsets
            else:
                warnings.append(
                    f'Shape key "{shape_key.name}" of "{source.name}" was not exported: it changes the vertex count '
                    "that the modifiers produce. Apply or disable those modifiers."
                )
        if (key := getattr(data, "shape_keys", None)) and not key.use_relative:
            warnings.append(f'"{source.name}" was exported in its current shape: its shape keys are not Relative.')
        return EvaluatedMesh(mesh, shape_offsets, warnings)


def _evaluate_shape_offsets(owner: Object, shape_key: Any, basis: Array) -> Array | None:
    """Return the offsets (vertices, 3) from `basis` after the modifiers, or None if the vertex count differs."""
    for value in _PROBE_VALUES:
        shape_key.value = value
        evaluated = owner.evaluated_get(bpy.context.evaluated_depsgraph_get())
        vertices = read_vertices(cast(Mesh, evaluated.to_mesh()))
        evaluated.to_mesh_clear()
        shape_key.value = 0
        if vertices.shape == basis.shape:
            return (vertices - basis) / value
    return None


def read_vertices(mesh: Mesh) -> Array:
    """Return the vertex positions (vertices, 3) in the mesh's local space."""
    positions = np.empty((len(mesh.vertices), 3), np.float32)
    mesh.vertices.foreach_get("co", positions.ravel())
    return cast(Array, positions)
