"""The body's volumes: rounded boxes that move with the bones, and spheres that sample the limbs.

The dimensions are those of the slimmest of three VALID characters, in meters for the average skeleton. A slim model
underestimates every overlap, and so does not displace a limb that only touches the body.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ..numerics.arrays import Array, Indices, compute_norms, normalize_vectors, transform_vectors
from ..skeleton.humanoid import AVERAGE_OFFSETS, BONES, PARENTS
from ..skeleton.kinematics import LOG_SCALE, BodyState, PosedBody

# Name, bone, two opposite corners of the box along the bone's rest axes, and the radius that is added around the box.
_Vector = tuple[float, float, float]
_Row = tuple[str, str, _Vector, _Vector, float]
_CENTER_BOXES: list[_Row] = [
    ("pelvis", "Hips", (-0.05, 0, -0.035), (0.05, 0, 0.06), 0.1),
    ("abdomen", "Chest", (-0.035, -0.005, -0.07), (0.035, -0.005, 0.08), 0.1),
    ("chest", "UpperChest", (-0.035, -0.005, 0), (0.035, -0.005, 0.07), 0.105),
    ("head", "Head", (0, -0.005, 0.03), (0, -0.005, 0.08), 0.085),
]
_LEFT_BOXES: list[_Row] = [
    ("upper_thigh", "UpperLeg", (0, 0, -0.08), (0, 0, -0.22), 0.072),
    ("lower_thigh", "UpperLeg", (0, 0, -0.22), (0, 0, -0.415), 0.052),
    ("shin", "LowerLeg", (0, 0, 0), (0, 0, -0.39), 0.04),
    ("foot", "Foot", (0, 0.01, -0.045), (0, -0.13, -0.045), 0.033),
    ("forearm", "LowerArm", (0, 0, 0), (0.25, 0, 0), 0.028),
    ("hand", "Hand", (0.03, 0, 0), (0.11, 0, 0), 0.018),
]
# Name, bone, center, radius.
_LEFT_SPHERES: list[tuple[str, str, _Vector, float]] = [
    ("arm", "UpperArm", (0.19, 0, 0), 0.036),
    ("elbow", "LowerArm", (0, 0, 0), 0.036),
    ("arm", "LowerArm", (0.085, 0, 0), 0.035),
    ("arm", "LowerArm", (0.17, 0, 0), 0.03),
    ("hand", "Hand", (0, 0, 0), 0.025),
    ("hand", "Hand", (0.08, 0, 0), 0.02),
    ("fingers", "Hand", (0.15, 0, 0), 0.008),
    ("thigh", "UpperLeg", (0, 0, -0.2), 0.068),
    ("thigh", "UpperLeg", (0, 0, -0.31), 0.056),
    *(("shin", "LowerLeg", (0, 0, -0.1 * index), radius) for index, radius in enumerate((0.05, 0.05, 0.045, 0.035))),
    ("foot", "Foot", (0, 0, -0.03), 0.035),
    ("foot", "Foot", (0, -0.12, -0.05), 0.028),
]
_SIDES = (("Left", 1), ("Right", -1))


@dataclass(frozen=True)
class _Shapes:
    """Rounded boxes. A sphere is one whose corners coincide."""

    names: list[str]
    bones: Indices
    sides: Array  # 1 for left, -1 for right, 0 for the trunk and the head
    corners: Array  # (shapes, 2, 3) minimum, then maximum
    radii: Array


def _build_shapes(center_rows: list[_Row], left_rows: list[_Row]) -> _Shapes:
    rows = [("", 0, row) for row in center_rows] + [(side, sign, row) for side, sign in _SIDES for row in left_rows]
    return _Shapes(
        names=[row[0] for _, _, row in rows],
        bones=np.array([BONES.index(side + row[1]) for side, _, row in rows]),
        sides=np.array([sign for _, sign, _ in rows]),
        corners=np.sort([np.multiply(row[2:4], (sign or 1, 1, 1)) for _, sign, row in rows], axis=1),
        radii=np.array([row[4] for _, _, row in rows]),
    )


_BOXES = _build_shapes(_CENTER_BOXES, _LEFT_BOXES)
_SPHERES = _build_shapes([], [(name, bone, center, center, radius) for name, bone, center, radius in _LEFT_SPHERES])
_FIRST_CHILDREN = [PARENTS.index(bone) if bone in PARENTS else bone for bone in range(len(BONES))]
# (bones, 3) True for the rest axis along which a bone has its length. A leaf bone has none.
_IS_LENGTH_AXIS = np.eye(3, dtype=bool)[abs(AVERAGE_OFFSETS[_FIRST_CHILDREN]).argmax(1)]
_IS_LENGTH_AXIS[np.setdiff1d(range(len(BONES)), PARENTS)] = False


def _is_collision_pair(sphere: int, box: int) -> bool:
    box_name = _BOXES.names[box]
    is_opposite = _SPHERES.sides[sphere] == -_BOXES.sides[box]
    if _SPHERES.names[sphere] in ("arm", "elbow", "hand"):
        return bool(is_opposite) if box_name in ("forearm", "hand") else box_name != "foot"
    is_leg = _SPHERES.names[sphere] != "fingers" and box_name not in ("forearm", "hand")
    return bool(is_leg and is_opposite)


# The sphere and the box of each pair that may collide. Fingers are left out, because they flex.
_PAIR_BOXES, _PAIR_SPHERES = np.array(
    [pair for pair in product(range(len(_BOXES.names)), range(len(_SPHERES.names))) if _is_collision_pair(*pair[::-1])]
).T
PAIR_BONES: Indices = np.column_stack([_SPHERES.bones[_PAIR_SPHERES], _BOXES.bones[_PAIR_BOXES]])
# The spheres that the floor is tested against: the limbs' except the feet's, and the corners of the central boxes.
_FLOOR_SPHERES = [
    (bone, corner, radius)
    for shapes, selected in ((_SPHERES, np.not_equal(_SPHERES.names, "foot")), (_BOXES, _BOXES.sides == 0))
    for bone, corners, radius in zip(shapes.bones[selected], shapes.corners[selected], shapes.radii[selected])
    for corner in sorted(set(product(*corners.T)))
]
FLOOR_SPHERE_BONES, _FLOOR_SPHERE_CENTERS, _FLOOR_SPHERE_RADII = (np.array(column) for column in zip(*_FLOOR_SPHERES))


def get_pair_indices(sphere_name: str, side: int) -> Indices:
    """Return the pairs whose sphere is part of the "hand", "elbow" or "foot" on `side`: 1 for left, -1 for right."""
    return np.flatnonzero((np.equal(_SPHERES.names, sphere_name) & (_SPHERES.sides == side))[_PAIR_SPHERES])


class PairDistances:
    """The signed distances `gaps` (frames, pairs) in meters between the surfaces of each pair; negative in overlap."""

    def __init__(self, body: PosedBody) -> None:
        self._body = body
        axis_scales, scale = _compute_scales(body.state)
        self._centers = _transform_to_world(body, _SPHERES.bones, _SPHERES.corners[:, 0] * axis_scales[_SPHERES.bones])
        box_offsets = []
        for box, bone in enumerate(_BOXES.bones):
            centers = self._centers[:, _PAIR_SPHERES[box == _PAIR_BOXES]] - body.joint_positions[:, bone, None]
            local_centers = centers @ body.world_rotations[:, bone]
            min_corner, max_corner = _BOXES.corners[box] * axis_scales[bone]
            box_offsets.append(local_centers - np.minimum(np.maximum(local_centers, min_corner), max_corner))
        self._local_offsets = np.hstack(box_offsets)
        self.radius_sums = scale * (_SPHERES.radii[_PAIR_SPHERES] + _BOXES.radii[_PAIR_BOXES])
        self.gaps = compute_norms(self._local_offsets) - self.radius_sums

    def get_centers(self, frames: Indices, pairs: Indices) -> Array:
        """Return the world centers (..., 3) in meters of the spheres of `pairs` in `frames`. The indices broadcast."""
        return self._centers[frames, _PAIR_SPHERES[pairs]]

    def compute_normals(self, frames: Indices, pairs: Indices) -> Array:
        """Return the world unit vectors (..., 3) from each pair's box toward its sphere. The indices broadcast."""
        rotations = self._body.world_rotations[frames, PAIR_BONES[pairs, 1]]
        return transform_vectors(rotations, normalize_vectors(self._local_offsets[frames, pairs]))


def compute_floor_spheres(body: PosedBody) -> tuple[Array, Array]:
    """Return world centers (frames, FLOOR_SPHERE_BONES, 3) and radii, in meters, of spheres that bound the body."""
    axis_scales, scale = _compute_scales(body.state)
    centers = _transform_to_world(body, FLOOR_SPHERE_BONES, _FLOOR_SPHERE_CENTERS * axis_scales[FLOOR_SPHERE_BONES])
    return centers, scale * _FLOOR_SPHERE_RADII


def _compute_scales(state: BodyState) -> tuple[Array, float]:
    """Return each bone's scale (bones, 3) along the rest axes, and the body's. Only lengths follow the proportions."""
    scale = float(np.exp(state.global_parameters[LOG_SCALE]))
    length_scales = compute_norms(state.offsets[_FIRST_CHILDREN]) / compute_norms(AVERAGE_OFFSETS[_FIRST_CHILDREN])
    return np.where(_IS_LENGTH_AXIS, length_scales[:, None], scale), scale


def _transform_to_world(body: PosedBody, bones: Indices, local_points: Array) -> Array:
    return body.joint_positions[:, bones] + np.einsum("tnij,nj->tni", body.world_rotations[:, bones], local_points)
