"""Camera motion detection, and Lucas-Kanade tracking of background features."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from ..numerics.arrays import Array, Image, Mask, compute_norms
from ..progress import Progress, ignore_progress
from ..take import BackgroundTracks, View
from .frames import Footage, Frame
from .motion_mask import create_gray_thumbnail

_logger = logging.getLogger(__name__)

# These values are empirical.
_SAMPLE_INTERVAL_S = 0.3
_MAX_SIDE_PX = 640
_MAX_CORNER_COUNT = 80  # of the monitor
_SLOT_COUNT = 140  # tracked corners
_GRID_CELL_COUNT = 5  # along each axis: new corners are spread over the cells, so that a faint floor gets some
_MIN_CORNER_COUNT = 8
_QUALITY_LEVEL = 0.001  # minimum corner response relative to the strongest, which may be on a person
_MOTION_THRESHOLD = 0.005  # fraction of the image's longer side: a third of a degree, or 2 cm at the performer
_MIN_STATIC_FRACTION = (
    0.25  # this fraction of static corners implies a static camera, even with moving foliage or water
)
_MAX_FORWARD_BACKWARD_ERROR_PX = 0.5
_SEAM_MARGINS_PX = np.array([8, 8, -8, -8])  # a tracking window must not include the static edge of a bar
_PERSON_MARGIN = 0.2  # padding of a person's keypoint bounding box, as a fraction of its longer side


class CameraMotionMonitor:
    """Samples the frames that are decoded through `self.footage`, so a static camera needs no second decoding pass."""

    def __init__(self, footage: Footage) -> None:
        self.footage = replace(footage, decode_from=self._decode_from)
        self._displacements: list[tuple[float, Array]] = []  # each sample's time, and (corners,) thumbnail pixels
        self._source = footage
        self._last_sample_s = -math.inf
        self._reference: tuple[float, Image, Array] | None = None  # the reference frame's time, thumbnail and corners

    def sample_frames(self, times: Array) -> None:
        """Decode and sample the frames at `times` (n,), in seconds."""
        for time in np.unique(times).tolist():
            next(self.footage.read_frames(time)).load_image()

    def _decode_from(self, start_s: float) -> Iterator[Frame]:
        frames = self._source.decode_from(start_s)
        return (replace(frame, load_image=partial(self._load_and_sample_image, frame)) for frame in frames)

    def _load_and_sample_image(self, frame: Frame) -> Image:
        image = frame.load_image()
        if frame.time > self._last_sample_s + _SAMPLE_INTERVAL_S:
            self._last_sample_s = frame.time
            gray = create_gray_thumbnail(image)
            if self._reference is None or len(self._reference[2]) < _MIN_CORNER_COUNT:
                corners = _detect_corners(gray, np.full(gray.shape, 255, "u1"), _MAX_CORNER_COUNT)
                self._reference = frame.time, gray, corners
            else:
                _, reference_gray, corners = self._reference
                displacements_px = compute_norms(_track_points(reference_gray, gray, corners) - corners)
                self._displacements.append((frame.time, displacements_px))
        return image

    def has_camera_motion(self, view: View) -> bool:
        """Return whether the reference corners moved in any sample, except those that the people in `view` cover."""
        if self._reference is None:
            return False
        reference_s, gray, corners = self._reference
        x, y = corners.round().astype(int).T
        scale = max(gray.shape) / max(self.footage.size)
        is_background = create_background_mask(view, reference_s, gray.shape, scale)[y, x] > 0
        for time, displacements_px in self._displacements:
            is_visible = is_background & (create_background_mask(view, time, gray.shape, scale)[y, x] > 0)
            if (
                is_visible.sum() >= _MIN_CORNER_COUNT
                and np.mean(displacements_px[is_visible] < _MOTION_THRESHOLD * max(gray.shape)) < _MIN_STATIC_FRACTION
            ):
                _logger.debug("%s: the background is displaced at %.2f s", view.name, time)
                return True
        return False


def track_background(footage: Footage, view: View, progress: Progress = ignore_progress) -> BackgroundTracks | None:
    """Track corners outside the people in `view` over `view.span`. Returns None if the camera is static.

    The positions (frames, slots, 2) are in full-resolution pixels, and NaN where a slot holds no corner.
    """
    scale = min(1.0, _MAX_SIDE_PX / max(footage.size))
    times = []
    positions_px = []
    ages = []
    points = np.full((_SLOT_COUNT, 2), np.nan, "f4")
    age = np.zeros(_SLOT_COUNT, "i4")
    initial_points = points.copy()
    previous_gray = None
    moving_frame_count = 0
    for frame in footage.read_frames(*view.span):
        gray: Image = cv2.resize(  # type: ignore[assignment]
            cv2.cvtColor(frame.load_image(), cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        mask = create_background_mask(view, frame.time, gray.shape, scale)
        is_active = np.isfinite(points[:, 0])
        if previous_gray is not None and is_active.any():
            points[is_active] = _track_points(previous_gray, gray, points[is_active])
            x, y = np.nan_to_num(points).round().astype(int).T
            points[mask[y, x] == 0] = np.nan
            is_active = np.isfinite(points[:, 0])
            age = age + 1
        if is_active.sum() >= _MIN_CORNER_COUNT:
            displacement_px = np.quantile(compute_norms(points - initial_points)[is_active], _MIN_STATIC_FRACTION)
            if displacement_px > _MOTION_THRESHOLD * max(gray.shape):
                moving_frame_count += 1
        if is_active.mean() < 0.8:
            for x, y in points[is_active].round().astype(int).tolist():
                cv2.circle(mask, (x, y), max(gray.shape) // 30, (0,), -1)
            new_corners = _spread_corners(_detect_corners(gray, mask, 0), points[is_active], gray.shape)
            new_corners = new_corners[: (~is_active).sum()]
            slots = np.flatnonzero(~is_active)[: len(new_corners)]
            points[slots] = new_corners
            initial_points[slots] = new_corners
            age[slots] = 0
        times.append(frame.time)
        positions_px.append((points + 0.5) / scale - 0.5)
        ages.append(age.copy())
        previous_gray = gray
        progress(f"Tracking the camera of {footage.name}", (frame.time - times[0]) / max(view.span[1] - times[0], 1e-6))
    _logger.debug("%s: the background is displaced in %d of %d frames", view.name, moving_frame_count, len(times))
    if moving_frame_count <= 2:
        return None
    return BackgroundTracks(np.array(times), np.array(positions_px, "f4"), np.array(ages))


def _spread_corners(corners: Array, active_corners: Array, shape: tuple[int, ...]) -> Array:
    """Reorder `corners` (n, 2), which are strongest first, so that the grid cells with the fewest are filled first."""
    cells = (np.vstack([active_corners, corners]) / shape[::-1] * _GRID_CELL_COUNT).astype(int) @ [_GRID_CELL_COUNT, 1]
    ranks = np.tril(cells[:, None] == cells).sum(1)[len(active_corners) :]
    return corners[np.argsort(ranks, kind="stable")]


def _detect_corners(gray: Image, mask: Image, max_count: int) -> Array:
    """Return the corners (n, 2) inside `mask`, strongest first. A `max_count` of 0 is no limit."""
    corners = cv2.goodFeaturesToTrack(gray, max_count, _QUALITY_LEVEL, max(gray.shape) / 30, mask=mask, blockSize=5)
    return np.zeros((0, 2), "f4") if corners is None else np.asarray(corners, "f4").reshape(-1, 2)


def _track_points(previous: Image, current: Image, points: Array) -> Array:
    """Return `points` (n, 2) in `current`; NaN for those that leave the image or fail the forward-backward check."""
    forward, forward_status, _ = cv2.calcOpticalFlowPyrLK(previous, current, points, points.copy(), winSize=(15, 15))
    backward, backward_status, _ = cv2.calcOpticalFlowPyrLK(
        current, previous, forward, forward.copy(), winSize=(15, 15)
    )
    is_inside = ((forward >= 0) & (forward <= np.array(current.shape[::-1]) - 1)).all(1)
    is_valid: Mask = (
        (forward_status * backward_status > 0)[:, 0]
        & is_inside
        & (compute_norms(backward - points) < _MAX_FORWARD_BACKWARD_ERROR_PX)
    )
    return np.where(is_valid[:, None], forward, np.nan).astype("f4")


def create_background_mask(view: View, time: float, shape: tuple[int, ...], scale: float) -> Image:
    """Return a mask of `shape` that is 0 in each person's padded bounding box at `time`, and 255 elsewhere.

    It is also 0 outside the view's active area. `scale` is the mask's size over the image's.
    """
    mask = np.full(shape, 255, "u1")
    if view.active_area:
        left, top, right, bottom = np.round(np.multiply(view.active_area, scale) + _SEAM_MARGINS_PX).astype(int)
        mask[:] = 0
        mask[top : max(bottom, 0), left : max(right, 0)] = 255
    for track in view.tracks:
        pixels = track.candidates[min(int(np.searchsorted(track.time, time)), len(track.time) - 1), :, 0] * scale
        if len(pixels := pixels[np.isfinite(pixels[:, 0])]):
            margin = _PERSON_MARGIN * np.ptp(pixels, axis=0).max()
            (left, top), (right, bottom) = (
                np.array([pixels.min(0) - margin, pixels.max(0) + margin]).clip(0).astype(int)
            )
            mask[top:bottom, left:right] = 0
    return mask
