"""Discontinuities in a tracked body, as evidence of a cut that changes too few pixels to be detected in the image."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter, maximum_filter1d

from ...footage.cuts import PoseDiscontinuity
from ...keypoints import MAIN_JOINTS, get_keypoint_indices
from ...numerics.arrays import Array, compute_norms
from ...take import Track

_BODY_RADIUS_M = 0.44  # RMS distance of an average adult's main joints from their centroid
_WINDOW = 3  # detections on either side of a step; their median ignores one outlier
_SIZE_WINDOW = 21  # detections: the largest radius among them gives the scale, since a tucked body is smaller
_NEIGHBOR_FOOTPRINT = abs(np.arange(-4, 5)) > 1  # the steps with which a step is compared
_MAX_GAP_S = 1.5
_MIN_CONFIDENCE = 0.5
# Bounds on the torso's motion, checked on the dance and parkour benchmarks.
_MAX_ACCELERATION = 20.0  # m/s^2
_MAX_SPEED_CHANGE = 3.0  # m/s
_MIN_DISTANCE_M = 0.1


def find_body_jumps(track: Track) -> list[PoseDiscontinuity]:
    """Return the steps with a persistent torso displacement that the velocities before and after do not explain.

    `track` has the joints of `KEYPOINTS`. Distances are in meters at the scale of an average adult.
    """
    torso = get_keypoint_indices("shoulder", "hip")
    points = track.candidates[:, :, 0]
    rows = (track.confidence[:, torso].mean(1) > _MIN_CONFIDENCE) & np.isfinite(points[:, MAIN_JOINTS]).all((1, 2))
    time = track.time[rows]
    points = points[rows]
    if len(time) < 2 * _WINDOW + 2:
        return []
    # Midpoints of the shoulders and of the hips, which a left-right flip does not move.
    centers = points[:, torso].reshape(-1, 2, 2, 2).mean(2)
    radii = np.sqrt(points[:, MAIN_JOINTS].var(1).sum(1))
    velocities = _compute_window_medians(np.diff(centers, axis=0) / np.diff(time)[:, None, None])
    positions = _compute_window_medians(centers)
    sizes = maximum_filter1d(_compute_window_medians(radii), _SIZE_WINDOW)
    steps = np.arange(_WINDOW, len(time) - _WINDOW - 1)
    early = steps - _WINDOW + 1  # the window that ends at each step
    late = steps + 1  # the window that starts after it
    before = velocities[steps - _WINDOW]
    after = velocities[late]
    meters_per_px = _BODY_RADIUS_M / np.maximum(sizes[early], sizes[late]).clip(1)

    def measure_residual(displacements: Array, duration_s: Array) -> Array:
        """Return the least error in meters over four predictions: zero velocity, `before`, `after` and their mean."""
        predictions = np.array([0 * before, before, after, (before + after) / 2]) * duration_s[:, None, None]
        return compute_norms(displacements - predictions).mean(-1).min(0) * meters_per_px

    gaps = time[late] - time[steps]
    middle = _WINDOW // 2
    immediate = measure_residual(centers[late] - centers[steps], gaps)
    persistent = measure_residual(positions[late] - positions[early], time[late + middle] - time[early + middle])
    distances = np.minimum(immediate, persistent) - np.minimum(_MAX_ACCELERATION * gaps / 2, _MAX_SPEED_CHANGE) * gaps
    # A cut is one isolated step. A somersault, or a tracking error during one, leaves residuals at several.
    distances -= maximum_filter(distances.clip(0), footprint=_NEIGHBOR_FOOTPRINT, mode="constant")
    jumps = np.flatnonzero((distances > _MIN_DISTANCE_M) & (gaps <= _MAX_GAP_S))
    return [PoseDiscontinuity(float(time[steps[row]]), float(time[late[row]]), float(distances[row])) for row in jumps]


def _compute_window_medians(values: Array) -> Array:
    """Row i is the median of `_WINDOW` rows from i on."""
    return np.median(sliding_window_view(values, _WINDOW, axis=0), axis=-1)
