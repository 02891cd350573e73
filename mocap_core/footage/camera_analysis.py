"""What the frames and the metadata show of a camera: its motion, active area, straight edges and focal length."""

import logging
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from ..numerics.arrays import Array, Image, Mask
from ..numerics.statistics import compute_quantile, sample_indices_evenly
from ..numerics.time_series import find_nearest_indices
from ..progress import Progress
from ..take import LineSegments, View
from .active_area import Rectangle, find_active_area
from .background import CameraMotionMonitor, create_background_mask, track_background
from .frames import Footage
from .line_segments import detect_line_segments
from .metadata import read_focal_length_mm

_logger = logging.getLogger(__name__)

# These values are empirical.
_MAX_SIDE_PX = 960  # of the image in which edges are detected
_MOVING_SAMPLE_COUNT = 5  # frames of each shot; a static camera needs one
_MAX_MATTE_LEVEL = 3  # gray level of a black surround, whose outline is not a line of the scene
_OUTLINE_MARGIN_PX = 5
_FADE_S = 1.0
_DARK_LEVEL = 40  # a frame without brighter pixels may be part of a fade


def analyze_camera(
    footage: Footage, view: View, monitor: CameraMotionMonitor, is_monocular: bool, progress: Progress
) -> View:
    """Return `view` with its `background` if `monitor` saw motion, and as `analyze_frames` if `is_monocular`."""
    if not view.tracks:
        return view
    if is_monocular:
        view = analyze_frames(footage, view)
    if not monitor.has_camera_motion(view):
        return view
    _logger.debug("Tracking the background of %s, whose camera may be moving", view.name)
    view = replace(view, background=track_background(footage, view, progress))
    return analyze_frames(footage, view) if is_monocular and view.background else view


def analyze_frames(footage: Footage, view: View) -> View:
    """Return `view` with its `active_area`, `lines` and `focal_length_mm`. It must have a track."""
    areas = []
    times = []
    segments = []
    for shot_span in pairwise([view.span[0], *view.cuts, view.span[1]]):
        for time in _select_sample_times(view, *shot_span):
            time, gray = _read_gray_frame(footage, time, shot_span[1])
            areas.append(_find_area(gray, view, time))
            segments.append(_detect_segments(gray, areas[-1], view, time))
            times.append(np.full(len(segments[-1]), time))
    focal_length_mm = read_focal_length_mm(footage.path)
    if not areas:
        return replace(view, focal_length_mm=focal_length_mm)
    left, top, right, bottom = np.quantile(areas, 0.5, axis=0, method="nearest").tolist()
    _logger.debug("%s: cropped areas %s, %d line segments", view.name, areas, sum(map(len, segments)))
    return replace(
        view,
        active_area=None if (right - left, bottom - top) == footage.size else (left, top, right, bottom),
        lines=LineSegments(np.concatenate(times), np.concatenate(segments).astype("f4")),
        focal_length_mm=focal_length_mm,
    )


def _select_sample_times(view: View, start_s: float, end_s: float) -> list[float]:
    """Return times in the shot at which somebody is detected, starting with the first, which decodes fastest."""
    times = np.unique(np.concatenate([track.time[track.confidence.any(1)] for track in view.tracks]))
    times = times[(times >= start_s) & ((times < end_s) | (end_s == view.span[1]))]
    return times[sample_indices_evenly(times >= start_s, _MOVING_SAMPLE_COUNT if view.background else 1)].tolist()


def _read_gray_frame(footage: Footage, time: float, end_s: float) -> tuple[float, Image]:
    """Return the time and the image of the frame at `time`, or of a later one if that is nearly black."""
    frame = next(footage.read_frames(time))
    gray = np.asarray(cv2.cvtColor(frame.load_image(), cv2.COLOR_RGB2GRAY), "u1")
    if gray.max() < _DARK_LEVEL and time + 2 * _FADE_S < end_s:
        return _read_gray_frame(footage, time + _FADE_S, time)
    return frame.time, gray


def _shrink_image(gray: Image) -> tuple[Image, Array]:
    """Return `gray` with sides of at most `_MAX_SIDE_PX`, and its scale factors along x and y."""
    size = np.array(gray.shape[::-1])
    width, height = np.round(size * min(1, _MAX_SIDE_PX / size.max())).clip(1).astype(int).tolist()
    interpolation = cv2.INTER_AREA if size.max() >= 2 * _MAX_SIDE_PX else cv2.INTER_LINEAR  # the latter is far faster
    return np.asarray(cv2.resize(gray, (width, height), interpolation=interpolation), "u1"), (width, height) / size


def _find_area(gray: Image, view: View, time: float) -> Rectangle:
    """Return the active area, without a pair of bars in which the main person is: those are a plain background."""
    small, scale = _shrink_image(gray)
    corners = np.reshape(find_active_area(small), (2, 2)) / scale
    track = view.tracks[0]
    center = compute_quantile(track.candidates[find_nearest_indices(np.array(time), track.time), :, 0], axis=0)
    is_outside = (center < corners[0]) | (center > corners[1])
    left, top, right, bottom = (
        np.where(is_outside, [(0, 0), gray.shape[::-1]], corners).round().astype(int).ravel().tolist()
    )
    return left, top, right, bottom


def _detect_segments(gray: Image, area: Rectangle, view: View, time: float) -> Array:
    """Return the endpoints (n, 2, 2) in pixels of the longest edges in `area`, except those of people and mattes."""
    left, top, right, bottom = area
    cropped, scale = _shrink_image(gray[top:bottom, left:right])
    segments = detect_line_segments(cropped)
    x, y = np.column_stack([segments, segments.mean(1, keepdims=True)]).round().astype(int).T
    matte, border = (mask[y.clip(0, len(mask) - 1), x.clip(0, mask.shape[1] - 1)] for mask in _find_surround(cropped))
    is_outline = matte[:2].all(0) | matte[2] | border[2]  # both ends, for the chord of a curved outline
    segments = (segments[~is_outline] + 0.5) / scale - 0.5 + (left, top)
    x, y = segments.mean(1).round().clip(0, np.array(gray.shape[::-1]) - 1).astype(int).T
    return segments[create_background_mask(view, time, gray.shape, 1)[y, x] > 0]


def _find_surround(cropped: Image) -> tuple[Mask, Mask]:
    """Return the pixels of `cropped` that are near a black region which touches its border, and near that border."""
    is_black = np.pad(cropped <= _MAX_MATTE_LEVEL, 1, constant_values=True).astype("u1")
    cv2.floodFill(is_black, None, (0, 0), (2,))
    kernel = np.ones((2 * _OUTLINE_MARGIN_PX + 1,) * 2, "u1")
    is_near_border = np.ones(cropped.shape, bool)
    is_near_border[_OUTLINE_MARGIN_PX:-_OUTLINE_MARGIN_PX, _OUTLINE_MARGIN_PX:-_OUTLINE_MARGIN_PX] = False
    return np.asarray(cv2.dilate((is_black[1:-1, 1:-1] == 2).astype("u1"), kernel)) > 0, is_near_border
