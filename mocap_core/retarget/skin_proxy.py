"""A collision proxy of a character's skin: support points, spheres along the limbs, and volumes of trunk and thighs.

Each part moves rigidly with one joint. Its coordinates are relative to that joint, in the axes of the T-pose.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..geometry.rotations import transform_points
from ..numerics.arrays import Array, Indices, compute_norms
from .rest_pose import RestPose
from .rig import SIDES

# Empirical values. Lengths are fractions of the height of the head joint.
_MAX_SKIN_DISTANCE = 0.2  # from its bone: beyond it are capes, tails, long skirts and props
_SECTION_HEIGHT = 0.02
_JOINT_OVERLAP = 0.025  # of the volumes of adjacent spine joints, which closes the gap on the outside of a bend
_SPHERE_POSITIONS = {  # as fractions of the bone; nearer the trunk, the skin folds rather than collides
    "UpperArm": (0.55, 0.75, 0.95),
    "LowerArm": (0.1, 0.3, 0.5, 0.7, 0.95),
    "UpperLeg": (0.55, 0.75, 0.95),
    "LowerLeg": (0.15, 0.5, 0.85),
}
_SPHERE_HALF_LENGTH = 0.1  # of the part of the bone that a sphere is fitted to, as a fraction of the bone
_SUPPORT_DIRECTION_COUNT = 96
_SMALL_PART_DIRECTION_COUNT = 12
_TRUNK_ROLES = ("Hips", "Spine", "Chest")
_SECTION_ANGLES = np.arange(24) * np.pi / 12
_SECTION_NORMALS = np.column_stack([np.cos(_SECTION_ANGLES), np.sin(_SECTION_ANGLES), 0 * _SECTION_ANGLES])
_FACE_NORMALS = np.vstack([_SECTION_NORMALS, [0, 0, -1], [0, 0, 1]])
# An arm through the middle of the trunk exits at the front, where most gestures are. Empirical.
_FACE_COSTS = 1 + 0.3 * _FACE_NORMALS[:, 1]


@dataclass(frozen=True)
class SkinSample:
    """Points on the meshes that a rig deforms."""

    points: Array  # (points, 3) in the neutral pose, in the same space as the rig
    bones: Indices  # (points,) the bone with the largest weight


@dataclass(frozen=True)
class CollisionVolume:
    """A stack of convex cross-sections along Z."""

    joint: int
    bottom: float
    top: float
    support_distances: Array  # (sections, `_SECTION_NORMALS`) at evenly spaced heights from `bottom` to `top`
    active_range: tuple[float, float] = (-np.inf, np.inf)  # the heights that move with `joint`

    @cached_property
    def bounds(self) -> Array:
        """(2, 3) the minimum and maximum coordinates of the active part."""
        right, back, left, front = self.support_distances[:, :: len(_SECTION_NORMALS) // 4].max(0)
        heights = np.clip(self.active_range, self.bottom, self.top)
        return np.array([[-left, -front, heights[0]], [right, back, heights[1]]])

    def compute_penetration(self, centers: Array, radii: Array, groups: Indices) -> tuple[Indices, Array, Array]:
        """Return the indices (n,) of the spheres that intersect the volume, their depths (n,), and normals (n, 3).

        `centers` is (spheres, 3) and `radii` (spheres,). Consecutive spheres with the same value in `groups` exit in
        one direction, so that a limb that pierces the volume is not pushed toward both sides.
        """
        lower, upper = self.bounds
        indices = np.flatnonzero((centers[:, 2] > lower[2]) & (centers[:, 2] < upper[2]))
        for axis in range(2):
            distances = abs(centers[indices, axis] - (upper[axis] + lower[axis]) / 2) - radii[indices]
            indices = indices[distances < (upper[axis] - lower[axis]) / 2]
        heights = centers[indices, 2]
        sections = np.rint((heights - self.bottom) / (self.top - self.bottom) * (len(self.support_distances) - 1))
        face_distances = np.pad(self.support_distances, ((0, 0), (0, 2)), constant_values=self.top)
        face_distances[:, -2] = -self.bottom
        depths = face_distances[sections.astype(int)] - centers[indices] @ _FACE_NORMALS.T
        is_inside = depths.min(1) > -radii[indices]
        indices = indices[is_inside]
        depths = depths[is_inside] + radii[indices, None]
        is_first = np.diff(groups[indices], prepend=-1) != 0
        group_depths = np.maximum.reduceat(depths, np.flatnonzero(is_first))
        faces = (group_depths * _FACE_COSTS).argmin(1)[is_first.cumsum() - 1]
        return indices, depths[np.arange(len(faces)), faces], _FACE_NORMALS[faces]


@dataclass(frozen=True)
class SkinProxy:
    """The collision shapes of one character. A joint without skin has no entry."""

    support_points: dict[int, Array]  # by joint: (points, 3) on the convex hull of its skin
    spheres: dict[int, Array]  # by limb joint: (spheres, 4) centers and radii
    trunk_volumes: list[CollisionVolume]
    thigh_volumes: list[CollisionVolume]


def build_skin_proxy(rest_pose: RestPose, skin: SkinSample) -> SkinProxy:
    """Fit collision shapes to `skin`."""
    joints = rest_pose.joints
    height = float(rest_pose.joint_positions[rest_pose.joint_indices["Head"], 2])
    points = transform_points(np.linalg.inv(rest_pose.world_from_canonical), skin.points)
    first_children = {joint.parent: index for index, joint in reversed(list(enumerate(joints)))}
    starts = rest_pose.joint_positions
    ends = starts[[first_children.get(index, index) for index in range(len(joints))]]
    point_joints = np.empty(len(points), int)
    for bone in np.unique(skin.bones):
        joint_index = _find_parent_joint(rest_pose, int(bone))
        if joint_index is None:
            joint_index = int(_compute_segment_distances(points[skin.bones == bone].mean(0), starts, ends).argmin())
        is_twist = joints[joint_index].role.endswith("Twist")
        point_joints[skin.bones == bone] = joints[joint_index].parent if is_twist else joint_index
    is_body = _compute_segment_distances(points, starts[point_joints], ends[point_joints]) < _MAX_SKIN_DISTANCE * height
    points, point_joints = points[is_body], point_joints[is_body]

    local_points = {
        index: (points[point_joints == index] - starts[index]) @ joints[index].alignment.T
        for index in np.unique(point_joints).tolist()
    }
    support_points = {}
    spheres = {}
    for index, joint_points in local_points.items():
        role = joints[index].role.removeprefix("Left").removeprefix("Right")
        is_finger = role.endswith(("Proximal", "Intermediate", "Distal"))
        direction_count = _SMALL_PART_DIRECTION_COUNT if is_finger else _SUPPORT_DIRECTION_COUNT
        support_points[index] = _find_support_points(joint_points, direction_count)
        if role in _SPHERE_POSITIONS:
            spheres[index] = _fit_spheres(joint_points, rest_pose.offsets[first_children[index]], role)
        elif role in ("Hand", "Foot"):
            spheres[index] = np.pad(_find_support_points(joint_points, _SMALL_PART_DIRECTION_COUNT), ((0, 0), (0, 1)))
        elif role.endswith(("Proximal", "Distal", "Toes")):
            spheres[index] = np.append(joint_points[compute_norms(joint_points).argmax()], 0)[None]

    trunk = [index for index, joint in enumerate(joints) if joint.role in _TRUNK_ROLES]
    clavicles = [index for index, joint in enumerate(joints) if joint.role.endswith("Shoulder")]
    trunk_points = points[np.isin(point_joints, trunk + clavicles)]
    boundaries = [-np.inf, *starts[trunk[1:], 2], np.inf]
    trunk_volumes = []
    for index, lower, upper in zip(trunk, boundaries, boundaries[1:]):
        overlap = _JOINT_OVERLAP * height
        active_range = (lower - starts[index, 2] - overlap, upper - starts[index, 2] + overlap)
        trunk_volumes += _build_volumes(index, trunk_points - starts[index], height, active_range)
    thighs = [rest_pose.joint_indices[side + "UpperLeg"] for side in SIDES]
    thigh_volumes = [
        volume
        for index in thighs
        for volume in _build_volumes(index, local_points.get(index, points[:0]), height, (-np.inf, np.inf))
    ]
    return SkinProxy(support_points, spheres, trunk_volumes, thigh_volumes)


def _find_parent_joint(rest_pose: RestPose, bone: int) -> int | None:
    """Return the joint that `bone` inherits its motion from, or None if a constraint may move it otherwise."""
    rig = rest_pose.rig
    joint_indices = {rig.names[joint.bone]: index for index, joint in enumerate(rest_pose.joints)}
    for ancestor in rig.get_ancestor_chain(bone)[::-1]:
        name = rig.names[ancestor]
        # Rigify parents a DEF- bone to the non-deforming ORG- counterpart of its anatomical parent.
        for candidate in (name, name.replace("ORG-", "DEF-", 1)):
            if candidate in joint_indices:
                return joint_indices[candidate]
        if rig.constrained[ancestor] and not rig.names[bone].startswith("DEF-"):
            break
    return None


def _compute_segment_distances(points: Array, starts: Array, ends: Array) -> Array:
    vectors = ends - starts
    fractions = ((points - starts) * vectors).sum(-1) / (compute_norms(vectors) ** 2).clip(1e-20)
    return compute_norms(points - starts - fractions.clip(0, 1)[..., None] * vectors)


def _find_support_points(points: Array, direction_count: int) -> Array:
    """Return those of `points` (n, 3) that are extreme in one of `direction_count` directions on a Fibonacci sphere."""
    heights = 1 - (2 * np.arange(direction_count) + 1) / direction_count
    angles = np.arange(direction_count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - heights**2)
    directions = np.column_stack([heights, radii * np.cos(angles), radii * np.sin(angles)])
    # Scaling by the extents spreads the support points evenly over an elongated part.
    return points[np.unique((points / np.ptp(points, axis=0).clip(1e-9) @ directions.T).argmax(0))]


def _fit_spheres(points: Array, bone_vector: Array, role: str) -> Array:
    """Return the centers and radii (spheres, 4) of cross-sections of `points` (n, 3) along `bone_vector` (3,)."""
    fractions = points @ bone_vector / (bone_vector @ bone_vector)
    radial_offsets = points - np.outer(fractions, bone_vector)
    spheres = []
    for fraction in _SPHERE_POSITIONS[role]:
        section = radial_offsets[abs(fractions - fraction) < _SPHERE_HALF_LENGTH]
        if len(section):
            center = (section.min(0) + section.max(0)) / 2
            spheres.append([*(center + fraction * bone_vector), np.percentile(compute_norms(section - center), 75)])
    return np.reshape(spheres, (-1, 4))


def _build_volumes(
    joint: int, points: Array, head_height: float, active_range: tuple[float, float]
) -> list[CollisionVolume]:
    """Return the volume that encloses `points` (n, 3), or nothing if they are too flat to have cross-sections."""
    if not len(points) or np.ptp(points[:, 2]) < _SECTION_HEIGHT * head_height:
        return []
    bottom, top = float(points[:, 2].min()), float(points[:, 2].max())
    section_count = round((top - bottom) / (_SECTION_HEIGHT * head_height)) + 1
    sections = np.rint((points[:, 2] - bottom) / (top - bottom) * (section_count - 1)).astype(int)
    distances = points @ _SECTION_NORMALS.T
    support_distances = np.empty((section_count, len(_SECTION_NORMALS)))
    for section in range(section_count):  # the first is never empty
        rows = distances[sections == section]
        support_distances[section] = rows.max(0) if len(rows) else support_distances[section - 1]
    return [CollisionVolume(joint, bottom, top, support_distances, active_range)]
