"""Which regions of a detected face are visible.

The face network stays confident under an occluder, and invents the landmarks there. The image's colors at those
landmarks then no longer follow the performer's own pattern of lips, eyes and skin.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from ..detect.inference.attention_mesh import LIP_POINTS
from ..numerics.arrays import Array, Indices, Mask, compute_norms, normalize_vectors
from ..numerics.time_series import find_nearest_indices, find_runs
from ..take.face_detections import FaceDetections
from ..take.hand_detections import HandDetections
from .landmarks import BROWS, EYES, LIPS, get_landmark_indices

_MOUTH_PATTERN = get_landmark_indices(*LIP_POINTS[:20], 2, 164, 18, 200, 199, 216, 436, 202, 422, 207, 427)
_EYE_PATTERN = np.r_[EYES, BROWS]
# Empirical values, from real footage with and without a composited hand. An occlusion is an interval below the first
# correlation that reaches the second, or in which a hand is detected there. Strong grimaces fall to about 0.25.
_SUSPECT_CORRELATION = 0.62
_OCCLUDED_CORRELATION = 0.2
_REFERENCE_FRACTION = 0.4  # of the detections, those with the highest presence, which define the pattern
_MAX_HAND_DISTANCE = 0.1  # crop sizes from the mouth
_MAX_HAND_GAP_S = 0.15
_MARGIN_S = 0.07  # an approaching occluder disturbs the landmarks before it covers them
# The largest angles between the face's direction and the camera.
_MAX_EXPRESSION_ANGLE_RAD = np.radians(62)
_MAX_HEAD_ANGLE_RAD = np.radians(70)
_MIN_INTERVAL_S = 0.25  # a shorter visible interval would be a twitch


def find_visible_regions(faces: FaceDetections, frontality: Array, hands: HandDetections | None) -> dict[str, Mask]:
    """Return masks (n,) of one performer's `faces`, for each of `FACE_REGIONS` and for the rotation of the "head".

    `frontality` (n,) is the cosine of the angle between the face's direction and the camera.
    """
    step_s = float(np.median(np.diff(faces.time))) if len(faces.time) > 1 else 1.0
    window_size = 2 * round(_MARGIN_S / step_s) + 1
    frontality = median_filter(frontality, window_size, mode="mirror")  # "nearest" would keep an outlier at either end
    is_mouth_hidden, are_eyes_hidden = (
        maximum_filter1d(_find_occlusions(_correlate_colors(faces, pattern), is_covered), window_size)
        for pattern, is_covered in (
            (_MOUTH_PATTERN, _find_hands_at_mouth(faces, hands)),
            (_EYE_PATTERN, np.zeros(len(frontality), bool)),
        )
    )
    is_frontal = frontality > np.cos(_MAX_EXPRESSION_ANGLE_RAD)
    masks = {
        "mouth": is_frontal & ~is_mouth_hidden,
        "eyes": is_frontal & ~are_eyes_hidden,
        "brows": is_frontal & ~are_eyes_hidden,
        "head": (frontality > np.cos(_MAX_HEAD_ANGLE_RAD)) & ~(are_eyes_hidden & is_mouth_hidden),
    }
    return {region: _remove_short_intervals(mask, faces.time, step_s) for region, mask in masks.items()}


def _correlate_colors(faces: FaceDetections, landmarks: Indices) -> Array:
    """Return the correlation (n,) of each face's log colors at `landmarks` with the performer's typical ones."""
    colors = np.log(faces.colors[:, landmarks].astype("f4") + 12)
    patterns = normalize_vectors((colors - colors.mean(1, keepdims=True)).reshape(len(colors), -1))
    is_reference = faces.presence >= np.quantile(faces.presence, 1 - _REFERENCE_FRACTION)
    return patterns @ normalize_vectors(np.median(patterns[is_reference], axis=0))


def _find_occlusions(correlations: Array, is_covered: Mask) -> Mask:
    is_hidden = np.zeros(len(correlations), bool)
    is_certain = (median_filter(correlations, 3, mode="nearest") < _OCCLUDED_CORRELATION) | is_covered
    for run in find_runs(correlations < _SUSPECT_CORRELATION):
        is_hidden[run] = is_certain[run].any()
    return is_hidden


def _find_hands_at_mouth(faces: FaceDetections, hands: HandDetections | None) -> Mask:
    is_covered = np.zeros(len(faces.time), bool)
    if hands:
        rows = find_nearest_indices(hands.time, faces.time)
        x, y, size_px, angle = faces.crops[rows].T
        mouth = faces.points[rows][:, LIPS, :2].astype("f4").mean(1) @ [1, 1j] * np.exp(1j * angle) * size_px
        offsets = hands.points[..., :2] - np.column_stack([x + mouth.real, y + mouth.imag])[:, None]
        is_near = (compute_norms(offsets) < _MAX_HAND_DISTANCE * size_px[:, None]).any(1)
        is_covered[rows[is_near & (abs(faces.time[rows] - hands.time) <= _MAX_HAND_GAP_S)]] = True
    return is_covered


def _remove_short_intervals(mask: Mask, time: Array, step_s: float) -> Mask:
    min_duration_s = min(_MIN_INTERVAL_S, float(np.ptp(time)) / 2)
    rows = np.flatnonzero(mask)
    kept = np.zeros(len(mask), bool)
    for group in np.split(rows, np.flatnonzero(np.diff(time[rows]) > 3.5 * step_s) + 1) if rows.size else ():
        kept[group] = np.ptp(time[group]) >= min_duration_s
    return kept
