"""Locomotion cycles: finding a whole stride, validating a loop's range, and making it straight and symmetric."""

from dataclasses import replace

import numpy as np

from ..errors import SettingsError
from ..geometry.rotations import (
    Z_AXIS,
    build_axis_rotations,
    build_rigid_transforms,
    interpolate_rotations,
)
from ..numerics.arrays import Array, Indices, Mask, compute_norms, transform_vectors
from ..skeleton.humanoid import BONES
from ..skeleton.motion import Motion
from .editing import check_loop_length, close_loop, map_rotations, mirror_motion, transform_motion
from .rig import SIDES, compute_leg_length

# Empirical values. Lengths are in leg lengths. A seam error is the distance between the features of a range's first
# and last frames, divided by their standard deviation over the range: 0 for a whole stride, and 2 for half of one.
_FEATURE_WEIGHTS = {"LowerLeg": 1.0, "Foot": 1.0, "LowerArm": 0.5, "Hand": 0.5}
_VELOCITY_SCALE_S = 0.1
_MIN_PERIOD_S = 0.3
_MAX_PERIOD_S = 4.0
_MAX_SEAM_ERROR = 0.9
_MIN_AMPLITUDE = 0.12  # of the features: anything smaller is a held pose
_MAX_PERIOD_RATIO = 1.4  # to the shortest period that closes: a longer range holds more than one stride
_TURN_COST_PER_RAD = 0.5
_OCCLUSION_COST = 0.5  # if every limb is occluded throughout
_IN_PLACE_COST = 0.3  # prefers a stride to a gesture
_MIN_STRIDE_LENGTH = 0.15  # a smaller displacement per cycle is drift
_DIAGONAL_TOLERANCE_RAD = np.radians(10)

_FEATURE_BONES = [BONES.index(side + role) for side in SIDES for role in _FEATURE_WEIGHTS]


def find_loop(motion: Motion) -> tuple[float, float]:
    """Return the start and end times, in seconds, of the single stride or other cycle that closes best.

    Raises `SettingsError` if no pose recurs.
    """
    frame_count = len(motion.hips)
    periods = range(max(round(_MIN_PERIOD_S * motion.fps), 4), min(round(_MAX_PERIOD_S * motion.fps) + 1, frame_count))
    best_cost, best_frames = np.inf, None
    if periods:
        features = _compute_features(motion)
        headings = np.unwrap(_compute_headings(motion.rotations[:, 0]))
        occlusion = 1 - motion.seen[:, _FEATURE_BONES].mean(1)
        columns = np.column_stack([occlusion, compute_norms(features) ** 2, features])
        sums = np.pad(columns.cumsum(0), ((1, 0), (0, 0)))
        shortest_periods = np.full(frame_count, np.inf)
        min_stride_m = _MIN_STRIDE_LENGTH * compute_leg_length(motion.skeleton)
        for period in periods:
            means = (sums[period:-1] - sums[: -period - 1]) / period
            amplitudes = np.sqrt((means[:, 1] - compute_norms(means[:, 2:]) ** 2).clip(0))
            seam_errors = compute_norms(features[period:] - features[:-period]) / amplitudes.clip(_MIN_AMPLITUDE)
            is_closed = (seam_errors < _MAX_SEAM_ERROR) & (amplitudes > _MIN_AMPLITUDE)
            shortest_periods[:-period][is_closed & np.isinf(shortest_periods[:-period])] = period
            is_in_place = compute_norms(motion.hips[period:, :2] - motion.hips[:-period, :2]) < min_stride_m
            costs = seam_errors + _TURN_COST_PER_RAD * abs(headings[period:] - headings[:-period])
            costs += _OCCLUSION_COST * means[:, 0] + _IN_PLACE_COST * is_in_place
            costs[~is_closed | (period > _MAX_PERIOD_RATIO * shortest_periods[:-period])] = np.inf
            if costs[start := int(costs.argmin())] < best_cost:
                best_cost, best_frames = costs[start], (start, start + period)
    if best_frames is None:
        raise SettingsError(
            f"No motion repeats within {_MIN_PERIOD_S:g} s to {_MAX_PERIOD_S:g} s in this take. "
            "A loop needs a whole stride: a step with each foot."
        )
    return float(motion.time[best_frames[0]]), float(motion.time[best_frames[1]])


def check_loop(motion: Motion) -> list[str]:
    """Return a warning if the ends of `motion` differ much. Raises `SettingsError` if they are on opposite feet."""
    check_loop_length(len(motion.hips))
    features = _compute_features(motion)
    amplitude = max(float(np.sqrt(features.var(0).sum())), _MIN_AMPLITUDE)
    seam_error = compute_norms(features[-1] - features[0]) / amplitude
    if seam_error < _MAX_SEAM_ERROR:
        return []
    if compute_norms(features[-1] - _compute_features(mirror_motion(motion))[0]) / amplitude < seam_error / 2:
        raise SettingsError(
            "The loop ends half a stride from its start, on the opposite foot. Use Find Loop, or move To by one step."
        )
    return ["The poses at From and To differ, so closing the loop distorts the motion. Find Loop picks a whole stride."]


def create_cycle(motion: Motion, *, symmetric: bool) -> Motion:
    """Return `motion` as one closed cycle along a straight line, with the last frame repeating the first pose.

    With `symmetric`, the second half is the mirror image of the first.
    """
    cycle = close_loop(_straighten_path(motion))
    return _make_symmetric(cycle) if symmetric else cycle


def compute_cycle_frame(motion: Motion) -> Array:
    """Return the transform (4, 4) to the world from the frame of `motion`, which holds whole cycles.

    The origin is the start of `compute_cycle_path`. The travel is exactly along the axis, or the diagonal, that is
    nearest to it when the mean heading is -Y.
    """
    heading = float(_compute_headings(motion.rotations[:-1, 0].sum(0)))
    travel = motion.hips[-1] - motion.hips[0]
    if compute_norms(travel[:2]) > 1e-6:
        travel_heading = np.arctan2(travel[0], -travel[1])
        offset = (travel_heading - heading + np.pi / 4) % (np.pi / 2) - np.pi / 4
        if abs(offset) > np.pi / 4 - _DIAGONAL_TOLERANCE_RAD:
            offset -= np.copysign(np.pi / 4, offset)
        heading += offset
    return build_rigid_transforms(build_axis_rotations(Z_AXIS, heading), compute_cycle_path(motion.hips)[0])


def compute_cycle_path(hips: Array) -> Array:
    """Return the constant-velocity path (frames, 3) on z = 0 about which `hips` (frames, 3), of whole cycles, sway."""
    line = np.linspace(hips[0], hips[-1], len(hips))
    return (line + (hips - line)[:-1].mean(0)) * [1, 1, 0]


def shift_by_half_cycle(values: Array) -> Array:
    """Return the closed cycle `values` (frames, ...) half a period later. An odd period is interpolated linearly."""
    earlier, later = _get_half_cycle_frames(len(values))
    return (values[earlier] + values[later]) / 2


def make_contacts_symmetric(contacts: dict[str, Mask]) -> dict[str, Mask]:
    """Return, by side, the steps (period, 2) at which that foot is stationary and the other is half a period later."""
    symmetric = {}
    for side, other_side in zip(SIDES, SIDES[::-1]):
        earlier, later = _get_half_cycle_frames(len(contacts[side]) + 1)
        symmetric[side] = contacts[side] & contacts[other_side][(earlier if side == "Left" else later)[:-1]]
    return symmetric


def _get_half_cycle_frames(frame_count: int) -> tuple[Indices, Indices]:
    period = frame_count - 1
    frames = np.arange(frame_count)
    return (frames + period // 2) % period, (frames + (period + 1) // 2) % period


def _compute_headings(rotations: Array) -> Array:
    """Return the angles (...,) of the rotations about Z that are nearest to `rotations` (..., 3, 3)."""
    return np.arctan2(rotations[..., 1, 0] - rotations[..., 0, 1], rotations[..., 0, 0] + rotations[..., 1, 1])


def _compute_features(motion: Motion) -> Array:
    """Return weighted limb positions and velocities (frames, n), relative to the hips' position and heading."""
    offsets = motion.posed()[1][:, _FEATURE_BONES] - (motion.hips * [1, 1, 0])[:, None]
    positions = offsets @ build_axis_rotations(Z_AXIS, _compute_headings(motion.rotations[:, 0]))
    positions *= np.tile(list(_FEATURE_WEIGHTS.values()), 2)[:, None] / compute_leg_length(motion.skeleton)
    velocities = np.gradient(positions, axis=0) * motion.fps
    return np.hstack([positions, _VELOCITY_SCALE_S * velocities]).reshape(len(positions), -1)


def _straighten_path(motion: Motion) -> Motion:
    """Remove the net turn from the heading and the path of the hips, and the travel if it is only drift."""
    check_loop_length(len(motion.hips))
    turn = _compute_headings(motion.rotations[-1, 0] @ motion.rotations[0, 0].T)
    corrections = build_axis_rotations(Z_AXIS, np.linspace(turn / 2, -turn / 2, len(motion.hips)))
    steps = transform_vectors(interpolate_rotations(corrections[:-1], corrections[1:], 0.5), np.diff(motion.hips, 1, 0))
    if compute_norms(steps.sum(0)[:2]) < _MIN_STRIDE_LENGTH * compute_leg_length(motion.skeleton):
        steps -= steps.mean(0) * [1, 1, 0]
    rotations = motion.rotations.copy()
    rotations[:, 0] = corrections @ rotations[:, 0]
    return replace(motion, hips=np.vstack([motion.hips[0], steps]).cumsum(0), rotations=rotations)


def _make_symmetric(cycle: Motion) -> Motion:
    """Return the mean of `cycle` and its mirror image half a period later."""
    world_from_cycle = compute_cycle_frame(cycle)
    cycle = transform_motion(cycle, np.linalg.inv(world_from_cycle))
    path = compute_cycle_path(cycle.hips)
    if abs(path[-1, 0]) > 1e-6:
        raise SettingsError("A loop that travels sideways cannot be symmetric. Turn Symmetric off.")
    earlier, later = _get_half_cycle_frames(len(path))

    def average_rotations(original: Array, mirrored: Array) -> Array:
        return interpolate_rotations(original, interpolate_rotations(mirrored[earlier], mirrored[later], 0.5), 0.5)

    sway = cycle.hips - path
    symmetric = map_rotations(average_rotations, np.arange(len(path)), cycle, mirror_motion(cycle))
    hips = path + (sway + shift_by_half_cycle(sway) * [-1, 1, 1]) / 2
    return transform_motion(replace(symmetric, hips=hips), world_from_cycle)
