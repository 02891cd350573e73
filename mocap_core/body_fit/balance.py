"""The fit term on the center of mass: over the support at rest, driven by it in motion, and ballistic in flight.

All three are one equation. If the support's force passes through the center of mass c, then along a horizontal axis

    acceleration / g = load * (c - support) / height,

where `load` is the vertical force in body weights: 1 at rest and 0 in flight. The term imposes it along a single
camera's view direction. Across that direction the footage shows whether it holds, and its error there is added to the
standard deviation. That disables the term for an unknown support, slow motion or an accelerating camera.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..keypoints import get_keypoint_indices
from ..numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from ..numerics.time_series import apply_smoothstep, find_runs
from ..skeleton.kinematics import FLOOR, POINT_ANCHOR_BONES, POINT_BONES, POINTS, SOLES, BodyJacobians, PosedBody
from .contacts import CLEARANCE_M, CONTACT_POINTS, MASS_FRACTIONS, remove_short_runs
from .normal_equations import NormalEquations

_GRAVITY_M_S2 = 9.81
_HIPS = get_keypoint_indices("hip")
_WRISTS = get_keypoint_indices("wrist")
_FLOOR_SLOPES = slice(FLOOR.start, FLOOR.start + 2)
_ACCELERATION_STENCIL = np.array([1, -2, 1])

# The values below were tuned on renders of characters and clips that no benchmark shows.
_MIN_STD = 0.015  # in units of g; at rest, the angle in radians between gravity and the line from the support to c
_SUPPORT_SPREAD_FRACTION = 0.3  # of the supporting points' standard deviation, that the center of pressure has
_STD_PER_LIMB_SPEED_S_M = 0.15  # the equation neglects changes of angular momentum, which grow with the limbs' speed
_SUPPORT_HEIGHT_SCALE_M = 0.05  # a point this far above the lowest one has 1/e of its weight
_ROLL_TOLERANCE_RAD = 0.04  # of the estimated vertical in the image
_SEAT_STD_M = 0.3  # at a contact weight of 1: a seat extends under the thighs, and may have a backrest
_MAX_FLIGHT_LOAD = 0.35
_MIN_FLIGHT_DURATION_S = 0.2
_FLIGHT_STD = 0.15  # in units of g
_SMOOTHING_SIGMA_S = 0.05


@dataclass(frozen=True)
class BalanceTerm:
    """Residuals on the center of mass, whose coefficients `build_balance_term` derives from an earlier fit.

    Each frame has three, along `axes`: the view direction, the lateral direction and the vertical. The last two apply
    only in flight, where they keep the acceleration constant.
    """

    axes: Array  # (frames, 3, 3) unit vectors in rows
    support_fractions: Array  # (frames, POINTS) the weights of the mean position of the support
    load_per_height: Array  # (frames,) in 1/m
    targets: Array  # (frames, 3) in units of g
    precisions: Array  # (frames, 3) zero where the equation does not apply
    fps: float
    weight: float

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        points = equations.body.outputs[:, POINTS]
        # A residual depends on three frames from `rows` on, and has the coefficients of the middle one.
        rows, axis_indices = np.nonzero(self.precisions[frames][1:-1])
        middle = frames.start + rows + 1
        std = self.precisions[middle, axis_indices] ** -0.5
        axes = self.axes[middle, axis_indices] / std[:, None]
        is_view_axis = axis_indices == 0
        coefficients = np.multiply.outer(_ACCELERATION_STENCIL * self.fps**2 / _GRAVITY_M_S2, MASS_FRACTIONS)
        coefficients = np.tile(coefficients, (len(rows), 1, 1))
        lever = MASS_FRACTIONS - self.support_fractions[middle]
        coefficients[:, 1] -= (is_view_axis * self.load_per_height[middle])[:, None] * lever
        stencil_frames = rows[:, None] + np.arange(len(_ACCELERATION_STENCIL))
        stencil_points = points[stencil_frames]
        slope_jacobian = -axes[:, :2] * is_view_axis[:, None]  # gravity is normal to the floor
        residuals = np.einsum("nsp,nsp->n", coefficients, (stencil_points @ axes[:, None, :, None])[..., 0])
        residuals += slope_jacobian @ equations.body.state.global_parameters[_FLOOR_SLOPES]
        residuals -= self.targets[middle, axis_indices] / std

        def compute_jacobian(jacobians: BodyJacobians) -> Array:
            directions = (coefficients[..., None] * axes[:, None, None]).reshape(-1, POINTS.stop, 3)
            jacobian = jacobians.compute_projected_jacobian(
                stencil_frames.ravel(),
                POINT_BONES,
                stencil_points.reshape(directions.shape),
                directions,
                POINT_ANCHOR_BONES,
            )
            return jacobian.reshape(*stencil_frames.shape, -1)

        global_jacobian = (_FLOOR_SLOPES, slope_jacobian)
        equations.add_pose_residuals(rows, residuals, compute_jacobian, self.weight, 2, "pseudo_huber", global_jacobian)


def build_balance_term(
    body: PosedBody,
    contacts: Array,
    view_directions: Array,
    leg_visibility: Array,
    contiguous: Mask,
    fps: float,
    weight: float,
) -> BalanceTerm:
    """Return the term for a single camera, given an earlier fit `body` and its `contacts` from `detect_contacts`.

    `view_directions` (frames, 3) are in the world, `leg_visibility` (frames,) is from 0 to 1, and `contiguous`
    (frames - 1,) is False across a gap.
    """
    points = body.outputs[:, POINTS]
    frame_count = len(points)
    center_of_mass = MASS_FRACTIONS @ points
    has_neighbors = np.zeros(frame_count, bool)
    has_neighbors[1:-1] = contiguous[1:] & contiguous[:-1]
    acceleration: Array = np.zeros((frame_count, 3))
    acceleration[1:-1] = np.diff(center_of_mass, 2, axis=0) * fps**2 / _GRAVITY_M_S2
    acceleration = _smooth(acceleration * has_neighbors[:, None], _SMOOTHING_SIGMA_S * fps)
    is_flight = remove_short_runs(1 + acceleration[:, 2] < _MAX_FLIGHT_LOAD, _MIN_FLIGHT_DURATION_S * fps)
    is_flight &= contacts[0].max(1) < 0.2

    lateral_axes = normalize_vectors(np.cross(view_directions, (0, 0, 1)))
    axes = np.stack([np.cross((0, 0, 1), lateral_axes), lateral_axes, np.tile((0, 0, 1), (frame_count, 1))], axis=1)
    support_fractions = _smooth(_estimate_support_fractions(points, contacts), _SMOOTHING_SIGMA_S * fps)
    support = (support_fractions[:, None] @ points)[:, 0]
    lever = center_of_mass - support
    load_per_height = np.where(is_flight, 0, (1 + acceleration[:, 2]).clip(0, 3) / lever[:, 2].clip(0.3))

    support_offsets = (points - support[:, None]) @ axes[:, :2].swapaxes(1, 2)
    depth_variance, lateral_variance = (support_fractions[..., None] * support_offsets**2).sum(1).T
    # A hand at rest may hold a bar or lean on a wall, which extends the support to the hand.
    hand_offsets = (contacts[0][:, _WRISTS] * support_offsets[:, _WRISTS, 0]) ** 2
    pressure_variance = _SUPPORT_SPREAD_FRACTION**2 * (depth_variance + hand_offsets.max(1))
    pressure_variance += (_SEAT_STD_M * contacts[0][:, _HIPS].max(1)) ** 2
    lateral_errors = ((acceleration - load_per_height[:, None] * lever) * lateral_axes).sum(1)
    lateral_errors = (abs(lateral_errors) - load_per_height * np.sqrt(lateral_variance) - _ROLL_TOLERANCE_RAD).clip(0)
    limb_speeds = np.zeros(frame_count)
    limb_speeds[1:] = compute_norms(np.diff(points - center_of_mass[:, None], axis=0)) @ MASS_FRACTIONS * fps
    model_variance = lateral_errors**2 + (_STD_PER_LIMB_SPEED_S_M * limb_speeds * has_neighbors) ** 2
    variance = _MIN_STD**2 + load_per_height**2 * pressure_variance + _smooth(model_variance, 0.2 * fps)
    has_support = _smooth(contacts[1].max(1), 0.1 * fps)
    # A body that lies on the floor has no balance to keep.
    is_erect = apply_smoothstep(lever[:, 2] / 0.2 - 1.5)

    precisions = np.zeros((frame_count, 3))
    precisions[:, 0] = apply_smoothstep(2 * has_support) * is_erect * leg_visibility / variance
    targets = np.zeros((frame_count, 3))
    for flight in find_runs(is_flight):
        precisions[flight] = _FLIGHT_STD**-2
        # The flight's own mean acceleration is the target, since the footage's speed and scale are uncertain.
        targets[flight, 1:] = axes[flight, 1:] @ acceleration[flight].mean(0)
    # Without a horizontal view direction, the axes are undefined.
    precisions *= (has_neighbors & (compute_norms(view_directions[:, :2]) > 0.1))[:, None]
    precisions[precisions < 1] = 0
    return BalanceTerm(axes, support_fractions, load_per_height, targets, precisions, fps, weight)


def _estimate_support_fractions(points: Array, contacts: Array) -> Array:
    """Return (frames, POINTS) weights that sum to 1: the lowest points and those in contact share the load."""
    heights = points[:, CONTACT_POINTS, 2] - CLEARANCE_M
    weights = np.zeros(points.shape[:2])
    weights[:, CONTACT_POINTS] = np.exp((heights.min(1, keepdims=True) - heights) / _SUPPORT_HEIGHT_SCALE_M)
    weights *= 0.2 + contacts[1]
    # A foot on a step bears weight too, and a seat bears about three quarters of it.
    weights[:, SOLES] += 0.2 * contacts[0][:, SOLES]
    weights[:, _HIPS] += 15 * contacts[0][:, _HIPS]
    return weights / weights.sum(1, keepdims=True)


def _smooth(values: Array, sigma_frames: float) -> Array:
    return gaussian_filter1d(values, sigma_frames, axis=0, mode="nearest")
