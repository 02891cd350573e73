"""Linking people across shots, and separating them across absences, by appearance: positions say nothing there.

It runs after tracking, when the transitions are known, and compares medians over whole shots. The medians are robust
to a crop that covers another person after a cut, and to the blended colors of a dissolve.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...footage.dissolves import Interval
from ...numerics.arrays import Array, compute_norms
from .detail_colors import compute_detail_distances, compute_detail_ranges
from .tracked_person import MIN_ABSENCE_S, TrackedPerson

# In the Lab units of `compute_appearance`. Tuned on the multi-camera clips of the benchmark suites.
_MAX_DISTANCE = 18.0
_SAME_TRACK_BONUS = 3.0  # breaks ties between people in similar clothes
_RELIABLE_ROW_COUNT = 15  # a tracklet with fewer detections has less weight
# Tuned on a real clip of six people who enter in turn, and on renders of single people, who differ by up to 12.
_MAX_DETAIL_DISTANCE = 15.0
_DETAIL_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.5])  # shoes are small, so their samples often hit the floor


@dataclass(frozen=True)
class _ShotTracklet:
    """One tracked person's detections in one shot."""

    person: TrackedPerson
    times: list[float]
    appearance: Array  # (patches, 3) the median over `times`


def separate_lookalikes(person: TrackedPerson) -> list[TrackedPerson]:
    """Split `person` at their absences into the people who share the clothes, but not the hair, sleeves or shoes."""
    times = np.array(sorted(person.rows))
    visits = [visit.tolist() for visit in np.split(times, np.flatnonzero(np.diff(times) > MIN_ABSENCE_S) + 1)]
    if len(visits) == 1:
        return [person]
    identities: list[tuple[Array, list[float]]] = []  # the detail ranges of the longest visit, and all times
    for visit in sorted(visits, key=len, reverse=True):
        ranges = compute_detail_ranges([person.detail_colors[time] for time in visit if time in person.detail_colors])
        distances = [
            compute_norms(_DETAIL_WEIGHTS * compute_detail_distances(ranges, other)) for other, _ in identities
        ]
        if distances and min(distances) <= _MAX_DETAIL_DISTANCE:
            identities[int(np.argmin(distances))][1].extend(visit)
        else:
            identities.append((ranges, visit))
    return [_extract_person(person, sorted(times)) for _, times in identities] if identities[1:] else [person]


def _extract_person(source: TrackedPerson, times: list[float]) -> TrackedPerson:
    """Return a person with the detections of `source` at `times`, which include whole tracklets."""
    person = TrackedPerson()
    person.rows = {time: source.rows[time] for time in times}
    person.appearances = {time: source.appearances[time] for time in times}
    person.tracklets = [tracklet for tracklet in source.tracklets if tracklet and tracklet[0] in person.rows]
    person.thumbnails = {time: thumbnail for time, thumbnail in source.thumbnails.items() if time in person.rows}
    person.prominence = source.prominence * len(times) / len(source.rows)
    person.motion_evidence = source.motion_evidence
    return person


def link_across_shots(people: Sequence[TrackedPerson], transitions: Sequence[Interval]) -> list[TrackedPerson]:
    """Regroup `people` into one per identity over all shots, and drop the detections inside `transitions`."""
    if not transitions:
        return list(people)
    edges = [-math.inf, *(time for transition in transitions for time in transition), math.inf]
    row_times = [sorted(person.rows) for person in people]
    identities: list[list[_ShotTracklet]] = []
    for start, end in zip(edges[::2], edges[1::2]):
        tracklets = [
            _ShotTracklet(person, times, _compute_median([person.appearances[time] for time in times]))
            for person, all_times in zip(people, row_times)
            if (times := all_times[bisect_left(all_times, start) : bisect_left(all_times, end)])
        ]
        gains = np.array([_compute_gains(identity, tracklets) for identity in identities])
        gains = gains.reshape(len(identities), len(tracklets))
        matches = {column: row for row, column in zip(*linear_sum_assignment(gains, maximize=True))}
        for column, tracklet in enumerate(tracklets):
            if column in matches and gains[matches[column], column] > 0:
                identities[matches[column]].append(tracklet)
            else:
                identities.append([tracklet])
    return [_merge_tracklets(identity) for identity in identities]


def _compute_median(appearances: Sequence[Array]) -> Array:
    """Return the median (patches, 3), ignoring NaN. It is NaN for a patch that is never visible."""
    return np.asarray(np.ma.median(np.ma.masked_invalid(appearances), axis=0).filled(np.nan))


def _compute_gains(identity: Sequence[_ShotTracklet], tracklets: Sequence[_ShotTracklet]) -> list[float]:
    """Return the assignment gain of appending each of `tracklets` to `identity`; 0 if they do not match."""
    reference = max(identity, key=lambda tracklet: len(tracklet.times))
    gains = []
    for tracklet in tracklets:
        distances = compute_norms(tracklet.appearance - reference.appearance)
        distance = float(np.nanmean(distances)) if np.isfinite(distances).any() else _MAX_DISTANCE
        bonus = _SAME_TRACK_BONUS if tracklet.person is identity[-1].person else 0.0
        weight = min(len(tracklet.times), len(reference.times), _RELIABLE_ROW_COUNT)
        gains.append(max(_MAX_DISTANCE + bonus - distance, 0) * math.sqrt(weight))
    return gains


def _merge_tracklets(tracklets: Sequence[_ShotTracklet]) -> TrackedPerson:
    merged = TrackedPerson()
    for tracklet in tracklets:
        source = tracklet.person
        times = set(tracklet.times)
        first, last = tracklet.times[0], tracklet.times[-1]
        merged.rows |= {time: source.rows[time] for time in tracklet.times}
        merged.tracklets += filter(
            None, (run[bisect_left(run, first) : bisect_right(run, last)] for run in source.tracklets)
        )
        merged.thumbnails |= {time: thumbnail for time, thumbnail in source.thumbnails.items() if time in times}
        merged.prominence += source.prominence * len(times) / len(source.rows)
        merged.motion_evidence.sample_count += source.motion_evidence.sample_count
        merged.motion_evidence.moving_count += source.motion_evidence.moving_count
    return merged
