"""Approximation of sampled channels by Bezier keyframes with aligned handles, each a third of its segment long.

Such a curve is a cubic Hermite spline, so a keyframe is a value and a slope.
"""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, Indices, compute_norms

# The segment lengths that are tried, in frames. Bounding them keeps the run time linear in the frame count.
_SEGMENT_LENGTHS = (*range(2, 13), 14, 16, 18, 20, 23, 26, 30, 35, 40, 48, 64, 96, 128, 256)
# A least-squares fit divides the error of interpolating keyframes by about these factors. Tuned on rendered walks.
# The best factor varies by channel, so a short channel tries each. A long one uses the first.
_INTERPOLATION_TOLERANCE_FACTORS = (2.2, 1.7, 2.8, 3.6)
_MAX_SEARCH_FRAME_COUNT = 300
_REWEIGHTING_COUNT = 5
_SWEEP_COUNT = 2
_SLOPE_REGULARIZATION = 0.01  # determines the slope of a keyframe whose neighbors are on the adjacent frames


@dataclass(frozen=True)
class BezierCurve:
    """Keyframes that the components of one channel share."""

    frame_indices: Indices  # (keyframes,) ascending
    values: Array  # (keyframes, n)
    slopes: Array  # (keyframes, n) in units per frame


def fit_bezier_curve(values: Array, tolerances: Array | float, *, cyclic: bool = False) -> BezierCurve:
    """Return few keyframes that reproduce `values` (frames, n) within the positive Euclidean `tolerances` (frames,).

    The first and last values are exact. If `cyclic` is True, they are one period apart, and get the same slope.
    """
    if len(values) < 2:
        return BezierCurve(np.arange(len(values)), values, np.zeros_like(values))
    steps = np.diff(values, axis=0)
    steps = np.vstack([steps[-1 if cyclic else 0], steps, steps[0 if cyclic else -1]])
    is_step_held = compute_norms(steps) < 1e-9
    is_held = is_step_held[1:] | is_step_held[:-1]
    slopes = np.where(is_held[:, None], 0, (steps[1:] + steps[:-1]) / 2)
    tolerances = tolerances * np.ones(len(values))
    factors = _INTERPOLATION_TOLERANCE_FACTORS[: None if len(values) <= _MAX_SEARCH_FRAME_COUNT else 1]
    candidates = (_select_keyframes(values, slopes, factor * tolerances) for factor in factors)
    curves = (_refine_keyframes(values, slopes, tolerances, keyframes, cyclic=cyclic) for keyframes in candidates)
    return min(curves, key=lambda curve: len(curve.frame_indices))


def _refine_keyframes(
    values: Array, slopes: Array, tolerances: Array, keyframes: Indices, *, cyclic: bool
) -> BezierCurve:
    """Return the fit on `keyframes` and on as many more as it needs to stay within `tolerances`."""
    while True:
        curve, errors = _fit_keyframes(values, slopes, tolerances, keyframes, cyclic=cyclic)
        if errors.max() <= 1:
            return curve
        # Bisect each segment with too large an error. An error on a keyframe counts for both of its segments.
        segment_errors = np.maximum(np.maximum.reduceat(errors, keyframes[:-1]), errors[keyframes[1:]])
        added = ((keyframes[:-1] + keyframes[1:]) // 2)[(segment_errors > 1) & (np.diff(keyframes) > 1)]
        if not added.size:  # only by rounding: a keyframe between two adjacent ones is fitted exactly
            return BezierCurve(np.arange(len(values)), values, slopes)
        keyframes = np.union1d(keyframes, added)


def _compute_hermite_basis(offsets: Indices, lengths: Indices | int) -> Array:
    """Return the weights (frames, 4) of a segment's start value and slope, and end value and slope, at `offsets`."""
    fractions = offsets / lengths
    remainders = 1 - fractions
    end_weights = fractions**2 * (3 - 2 * fractions)
    return np.column_stack([1 - end_weights, offsets * remainders**2, end_weights, -offsets * fractions * remainders])


def _select_keyframes(values: Array, slopes: Array, tolerances: Array) -> Indices:
    """Return the fewest frames whose `values` and `slopes` interpolate the others within `tolerances`."""
    frame_count = len(values)
    segment_ends = [[start + 1] for start in range(frame_count)]
    for length in _SEGMENT_LENGTHS:
        starts = np.arange(frame_count - length)
        # Testing the middle first rejects most segments at a fraction of the cost.
        for offsets in (np.array([length // 2]), np.arange(1, length, max(length // 8, 1))):
            if starts.size:
                ends = np.stack([values[starts], slopes[starts], values[starts + length], slopes[starts + length]])
                frames = offsets[:, None] + starts
                errors = np.tensordot(_compute_hermite_basis(offsets, length), ends, 1) - values[frames]
                starts = starts[(compute_norms(errors) <= tolerances[frames]).all(0)]
        for start in starts.tolist():
            segment_ends[start].append(start + length)

    # The shortest path from the first frame to the last, over the valid segments.
    remaining_counts = [0] * frame_count
    successors = [0] * frame_count
    for start in range(frame_count - 2, -1, -1):
        successors[start] = min(reversed(segment_ends[start]), key=remaining_counts.__getitem__)
        remaining_counts[start] = remaining_counts[successors[start]] + 1
    keyframes = [0]
    while keyframes[-1] < frame_count - 1:
        keyframes.append(successors[keyframes[-1]])
    return np.array(keyframes)


def _fit_keyframes(
    values: Array, slopes: Array, tolerances: Array, keyframes: Indices, *, cyclic: bool
) -> tuple[BezierCurve, Array]:
    """Return the curve on `keyframes` that is nearest to `values`, and its errors (frames,) in units of `tolerances`.

    Lawson's reweighting approaches the minimax fit. Red-black Gauss-Seidel sweeps solve the block tridiagonal normal
    equations for the change from the interpolating curve.
    """
    frames = np.arange(len(values))
    segment_starts = keyframes[:-1]
    segments = np.searchsorted(segment_starts, frames, "right") - 1
    basis = _compute_hermite_basis(frames - keyframes[segments], np.diff(keyframes)[segments])

    def evaluate_curve(parameters: Array) -> Array:
        return np.einsum("fb,fbn->fn", basis, np.hstack([parameters[:-1], parameters[1:]])[segments])

    interpolating = np.stack([values[keyframes], slopes[keyframes]], 1)
    residuals = values - evaluate_curve(interpolating)
    products = basis[:, :, None] * np.hstack([basis, residuals])[:, None]
    changes = np.zeros_like(interpolating)
    weights = (tolerances.max() / tolerances) ** 2
    for _ in range(_REWEIGHTING_COUNT):
        sums = np.add.reduceat(weights[:, None, None] * products, segment_starts)
        blocks = np.zeros((len(keyframes), *sums[0, :2].shape))  # columns: own, neighbor's and right-hand side
        blocks[:-1] = sums[:, :2]
        blocks[1:, :, :2] += sums[:, 2:, 2:4]
        blocks[1:, :, 4:] += sums[:, 2:, 4:]
        blocks[:, 1, 1] += _SLOPE_REGULARIZATION
        inverses = np.linalg.inv(blocks[..., :2])
        inverses[[0, -1]] = 0
        if not cyclic:
            inverses[[0, -1], 1, 1] = 1 / blocks[[0, -1], 1, 1]
        couplings = sums[:, :2, 2:4]
        for parity in (0, 1) * _SWEEP_COUNT:
            right_hand_sides = blocks[..., 4:].copy()
            right_hand_sides[:-1] -= couplings @ changes[1:]
            right_hand_sides[1:] -= couplings.swapaxes(1, 2) @ changes[:-1]
            changes[parity::2] = inverses[parity::2] @ right_hand_sides[parity::2]
        errors = compute_norms(evaluate_curve(changes) - residuals) / tolerances
        if errors.max() <= 1:
            break
        weights = weights * (0.3 + errors)
    parameters = interpolating + changes
    return BezierCurve(keyframes, parameters[:, 0], parameters[:, 1]), errors
