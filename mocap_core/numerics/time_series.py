"""Filtering, interpolation and segmentation of time series."""

import numpy as np

from .arrays import Array, Indices, Mask


def find_runs(mask: Mask) -> list[slice]:
    """Return the runs of consecutive True values in `mask` (frames,)."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2])]


def apply_smoothstep(values: Array) -> Array:
    """Return the cubic smoothstep: 0 up to 0, 1 from 1 on, with a continuous first derivative."""
    values = values.clip(0, 1)
    return values * values * (3 - 2 * values)


def apply_gaussian_filter(values: Array, sigma_frames: float) -> Array:
    """Filter `values` (frames, n) along time. Odd reflection at the boundaries preserves end values and ramps."""
    radius = int(np.ceil(3 * sigma_frames))
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma_frames) ** 2)
    padded = np.pad(values, ((radius, radius), (0, 0)), mode="reflect", reflect_type="odd")
    return np.column_stack([np.convolve(column, kernel / kernel.sum(), "valid") for column in padded.T])


def compute_upper_envelope(values: Array, sigma_frames: float) -> Array:
    """Return a smooth upper bound (frames,) of `values` (frames,)."""
    radius = int(np.ceil(2 * sigma_frames))
    maxima = np.lib.stride_tricks.sliding_window_view(np.pad(values, radius), 2 * radius + 1).max(1)
    return np.maximum(apply_gaussian_filter(maxima[:, None], sigma_frames)[:, 0], values)


def fade_across_gaps(values: Array, is_known: Mask, fade_frames: float) -> Array:
    """Return `values` (frames, n), with the frames outside `is_known` (frames,) filled in.

    The value at each end of a gap fades to zero over `fade_frames`. In a shorter gap, the two values cross-fade.
    """
    result = np.where(is_known[:, None], values, 0)
    for gap in find_runs(~is_known):
        distances = np.arange(1, gap.stop - gap.start + 1)[:, None]
        weights = 1 - apply_smoothstep(distances / min(fade_frames, len(distances) + 1))
        if gap.start > 0:
            result[gap] += weights * values[gap.start - 1]
        if gap.stop < len(values):
            result[gap] += weights[::-1] * values[gap.stop]
    return result


def interpolate_linearly(time: Array | float, sample_times: Array, values: Array) -> Array:
    """Interpolate `values` (samples, n) at `time` (...,), giving (..., n). Extrapolation repeats the end values."""
    return np.stack([np.interp(time, sample_times, column) for column in values.T], -1)


def find_nearest_indices(time: Array, sample_times: Array) -> Indices:
    """Return, for each entry of `time`, the index of the nearest entry of the ascending `sample_times`."""
    return np.searchsorted((sample_times[1:] + sample_times[:-1]) / 2, time)


def group_flagged_indices(time: Array, flags: Mask, max_gap_s: float) -> list[Indices]:
    """Return the indices at which `flags` is True, split into groups wherever `time` advances by over `max_gap_s`."""
    indices = np.flatnonzero(flags)
    return np.split(indices, np.flatnonzero(np.diff(time[indices]) > max_gap_s) + 1) if indices.size else []


def compute_moving_average(time: Array, values: Array, radius_s: float) -> Array:
    """Return the mean of `values` (frames, ...) over the frames within `radius_s` of each of the ascending `time`."""
    starts = np.searchsorted(time, time - radius_s)
    stops = np.searchsorted(time, time + radius_s, side="right")
    sums = np.insert(np.cumsum(values, axis=0, dtype=float), 0, 0, axis=0)
    return ((sums[stops] - sums[starts]).T / (stops - starts)).T.astype(values.dtype)
