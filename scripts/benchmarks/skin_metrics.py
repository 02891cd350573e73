"""Measuring floor and trunk penetration on Blender's evaluated meshes, without the retargeting's collision proxy."""

from collections.abc import Iterable, Mapping
from typing import Any

import bpy
import numpy as np
from mathutils import Vector
from mathutils.bvhtree import BVHTree
from scipy.spatial import ConvexHull

from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors

_bpy: Any = bpy  # the type stubs do not cover evaluated data
_RAY_DIRECTIONS = [
    Vector(direction)
    for direction in normalize_vectors(np.array(list(np.ndindex(3, 3, 3))) - 1.0).tolist()
    if any(direction)
]
_MIN_HIT_FRACTION = 2 / 3  # of the rays from a point inside the trunk, which is open at the neck and the limbs
_MAX_CANDIDATE_COUNT = 40
_RAY_LENGTH = 10.0


class SkinMeter:
    """Classifies a character's vertices by their dominant bone, and measures their penetration in world units.

    A limb is everything beyond the middle of an upper arm or a thigh. The trunk is the hips, spine and clavicles.
    """

    def __init__(self, armature: Any, bones: Mapping[str, str]) -> None:
        self.meshes = [mesh for mesh in _bpy.context.scene.objects if mesh.find_armature() == armature]
        roles = {name: role for role, name in bones.items()}
        is_trunk, is_limb, triangles = [], [], []
        vertex_count = 0
        for mesh in self.meshes:
            mesh.hide_viewport = False
            group_roles = []
            for group in mesh.vertex_groups:
                bone = armature.data.bones.get(group.name)
                chain = [bone, *bone.parent_recursive] if bone else []
                group_roles.append(next((roles[link.name] for link in chain if link.name in roles), ""))
            in_armature = armature.matrix_world.inverted() @ mesh.matrix_world
            for vertex in mesh.data.vertices:
                entry = max(vertex.groups, key=lambda entry: entry.weight, default=None)
                role = group_roles[entry.group] if entry else ""
                is_trunk.append(role in ("Hips", "Spine") or role.endswith("Shoulder"))
                is_limb.append(role.startswith(("Left", "Right")) and not role.endswith("Shoulder"))
                if "Upper" in role:
                    upper, lower = (armature.data.bones[bones[name]] for name in (role, role.replace("Upper", "Lower")))
                    position = in_armature @ vertex.co
                    is_limb[-1] = (position - lower.head_local).length < (position - upper.head_local).length
            triangles += [np.add(triangle.vertices, vertex_count) for triangle in mesh.data.loop_triangles]
            vertex_count += len(mesh.data.vertices)
        self.is_limb = np.array(is_limb)
        faces = np.reshape(triangles, (-1, 3)).astype(int)
        faces = faces[np.array(is_trunk, bool)[faces].all(1)]
        self.trunk_vertices, inverse = np.unique(faces, return_inverse=True)
        self.trunk_triangles = inverse.reshape(-1, 3).tolist()

    def measure_penetration(self, frames: Iterable[int]) -> Array:
        """Return, for each of `frames`, the skin's depth below z = 0 and a limb's depth in the trunk, (frames, 2)."""
        depths = []
        for frame in frames:
            _bpy.context.scene.frame_set(frame)
            vertices = self._read_vertices()
            depths.append((-vertices[:, 2].min(), self._compute_trunk_depth(vertices)))
        return np.array(depths)

    def _read_vertices(self) -> Array:
        parts = []
        for mesh in self.meshes:
            evaluated = mesh.evaluated_get(_bpy.context.evaluated_depsgraph_get())
            points = np.empty((len(evaluated.data.vertices), 3), np.float32)
            evaluated.data.vertices.foreach_get("co", points.ravel())
            matrix = np.array(evaluated.matrix_world)
            parts.append(points @ matrix[:3, :3].T + matrix[:3, 3])
        return np.vstack(parts)

    def _compute_trunk_depth(self, vertices: Array) -> float:
        """Return the greatest distance from a limb vertex inside the trunk to the trunk's outermost surface."""
        trunk = vertices[self.trunk_vertices]
        points = vertices[self.is_limb]
        points = points[((points > trunk.min(0)) & (points < trunk.max(0))).all(1)]
        planes = ConvexHull(trunk).equations
        hull_depths = -(points @ planes[:, :3].T + planes[:, 3]).max(1)  # an upper bound of the depth
        if not (hull_depths > 0).any():
            return 0.0
        tree = BVHTree.FromPolygons(trunk.tolist(), self.trunk_triangles)
        greatest = 0.0
        for _ in range(_MAX_CANDIDATE_COUNT):
            index = hull_depths.argmax()
            if hull_depths[index] <= greatest:
                break
            point = Vector(points[index])
            hits = [tree.ray_cast(point + _RAY_LENGTH * ray, -ray, _RAY_LENGTH)[3] for ray in _RAY_DIRECTIONS]
            distances = [_RAY_LENGTH - hit for hit in hits if hit is not None]
            if len(distances) >= _MIN_HIT_FRACTION * len(hits):
                greatest = max(greatest, min(*distances, hull_depths[index]))
            # The next candidate is in another part of the limb.
            hull_depths[compute_norms(points - points[index]) <= hull_depths[index] / 2] = 0
        return greatest
