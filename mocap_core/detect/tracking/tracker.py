"""Track management: which people to track in each frame, and when and where to search for others."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from heapq import nlargest
from itertools import cycle, islice

import numpy as np

from ...footage.cuts import CutDetector, merge_intervals
from ...footage.dissolves import Interval
from ...footage.motion_mask import create_gray_thumbnail, has_motion, sample_motion_mask
from ...keypoints import KEYPOINTS
from ...numerics.arrays import Image
from ...take import Thumbnail, Track
from ..crop import Crop
from ..protocol import Detection, Detector
from .backward_tracking import FrameHistory, track_backward
from .discontinuities import find_body_jumps
from .identity import MAX_APPEARANCE_DISTANCE, assign_identities
from .refinement import CropSearch, is_aligned
from .reidentification import link_across_shots, separate_lookalikes
from .search import (
    MAX_CROP_MISALIGNMENT,
    MapFunction,
    build_search_windows,
    compute_quality,
    detect_iteratively,
    find_people,
    is_confident,
    is_same_body,
)
from .tracked_person import STATIC_WEIGHT, TrackedPerson, compute_appearance

_MAX_TRACK_COUNT = 16
_GOLDEN_ANGLE_RAD = 2.4  # its multiples cover the circle evenly
# The remaining values are empirical.
_IDLE_SEARCH_INTERVAL_S = 1.0  # while all targets are tracked, or the image is static
_ACTIVE_SEARCH_INTERVAL_S = 0.1  # while a target is missing
_FULL_SEARCH_PERIOD = 4  # searches: only one in this many verifies people who are too small to become targets
_EXHAUSTIVE_SEARCH_INTERVAL_S = 2.0  # the minimum between two searches of all windows
_REACQUISITION_TIMEOUT_S = 0.7  # a detection this soon after a loss, and near it, is probably the same person
_EMPTY_CROP_TIMEOUT_S = 0.45  # a crop without a person is not verified again for this long
_MIN_TRACKING_QUALITY = 0.3  # below this a tracked person is lost
_MIN_BYSTANDER_QUALITY = 0.62  # for a single detection to be reported as a bystander
_MIN_BYSTANDER_DISTANCE = 0.25  # crop sizes: a closer detection may duplicate a tracked person
_MOTION_MASK_RADIUS = 0.02  # crop sizes around a keypoint within which the motion mask is sampled
_STATIC_SEARCH_INTERVAL_S = 0.3  # while a target is static, and something else in the image moves
_LOCAL_SEARCH_TIMEOUT_S = 3.0  # after a loss, the search includes a window around the last position for this long
_LOCAL_WINDOW_SIZE = 2.5  # crop sizes
# Tuned on renders of flips and floor work.
_MAX_RELIABLE_LOSS = 0.12  # of quality below the expected one; after a larger loss, the frames are tracked backward
_ANCHOR_DETECTION_COUNT = 3  # of a tracklet before it is tracked backward, which needs a velocity
# A token bucket of inference requests bounds the cost of crop searches in footage that is difficult throughout.
_SEARCH_BUDGET = 200.0
_SEARCH_BUDGET_PER_FRAME = 0.25


class PersonTracker:
    """Tracks the `target_count` most prominent people, and one candidate who may become more prominent than they."""

    def __init__(
        self,
        detector: Detector,
        image_size: tuple[int, int],
        frame_duration_s: float,
        target_count: int,
        map_function: MapFunction,
    ) -> None:
        self._detector = detector
        self._image_size = image_size
        self._frame_duration_s = frame_duration_s
        self._target_count = target_count
        self._map_function = map_function
        self._windows = build_search_windows(image_size)
        self._window_cycle = cycle(self._windows[1:])
        self.people: list[TrackedPerson] = []
        self.bystanders: list[TrackedPerson] = []  # detected once, and not tracked
        self.times: list[float] = []  # of the processed frames, in seconds
        self.history = FrameHistory(image_size)  # the caller adds the frames
        self.cut_detector = CutDetector()
        self.restored_transitions: tuple[Interval, ...] = ()  # from a checkpoint
        self._last_search_time = -math.inf
        self._last_exhaustive_search_time = -math.inf
        self._last_motion_time = -math.inf
        self._possible_cut_time = -math.inf
        self._search_count = 0
        self._search_budget = _SEARCH_BUDGET
        self._empty_crops: list[tuple[float, Crop]] = []
        self._gray_frames: list[Image] = []  # the last two, downscaled
        self._last_searched_frame: Image | None = None

    @property
    def tracked_people(self) -> list[TrackedPerson]:
        """The people who are tracked in the latest frame."""
        return [person for person in self.people if person.is_tracked]

    @property
    def tracked_targets(self) -> list[TrackedPerson]:
        """At most `target_count` of `tracked_people`, by descending priority."""
        return self._select_targets(self.tracked_people)

    def process_frame(self, time: float, image: Image, prefetched: list[tuple[TrackedPerson, Crop, Detection]]) -> None:
        """Update the tracks with the next frame. `prefetched` has the detections made on its predicted crops."""
        self.times.append(time)
        self._search_budget = min(self._search_budget + _SEARCH_BUDGET_PER_FRAME, _SEARCH_BUDGET)
        self._gray_frames = [*self._gray_frames[-1:], create_gray_thumbnail(image)]
        if self.cut_detector.add_frame(time, self._gray_frames[-1]):
            self._last_search_time = -math.inf  # forces a search: the previous crops may now cover other people
            self._possible_cut_time = time
            for person in self.people:
                person.thumbnail_clarity = -math.inf
        results = {person: (crop, detection) for person, crop, detection in prefetched}
        previously_tracked = self.tracked_people
        detections = {
            person: self._verify_detection(person, time, image, *results.get(person, (None, None)))
            for person in previously_tracked
        }
        assignments = assign_identities(
            time, image, {person: detection for person, detection in detections.items() if detection}, self.people
        )
        for person in previously_tracked:
            person.is_tracked = person in assignments
        for person, detection in assignments.items():
            self._record_detection(person, time, image, detection)
        has_lost_track = len(assignments) < len(previously_tracked)
        if has_lost_track or time - self._last_search_time >= self._update_search_interval(time) - 1e-3:
            self._search_frame(time, image, has_lost_track)
        for person in self.tracked_targets:
            self._repair_recent_frames(person)

    def find_transitions(self, use_bodies: bool = False) -> tuple[Interval, ...]:
        """Return the shot transitions so far. With `use_bodies`, the targets' pose discontinuities are evidence too."""
        targets = self._select_targets(self.people) if use_bodies else []
        jumps = [jump for person in targets for jump in find_body_jumps(person.build_track(self.times))]
        return merge_intervals([*self.restored_transitions, *self.cut_detector.find_transitions(jumps)])

    def build_tracks(self, transitions: Sequence[Interval] = ()) -> tuple[Track, ...]:
        """Return one track per identity, by descending priority, without the detections inside `transitions`."""
        people = [identity for person in self.people for identity in separate_lookalikes(person)]
        people = sorted(link_across_shots(people, transitions), key=lambda person: -person.priority)
        return tuple(person.build_track(self.times) for person in people[:_MAX_TRACK_COUNT])

    def get_bystander_thumbnails(self) -> tuple[Thumbnail, ...]:
        """Return a thumbnail of each person who was detected but not tracked."""
        return tuple(person.thumbnail for person in self.bystanders if person.thumbnail)

    def _select_targets(self, people: Iterable[TrackedPerson]) -> list[TrackedPerson]:
        """Return the `target_count` of `people` with the highest priority."""
        return sorted(people, key=lambda person: -person.priority)[: self._target_count]

    def _verify_detection(
        self, person: TrackedPerson, time: float, image: Image, crop: Crop | None, detection: Detection | None
    ) -> Detection | None:
        """Return the prefetched `detection` if it is good, or else search other crops. None: `person` is lost."""
        if not (
            crop and detection and is_aligned(crop, detection) and compute_quality(detection) >= person.expected_quality
        ):
            prefetched = (crop, detection) if crop and detection else None
            detection = self._search_crops(person, image, person.predict_crop(time), prefetched)
        if compute_quality(detection) < person.expected_quality - _MAX_RELIABLE_LOSS:
            person.needs_backward_pass = True
        return detection if detection.is_present and compute_quality(detection) > _MIN_TRACKING_QUALITY else None

    def _search_crops(
        self, person: TrackedPerson, image: Image, predicted: Crop, prefetched: tuple[Crop, Detection] | None = None
    ) -> Detection:
        """Return the best detection of `person` near `predicted`. Without a budget, the crop is only realigned."""
        search = CropSearch(self._detector, image, predicted, self._map_function)
        if prefetched:
            search.add_result(*prefetched)
        detection = search.find_detection(person.expected_quality if self._search_budget > 0 else 0)
        if self._search_budget > 0:
            self._search_budget -= search.inference_count
        return detection

    def _repair_recent_frames(self, person: TrackedPerson) -> None:
        """Track `person` backward within the shot, once they are detected well again after a loss or a poor pose."""
        if (
            person.needs_backward_pass
            and len(person.tracklets[-1]) >= _ANCHOR_DETECTION_COUNT
            and compute_quality(person.last_detection) >= person.expected_quality
        ):
            person.needs_backward_pass = False
            frames = self.history.select_frames(self._possible_cut_time, person.last_time)
            others = [other for other in self.people if other is not person]
            track_backward(person, frames, partial(self._search_crops, person), others)

    def _record_detection(self, person: TrackedPerson, time: float, image: Image, detection: Detection) -> None:
        self._observe_motion(person, time, image, detection)
        motion_mask = np.full(len(KEYPOINTS), np.nan)
        if len(self._gray_frames) == 2:
            previous, current = self._gray_frames
            width = self._image_size[0]
            motion_mask = sample_motion_mask(
                previous, current, detection.points / width, _MOTION_MASK_RADIUS * detection.crop.size_px / width
            )
        person.add_detection(time, detection, image, motion_mask)
        elapsed_s = time - self.times[-2] if self.times[1:] else self._frame_duration_s
        person.prominence += self._compute_salience(detection) * elapsed_s

    def _observe_motion(self, person: TrackedPerson, time: float, image: Image, detection: Detection) -> None:
        others = [other for other in self.tracked_people if other is not person and not other.motion_evidence.is_static]
        person.motion_evidence.add_detection(time, image, detection, [other.last_detection for other in others])

    def _compute_moving_salience(self, person: TrackedPerson, detection: Detection | None = None) -> float:
        """Return the salience of `detection`, by default the last one of `person`. It is near 0 if they are static."""
        salience = self._compute_salience(detection or person.last_detection)
        return salience * (STATIC_WEIGHT if person.motion_evidence.is_static else 1)

    def _compute_salience(self, detection: Detection) -> float:
        """Return the product of relative size, horizontal centrality and quality, all of which mark a performer."""
        center_offset = abs(detection.crop.x / self._image_size[0] - 0.5)
        relative_size = min(detection.crop.size_px / max(self._image_size), 1.5)
        return relative_size * max(1 - center_offset, 0.3) * compute_quality(detection)

    def _update_search_interval(self, time: float) -> float:
        """Return the seconds between searches. While others are tracked, it grows with a target's time missing."""
        if len(tracked := self.tracked_people) >= self._target_count:
            is_beside_motion = (
                self._count_moving_people() < self._target_count
                and self._last_searched_frame is not None
                and has_motion(self._last_searched_frame, self._gray_frames[-1])
            )
            return _STATIC_SEARCH_INTERVAL_S if is_beside_motion else _IDLE_SEARCH_INTERVAL_S
        if tracked:
            loss_time = max([self.times[0], *(person.last_time for person in self.people if not person.is_tracked)])
            return float(np.clip(0.1 * (time - loss_time), _ACTIVE_SEARCH_INTERVAL_S, _IDLE_SEARCH_INTERVAL_S / 2))
        # Searches cycle through the windows, so a static image counts as empty only after several seconds of them.
        if self._last_searched_frame is None or has_motion(self._last_searched_frame, self._gray_frames[-1]):
            self._last_motion_time = time
        is_active = time - self._last_motion_time < _EXHAUSTIVE_SEARCH_INTERVAL_S
        return _ACTIVE_SEARCH_INTERVAL_S if is_active else _IDLE_SEARCH_INTERVAL_S

    def _count_moving_people(self) -> int:
        """Return the number of tracked people who are not known to be static."""
        return sum(not person.motion_evidence.is_static for person in self.tracked_people)

    def _search_frame(self, time: float, image: Image, has_lost_track: bool) -> None:
        """Search for untracked people, associate them with identities, and select whom to track from now on."""
        self._last_search_time = time
        self._last_searched_frame = self._gray_frames[-1]
        self._empty_crops = [
            (crop_time, crop) for crop_time, crop in self._empty_crops if time - crop_time < _EMPTY_CROP_TIMEOUT_S
        ]
        known = [person.last_detection for person in self.tracked_people]
        self._search_count += 1
        is_full_search = bool(known) and self._search_count % _FULL_SEARCH_PERIOD == 2
        min_size_px = 0 if is_full_search else self._compute_min_candidate_size(image)

        def search_windows(windows: list[Crop], known: list[Detection]) -> list[Detection]:
            def is_eligible(crop: Crop) -> bool:
                is_occupied = len(known) >= self._target_count and any(
                    crop.compute_distance(body.crop) < MAX_CROP_MISALIGNMENT for body in known
                )
                is_empty = any(
                    crop.compute_misalignment(other) < MAX_CROP_MISALIGNMENT for _, other in self._empty_crops
                )
                return crop.size_px >= min_size_px and not is_occupied and not is_empty

            people, empty_crops = find_people(self._detector, image, windows, known, is_eligible, self._map_function)
            self._empty_crops += [(time, crop) for crop in empty_crops]
            return people

        # A periodic search adds the next smaller or rotated windows, round-robin, so that all are covered in time.
        upright_windows = [
            window for window in self._windows if not window.angle and window.size_px > max(self._image_size) / 2
        ]
        cycled_windows = islice(self._window_cycle, 1 if self._count_moving_people() else 2)
        windows = upright_windows if is_full_search else [self._windows[0], *cycled_windows]
        detections = search_windows([*windows, *self._build_local_windows(time)], known)
        for person in self.people:
            if not person.is_tracked and time - person.last_time < _REACQUISITION_TIMEOUT_S:
                detections += self._reacquire_person(person, image, known + detections)
        is_initial_search = len(self.times) == 1 and len(detections) < self._target_count
        if is_initial_search or (
            has_lost_track
            and not known + detections
            and time - self._last_exhaustive_search_time >= _EXHAUSTIVE_SEARCH_INTERVAL_S
        ):
            self._last_exhaustive_search_time = time
            detections += search_windows(self._windows[1:], detections)
        for detection in sorted(detections, key=self._compute_salience, reverse=True):
            self._associate_detection(time, image, detection)
        tracked = self.tracked_people
        targets = self._select_targets(tracked)
        # A static person may be a performer who waits, and remains a candidate for some seconds.
        waiting = [person for person in tracked if not person.motion_evidence.is_confirmed_static]
        contenders = [
            *nlargest(self._target_count, tracked, key=self._compute_moving_salience),
            *nlargest(self._target_count, waiting, key=lambda person: self._compute_salience(person.last_detection)),
        ]
        candidate = next((person for person in contenders if person not in targets), None)
        for person in tracked:
            person.is_tracked = person in targets or person is candidate

    def _build_local_windows(self, time: float) -> list[Crop]:
        """Return an upright window around each recently lost target who is too small for the full-image window."""
        crops = [
            person.predict_crop(time)
            for person in self._select_targets(self.people)
            if not person.is_tracked and time - person.last_time < _LOCAL_SEARCH_TIMEOUT_S
        ]
        windows = [Crop(crop.x, crop.y, _LOCAL_WINDOW_SIZE * crop.size_px) for crop in crops]
        return [window for window in windows if window.size_px < max(self._image_size)]

    def _compute_min_candidate_size(self, image: Image) -> float:
        """Return the smallest crop, in pixels, that is worth the cost of verification.

        It is 0 unless all targets are tracked and match their appearance: then a smaller person cannot displace them.
        """
        targets = self._select_targets(self.people)
        if len(targets) == self._target_count and all(
            person.is_tracked
            and person.compute_appearance_distance(compute_appearance(image, person.last_detection))
            < MAX_APPEARANCE_DISTANCE / 2
            for person in targets
        ):
            min_salience = min(map(self._compute_moving_salience, targets))
            return 0.8 * min_salience * max(self._image_size)
        return 0

    def _reacquire_person(self, person: TrackedPerson, image: Image, known: list[Detection]) -> list[Detection]:
        """Return at most one detection from the last crop of `person`, or from a rotation that varies by call.

        The person may have rotated since, and the person detector proposes no crop without a visible face.
        """
        crop = person.last_detection.crop
        crops = [crop]
        if not known and person in self._select_targets(self.people):
            predicted = person.predict_crop(self.times[-1])
            crops.append(replace(predicted, angle=predicted.angle + self._search_count * _GOLDEN_ANGLE_RAD))
        detections = self._map_function(partial(detect_iteratively, self._detector, image), crops)
        detection = max(detections, key=compute_quality)
        is_new = is_confident(detection) and not any(is_same_body(detection, other) for other in known)
        return [detection] if is_new else []

    def _associate_detection(self, time: float, image: Image, detection: Detection) -> None:
        """Assign `detection` to a known or new identity, and track it if it ranks among the targets."""
        appearance = compute_appearance(image, detection)

        def compute_cost(person: TrackedPerson) -> float:
            distance = person.compute_appearance_distance(appearance)
            if person.is_tracked:  # eligible only if their crop has drifted onto a person who matches them less well
                current_distance = person.compute_appearance_distance(compute_appearance(image, person.last_detection))
                return distance if distance < current_distance - MAX_APPEARANCE_DISTANCE / 2 else math.inf
            is_near = (
                time - person.last_time < _REACQUISITION_TIMEOUT_S
                and detection.crop.compute_distance(person.last_detection.crop) < 0.5
            )
            return distance / 3 if is_near else distance

        # A bystander of an earlier shot keeps that detection, which proves that they are not the performer.
        earlier_bystanders = [other for other in self.bystanders if other.last_time < self._possible_cut_time]
        person = min(self.people + earlier_bystanders, key=compute_cost, default=None)
        if person is None or compute_cost(person) > MAX_APPEARANCE_DISTANCE:
            person = TrackedPerson()
        elif not person.is_tracked:
            self._observe_motion(person, time, image, detection)
        others = [other for other in self.tracked_people if other is not person]
        prominence_rank = sum(other.priority >= person.priority for other in others)
        salience = self._compute_moving_salience(person, detection)
        salience_rank = sum(self._compute_moving_salience(other) >= salience for other in others)
        if min(prominence_rank, salience_rank) < self._target_count:
            if person not in self.people:
                self.people.append(person)
                self.bystanders = [
                    other
                    for other in self.bystanders
                    if other is not person and other.compute_appearance_distance(appearance) > MAX_APPEARANCE_DISTANCE
                ]
            self._record_detection(person, time, image, detection)
        elif (
            not person.rows
            and compute_quality(detection) > _MIN_BYSTANDER_QUALITY
            and all(
                detection.crop.compute_distance(other.last_detection.crop) > _MIN_BYSTANDER_DISTANCE for other in others
            )
            and len(self.bystanders) < _MAX_TRACK_COUNT
            and all(
                other.compute_appearance_distance(appearance) > MAX_APPEARANCE_DISTANCE for other in self.bystanders
            )
        ):
            self._record_detection(person, time, image, detection)
            person.is_tracked = False
            self.bystanders.append(person)
