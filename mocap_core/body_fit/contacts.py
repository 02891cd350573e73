"""Detects the contacts of the feet, the hands, a seat and a lying body, and estimates the floor height."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, minimum_filter1d

from ..keypoints import get_keypoint_indices
from ..numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from ..skeleton.kinematics import POINTS, SOLES

_HANDS = get_keypoint_indices("wrist", "index")
_HIPS = get_keypoint_indices("hip")
_KNEES = get_keypoint_indices("knee")
_SHOULDERS = get_keypoint_indices("shoulder")
_TRUNK_CONTACT_POINTS = get_keypoint_indices("elbow", "knee", "shoulder", "hip")
# The points that can be in ground contact, and their height above the floor when they are.
CONTACT_POINTS = [
    *range(SOLES.start, SOLES.stop),
    *get_keypoint_indices("index", "wrist", "elbow", "knee", "shoulder", "hip", "ear"),
]
CLEARANCE_M = np.repeat([0, 0, 0.015, 0.035, 0.04, 0.05, 0.07, 0.09, 0.07], 2)
# The fraction of the body's mass at each point: segment masses of an average adult, each divided between the segment's
# ends so that its center of mass is preserved.
MASS_FRACTIONS = np.zeros(POINTS.stop)
MASS_FRACTIONS[get_keypoint_indices("ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle", "toe")] = np.repeat(
    [0.035, 0.129, 0.024, 0.013, 0.184, 0.082, 0.027, 0.006], 2
)

# The values below are empirical. They apply to a fit without contact terms.
_MAX_STANCE_SPEED_M_S = 0.3  # of a foot in contact
_MAX_REST_SPEED_M_S = 0.15  # of a point at rest
_FLOOR_TOLERANCE_M = 0.12  # variation of the floor height over time
_DEPTH_VELOCITY_WEIGHT = 0.35  # monocular depth drifts, so velocity along the view direction is down-weighted
_SEAT_WEIGHT = 0.5  # lower than a foot's, since a seated pelvis rocks
_MIN_SEAT_OFFSET_M = 0.05  # of the center of mass behind the heels; a held squat keeps it over the feet
_MAX_LYING_HEIGHT_M = 0.08  # of a knee, an elbow or the trunk above the body's lowest point, if it is on the floor


def detect_contacts(
    points: Array, contiguous: Mask, fps: float, monocular_center: Array | None, probabilities: Array | None = None
) -> Array:
    """Return weights (2, frames, POINTS) from 0 to 1: stationary contact, then ground contact.

    `points` (frames, POINTS, 3) are from a fit without contacts, in meters, with Z up. `contiguous` (frames - 1,) is
    False across a gap. `monocular_center` is the camera center if there is only one camera. `probabilities` is as
    `ViewObservation.contact_probabilities`.
    """
    probabilities = np.full((len(points), 6), 0.5) if probabilities is None else np.nan_to_num(probabilities, nan=0.5)
    gaps = np.flatnonzero(~contiguous) + 1
    intervals = zip(np.split(points, gaps), np.split(probabilities, gaps))
    return np.hstack([_detect_interval_contacts(*interval, fps, monocular_center) for interval in intervals])


def _detect_interval_contacts(points: Array, probabilities: Array, fps: float, monocular_center: Array | None) -> Array:
    stationary = np.zeros(points.shape[:2])
    if len(points) < 3:
        return np.stack([stationary, stationary])
    velocity = np.gradient(points, axis=0) * fps
    if monocular_center is not None:
        rays = normalize_vectors(points - monocular_center)
        velocity -= (1 - _DEPTH_VELOCITY_WEIGHT) * rays * (velocity * rays).sum(-1, keepdims=True)
    speed = compute_norms(velocity)
    # Smoothing blurs a runner's short stance phase, so the speed threshold increases with the root's speed.
    root_speed = compute_norms(gaussian_filter1d(velocity[:, _HIPS].mean(1), 0.2 * fps, axis=0, mode="nearest"))
    # A probability scales the threshold, so that neither it nor the speed alone decides. 0.5 has no effect.
    max_stance_speeds = (_MAX_STANCE_SPEED_M_S + 0.3 * root_speed)[:, None] * (0.25 + 1.5 * probabilities)
    sole_probabilities, hand_probabilities = probabilities[:, :4], np.tile(probabilities[:, 4:], 2)
    is_slow = speed[:, SOLES] < max_stance_speeds[:, :4]
    heights = points[..., 2]
    sole_heights = heights[:, SOLES]
    min_height = sole_heights.min(1, keepdims=True)
    # A raised foot or a hand is also slow when it reverses direction, so it needs a longer minimum duration.
    is_in_stance = remove_short_runs(is_slow & (sole_heights < min_height + 0.1), 0.08 * fps)
    is_at_rest = remove_short_runs(speed < _MAX_REST_SPEED_M_S, 0.5 * fps)
    stationary[:, SOLES] = is_in_stance | is_at_rest[:, SOLES]
    is_hand_at_rest = is_at_rest[:, _HANDS]
    is_hand_slow = speed[:, _HANDS] < np.tile(max_stance_speeds[:, 4:], 2)
    is_hand_in_stance = remove_short_runs(is_hand_slow & (hand_probabilities > 0.7), 0.08 * fps)
    ground = stationary.copy()
    # A foot that slides or pivots, or that a moving camera tracks, is not stationary but still supports the body.
    local_floor = minimum_filter1d(min_height, 2 * round(0.4 * fps) + 1, axis=0)
    is_near_floor = sole_heights < np.minimum(local_floor + 0.08, min_height + 0.02)
    is_supporting = is_near_floor & (abs(velocity[:, SOLES, 2]) < 0.25)
    ground[:, SOLES] = np.maximum(ground[:, SOLES], sole_probabilities * is_supporting)
    ground[:, _HANDS] = (is_hand_at_rest | is_hand_in_stance) & (heights[:, _HANDS] < min_height + 0.3)
    # A hand that supports the body, on the floor or on a bar, gets a higher weight than one that is only at rest.
    is_raised = heights[:, _HANDS] > heights[:, _HIPS].mean(1, keepdims=True) + 0.3
    stationary[:, _HANDS] = np.maximum(ground[:, _HANDS], is_hand_at_rest * np.where(is_raised, 0.5, 0.3))
    # A knee, an elbow or the trunk that rests as low as the lowest point bears weight, as in kneeling and lying.
    surface_heights = heights.copy()
    surface_heights[:, CONTACT_POINTS] -= CLEARANCE_M
    is_low = surface_heights < surface_heights.min(1, keepdims=True) + _MAX_LYING_HEIGHT_M
    ground[:, _TRUNK_CONTACT_POINTS] = 0.5 * (is_at_rest & is_low)[:, _TRUNK_CONTACT_POINTS]
    is_seated = is_at_rest[:, _HIPS].all(1) & (_is_sitting_pose(points) | is_low[:, _HIPS].any(1))
    stationary[:, _HIPS] = _SEAT_WEIGHT * remove_short_runs(is_seated, 0.5 * fps)[:, None]
    return gaussian_filter1d(np.stack([stationary, ground]), 0.025 * fps, axis=1, mode="nearest")


def _is_sitting_pose(points: Array) -> Mask:
    """Return (frames,) whether the thighs are near horizontal under a raised trunk, and the feet cannot bear it."""
    hips = points[:, _HIPS].mean(1)
    thighs = normalize_vectors(points[:, _KNEES] - points[:, _HIPS]).mean(1)
    forward = normalize_vectors(thighs * (1, 1, 0))
    heel_offsets = ((points[:, SOLES][:, :2].mean(1) - MASS_FRACTIONS @ points) * forward).sum(1)
    is_trunk_raised = normalize_vectors(points[:, _SHOULDERS].mean(1) - hips)[:, 2] > 0.5
    return (thighs[:, 2] > -0.7) & is_trunk_raised & (heel_offsets > _MIN_SEAT_OFFSET_M)


def estimate_floor_height(sole_heights: Array, ground_contact: Array, fps: float) -> float:
    """Return the lowest height, in meters, at which the soles have sustained contact. Both arrays are (frames, 4).

    Higher contacts are with objects, such as a box, a seat or a bar.
    """
    has_contact = ground_contact.max(1) > 0.4
    heights = np.sort(sole_heights.min(1)[has_contact] if has_contact.any() else sole_heights.min(1))
    # A low quantile instead of the minimum, which may be an outlier.
    low_height = heights[int(min(max(0.3 * fps, 0.05 * len(heights)), 0.3 * len(heights)))]
    return float(np.median(heights[abs(heights - low_height) < _FLOOR_TOLERANCE_M]))


def remove_short_runs(mask: Mask, min_frame_count: float) -> Mask:
    """Apply a morphological closing of 3 frames, then an opening of about `min_frame_count`, along axis 0."""
    closed = minimum_filter1d(maximum_filter1d(mask, 3, axis=0), 3, axis=0)
    width = 2 * round(min_frame_count / 2) + 1
    return maximum_filter1d(minimum_filter1d(closed, width, axis=0), width, axis=0)
