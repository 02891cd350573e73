"""Running the detectors of details, which are hands and faces, on the frames of the body's pass over the footage."""

import math
import threading
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from ..footage.frames import Footage, Frame
from ..keypoints import KEYPOINTS
from ..numerics.arrays import Array, Image, compute_norms
from ..numerics.time_series import group_flagged_indices
from ..take import View
from .protocol import Detection

# Empirical values.
_MIN_SEEK_GAP_S = 2.0  # across a shorter gap, decoding is as fast as seeking
_MIN_SCALE_CONFIDENCE = 0.3  # of the keypoints from which the image scale is estimated
_EMPTY_STEP_S = 0.1  # between the samples of a view without tracks
_MAX_QUEUED_INTERVALS = 2  # bounds the decoded frames that are held in memory
# Distances between pairs of keypoints, for an average body.
_BODY_SEGMENTS = [
    ("left_shoulder", "right_shoulder", 0.34),
    *((f"{side}_shoulder", f"{side}_elbow", 0.27) for side in ("left", "right")),
    *((f"{side}_elbow", f"{side}_wrist", 0.25) for side in ("left", "right")),
    *((f"{side}_shoulder", f"{side}_hip", 0.5) for side in ("left", "right")),
]
_SEGMENT_ENDS = np.array([[KEYPOINTS.index(name) for name in segment[:2]] for segment in _BODY_SEGMENTS]).T
_SEGMENT_LENGTHS_M = np.array([segment[2] for segment in _BODY_SEGMENTS])


@dataclass(frozen=True)
class BodyKeypoints:
    """One person's keypoints in one frame."""

    pixels: Array  # (KEYPOINTS, 2) NaN where the detector has none
    confidence: Array  # (KEYPOINTS,)

    def select_pixels(self, min_confidence: float) -> Array:
        """Return `pixels`, with NaN where the confidence is not above `min_confidence`."""
        return np.where(self.confidence[:, None] > min_confidence, self.pixels, np.nan)

    @cached_property
    def pixels_per_meter(self) -> float:
        """The image scale at the body; 0 if too little of it is visible."""
        starts, ends = self.select_pixels(_MIN_SCALE_CONFIDENCE)[_SEGMENT_ENDS]
        # Foreshortening only reduces the scale. Use the second largest estimate, since the largest may be an outlier.
        return float(np.sort(np.fmax(compute_norms(ends - starts) / _SEGMENT_LENGTHS_M, 0))[-2])


Bodies = Mapping[Hashable, BodyKeypoints]  # by identity, the most prominent first


class DetailDetector(Protocol):
    """A detector that is guided by the body's keypoints. It is called from one thread, in temporal order."""

    def is_applicable(self, bodies: Bodies) -> bool:
        """Return False if frames with `bodies` need not be decoded for this detector."""

    def process_frames(self, frames: Sequence[Frame], bodies: Bodies) -> None:
        """Detect in `frames`, which follow those of the previous call. `bodies` are those of the last frame."""

    def update_view(self, view: View, span: tuple[float, float]) -> View:
        """Return `view`, with its detections within `span`, in seconds, replaced by this detector's."""


class _SharedFrame:
    """A frame that is converted once for all threads, until `release_image` is called."""

    def __init__(self, frame: Frame, lock: threading.Lock) -> None:
        self.time = frame.time
        self._frame = frame
        self._lock = lock
        self._image: Image | None = None
        self._is_released = False

    def load_image(self) -> Image:
        with self._lock:
            image = self._frame.load_image() if self._image is None else self._image
            self._image = None if self._is_released else image
            return image

    def release_image(self) -> None:
        """Free the image. The tracker keeps seconds of frames, and loads few of them again."""
        self._is_released = True
        self._image = None


class DetailPass:
    """Passes the frames that are decoded through `self.footage` to `detectors`, each on a thread of its own.

    Frames before `start_s` are skipped. Use it as a context manager, which waits for the detectors on exit.
    """

    def __init__(self, footage: Footage, detectors: Sequence[DetailDetector], start_s: float) -> None:
        self.footage = replace(footage, decode_from=self._decode_from) if detectors else footage
        self._source = footage
        self._workers = [(detector, ThreadPoolExecutor(1)) for detector in detectors]
        self._intervals: deque[tuple[list[_SharedFrame], list[Future[None]]]] = deque()
        self._frames: deque[_SharedFrame] = deque()
        self._tolerance_s = 0.01 / footage.fps  # timestamps are rounded
        self._earliest_s = start_s - self._tolerance_s
        self._conversion_lock = threading.Lock()

    def __enter__(self) -> "DetailPass":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for _detector, executor in self._workers:
            executor.shutdown(cancel_futures=error_type is not None)
        if error_type is None:
            self._wait_for_intervals(0)

    def add_detections(self, time: float, detections: Mapping[Hashable, Detection]) -> None:
        """Process the frames up to `time`, in seconds, at which the performers have `detections`."""
        self.add_bodies(time, {key: BodyKeypoints(body.points, body.confidence) for key, body in detections.items()})

    def add_bodies(self, time: float, bodies: Bodies) -> None:
        """As `add_detections`."""
        shared = []
        while self._frames and self._frames[0].time <= time + self._tolerance_s:
            shared.append(self._frames.popleft())
        if shared:
            frames = [Frame(frame.time, frame.load_image) for frame in shared]
            futures = [worker.submit(detector.process_frames, frames, bodies) for detector, worker in self._workers]
            self._intervals.append((shared, futures))
            self._wait_for_intervals(_MAX_QUEUED_INTERVALS)

    def _wait_for_intervals(self, max_remaining_count: int) -> None:
        while len(self._intervals) > max_remaining_count:
            frames, futures = self._intervals.popleft()
            for future in futures:
                future.result()
            for frame in frames:
                frame.release_image()

    def _decode_from(self, start_s: float) -> Iterator[Frame]:
        for frame in self._source.decode_from(start_s):
            if frame.time < self._earliest_s:
                yield frame
            else:
                self._earliest_s = math.nextafter(frame.time, math.inf)
                self._frames.append(shared := _SharedFrame(frame, self._conversion_lock))
                yield replace(frame, load_image=shared.load_image)


def detect_details(
    footage: Footage, view: View, detectors: Sequence[DetailDetector], person_count: int, span: tuple[float, float]
) -> View:
    """Return `view` with new details within `span`, in seconds, for the first `person_count` people in each frame.

    This is a separate pass that follows the stored tracks. It decodes only the intervals in which a detector applies.
    """
    samples = _collect_bodies(view, person_count, span)
    times = np.array(list(samples))
    is_needed = np.array([any(item.is_applicable(bodies) for item in detectors) for bodies in samples.values()], bool)
    tolerance_s = 0.5 / footage.fps
    for rows in group_flagged_indices(times, is_needed, _MIN_SEEK_GAP_S):
        pending_times = deque(times[rows[0] : rows[-1] + 1].tolist())
        start_s = max(pending_times[0] - tolerance_s, 0)
        with DetailPass(footage, detectors, start_s) as detail_pass:
            for frame in detail_pass.footage.read_frames(start_s, pending_times[-1] + tolerance_s):
                while pending_times and pending_times[0] < frame.time + tolerance_s:
                    detail_pass.add_bodies(frame.time, samples[pending_times.popleft()])
    for detector in detectors:
        view = detector.update_view(view, span)
    return view


def _collect_bodies(view: View, person_count: int, span: tuple[float, float]) -> dict[float, Bodies]:
    """Return the bodies at each of the tracks' sample times within `span`, in temporal order."""
    start_s, end_s = span
    sample_times = [track.time for track in view.tracks] or [np.r_[start_s:end_s:_EMPTY_STEP_S, end_s]]
    times = np.unique(np.concatenate(sample_times))
    samples: dict[float, dict[Hashable, BodyKeypoints]] = {
        time: {} for time in times[(times >= start_s - 1e-6) & (times <= end_s + 1e-6)].tolist()
    }
    for index, track in enumerate(view.tracks):
        columns = [track.joints.index(name) if name in track.joints else 0 for name in KEYPOINTS]
        is_available = np.isin(KEYPOINTS, track.joints)
        for row in np.flatnonzero(track.confidence.any(1)):
            if (bodies := samples.get(float(track.time[row]))) is not None and len(bodies) < person_count:
                confidence = track.confidence[row, columns] * is_available
                bodies[index] = BodyKeypoints(track.candidates[row, columns, 0], confidence)
    return dict(samples)


def replace_rows(old: Mapping[str, Array], new: Mapping[str, Array], span: tuple[float, float]) -> dict[str, Array]:
    """Merge two tables of columns, each with a "time" or empty. `new` replaces the rows of `old` within `span`.

    The result is in temporal order, and is empty if it would have no rows.
    """
    if old:
        is_kept = (old["time"] < span[0] - 1e-6) | (old["time"] > span[1] + 1e-6)
        old = {name: column[is_kept] for name, column in old.items()} if is_kept.any() else {}
    if not (tables := [table for table in (old, new) if table]):
        return {}
    order = np.argsort(np.concatenate([table["time"] for table in tables]), kind="stable")
    return {name: np.concatenate([table[name] for table in tables])[order] for name in tables[0]}
