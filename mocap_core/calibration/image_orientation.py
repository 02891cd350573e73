"""Which edge of a single view's image faces up, from how the performer is oriented and supported."""

import logging

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..keypoints import MAIN_JOINTS
from ..lifting.lifter import lift_poses
from ..lifting.model_file import load_general_lifter
from ..numerics.arrays import Array, compute_norms, normalize_vectors
from ..numerics.time_series import interpolate_linearly
from ..take import SolveWarning, Track, WarningCode, create_warning
from ..take.resampled_keypoints import get_keypoint_columns

_logger = logging.getLogger(__name__)

_EDGE_DIRECTIONS = {"top": (0, -1, 0), "left": (-1, 0, 0), "right": (1, 0, 0), "bottom": (0, 1, 0)}
# Tuned on projections of the motion corpus with added noise.
_MIN_FRAME_FRACTION = 0.97  # of the frames that must show the trunk inverted, or horizontal for the warning
_MIN_SIDEWAYS_FRACTION = 0.7  # of the frames in which the head must point toward one side of the image
_SAMPLE_RATE_HZ = 30
_MAX_AXIS_ANGLE_DEG = 10  # of the line from the ankles to the shoulders, from the image's x axis
_MIN_EXTENSION = 2.2  # that line's length over the trunk's
# Displacements are in body lengths, over a lag in samples.
_TRAVEL_LAG = 15
_MIN_TRAVEL = 0.045  # of the most static joint of the upper body
_SWAY_LAG = 30
_MIN_LOG_SWAY_RATIO = 0.1  # of that joint's displacement to the more static ankle's
_DISPLACEMENT_NOISE = 0.005
_UPPER_JOINTS = ("hip", "shoulder", "elbow", "wrist")
_MAX_LIFTED_FRAME_COUNT = 2000
_NOMINAL_BODY_SIZE_RAD = 0.1  # of an adult at 4 m; the focal length is not known yet


def estimate_image_up(track: Track, up_edge: str) -> tuple[Array, list[SolveWarning]]:
    """Return the direction (3,), in camera axes, of the image edge that faces up, and any warnings.

    `up_edge` is the setting: an edge's name, or "auto" to infer it from `track`, whose camera should not move.
    """
    warnings: list[SolveWarning] = []
    if up_edge == "auto":
        up_edge, warnings = _infer_up_edge(track)
    return np.array(_EDGE_DIRECTIONS[up_edge], float), warnings


def _infer_up_edge(track: Track) -> tuple[str, list[SolveWarning]]:
    trunks = _get_joint_pixels(track, "shoulder").mean(1) - _get_joint_pixels(track, "hip").mean(1)
    x, y = normalize_vectors(trunks[np.isfinite(trunks).all(1)]).T
    if not len(x):
        return "top", []
    if np.mean(y > 0.5) > _MIN_FRAME_FRACTION:
        return "bottom", [create_warning(WarningCode.UPSIDE_DOWN)]
    for edge, sign in (("left", -1), ("right", 1)):
        points_to_edge = np.mean(sign * x > abs(y)) > _MIN_SIDEWAYS_FRACTION
        if points_to_edge and _is_standing_sideways(track) and not _is_lifted_as_level(track):
            return edge, [create_warning(WarningCode.CAMERA_ON_SIDE, edge=edge)]
    return "top", [create_warning(WarningCode.SIDEWAYS)] if np.mean(abs(x) > 0.85) > _MIN_FRAME_FRACTION else []


def _is_standing_sideways(track: Track) -> bool:
    """Return whether the body is extended along the image's x axis, and nothing but its feet can be supporting it.

    A horizontal body rests on its trunk, an elbow or a hand, which is then as static as a foot.
    """
    joints = (*_UPPER_JOINTS, "ankle")
    if not all(f"{side}_{joint}" in track.joints for side in ("left", "right") for joint in joints):
        return False
    pixels = _get_joint_pixels(track, *joints)
    ankle_confidence = track.confidence[:, [track.joints.index(f"{side}_ankle") for side in ("left", "right")]]
    is_complete = np.isfinite(pixels).all((1, 2)) & (ankle_confidence.max(1) > 0.5)
    if is_complete.sum() < 3:
        return False
    pixels, time = pixels[is_complete], track.time[is_complete]
    shoulders = pixels[:, 2:4].mean(1)
    axes = shoulders - pixels[:, -2:].mean(1)
    body_length_px = max(float(np.median(compute_norms(axes))), 1e-6)
    angle_deg = np.degrees(np.median(np.arctan2(axes[:, 1], abs(axes[:, 0]))))
    trunk_length_px = np.median(compute_norms(shoulders - pixels[:, :2].mean(1)))
    if abs(angle_deg) > _MAX_AXIS_ANGLE_DEG or body_length_px < _MIN_EXTENSION * trunk_length_px:
        return False
    # Gaps are shortened, so that the number of samples is bounded by that of the detections.
    time = np.cumsum(np.diff(time, prepend=time[0]).clip(max=0.25))
    samples = interpolate_linearly(np.arange(0, time[-1], 1 / _SAMPLE_RATE_HZ), time, pixels.reshape(len(time), -1))
    points = gaussian_filter1d(samples / body_length_px, 1, axis=0, mode="nearest").reshape(-1, 2 * len(joints), 2)
    if len(points) <= _TRAVEL_LAG:
        return False

    def compute_min_displacements(lag: int) -> tuple[Array, Array]:
        distances = compute_norms(points[lag:] - points[:-lag])
        return distances[:, :-2].min(1), distances[:, -2:].min(1)

    if np.median(compute_min_displacements(_TRAVEL_LAG)[0]) > _MIN_TRAVEL:
        return True
    upper, ankle = compute_min_displacements(min(_SWAY_LAG, len(points) // 2))
    return bool(np.mean(np.log((upper + _DISPLACEMENT_NOISE) / (ankle + _DISPLACEMENT_NOISE))) > _MIN_LOG_SWAY_RATIO)


def _is_lifted_as_level(track: Track) -> bool:
    """Return whether the lifter finds gravity along the image's y axis, as for a performer who is on the floor.

    It is trained on rolled cameras too, and tells the two cases apart by the pose and its motion.
    """
    columns = get_keypoint_columns(track)
    is_detected = (track.confidence[:, columns] > 0) & (columns >= 0)
    rows = np.flatnonzero(is_detected[:, MAIN_JOINTS].all(1))[:_MAX_LIFTED_FRAME_COUNT]
    if not rows.size:
        return False
    pixels = np.where(is_detected[..., None], track.candidates[:, columns, 0], np.nan)[rows]
    centered = pixels - np.nanmean(pixels, axis=(0, 1))
    points = centered * _NOMINAL_BODY_SIZE_RAD / np.sqrt(pixels[:, MAIN_JOINTS].var(1).sum(1).mean()).clip(1e-6)
    scores = track.scores[rows][:, columns, 0]
    world = np.full((*scores.shape, 3), np.nan)
    top = np.array(_EDGE_DIRECTIONS["top"])
    x, y, _ = lift_poses(load_general_lifter(), track.time[rows], points, world, scores, scores, top).up.mean(0)
    _logger.debug("The lifter's up vector in the image is (%.2f, %.2f)", x, y)
    return bool(-y > abs(x))


def _get_joint_pixels(track: Track, *joints: str) -> Array:
    """Return the pixels (frames, 2 * joints, 2) of the left and the right keypoint of each of `joints`."""
    indices = [track.joints.index(f"{side}_{joint}") for joint in joints for side in ("left", "right")]
    return track.candidates[:, indices, 0]
