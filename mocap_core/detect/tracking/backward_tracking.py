"""Tracking a person backward from where they were found, through the frames in which they were lost or mistracked."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from ...footage.frames import Frame
from ...numerics.arrays import Image
from ..crop import Crop
from ..protocol import Detection
from .identity import MAX_APPEARANCE_DISTANCE
from .search import compute_quality, is_same_body
from .tracked_person import TrackedPerson, compute_appearance, extrapolate_crop

_MAX_HISTORY_S = 3.0
_MAX_HISTORY_PIXELS = 100e6  # about 150 MB of decoded 4:2:0 video: 1.6 s of 1080p
_MIN_HISTORY_FRAME_COUNT = 20
_MAX_SAMPLE_RATE_HZ = 33.0
# Tuned on renders of flips and occlusions. Qualities are from `compute_quality`.
_MIN_INSERTED_QUALITY = 0.45
_MIN_QUALITY_GAIN = 0.03  # to replace a detection of the forward pass
_MAX_FAILURE_COUNT = 3  # consecutive frames without a detection
_MAX_ANCHOR_AGE_S = 0.4  # between the latest frame and the last one that may need a repair


class FrameHistory:
    """The most recent frames at up to 33 Hz, bounded in duration and in memory. It holds no RGB images."""

    def __init__(self, image_size: tuple[int, int]) -> None:
        frame_count = max(_MAX_HISTORY_PIXELS / math.prod(image_size), _MIN_HISTORY_FRAME_COUNT)
        self._frames: deque[Frame] = deque(maxlen=int(frame_count))

    def add_frame(self, frame: Frame, is_processed: bool) -> None:
        """Append `frame`. One that the tracker skips is omitted if it exceeds the sample rate."""
        if is_processed or not self._frames or frame.time - self._frames[-1].time > 1 / _MAX_SAMPLE_RATE_HZ:
            self._frames.append(frame)
        while frame.time - self._frames[0].time > _MAX_HISTORY_S:
            self._frames.popleft()

    def select_frames(self, start_s: float, end_s: float) -> list[Frame]:
        """Return the frames from `start_s` until before `end_s`, the latest first."""
        return [frame for frame in reversed(self._frames) if start_s <= frame.time < end_s]


def track_backward(
    person: TrackedPerson,
    frames: Sequence[Frame],
    detect_near: Callable[[Image, Crop], Detection],
    others: Sequence[TrackedPerson],
) -> None:
    """Add and replace detections of `person` in `frames`, which run backward from their latest detection.

    It stops at a good detection of the forward pass, at one of `others`, or where `detect_near` finds nobody.
    """
    expected_quality = person.expected_quality
    crops = [(person.last_time, person.last_detection.crop)]
    has_started = False
    failure_count = 0
    for frame in frames:
        existing = person.rows[frame.time][0] if frame.time in person.rows else None
        if existing and compute_quality(existing) >= expected_quality:
            if has_started or person.last_time - frame.time > _MAX_ANCHOR_AGE_S:
                return
            crops.append((frame.time, existing.crop))
            continue
        if not existing and person.is_tracked_at(frame.time):
            continue  # skipped, because the motion was slow
        has_started = True
        image = frame.load_image()
        detection = detect_near(image, extrapolate_crop(*crops[-3:][0], *crops[-1], frame.time))
        if any(frame.time in other.rows and is_same_body(detection, other.rows[frame.time][0]) for other in others):
            return
        min_quality = compute_quality(existing) + _MIN_QUALITY_GAIN if existing else _MIN_INSERTED_QUALITY
        if (
            compute_quality(detection) > min_quality
            and person.compute_appearance_distance(compute_appearance(image, detection)) < 2 * MAX_APPEARANCE_DISTANCE
        ):
            person.insert_detection(frame.time, detection, image)
        elif existing:
            detection = existing
        elif (failure_count := failure_count + 1) < _MAX_FAILURE_COUNT:
            continue
        else:
            return
        failure_count = 0
        crops.append((frame.time, detection.crop))
