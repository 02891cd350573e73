"""The fit terms on the body's volumes: they stay out of each other and of the floor, and some of them touch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..numerics.arrays import Array, Indices, compute_norms, normalize_vectors
from ..numerics.robust_loss import RobustLoss
from ..skeleton.joint_angles import get_angle_indices
from ..skeleton.kinematics import FLOOR, BodyJacobians, PosedBody
from .contacts import remove_short_runs
from .normal_equations import NormalEquations
from .terms import PENETRATION_STD_M, ViewObservation, compute_barrier_weights
from .volumes import FLOOR_SPHERE_BONES, PAIR_BONES, PairDistances, compute_floor_spheres, get_pair_indices

# The values below were tuned on renders of characters and clips that no benchmark shows.
_OVERLAP_STD_M = 0.007
_LOSS_SCALE = 4  # standard deviations
_FREE_FLOOR_PENETRATION_STD_M = 0.01
_TOUCH_STD_M = 0.015
_TOUCH_GAP_M = 0.01  # between the slim volumes of two parts that touch
_MAX_TOUCH_GAP_M = 0.18  # about two standard deviations of a wrist's depth
_MAX_TOUCH_SPEED_M_S = 0.12  # of one part relative to the other, across the view direction
_MIN_TOUCH_DURATION_S = 0.4
# The parts that rest on others, and the angle that must be flexed: a straight limb only hangs or stands beside them.
_TOUCHING_PARTS = (("hand", "elbow"), ("foot", "knee"))
_MIN_TOUCH_FLEXION_RAD = np.radians(45)


@dataclass(frozen=True)
class Touches:
    """For each frame and each hand and foot: the pair of `volumes.PAIR_BONES` that touches, and a weight."""

    pairs: Indices  # (frames, 4)
    weights: Array  # (frames, 4) from 0 to 1


def detect_touches(body: PosedBody, observations: Sequence[ViewObservation], fps: float) -> Touches:
    """Find the hands and feet that are near another part, overlap it in every view, and move with it."""
    distances = PairDistances(body)
    frames = np.arange(len(body.outputs))
    part_pairs = []
    part_masks = []
    for part, angle in _TOUCHING_PARTS:
        for side, angle_index in zip((1, -1), get_angle_indices(angle)):
            candidates = get_pair_indices(part, side)
            pairs = candidates[distances.gaps[:, candidates].argmin(1)]
            gaps = distances.gaps[frames, pairs]
            radius_sums = distances.radius_sums[pairs]
            centers = distances.get_centers(frames, pairs)
            offsets = distances.compute_normals(frames, pairs) * (gaps + radius_sums)[:, None]
            velocity = _compute_relative_velocity(body, PAIR_BONES[pairs], fps)
            is_touching = (gaps < _MAX_TOUCH_GAP_M) & (body.state.angles[:, angle_index] > _MIN_TOUCH_FLEXION_RAD)
            for observation in observations:
                rays = normalize_vectors(centers - observation.get_camera_centers().reshape(-1, 3))
                is_touching &= compute_norms(np.cross(offsets, rays)) < radius_sums + _TOUCH_GAP_M
                is_touching &= compute_norms(np.cross(velocity, rays)) < _MAX_TOUCH_SPEED_M_S
            part_pairs.append(pairs)
            part_masks.append(is_touching)
    weights = remove_short_runs(np.column_stack(part_masks), _MIN_TOUCH_DURATION_S * fps).astype(float)
    return Touches(np.column_stack(part_pairs), gaussian_filter1d(weights, 0.1 * fps, axis=0, mode="nearest"))


def _compute_relative_velocity(body: PosedBody, bones: Indices, fps: float) -> Array:
    """Return the world velocity (frames, 3) of the joint `bones[:, 0]` relative to the bone `bones[:, 1]`."""
    frames = np.arange(len(bones))
    radius = max(round(0.1 * fps), 1)
    local_positions = []
    for shifted in ((frames - radius).clip(0), (frames + radius).clip(max=frames[-1])):
        offsets = body.joint_positions[shifted, bones[:, 0]] - body.joint_positions[shifted, bones[:, 1]]
        local_positions.append(np.einsum("tij,ti->tj", body.world_rotations[shifted, bones[:, 1]], offsets))
    local_velocity = (local_positions[1] - local_positions[0]) * fps / (2 * radius)
    return np.einsum("tij,tj->ti", body.world_rotations[frames, bones[:, 1]], local_velocity)


@dataclass(frozen=True)
class SelfContactTerm:
    """Penalizes the overlap of the body's volumes, and the gap between parts that touch."""

    touches: Touches
    weight: float

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        distances = PairDistances(equations.body)

        def add_gap_residuals(
            rows: Indices, pairs: Indices, gaps: Array, std_m: float, weights: Array | float, loss: RobustLoss
        ) -> None:
            def compute_jacobian(jacobians: BodyJacobians) -> Array:
                directions = distances.compute_normals(rows, pairs)[:, None] * [[1 / std_m], [-1 / std_m]]
                centers = distances.get_centers(rows, pairs)[:, None]
                return jacobians.compute_projected_jacobian(rows, PAIR_BONES[pairs], centers, directions)[:, None]

            equations.add_pose_residuals(rows, gaps / std_m, compute_jacobian, self.weight * weights, _LOSS_SCALE, loss)

        rows, pairs = np.nonzero(distances.gaps < 0)
        add_gap_residuals(rows, pairs, distances.gaps[rows, pairs], _OVERLAP_STD_M, 1, "pseudo_huber")
        # With the Cauchy loss, a part that the measurements place far from the other one stays there.
        rows, parts = np.nonzero(self.touches.weights[frames] > 0.01)
        touching_pairs = self.touches.pairs[frames][rows, parts]
        gaps = distances.gaps[rows, touching_pairs] - _TOUCH_GAP_M
        add_gap_residuals(rows, touching_pairs, gaps, _TOUCH_STD_M, self.touches.weights[frames][rows, parts], "cauchy")


@dataclass(frozen=True)
class FloorCollisionTerm:
    """Penalizes the depth of the body's volumes below the floor."""

    weight: float
    # While the floor is estimated, the term is weak and has a Cauchy loss, so that an outlier frame cannot lower it.
    is_floor_fixed: bool

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        slope_x, slope_y, height = equations.body.state.global_parameters[FLOOR]
        normal = np.array([-slope_x, -slope_y, 1])
        std_m = PENETRATION_STD_M if self.is_floor_fixed else _FREE_FLOOR_PENETRATION_STD_M
        centers, radii = compute_floor_spheres(equations.body)
        gaps = centers @ normal - height - radii
        weights = self.weight * (compute_barrier_weights(gaps, std_m) if self.is_floor_fixed else gaps < 0)
        rows, spheres = np.nonzero(weights)
        points = centers[rows, spheres]

        def compute_jacobian(jacobians: BodyJacobians) -> Array:
            bones = FLOOR_SPHERE_BONES[spheres, None]
            return jacobians.compute_projected_jacobian(rows, bones, points[:, None], normal / std_m)[:, None]

        equations.add_pose_residuals(
            rows,
            gaps[rows, spheres].clip(max=0) / std_m,
            compute_jacobian,
            weights[rows, spheres],
            loss_scale=10 if self.is_floor_fixed else _LOSS_SCALE,
            loss="pseudo_huber" if self.is_floor_fixed else "cauchy",
            global_jacobian=(FLOOR, -np.column_stack([points[:, :2], np.ones(len(points))]) / std_m),
        )
