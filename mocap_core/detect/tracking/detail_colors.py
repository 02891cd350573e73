"""The colors that tell apart people in similar clothes: hair, neck, sleeves and shoes, and their comparison."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...keypoints import get_keypoint_indices
from ...numerics.arrays import Array, Image, compute_norms
from ..protocol import Detection

DETAILS = ("hair", "neck", "sleeves", "shoes")
_SAMPLE_FRACTIONS = np.linspace(0, 1, 8)[:, None, None]
_MIN_CONFIDENCE = 0.3
_MIN_SAMPLE_COUNT = 5  # detections with one facing, for their median to be compared
_QUARTILES = 25, 75


def compute_detail_colors(image: Image, detection: Detection) -> Array:
    """Return the median Lab colors (2, DETAILS, 3), seen from the front and from behind. Unseen ones are NaN."""
    ears, shoulders, elbows, wrists, hips, heels, toes = (
        np.where(detection.confidence[indices, None] > _MIN_CONFIDENCE, detection.points[indices], np.nan)
        for indices in map(get_keypoint_indices, ("ear", "shoulder", "elbow", "wrist", "hip", "heel", "toe"))
    )
    trunk = shoulders.mean(0) - hips.mean(0)
    head = 0.5 * ears + 0.5 * ears.mean(0)
    collar = 0.2 * shoulders + 0.8 * shoulders.mean(0)
    # Each detail is sampled along a left and a right segment: (DETAILS, 2 ends, 2 sides, 2).
    segments = np.array(
        [
            (head + 0.12 * trunk, head + 0.2 * trunk),
            (0.65 * collar + 0.35 * head, 0.45 * collar + 0.55 * head),
            (elbows, 0.5 * elbows + 0.5 * wrists),
            (heels, 0.4 * heels + 0.6 * toes),
        ]
    )
    pixels = (segments[:, None, 0] + _SAMPLE_FRACTIONS * np.diff(segments, axis=1)).reshape(len(DETAILS), -1, 2)
    is_inside = ((pixels >= 0) & (pixels < image.shape[1::-1])).all(-1)
    x, y = np.where(is_inside[..., None], pixels, 0).astype(int).transpose(2, 0, 1)
    lab = cv2.cvtColor(image[y, x], cv2.COLOR_RGB2Lab) * [0.25, 1, 1]  # as in `compute_appearance`
    left_to_right = shoulders[1] - shoulders[0]
    is_from_behind = trunk[0] * left_to_right[1] > trunk[1] * left_to_right[0]
    colors = np.full((2, len(DETAILS), 3), np.nan)
    for detail in np.flatnonzero(is_inside.any(1)):
        colors[int(is_from_behind), detail] = np.median(lab[detail, is_inside[detail]], axis=0)
    return colors


def compute_detail_ranges(colors: Sequence[Array]) -> Array:
    """Return the lower and upper quartiles (2, 2, DETAILS, 3) of `colors`; NaN where too few are known."""
    samples = np.reshape(colors, (-1, 2, len(DETAILS), 3))
    ranges = np.full((len(_QUARTILES), *samples.shape[1:]), np.nan)
    for facing, detail in np.argwhere(np.isfinite(samples[..., 0]).sum(0) >= _MIN_SAMPLE_COUNT):
        ranges[:, facing, detail] = np.nanpercentile(samples[:, facing, detail], _QUARTILES, axis=0)
    return ranges


def compute_detail_distances(first: Array, second: Array) -> Array:
    """Return (DETAILS,) the Lab distance between two results of `compute_detail_ranges`; 0 where they overlap.

    Only like facings are compared, and the nearer counts. A detail without a common facing has distance 0.
    """
    gaps = np.maximum(first[0] - second[1], second[0] - first[1]).clip(0)
    return np.nan_to_num(np.fmin.reduce(compute_norms(gaps), axis=0))
