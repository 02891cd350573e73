"""Sampling the meshes that an armature deforms, for collision detection."""

from typing import Any

import bpy
import numpy as np
from bpy.types import Object

from ...mocap_core.geometry.rotations import transform_points
from ...mocap_core.numerics.arrays import Array, Indices, compute_norms
from ...mocap_core.retarget.rig import Rig
from ...mocap_core.retarget.skin_proxy import SkinSample
from .rig_reader import compute_neutral_from_mesh, find_skinned_meshes, read_vertices

_SAMPLE_SPACING = 0.02  # in leg lengths. It bounds the number of vertices whose weights are read one by one.
_MAX_EDGE_SAMPLE_COUNT = 32


def read_skin_sample(armature: Object, rig: Rig, leg_length: float) -> SkinSample | None:
    """Return points on the renderable meshes that `armature` deforms, in the space of `rig`, or None without any."""
    points = []
    bones = []
    for skin in find_skinned_meshes(armature):
        mesh: Any = skin.data
        if skin.hide_render or not (mesh.vertices and skin.vertex_groups):
            continue
        scale = np.cbrt(abs(np.linalg.det(compute_neutral_from_mesh(armature, rig, 0, skin))))
        if scale < 1e-9:
            continue
        samples, vertex_indices = _sample_mesh(skin, _SAMPLE_SPACING * leg_length / scale)
        group_names = [group.name for group in skin.vertex_groups]
        groups = _find_dominant_groups(
            mesh,
            vertex_indices,
            [name in rig.bone_indices and rig.deforms[rig.bone_indices[name]] for name in group_names],
        )
        copies = [(samples, group_names)]
        if any(_mirrors_x(modifier) for modifier in skin.modifiers):
            copies.append((samples * [-1, 1, 1], [bpy.utils.flip_name(name) for name in group_names]))
        for copy_samples, names in copies:
            for group in np.unique(groups[groups >= 0]):
                if (bone := rig.bone_indices.get(names[group])) is not None:
                    neutral_from_mesh = compute_neutral_from_mesh(armature, rig, bone, skin)
                    points.append(transform_points(neutral_from_mesh, copy_samples[groups == group]))
                    bones += [bone] * len(points[-1])
    return SkinSample(np.vstack(points), np.array(bones)) if points else None


def _mirrors_x(modifier: Any) -> bool:
    return modifier.type == "MIRROR" and modifier.show_render and modifier.use_axis[0] and not modifier.mirror_object


def _sample_mesh(skin: Object, spacing: float) -> tuple[Array, Indices]:
    """Return points (n, 3) on the vertices and long edges, one per voxel of `spacing`, and their nearest vertices."""
    vertices = read_vertices(skin)
    edges = np.empty((len(skin.data.edges), 2), np.int32)
    skin.data.edges.foreach_get("vertices", edges.ravel())
    lengths = compute_norms(vertices[edges[:, 1]] - vertices[edges[:, 0]])
    counts = (lengths / spacing).clip(max=_MAX_EDGE_SAMPLE_COUNT).astype(int)
    ranks = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    fractions = (ranks + 1) / np.repeat(counts + 1, counts)
    starts, ends = edges.repeat(counts, 0).T
    points = np.vstack([vertices, vertices[starts] + fractions[:, None] * (vertices[ends] - vertices[starts])])
    vertex_indices = np.append(np.arange(len(vertices)), np.where(fractions < 0.5, starts, ends))
    voxels = ((points - points.min(0)) / spacing).astype(np.int64)
    selected = np.unique(voxels @ [1, 2**20, 2**40], return_index=True)[1]
    return points[selected], vertex_indices[selected]


def _find_dominant_groups(mesh: Any, vertex_indices: Indices, is_deforming: list[bool]) -> Indices:
    """Return, for each of `vertex_indices`, the deforming vertex group with the largest weight, or -1."""
    unique_indices, inverse = np.unique(vertex_indices, return_inverse=True)
    deforming_groups = set(np.flatnonzero(is_deforming).tolist())
    vertices = mesh.vertices
    groups = []
    for index in unique_indices.tolist():
        best_weight, best_group = 0.0, -1
        for entry in vertices[index].groups:
            if entry.weight > best_weight and entry.group in deforming_groups:
                best_weight, best_group = entry.weight, entry.group
        groups.append(best_group)
    return np.array(groups)[inverse]
