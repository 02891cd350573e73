"""Detecting straight edges: OpenCV's line segment detector, whose fragments are extended along faint lines."""

import cv2
import numpy as np

from ..numerics.arrays import Array, Image, Indices, compute_norms, normalize_vectors

# Tuned on the sets of `synthetic.camera_cases` and on tiled floors, in images of 960 pixels.
_DETECTOR_SIDE_PX = 600  # the detector's internal resolution, at which fine texture no longer breaks up long edges
_GRADIENT_QUANTIZATION = 1.5  # below the detector's default, which misses the seams of a floor
_MIN_LENGTH = 0.018  # fraction of the image's longer side
_MIN_ELONGATION = 4  # length over width: the blobs of a texture are less elongated
_MAX_SEGMENT_COUNT = 300
_STEP_PX = 24  # by which a segment is extended at a time
_MAX_STEP_COUNT = 16  # at each end
_STEP_SAMPLES_PX = np.linspace(-_STEP_PX / 2, _STEP_PX / 2, 8)
_SEARCH_OFFSETS_PX = np.arange(-2.0, 3)  # across the line
_MIN_CONTRAST_RATIO = 0.55  # of an extension's gradient to the fragment's
_MAX_MISS_COUNT = 1  # consecutive steps without the edge, as where another line crosses it
_MAX_DUPLICATE_DISTANCE_PX = 1.5


def detect_line_segments(gray: Image) -> Array:
    """Return the endpoints (n, 2, 2) in pixels of the straight edges in `gray`, longest first."""
    scale = min(_DETECTOR_SIDE_PX / max(gray.shape), 0.8)
    detector = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE, scale, quant=_GRADIENT_QUANTIZATION)
    detected, widths, *_ = detector.detect(gray)
    segments = np.zeros((0, 2, 2)) if detected is None else np.asarray(detected, float).reshape(-1, 2, 2)
    lengths = compute_norms(segments[:, 1] - segments[:, 0])
    is_line = lengths > _MIN_LENGTH * max(gray.shape)
    if not is_line.any() or not (is_line := is_line & (lengths > _MIN_ELONGATION * np.ravel(widths))).any():
        return segments[:0]
    fragments = _sort_by_length(segments[is_line])[:_MAX_SEGMENT_COUNT]
    return _remove_duplicates(_sort_by_length(_extend_segments(gray, fragments)))


def _sort_by_length(segments: Array) -> Array:
    return segments[np.argsort(-compute_norms(segments[:, 1] - segments[:, 0]), kind="stable")]


def _extend_segments(gray: Image, segments: Array) -> Array:
    """Follow each edge beyond its ends while its gradient persists, and refit the line to what is found.

    Positions are in each segment's own axes: along it from its midpoint, and across it.
    """
    smoothed = cv2.GaussianBlur(gray, (3, 3), 0)
    gradients = cv2.merge([cv2.Sobel(smoothed, cv2.CV_32F, dx, 1 - dx) for dx in (1, 0)])
    midpoints = segments.mean(1)
    half_lengths = compute_norms(segments[:, 1] - midpoints)
    tangents = normalize_vectors(segments[:, 1] - midpoints)
    normals = tangents[:, ::-1] * [1, -1]

    def sample_gradients(rows: Indices, along: Array, across: Array) -> Array:
        """Return the gradients (rows, m, n) across the segments `rows`, at positions that broadcast to that shape."""
        x, y = (
            (midpoints[rows, axis, None, None] + along * tangents[rows, axis, None, None])
            + across * normals[rows, axis, None, None]
            for axis in range(2)
        )
        maps = (values.reshape(len(rows), -1).astype("f4") for values in (x, y))
        samples = np.asarray(cv2.remap(gradients, next(maps), next(maps), cv2.INTER_LINEAR))
        return (samples @ normals[rows, :, None]).reshape(x.shape)

    indices = np.arange(len(segments))
    along = half_lengths[:, None, None] * np.linspace(-0.8, 0.8, 8)
    contrasts = sample_gradients(indices, along, np.zeros(1)).mean((1, 2))
    # The normal equations of `across = intercept + slope * along`, in which one step has unit weight.
    counts = 2 * half_lengths / _STEP_PX
    moments = np.zeros((len(segments), 2, 2))
    moments[:, 0, 0] = counts
    moments[:, 1, 1] = counts * half_lengths**2 / 3
    sums = np.zeros((len(segments), 2, 1))
    lines = np.zeros((len(segments), 2))
    ends = half_lengths[:, None] * [-1, 1]
    miss_counts = np.zeros(ends.shape, int)
    for _ in range(_MAX_STEP_COUNT):
        rows, sides = np.nonzero(miss_counts <= _MAX_MISS_COUNT)
        if not len(rows):
            break
        directions = 2 * sides - 1
        centers = ends[rows, sides] + directions * (miss_counts[rows, sides] + 0.5) * _STEP_PX
        along = centers[:, None, None] + _STEP_SAMPLES_PX
        across = lines[rows, :1, None] + lines[rows, 1:, None] * along + _SEARCH_OFFSETS_PX[:, None]
        ratios = sample_gradients(rows, along, across) * (contrasts / (contrasts**2 + 1e-6))[rows, None, None]
        profiles = ratios.mean(2)
        peaks = 1 + profiles[:, 1:-1].argmax(1)
        before, peak, after = np.take_along_axis(profiles, peaks[:, None] + np.arange(-1, 2), 1).T
        is_found = (peak > np.maximum(before, after)) & (peak > _MIN_CONTRAST_RATIO)
        is_found &= np.sum(ratios[np.arange(len(rows)), peaks] <= 0, 1) <= 1
        offsets = _SEARCH_OFFSETS_PX[peaks] + (after - before) / (2 * (2 * peak - before - after)).clip(1e-6)
        basis = np.column_stack([np.ones(len(rows)), centers])[is_found, :, None]
        measured = (lines[rows, 0] + lines[rows, 1] * centers + offsets)[is_found, None, None]
        np.add.at(moments, rows[is_found], basis * basis.swapaxes(1, 2))
        np.add.at(sums, rows[is_found], basis * measured)
        lines = np.linalg.solve(moments, sums)[..., 0]
        ends[rows[is_found], sides[is_found]] = (centers + directions * _STEP_PX / 2)[is_found]
        miss_counts[rows, sides] = np.where(is_found, 0, miss_counts[rows, sides] + 1)
    offsets = lines[:, :1] + lines[:, 1:] * ends
    return midpoints[:, None] + ends[..., None] * tangents[:, None] + offsets[..., None] * normals[:, None]


def _remove_duplicates(segments: Array) -> Array:
    """Remove each of `segments`, which are longest first, whose middle half lies on an earlier one."""
    midpoints = segments.mean(1)
    halves = segments[:, 1] - midpoints
    tangents = normalize_vectors(halves)
    normals = tangents[:, ::-1] * [1, -1]
    along = abs(midpoints @ tangents.T - (midpoints * tangents).sum(1))
    across = abs(midpoints @ normals.T - (midpoints * normals).sum(1)) + abs(halves @ normals.T) / 2
    is_covered = (along < compute_norms(halves)) & (across < _MAX_DUPLICATE_DISTANCE_PX)
    return segments[~np.tril(is_covered, -1).any(1)]
