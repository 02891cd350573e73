"""The tracker's state for one person: detections, appearance model and predicted position."""

import math
from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any

import cv2
import numpy as np

from ...keypoints import KEYPOINTS, MAIN_JOINTS, get_keypoint_indices
from ...numerics.arrays import Array, Image, compute_norms
from ...take import Thumbnail, Track
from ..crop import Crop
from ..protocol import Detection
from .detail_colors import compute_detail_colors
from .motion_evidence import MotionEvidence
from .search import compute_quality

# Colors are sampled on the torso, the thighs and the shins. Each patch is a quadrilateral of four keypoints.
_PATCH_CORNERS = np.array(
    [
        get_keypoint_indices("shoulder", "hip"),
        get_keypoint_indices("hip", "knee"),
        get_keypoint_indices("knee", "ankle"),
    ]
)
_SAMPLE_COLUMNS = np.array([0.0, 0.15, 0.85, 1.0])
_SAMPLE_ROWS = np.linspace(0.2, 0.9, 8)
_BILINEAR_WEIGHTS = np.array(
    [np.outer([1 - row, row], [1 - column, column]).ravel() for row in _SAMPLE_ROWS for column in _SAMPLE_COLUMNS]
)
_THUMBNAIL_SIZE_PX = 96
# The remaining values are empirical.
_APPEARANCE_WINDOW = 100  # detections: the time constant of the running mean
MIN_ABSENCE_S = 2.0  # after a shorter one, a person in the same clothes is the same person
_DETAIL_INTERVAL_S = 0.19
_MIN_CLARITY_GAIN = 0.03  # for a new thumbnail
_MIN_SPEED_INTERVAL_S = 0.1  # over a shorter interval, detection jitter dominates the speed estimate
_MIN_RELATIVE_QUALITY = 0.75  # of a tracklet, as a fraction of the person's median quality
_SUFFICIENT_QUALITY = 0.54  # of a tracklet, whatever the person's median
# At a tracklet's end, as fractions of the medians nearby.
_MIN_EDGE_QUALITY_FRACTION = 0.8
_MIN_EDGE_JOINT_FRACTION = 0.62  # of the main joints in the image; a body without knees and ankles is kept
_MAX_TRIMMED_S = 0.8  # a body that is partial for longer is cropped, and is kept
# Tuned on renders of flips and floor work.
_MAX_EXPECTED_QUALITY = 0.72
_EXPECTED_QUALITY_FACTOR = 0.88  # of the recent upper quartile
_QUALITY_WINDOW = 100  # detections
_ROTATION_DEADBAND_RAD = 0.1  # a smaller change of the crop's angle is jitter
STATIC_WEIGHT = 1e-4  # of the prominence of a body that has not been seen to move

Reducer = Callable[[Array], Any]


def compute_appearance(image: Image, detection: Detection) -> Array:
    """Return the median Lab color (patches, 3) of the clothing. It is NaN for a patch that is not visible."""
    corners = detection.points[_PATCH_CORNERS]
    corners[0] = 0.7 * corners[0] + 0.3 * corners[0].mean(0)  # shoulders and hips lie near the silhouette's edge
    x, y = np.moveaxis(_BILINEAR_WEIGHTS @ corners, -1, 0).astype("f4")
    colors = cv2.remap(image, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    # Lightness has less weight, because it varies more with illumination than chroma does.
    lab = np.median(cv2.cvtColor(colors, cv2.COLOR_RGB2Lab), axis=1) * [0.25, 1, 1]
    is_visible = (detection.confidence[_PATCH_CORNERS].mean(1) > 0.4) & np.isfinite(corners).all((1, 2))
    return np.where(is_visible[:, None], lab, np.nan)


def compute_displacement(old: Detection, new: Detection, reducer: Reducer = np.max) -> float:
    """Return the confidence-weighted displacements of the main joints in crop sizes, combined by `reducer`."""
    distances = np.nan_to_num(compute_norms(new.points - old.points)) * np.minimum(new.confidence, old.confidence)
    return float(reducer(np.nan_to_num(distances[MAIN_JOINTS])) / new.crop.size_px)


def extrapolate_crop(old_time: float, old: Crop, new_time: float, new: Crop, time: float) -> Crop:
    """Continue the translation and rotation from `old` to `new` until `time`, damped. Time may run backward."""
    factor = min(0.8 * (time - new_time) / (new_time - old_time), 1.5) if new_time != old_time else 0.0
    rotation = new.compute_rotation_from(old)
    rotation = math.copysign(max(abs(rotation) - _ROTATION_DEADBAND_RAD, 0), rotation)
    return Crop(
        new.x + factor * (new.x - old.x), new.y + factor * (new.y - old.y), new.size_px, new.angle + factor * rotation
    )


class TrackedPerson:
    """One identity's detections in one view. Times are in seconds from the start of the footage."""

    def __init__(self) -> None:
        self.is_tracked = False
        self.prominence = 0.0  # the time integral of size, centrality and quality
        self.rows: dict[float, tuple[Detection, Array]] = {}  # by time: the detection, and the motion mask at it
        self.tracklets: list[list[float]] = []  # the times of each uninterrupted interval of tracking
        self.mean_appearance = np.full((len(_PATCH_CORNERS), 3), np.nan)  # the running mean of `appearances`
        self.appearances: dict[float, Array] = {}  # by time, from `compute_appearance`
        self.detail_colors: dict[float, Array] = {}  # by time, from `compute_detail_colors`; for some detections
        self.thumbnails: dict[float, Thumbnail] = {}  # by time; each was the clearest of its shot when it was added
        self.thumbnail_clarity = -math.inf  # of the latest thumbnail; reset at a possible cut
        self.motion_evidence = MotionEvidence()
        self.needs_backward_pass = False  # set by a loss or a poor detection, until the next good ones
        self._recent_qualities: deque[float] = deque(maxlen=_QUALITY_WINDOW)

    @property
    def priority(self) -> float:
        """The rank as a performer: `prominence`, reduced so that any moving person precedes a poster or a statue."""
        return self.prominence * (1 if self.motion_evidence.is_moving else STATIC_WEIGHT)

    @property
    def expected_quality(self) -> float:
        """The quality below which a better crop is likely to exist. It is lower in footage that is poor throughout."""
        qualities = sorted(self._recent_qualities) or [0.0]
        return min(_EXPECTED_QUALITY_FACTOR * qualities[3 * len(qualities) // 4], _MAX_EXPECTED_QUALITY)

    @property
    def thumbnail(self) -> Thumbnail | None:
        """The thumbnail with the highest clarity."""
        return max(self.thumbnails.values(), key=lambda thumbnail: thumbnail.clarity, default=None)

    @property
    def last_detection(self) -> Detection:
        """The detection at `last_time`."""
        return self.rows[self.last_time][0]

    @property
    def last_time(self) -> float:
        """The time of the most recent detection."""
        return self.tracklets[-1][-1]

    def add_detection(self, time: float, detection: Detection, image: Image, motion_mask: Array) -> None:
        """Append `detection`, with the `motion_mask` (keypoints,) at its keypoints.

        A second detection at the same `time` replaces the first, and starts a new tracklet.
        """
        if time in self.rows or not self.is_tracked:
            if time in self.rows:
                self.tracklets[-1].pop()
            self.tracklets.append([])
            self.needs_backward_pass = True
            if time - next(reversed(self.detail_colors), time) > MIN_ABSENCE_S:  # this may be another person
                self.thumbnail_clarity = -math.inf
        self._recent_qualities.append(compute_quality(detection))
        self.tracklets[-1].append(time)
        self.is_tracked = True
        self.rows[time] = detection, motion_mask
        appearance = self.appearances[time] = compute_appearance(image, detection)
        blended = self.mean_appearance + (appearance - self.mean_appearance) / min(len(self.rows), _APPEARANCE_WINDOW)
        self.mean_appearance = np.where(
            np.isnan(self.mean_appearance), appearance, np.where(np.isnan(appearance), self.mean_appearance, blended)
        )
        if time - next(reversed(self.detail_colors), -math.inf) >= _DETAIL_INTERVAL_S:
            self.detail_colors[time] = compute_detail_colors(image, detection)
        clarity = compute_quality(detection) * float(detection.confidence[MAIN_JOINTS].mean())
        if clarity > self.thumbnail_clarity + _MIN_CLARITY_GAIN:
            tight_crop = replace(detection.crop, size_px=0.8 * detection.crop.size_px)
            self.thumbnails[time] = Thumbnail(tight_crop.extract_image(image, _THUMBNAIL_SIZE_PX), clarity)
            self.thumbnail_clarity = clarity

    def insert_detection(self, time: float, detection: Detection, image: Image) -> None:
        """Add or replace the detection at `time`, which precedes `last_time`. A new one joins the next tracklet."""
        if time not in self.rows:
            earlier = takewhile(lambda tracklet: not tracklet or tracklet[-1] > time, reversed(self.tracklets))
            insort([tracklet for tracklet in earlier if tracklet][-1], time)
        self.rows[time] = detection, np.full(len(KEYPOINTS), np.nan)
        self.appearances[time] = compute_appearance(image, detection)

    def is_tracked_at(self, time: float) -> bool:
        """Return whether `time` is between the first and the last detection of a tracklet."""
        later = takewhile(lambda tracklet: not tracklet or tracklet[-1] >= time, reversed(self.tracklets))
        return any(tracklet and tracklet[0] <= time for tracklet in later)

    def build_track(self, times: list[float]) -> Track:
        """Return a track with one row for each of the processed frames' `times`, and for each inserted detection."""
        rows = self.select_credible_rows()
        return replace(convert_rows_to_track(sorted({*times, *rows}), rows), portrait=self.thumbnail)

    def select_credible_rows(self) -> dict[float, tuple[Detection, Array]]:
        """Return `rows` without false positives, and without the partial bodies at the ends of each tracklet.

        A tracklet of far lower quality than the median is a false positive.
        """
        qualities = {time: compute_quality(detection) for time, (detection, _) in self.rows.items()}
        median_quality = np.median(list(qualities.values()))

        def is_credible(tracklet: list[float]) -> bool:
            margin = 0.1 / math.sqrt(len(tracklet))  # the median of a short tracklet has a larger sampling error
            return bool(
                np.median([qualities[time] for time in tracklet])
                >= min(_MIN_RELATIVE_QUALITY * median_quality, _SUFFICIENT_QUALITY) + margin
            )

        return {
            time: self.rows[time]
            for tracklet in self.tracklets
            if tracklet and is_credible(tracklet)
            for time in self._trim_tracklet(self._trim_tracklet(tracklet)[::-1])[::-1]
        } or self.rows

    def _trim_tracklet(self, times: list[float]) -> list[float]:
        """Drop the first of `times`, which run in either direction, while much less is visible than just afterward.

        The detector folds a body that enters the image, or that emerges from an occluder, into its visible part.
        """
        nearby = list(takewhile(lambda time: abs(time - times[0]) <= 3 * _MAX_TRIMMED_S, times))
        detections = [self.rows[time][0] for time in nearby]
        counts = np.array([np.count_nonzero(detection.confidence[MAIN_JOINTS]) for detection in detections])
        qualities = np.array([compute_quality(detection) for detection in detections])
        is_complete = (counts >= _MIN_EDGE_JOINT_FRACTION * np.median(counts)) & (
            qualities >= min(_MIN_EDGE_QUALITY_FRACTION * np.median(qualities), _SUFFICIENT_QUALITY)
        )
        first = int(is_complete.argmax())
        return times[first:] if abs(times[first] - times[0]) <= _MAX_TRIMMED_S else times

    def compute_appearance_distance(self, appearance: Array) -> float:
        """Return the mean Lab distance from `appearance` (patches, 3); 0 if no patch is known in both."""
        distances = compute_norms(appearance - self.mean_appearance)
        return float(np.nanmean(distances)) if np.isfinite(distances).any() else 0.0

    def was_detected_with(self, other: "TrackedPerson") -> bool:
        """Return whether `other` has a detection at `last_time`, which proves that the two are different people."""
        return self.last_time in other.rows

    def estimate_speed(self, reducer: Reducer = np.max) -> float | None:
        """Return the recent `compute_displacement` per second, or None if the tracklet has under three detections."""
        tracklet = self.tracklets[-1]
        if len(tracklet) < 3:
            return None
        # The lag is even, because alternate detections are mirrored and have different errors.
        use_longer_lag = len(tracklet) > 4 and tracklet[-1] - tracklet[-3] < _MIN_SPEED_INTERVAL_S
        start_time = tracklet[-5] if use_longer_lag else tracklet[-3]
        displacement = compute_displacement(self.rows[start_time][0], self.last_detection, reducer)
        return max(displacement / (tracklet[-1] - start_time), 1e-9)

    def predict_crop(self, time: float) -> Crop:
        """Extrapolate the last crop to `time` at its recent linear and angular velocity."""
        old_time = self.tracklets[-1][-3:][0]
        return extrapolate_crop(old_time, self.rows[old_time][0].crop, self.last_time, self.last_detection.crop, time)


def convert_rows_to_track(times: list[float], rows: dict[float, tuple[Detection, Array]]) -> Track:
    """Return a track over `times`. A time that is not in `rows` gets NaN positions and zero confidence."""
    is_detected = np.array([time in rows for time in times])

    def build_table(values: list[Array], fill_value: float) -> Array:
        table = np.full((len(times), *values[0].shape), fill_value, "f4")
        table[is_detected] = values
        return table

    detections, motion_masks = zip(*(rows[time] for time in times if time in rows))
    descriptors = [detection.descriptors for detection in detections if detection.descriptors is not None]
    return Track(
        joints=KEYPOINTS,
        time=np.array(times),
        candidates=build_table([detection.candidates for detection in detections], np.nan),
        scores=build_table([detection.scores for detection in detections], 0),
        confidence=build_table([detection.confidence for detection in detections], 0),
        world=build_table([detection.world for detection in detections], np.nan),
        movement=build_table(list(motion_masks), np.nan),
        descriptors=build_table(descriptors, np.nan).astype("f2") if descriptors else None,
        appearance=detections[0].appearance,
        appearance_cues=_stack_appearance_cues([rows[time][0] if time in rows else None for time in times]),
    )


def _stack_appearance_cues(detections: list[Detection | None]) -> Array | None:
    """Return (frames, cues) as float16, with NaN rows where they are unknown. None if no detection has any."""
    vectors = [detection.appearance_cues if detection else None for detection in detections]
    known = next((vector for vector in vectors if vector is not None), None)
    if known is None:
        return None
    return np.array([np.full(len(known), np.nan) if vector is None else vector for vector in vectors], "f2")
