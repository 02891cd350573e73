"""Checkpointing the tracker in the cache, so that an interrupted detection can resume."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import TakeError
from ...footage.fingerprint import compute_fingerprint
from ...footage.frames import Footage
from ...numerics.arrays import Array
from ...numerics.boosted_trees import BoostedTrees
from ...settings import SETTING_SPECS, Settings
from ...storage import cache
from ...storage.record_archive import RecordFormat
from ...take import Thumbnail, Track
from ..crop import Crop
from ..protocol import Detection
from .motion_evidence import MotionEvidence
from .tracked_person import TrackedPerson, convert_rows_to_track
from .tracker import PersonTracker

_logger = logging.getLogger(__name__)

_CACHE_NAME = "detection"
_MIN_SAVE_INTERVAL_S = 10.0
# The interval is at least this multiple of the last save's duration, which limits the overhead on long takes to 2%.
_SAVE_INTERVAL_FACTOR = 50


@dataclass(frozen=True)
class PersonSnapshot:
    """The serializable state of a `TrackedPerson`. It is a cache entry, never part of a take."""

    track: Track  # only the frames with a detection
    crops: Array  # (frames, 5) each detection's presence, then the fields of its crop
    tracklets: tuple[Array, ...]
    mean_appearance: Array
    prominence: float
    is_tracked: bool
    thumbnails: tuple[Thumbnail, ...]
    thumbnail_times: tuple[float, ...]
    thumbnail_clarity: float | None  # None stands for -inf
    appearances: Array  # (frames, patches, 3)
    detail_colors: Array  # (samples, 2, details, 3)
    detail_times: Array  # (samples,)
    motion_sample_count: int  # this field and the next are as in `MotionEvidence`
    moving_sample_count: int


@dataclass(frozen=True)
class TrackerSnapshot:
    """The serializable state of a `PersonTracker`. It is a cache entry, never part of a take."""

    times: Array
    transitions: tuple[tuple[float, float], ...]
    people: tuple[PersonSnapshot, ...]
    bystanders: tuple[PersonSnapshot, ...]


_FORMAT = RecordFormat("checkpoint", 1, (TrackerSnapshot, PersonSnapshot, Track, Thumbnail, BoostedTrees), TakeError)


class DetectionCheckpoint:
    """A cache entry keyed by the footage's content, the detection settings, and the detector's code and model files."""

    def __init__(self, footage: Footage, settings: Settings, camera_count: int) -> None:
        package_files = sorted(
            path for path in Path(__file__).parents[1].rglob("*.*") if path.suffix in (".py", ".json", ".npz")
        )
        files = [*package_files, *([Path(settings.detector_model)] if settings.detector_model else [])]
        file_stats = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        options = {name: getattr(settings, name) for name, spec in SETTING_SPECS.items() if spec.stage == "detect"}
        self._is_monocular = camera_count == 1
        self._cache_key: Any = [compute_fingerprint(footage.path), file_stats, repr(options), camera_count > 1]
        self._next_save_time = time.monotonic() + _MIN_SAVE_INTERVAL_S

    def load_snapshot(self) -> TrackerSnapshot | None:
        """Return the stored snapshot, or None if it is missing or corrupt."""
        with suppress(TakeError):
            return _FORMAT.read_record(cache.get_entry_path(_CACHE_NAME, self._cache_key))
        return None

    def restore_tracker(self, tracker: PersonTracker) -> None:
        """Load the stored snapshot, if any, into `tracker`, and restart the save interval."""
        self._next_save_time = time.monotonic() + _MIN_SAVE_INTERVAL_S
        if snapshot := self.load_snapshot():
            _logger.debug("Resuming detection after %d processed frames", len(snapshot.times))
            tracker.times = snapshot.times.tolist()
            tracker.restored_transitions = snapshot.transitions
            tracker.people = [_restore_person(person) for person in snapshot.people]
            tracker.bystanders = [_restore_person(person) for person in snapshot.bystanders]

    def save_tracker(self, tracker: PersonTracker, *, finished: bool = False) -> None:
        """Store a snapshot of `tracker` if the save interval has elapsed, or if it has `finished`."""
        if (start_time := time.monotonic()) >= self._next_save_time or finished:
            people = tuple(map(_snapshot_person, tracker.people))
            bystanders = tuple(map(_snapshot_person, tracker.bystanders))
            transitions = tracker.find_transitions(use_bodies=self._is_monocular)
            with cache.prepare_entry(_CACHE_NAME, self._cache_key) as path:
                _FORMAT.write_record(path, TrackerSnapshot(np.array(tracker.times), transitions, people, bystanders))
            interval_s = max(_MIN_SAVE_INTERVAL_S, _SAVE_INTERVAL_FACTOR * (time.monotonic() - start_time))
            self._next_save_time = math.inf if finished else start_time + interval_s

    def delete_snapshot(self) -> None:
        """Delete the cache entry, if it exists."""
        cache.delete_entry(_CACHE_NAME, self._cache_key)


def _snapshot_person(person: TrackedPerson) -> PersonSnapshot:
    rows = dict(sorted(person.rows.items()))
    return PersonSnapshot(
        track=convert_rows_to_track(list(rows), rows),
        crops=np.array([(detection.presence, *astuple(detection.crop)) for detection, _ in rows.values()]),
        tracklets=tuple(map(np.array, person.tracklets)),
        mean_appearance=person.mean_appearance,
        prominence=person.prominence,
        is_tracked=person.is_tracked,
        thumbnails=tuple(person.thumbnails.values()),
        thumbnail_times=tuple(person.thumbnails),
        thumbnail_clarity=person.thumbnail_clarity if math.isfinite(person.thumbnail_clarity) else None,
        appearances=np.array([person.appearances[frame_time] for frame_time in rows]),
        detail_colors=np.array(list(person.detail_colors.values())),
        detail_times=np.array(list(person.detail_colors)),
        motion_sample_count=person.motion_evidence.sample_count,
        moving_sample_count=person.motion_evidence.moving_count,
    )


def _restore_person(snapshot: PersonSnapshot) -> TrackedPerson:
    person = TrackedPerson()
    track = snapshot.track
    assert track.world is not None and track.movement is not None  # `convert_rows_to_track` sets both
    for row, (frame_time, (presence, *crop)) in enumerate(zip(track.time.tolist(), snapshot.crops.tolist())):
        detection = Detection(
            presence,
            Crop(*crop),
            *(table[row] for table in (track.candidates, track.scores, track.confidence, track.world)),
        )
        if track.descriptors is not None:
            detection = replace(detection, descriptors=track.descriptors[row], appearance=track.appearance)
        if track.appearance_cues is not None and not np.isnan(track.appearance_cues[row]).all():
            detection = replace(detection, appearance_cues=track.appearance_cues[row])
        person.rows[frame_time] = detection, track.movement[row]
    person.tracklets = [tracklet.tolist() for tracklet in snapshot.tracklets]
    person.mean_appearance = snapshot.mean_appearance
    person.appearances = dict(zip(person.rows, snapshot.appearances))
    person.thumbnails = dict(zip(snapshot.thumbnail_times, snapshot.thumbnails))
    person.thumbnail_clarity = -math.inf if snapshot.thumbnail_clarity is None else snapshot.thumbnail_clarity
    person.detail_colors = dict(zip(snapshot.detail_times.tolist(), snapshot.detail_colors))
    person.motion_evidence = MotionEvidence(snapshot.motion_sample_count, snapshot.moving_sample_count)
    person.prominence = snapshot.prominence
    person.is_tracked = snapshot.is_tracked
    return person
