"""Hand landmark detection in full-resolution crops that are positioned by the body tracks."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..detect.crop import Crop
from ..detect.details import Bodies, detect_details, replace_rows
from ..footage.frames import Footage, Frame
from ..numerics.arrays import Array, Image, compute_norms
from ..take import View
from ..take.hand_detections import HandDetections
from .crop_placement import HAND_LENGTH_M, HandRegion, interpolate_regions, locate_hands
from .network import HandLandmarks, HandNetwork

# Empirical values.
_INFERENCES_PER_S = 16  # per person, for both hands together; bounds the run time of this stage
# Hysteresis on the hand's length: detection is enabled above `_ENABLE_LENGTH_PX`, until it falls below
# `_DISABLE_LENGTH_PX`, where a finger is 5 px wide. One threshold would toggle as the body sways.
_ENABLE_LENGTH_PX = 60
_DISABLE_LENGTH_PX = 50
_MIN_ENABLED_S = 1.0  # the detections of a shorter interval above `_ENABLE_LENGTH_PX` are discarded
_SCALE_SAMPLE_COUNT = 9  # the hand's length is a percentile over this many of the body's samples
_TRACKING_TIMEOUT_S = 0.3  # until then, the previous detection predicts the crop better than the body track does
_BACKOFF_STEP_S = 0.04  # added to the retry delay after each failed detection
_MAX_BACKOFF_S = 0.35
_SEARCH_CROP_SIZES = (1.3, 0.95, 1.7)  # in hand lengths
_MAX_CROP_MISALIGNMENT = 0.3  # above this, inference is repeated on the corrected crop
_MIN_PRESENCE = 0.5
# A detection is reused for up to `_MAX_REUSE_S` while its thumbnail changes by less than this fraction of its contrast.
_MAX_REUSE_CHANGE = 0.2
_MAX_REUSE_S = 0.4
_THUMBNAIL_PX = 32


@dataclass(frozen=True)
class _TrackedHand:
    time: float
    wrist: Array  # (2,) pixels, from the body track
    landmarks: HandLandmarks
    thumbnail: Array


@dataclass
class _HandTracker:
    """The tracking state of one hand between detections."""

    side: int
    previous: _TrackedHand | None = None
    inference_count: int = 0
    failure_count: int = 0
    next_time: float = -math.inf
    mirrored: bool = False  # alternates, so that the fit averages two sets of errors

    def detect_hand(self, network: HandNetwork, region: HandRegion, image: Image) -> tuple[Any, ...] | None:
        """Return a row of `HandDetections`, or None if the hand is not found in `image`."""
        time, wrist, length_px, crop = region.time, region.wrist, region.length_px, region.crop
        previous = (
            self.previous if self.previous and time - self.previous.time < _MAX_REUSE_S + _TRACKING_TIMEOUT_S else None
        )
        if previous and time - previous.time < _MAX_REUSE_S and _is_image_unchanged(previous, image):
            self.inference_count += 1  # counted, so that the unused budget is not reallocated
            return self._build_row(time, wrist, previous.landmarks)
        # A fist needs a small crop and an open hand a large one, so the search cycles through the sizes.
        crops = [
            replace(crop, size_px=length_px * _SEARCH_CROP_SIZES[(self.failure_count + step) % len(_SEARCH_CROP_SIZES)])
            for step in range(2)
        ]
        if previous:
            dx, dy = wrist - previous.wrist
            crop = previous.landmarks.crop
            crops.insert(
                0,
                replace(
                    crop, x=crop.x + dx, y=crop.y + dy, size_px=float(np.clip(crop.size_px, length_px, 2.2 * length_px))
                ),
            )
        candidates = (self._run_network(network, image, crop) for crop in crops[: 1 if self.failure_count else 2])
        landmarks = next(
            (candidate for candidate in candidates if _is_valid_detection(candidate, wrist, length_px)), None
        )
        if landmarks is None:
            self.previous = None
            self.failure_count = self.failure_count + 1
            self.next_time = time + min(_BACKOFF_STEP_S * (self.failure_count - 1), _MAX_BACKOFF_S)
            return None
        row = self._build_row(time, wrist, landmarks)
        self.failure_count = 0
        # Do not track a detection with the opposite handedness, or both trackers would converge on that hand.
        self.previous = (
            _TrackedHand(time, wrist, landmarks, _extract_thumbnail(landmarks, image)) if row[-1] > 0.1 else None
        )
        return row

    def _run_network(self, network: HandNetwork, image: Image, crop: Crop) -> HandLandmarks:
        self.mirrored = not self.mirrored
        self.inference_count = self.inference_count + 1
        landmarks = network.detect_landmarks(image, crop, self.mirrored)
        if landmarks.presence > 0.1 and landmarks.crop.compute_misalignment(crop) > _MAX_CROP_MISALIGNMENT:
            self.inference_count += 1
            return max(
                landmarks,
                network.detect_landmarks(image, landmarks.crop, self.mirrored),
                key=lambda candidate: candidate.presence,
            )
        return landmarks

    def _build_row(self, time: float, wrist: Array, landmarks: HandLandmarks) -> tuple[Any, ...]:
        agreement = landmarks.right_probability if self.side else 1 - landmarks.right_probability
        return time, self.side, wrist, landmarks.points, landmarks.world, landmarks.presence, agreement


def _extract_thumbnail(landmarks: HandLandmarks, image: Image) -> Array:
    crop = landmarks.crop
    return replace(crop, size_px=0.7 * crop.size_px).extract_image(image, _THUMBNAIL_PX).mean(-1)


def _is_image_unchanged(previous: _TrackedHand, image: Image) -> bool:
    return bool(
        (_extract_thumbnail(previous.landmarks, image) - previous.thumbnail).std()
        < _MAX_REUSE_CHANGE * previous.thumbnail.std()
    )


def _is_valid_detection(landmarks: HandLandmarks, wrist: Array, length_px: float) -> bool:
    """Return whether `landmarks` show a hand of approximately `length_px` at the position `wrist`."""
    is_near_wrist = compute_norms(landmarks.points[0, :2] - wrist) < 0.5 * length_px
    return bool(landmarks.presence > _MIN_PRESENCE and is_near_wrist and 0.5 < landmarks.crop.size_px / length_px < 3)


class _PersonHands:
    """The tracking state of one person's hands, during one interval in which they are large enough."""

    def __init__(self) -> None:
        self.trackers = [_HandTracker(side) for side in range(2)]
        self.regions: list[HandRegion | None] = [None, None]  # at the body's previous sample
        self.next_time = -math.inf
        self.rows: list[tuple[Any, ...]] = []
        self.large_duration_s = 0.0  # with a length above `_ENABLE_LENGTH_PX`

    def detect_hands(self, network: HandNetwork, frame: Frame, regions: list[HandRegion | None], step_s: float) -> None:
        """Detect in `frame` if the inference budget allows. `regions` are those of the body's next sample."""
        if frame.time < self.next_time - step_s / 2:
            return
        inference_count = 0
        for tracker, start, end in zip(self.trackers, self.regions, regions):
            if frame.time >= tracker.next_time and (region := interpolate_regions(start, end, frame.time)):
                inference_count -= tracker.inference_count
                if row := tracker.detect_hand(network, region, frame.load_image()):
                    self.rows.append(row)
                inference_count += tracker.inference_count
        if inference_count:
            self.next_time = max(self.next_time, frame.time - step_s / 2) + inference_count / _INFERENCES_PER_S


class HandDetector:
    """A `DetailDetector` of hands. It loads the network only when a hand is large enough."""

    def __init__(self, footage: Footage) -> None:
        self._image_size = footage.size
        self._frame_duration_s = 1 / footage.fps
        self._lengths_px: dict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=_SCALE_SAMPLE_COUNT))
        self._enabled: dict[Hashable, _PersonHands] = {}
        self._intervals: list[_PersonHands] = []
        self._duration_s = 0.0

    def is_applicable(self, bodies: Bodies) -> bool:
        """See `DetailDetector`."""
        return any(HAND_LENGTH_M * body.pixels_per_meter >= _DISABLE_LENGTH_PX for body in bodies.values())

    def process_frames(self, frames: Sequence[Frame], bodies: Bodies) -> None:
        """See `DetailDetector`."""
        duration_s = frames[-1].time - frames[0].time + self._frame_duration_s
        self._duration_s += duration_s
        for key, body in bodies.items():
            (lengths_px := self._lengths_px[key]).append(HAND_LENGTH_M * body.pixels_per_meter)
            length_px = sorted(lengths_px)[int(0.6 * len(lengths_px))]
            if length_px < (_DISABLE_LENGTH_PX if key in self._enabled else _ENABLE_LENGTH_PX):
                self._enabled.pop(key, None)
                continue
            if key not in self._enabled:
                self._enabled[key] = _PersonHands()
                self._intervals.append(self._enabled[key])
            person = self._enabled[key]
            person.large_duration_s += duration_s * (length_px >= _ENABLE_LENGTH_PX)
            if any(regions := locate_hands(frames[-1].time, body, length_px, self._image_size)):
                network = HandNetwork()
                for frame in frames:
                    person.detect_hands(network, frame, regions, self._frame_duration_s)
            person.regions = regions

    def update_view(self, view: View, span: tuple[float, float]) -> View:
        """See `DetailDetector`."""
        min_duration_s = min(_MIN_ENABLED_S, self._duration_s / 2)
        rows = [row for person in self._intervals if person.large_duration_s >= min_duration_s for row in person.rows]
        new = {}
        if rows:
            time, side, *columns = map(np.array, zip(*rows))
            new = vars(HandDetections(time, side, *(column.astype("f4") for column in columns)))
        table: Any = replace_rows(vars(view.hands) if view.hands else {}, new, span)
        return replace(view, hands=HandDetections(**table) if table else None)


def detect_hands(footage: Footage, view: View, people: int = 1) -> View:
    """Return `view` with hand detections for its first `people` people, from a separate pass over `footage`."""
    return detect_details(footage, view, [HandDetector(footage)], people, view.span)
