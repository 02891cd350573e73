"""Propagates a few user-specified positions of a joint to the frames between and around them.

The user specifies neither the extent of the mistracked interval, nor whether the detections in it still follow the
joint with an offset. Both are estimated here. Lengths are in body sizes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import convolve1d, maximum_filter1d, median_filter

from ...numerics.arrays import Array, Indices, Mask, compute_norms
from ...smoothing.garcia import solve_penalized_least_squares

# The values below are empirical.
_MAX_EXTENSION_S = 0.6  # of the mistracked interval, beyond the first and the last specified position
_JUMP_THRESHOLD = 0.1  # at 30 fps, a step that deviates this much from the local median is a detector jump
_JUMP_SPREAD_S = 0.07  # smoothing spreads a jump over this time on each side
_MAX_JUMP_ROBUST_WEIGHT = 0.5  # the mean of the two frames beside a jump
_MIN_EXPLAINED_FRACTION = 0.3  # of an error, for it to be attributed to the preceding jumps
_DRIFT_ACCELERATION = 5.0  # body sizes per s², with which an error without a jump is assumed to have grown
_VELOCITY_WEIGHT = 0.2  # of a trajectory's squared velocity, relative to its squared acceleration, at 30 fps
_SELF_GUIDE_COST_FACTOR = 0.4  # favors the joint's own detections, which have the most detail if they follow it
_MAX_ROUGHNESS_RATIO = 2.5  # a guide is penalized above this ratio of acceleration inside to outside the interval


def propagate_positions(
    detected: Array, is_valid: Mask, rows: Indices, positions: Array, guides: Sequence[Array], fps: float
) -> tuple[Array, Mask]:
    """Return a trajectory through `positions` at the increasing `rows`, and the frames where it replaces `detected`.

    `detected` is (frames, 2), and `is_valid` (frames,) marks actual detections. `guides` are the trajectories of
    adjacent joints, which this joint may follow with an offset.
    """
    errors = np.nan_to_num(detected[rows] - positions)
    jumps = find_detector_jumps(detected, fps)
    targets = np.nan_to_num(detected)
    weights = is_valid.astype(float)
    is_mistracked = np.zeros(len(detected), bool)
    is_mistracked[rows[0] : rows[-1] + 1] = True
    weights[is_mistracked] = 0
    before = np.arange(rows[0], -1, -1)
    after = np.arange(rows[-1], len(detected))
    for outward_frames, error, inward_jumps in (
        (before, errors[0], jumps[before[:-1]]),
        (after, errors[-1], -jumps[after[1:]]),
    ):
        margin = outward_frames[1 : 1 + round(_MAX_EXTENSION_S * fps)]
        if count := _count_mistracked_frames(error, inward_jumps[: len(margin)], is_valid[margin]):
            is_mistracked[margin[:count]] = True
            weights[margin[:count]] = 0
        elif margin.size:  # the detections drifted, so their motion is kept while the error is faded out
            fade_weights = _fit_fade_weights(targets[outward_frames[: len(margin) + 3]], error, len(margin), fps)
            margin = margin[: len(fade_weights)]
            targets[margin] -= fade_weights[:, None] * error
            is_mistracked[margin] = True
            weights[margin] = 0.1 * is_valid[margin]
    targets[rows] = positions
    weights[rows] = 1e4

    candidates = [guide - np.cumsum(find_detector_jumps(guide, fps), 0) for guide in guides if np.isfinite(guide).all()]
    candidates.append(np.zeros_like(detected))
    anchors = np.unique(np.append(rows, np.flatnonzero(is_mistracked)[[0, -1]] + [-1, 1])).astype(int)
    anchors = anchors[np.isin(anchors, np.flatnonzero(weights))]
    costs = [_compute_guide_cost(guide, targets, anchors, is_mistracked) for guide in candidates]
    if np.isfinite(detected).all() and is_valid[is_mistracked].mean() > 0.5:
        candidates.append(detected - np.cumsum(jumps, 0))
        costs.append(_SELF_GUIDE_COST_FACTOR * _compute_guide_cost(candidates[-1], targets, anchors, is_mistracked))
    guide = candidates[-1 - int(np.argmin(costs[::-1]))]  # ties go to the later candidate
    offsets = solve_penalized_least_squares((targets - guide)[None], weights[None] + 1e-9, np.array((fps / 30) ** 4))[0]
    return np.where(is_mistracked[:, None], guide + offsets, detected), is_mistracked


def find_detector_jumps(trajectory: Array, fps: float) -> Array:
    """Return the component (frames, ..., 2) of the step into each frame that is a detector jump; usually zero."""
    steps = np.nan_to_num(np.diff(trajectory, axis=0, prepend=trajectory[:1]))
    deviations = steps - median_filter(steps, 2 * round(fps / 10) + 1, mode="nearest", axes=0)
    return deviations * (compute_norms(deviations) > _JUMP_THRESHOLD * min(30 / fps, 1) ** 0.5)[..., None]


def measure_smoothed_jumps(trajectories: Array, robust_weights: Array, fps: float) -> Array:
    """Return the size (frames, keypoints) of the detector jump into each frame of the smoothed `trajectories`.

    `trajectories` (frames, keypoints, 2) and the result are in body sizes. The smoother spreads a jump over several
    steps, of which `find_detector_jumps` finds a small part, and gives the frames beside it low
    `robust_weights` (frames, keypoints). Its size is the displacement that the adjacent velocities do not explain.
    """
    sizes = compute_norms(find_detector_jumps(trajectories, fps))
    radius = max(round(_JUMP_SPREAD_S * fps), 1)
    padded = np.pad(trajectories, ((2 * radius + 1, 2 * radius), (0, 0), (0, 0)), "edge")
    earlier, start, end, later = (
        padded[offset : offset + len(trajectories)] for offset in (0, radius, 3 * radius + 1, 4 * radius + 1)
    )
    expected = (start - earlier + later - end) * (2 * radius + 1) / (2 * radius)
    displacements = np.nan_to_num(compute_norms(end - start - expected))
    displacements[0] = 0
    displacements[1:] *= (robust_weights[1:] + robust_weights[:-1]) / 2 < _MAX_JUMP_ROBUST_WEIGHT
    width = 2 * radius + 1
    is_peak = displacements == maximum_filter1d(displacements, width, axis=0)
    found = convolve1d(sizes, np.ones(width), axis=0, mode="constant")
    return sizes + is_peak * (displacements > 2 * _JUMP_THRESHOLD) * (displacements - found).clip(0)


def _count_mistracked_frames(error: Array, jumps: Array, is_valid: Mask) -> int:
    """Count the frames, outward from a specified position, that are missing or precede the jump that caused `error`.

    `jumps` are the inward jumps from each of those frames, the nearest first.
    """
    if not is_valid[:1].all():
        return int(np.argmax(np.append(is_valid, True)))
    error_norm = compute_norms(error)
    residuals = compute_norms(error - np.cumsum(jumps, 0)) + np.linspace(0, 0.1 * error_norm, len(jumps))
    if residuals.min(initial=np.inf) < (1 - _MIN_EXPLAINED_FRACTION) * error_norm:
        return int(residuals.argmin()) + 1  # smoothing spreads a jump over one more frame
    return 0


def _fit_fade_weights(detected: Array, error: Array, max_frame_count: int, fps: float) -> Array:
    """Return the fraction of `error` in the frames after `detected[0]`, for the fade with the smoothest result."""
    drift_frame_count = np.ceil(fps * np.sqrt(compute_norms(error) / _DRIFT_ACCELERATION))
    lengths = np.arange(1, int(np.clip(drift_frame_count, 1, max_frame_count)) + 1)
    fades = 0.5 + 0.5 * np.cos(np.pi * (np.arange(len(detected)) / (lengths[:, None] + 1)).clip(max=1))
    steps = np.diff(detected - fades[..., None] * error, axis=1)
    costs = (np.diff(steps, axis=1) ** 2).sum((1, 2)) + _VELOCITY_WEIGHT * (30 / fps) ** 2 * (steps**2).sum((1, 2))
    best = int(costs.argmin())
    return fades[best, 1 : best + 2]


def _compute_guide_cost(guide: Array, targets: Array, anchors: Indices, is_mistracked: Mask) -> float:
    """Return the integrated squared velocity of the joint's offset from `guide`, plus a penalty for a noisy guide."""
    drift_cost = (compute_norms(np.diff((targets - guide)[anchors], axis=0)) ** 2 / np.diff(anchors)).sum()
    accelerations = compute_norms(np.diff(guide, 2, axis=0))
    is_inside = is_mistracked[1:-1]
    if is_inside.all() or not is_inside.any():
        return float(drift_cost)
    excess = np.maximum(accelerations[is_inside].mean() - _MAX_ROUGHNESS_RATIO * accelerations[~is_inside].mean(), 0)
    return float(drift_cost + is_inside.sum() * excess**2)
