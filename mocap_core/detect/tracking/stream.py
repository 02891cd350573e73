"""Streaming footage through the tracker, with decoding and several inference requests running concurrently."""

import logging
import math
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...errors import FootageError
from ...footage.cuts import get_cut_times
from ...footage.frames import MAX_DURATION_S, Footage, Frame
from ...numerics.arrays import Image
from ...progress import Progress, ignore_progress
from ...take import View
from ..crop import Crop
from ..inference.runtime import get_stream_count
from ..protocol import Detection, Detector
from .checkpoint import DetectionCheckpoint
from .search import detect_with_retry
from .tracked_person import TrackedPerson, compute_displacement
from .tracker import PersonTracker

_logger = logging.getLogger(__name__)

# The values are empirical. Speeds are in crop sizes per second.
# Pairs of a maximum speed of the fastest joint, and the detection rate in Hz up to that speed.
_SAMPLE_RATES_BY_SPEED = ((0.12, 10.0), (0.3, 15.0), (0.5, 20.0), (1.5, 30.0), (math.inf, 60.0))
_MIN_MULTIVIEW_RATE_HZ = 20.0  # views are matched frame by frame, and synchronized from their detections
_DEFAULT_SPEED = 1.0  # assumed until it has been measured
_FAST_MEDIAN_SPEED = 0.15  # above this median joint speed, motion blur is expected
_JITTER = 0.02  # crop sizes: the largest joint displacement between two detections of a stationary body

FrameCallback = Callable[[float, Mapping[Hashable, Detection]], None]


def detect_view(
    footage: Footage,
    detector: Detector,
    *,
    start: float = 0.0,
    end: float | None = None,
    person_count: int = 1,
    is_monocular: bool = True,
    checkpoint: DetectionCheckpoint | None = None,
    progress: Progress = ignore_progress,
    on_frame: FrameCallback | None = None,
) -> View:
    """Track `person_count` people in `footage` from `start` to `end`, in seconds.

    Frames are skipped while the motion is slow. The minimum sample rate is lower if `is_monocular`. `on_frame` is
    called after each processed frame, in temporal order, with its time and the targets' detections by identity.
    """
    duration_s = min(footage.duration_s, end or math.inf) - start
    if duration_s > MAX_DURATION_S:
        raise FootageError(
            f"{footage.path} is over {MAX_DURATION_S // 60} minutes long. Set Start and End to a part of it."
        )
    with ThreadPoolExecutor(get_stream_count()) as pool:
        tracker = PersonTracker(detector, footage.size, 1 / footage.fps, person_count, pool.map)
        if checkpoint:
            checkpoint.restore_tracker(tracker)
        scheduler = _FrameScheduler(
            tracker, detector, pool, 1 / footage.fps, 0 if is_monocular else _MIN_MULTIVIEW_RATE_HZ, on_frame
        )
        for frame in footage.read_frames(tracker.times[-1] if tracker.times else start, end):
            scheduler.add_frame(frame)
            if checkpoint:
                checkpoint.save_tracker(tracker)
            progress(
                f"Finding the body in {footage.name}", (frame.time - start) / duration_s if duration_s > 0 else 0.0
            )
        scheduler.flush_frames()
    if checkpoint:
        checkpoint.save_tracker(tracker, finished=True)
    # With several cameras a false cut would discard part of a view, and triangulation rejects tracking errors anyway.
    transitions = tracker.find_transitions(use_bodies=is_monocular)
    _logger.debug(
        "%s: %d frames processed, %d people tracked, %d bystanders, %d shot transitions",
        footage.name,
        len(tracker.times),
        len(tracker.people),
        len(tracker.bystanders),
        len(transitions),
    )
    return View(
        footage.name,
        str(footage.path.absolute()),
        footage.size,
        footage.fps,
        (tracker.times[0], tracker.times[-1]),
        tracker.build_tracks(transitions),
        cuts=get_cut_times(transitions),
        bystanders=tracker.get_bystander_thumbnails(),
    )


def _is_moving_fast(person: TrackedPerson) -> bool:
    return (person.estimate_speed(np.median) or _DEFAULT_SPEED) > _FAST_MEDIAN_SPEED


@dataclass(frozen=True)
class _PendingFrame:
    time: float
    image: Image
    futures: list[tuple[TrackedPerson, Future[tuple[Crop, Detection]]]]
    skipped_frames: list[Frame]  # since the previous submitted frame


class _FrameScheduler:
    """Samples frames at a rate set by the measured speed, and backfills skipped frames after a sudden movement."""

    def __init__(
        self,
        tracker: PersonTracker,
        detector: Detector,
        pool: ThreadPoolExecutor,
        frame_duration_s: float,
        min_rate_hz: float,
        on_frame: FrameCallback | None,
    ) -> None:
        self._tracker = tracker
        self._detector = detector
        self._pool = pool
        self._frame_duration_s = frame_duration_s
        self._min_rate_hz = min_rate_hz
        self._on_frame = on_frame
        self._pending: deque[_PendingFrame] = deque()
        self._buffered_frames: list[Frame] = []
        self._last_submitted_time = max(tracker.times, default=-math.inf)
        self._submitted_count = len(tracker.times)

    def add_frame(self, frame: Frame) -> None:
        """Buffer the next decoded frame, and submit it for detection if a sample is due."""
        while self._pending and not self._tracker.tracked_people:
            self._process_oldest_frame()
        speed = max((person.estimate_speed() or _DEFAULT_SPEED for person in self._tracker.tracked_people), default=0.0)
        if frame.time > self._last_submitted_time:
            self._buffered_frames.append(frame)
            is_due = self._is_sample_due(frame.time - self._last_submitted_time, speed)
            self._tracker.history.add_frame(frame, is_due)
            if is_due:
                self._submit_latest_frame()

    def flush_frames(self) -> None:
        """Submit the last frame, and pass all pending frames to the tracker."""
        if self._buffered_frames:
            self._submit_latest_frame()
        while self._pending:
            self._process_oldest_frame()

    def _is_sample_due(self, elapsed_s: float, speed: float) -> bool:
        """Return whether waiting for the next frame would exceed the sampling interval for `speed` by over 10%."""
        rate_hz = max(next(rate_hz for limit, rate_hz in _SAMPLE_RATES_BY_SPEED if speed <= limit), self._min_rate_hz)
        return elapsed_s + self._frame_duration_s > 1.1 / rate_hz

    def _submit_latest_frame(self) -> None:
        # The queue holds one more frame than the pool has threads, so that no core idles while this thread works.
        while len(self._pending) > get_stream_count():
            self._process_oldest_frame()
        *skipped_frames, frame = self._buffered_frames
        self._pending.append(self._submit_frame(frame, skipped_frames, self._submitted_count % 2 == 1))
        self._buffered_frames = []
        self._last_submitted_time = frame.time
        self._submitted_count += 1

    def _submit_frame(self, frame: Frame, skipped_frames: list[Frame], mirrored: bool) -> _PendingFrame:
        """Alternate frames are `mirrored`, so that smoothing averages two sets of errors at no extra cost."""
        detect_pose = partial(detect_with_retry, self._detector, image := frame.load_image())
        futures = [
            (person, self._pool.submit(detect_pose, person.predict_crop(frame.time), mirrored, _is_moving_fast(person)))
            for person in self._tracker.tracked_people
        ]
        return _PendingFrame(frame.time, image, futures, skipped_frames)

    def _process_oldest_frame(self) -> None:
        oldest = self._pending.popleft()
        backfill: list[_PendingFrame] = []
        detections = [(person, future.result()[1]) for person, future in oldest.futures if person.is_tracked]
        if detections and oldest.skipped_frames:
            previous_time = self._tracker.times[-1]
            speed = max(
                compute_displacement(person.last_detection, detection) - _JITTER for person, detection in detections
            ) / (oldest.time - previous_time)
            for frame in oldest.skipped_frames:
                if self._is_sample_due(frame.time - previous_time, speed):
                    previous_time = frame.time
                    backfill.append(self._submit_frame(frame, [], (len(self._tracker.times) + len(backfill)) % 2 == 1))
        for pending in (*backfill, oldest):
            results = [(person, *future.result()) for person, future in pending.futures]
            self._tracker.process_frame(pending.time, pending.image, results)
            if self._on_frame:
                self._on_frame(
                    pending.time, {person: person.last_detection for person in self._tracker.tracked_targets}
                )
