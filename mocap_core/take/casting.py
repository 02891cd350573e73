"""Assigning the tracked people to performers. Needs NumPy alone.

People are numbered from 1, in the order of `Result.found`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import SettingsError
from .records import Correction, PerformerAssignment, PersonSummary, Take, Track, View
from .solve_warnings import SolveWarning, WarningCode, create_warning

PersonTracks = tuple[Track | None, ...]  # one person's track in each view
MAX_PERFORMERS = 8
# The thresholds are empirical.
_MIN_LISTED_FRACTION = 0.2  # of the clip, for a warning about a person who is not captured
_MAX_LISTED_PEOPLE = 8
_MIN_KEYPOINT_COUNT = 6  # confident keypoints in a usable frame
_MIN_FRAME_COUNT = 5


def build_assignment(
    previous: PerformerAssignment, cast: Sequence[int | Sequence[int]] | None, swaps: Sequence[Sequence[float]] | None
) -> PerformerAssignment:
    """Validate the API's `cast` and `swaps`. An argument that is None keeps its value from `previous`."""
    roles = previous.roles if cast is None else tuple(tuple(np.ravel(role).tolist()) for role in cast)
    numbers = [number for role in roles for number in role]
    if invalid := [number for number in numbers if not isinstance(number, int)]:
        raise SettingsError(f"People are cast by their numbers, such as 1 or 2, not by {invalid[0]!r}.")
    if len(set(numbers)) < len(numbers) or not all(roles):
        raise SettingsError("Each person can be cast only once, and each performer needs a person.")
    if len(roles) > MAX_PERFORMERS:
        raise SettingsError(f"Cast at most {MAX_PERFORMERS} performers, not {len(roles)}.")
    if swaps is None:
        return PerformerAssignment(roles, previous.swaps)
    if any(len(swap) != 3 or swap[0] % 1 or swap[1] % 1 or swap[0] == swap[1] or not swap[2] >= 0 for swap in swaps):
        raise SettingsError("A swap needs two different people's numbers, and its start time in seconds.")
    return PerformerAssignment(roles, tuple((int(first), int(second), float(time)) for first, second, time in swaps))


def resolve_roles(take: Take, person_count: int) -> tuple[tuple[int, ...], ...]:
    """Return each performer's person numbers: those of `take.casting`, or by default the first people, one each."""
    groups = (*take.casting.roles, *(swap[:2] for swap in take.casting.swaps))
    numbers = [number for group in groups for number in group]
    if invalid := [number for number in numbers if not 1 <= number <= person_count]:
        raise SettingsError(
            f"There is no person {invalid[0]}: this take has {person_count}. Change the cast or the swaps."
        )
    return take.casting.roles or tuple((index + 1,) for index in range(min(person_count, take.settings.people)))


def apply_assignment(take: Take, assignment: PerformerAssignment) -> Take:
    """Return `take` with `assignment`, and each correction reassigned to the performer who now has its person.

    A correction of a person who is no longer captured is kept, with the negated person number as its `person`.
    """
    default_roles = [(index + 1,) for index in range(take.settings.people)]
    previous_roles = take.casting.roles or default_roles
    performers = {number: index for index, role in enumerate(assignment.roles or default_roles) for number in role}

    def reassign_correction(correction: Correction) -> Correction:
        if correction.person >= len(previous_roles):
            return correction
        numbers = (-correction.person,) if correction.person < 0 else previous_roles[correction.person]
        person = next((performers[number] for number in numbers if number in performers), -numbers[0])
        return replace(correction, person=person)

    return replace(take, casting=assignment, corrections=tuple(map(reassign_correction, take.corrections)))


def apply_identity_swaps(people: Sequence[PersonTracks], swaps: Sequence[tuple[int, int, float]]) -> list[PersonTracks]:
    """Exchange the detections of two people from a time onward, for each of `PerformerAssignment.swaps`."""
    people = list(people)
    for first, second, time in sorted(swaps, key=lambda swap: swap[2]):
        pair = people[first - 1], people[second - 1]
        people[first - 1], people[second - 1] = (
            tuple(
                _merge_segments([(before, -math.inf, time), (after, time, math.inf)]) for before, after in zip(*order)
            )
            for order in (pair, pair[::-1])
        )
    return people


def merge_people(people: Sequence[PersonTracks], role: Sequence[int]) -> PersonTracks:
    """Merge the tracks of the people numbered in `role`. In a frame with several of them, the first is used."""
    if len(role) == 1:
        return people[role[0] - 1]
    tracks_by_view = zip(*(people[number - 1] for number in role))
    return tuple(_merge_segments([(track, -math.inf, math.inf) for track in tracks]) for tracks in tracks_by_view)


def unify_frame_arrays(tracks: Sequence[Track]) -> list[Track]:
    """Return `tracks` with the same `frame_arrays`. An optional array that only some have is NaN in the others."""
    templates = {name: array for track in tracks for name, array in track.frame_arrays.items()}

    def add_missing_arrays(track: Track) -> Track:
        missing: dict[str, Any] = {
            name: np.full((len(track.time), *template.shape[1:]), np.nan, template.dtype)
            for name, template in templates.items()
            if getattr(track, name) is None
        }
        return replace(track, **missing) if missing else track

    return [add_missing_arrays(track) for track in tracks]


def _merge_segments(segments: Sequence[tuple[Track | None, float, float]]) -> Track | None:
    """Each segment is a track and a half-open time interval. None if no segment has a detection."""
    tracks = iter(unify_frame_arrays([track for track, _, _ in segments if track]))
    selections = [(next(tracks), (track.time >= start) & (track.time < end)) for track, start, end in segments if track]
    if not any(track.confidence[rows].any() for track, rows in selections):
        return None
    arrays: dict[str, Any] = {
        name: np.concatenate([track.frame_arrays[name][rows] for track, rows in selections])
        for name in selections[0][0].frame_arrays
    }
    order = np.lexsort((~arrays["confidence"].any(1), arrays["time"]))
    order = order[np.diff(arrays["time"][order], prepend=-np.inf) > 0]
    return replace(selections[0][0], **{name: array[order] for name, array in arrays.items()})


def find_fallback_tracks(track: Track, tracks: Sequence[Track]) -> list[Track]:
    """Return those of `tracks` that share no frame with `track`, and so may be the same person in another shot."""
    times = track.time[track.confidence.any(1)]
    return [other for other in tracks if not np.isin(other.time[other.confidence.any(1)], times).any()]


def has_enough_detections(tracks: PersonTracks) -> bool:
    """Whether any view has enough frames with enough confident keypoints to solve this person."""
    return any(
        ((track.confidence > 0.5).sum(1) >= _MIN_KEYPOINT_COUNT).sum() >= _MIN_FRAME_COUNT for track in tracks if track
    )


def summarize_person(take: Take, tracks: PersonTracks, performer: int | None) -> PersonSummary:
    """`tracks` are on the first view's time base. `performer` is the index of the person's motion, if captured."""
    detections = [(view, track, track.confidence.any(1)) for view, track in zip(take.views, tracks) if track]
    detections = [(view, track, detected) for view, track, detected in detections if detected.any()]
    if not detections:
        return PersonSummary(None, (0.0, 0.0), 0.0, "", performer)
    times = np.unique(np.concatenate([track.time[detected] for _, track, detected in detections]))
    start, end = take.views[0].span
    duration_s = np.diff(times).clip(max=0.25).sum()
    thumbnails = [track.portrait for _, track, _ in detections if track.portrait]
    view, track, detected = detections[0]
    region = ""
    if view.size:
        relative_x = np.nanmean(track.candidates[detected.argmax(), :, 0, 0]) / view.size[0]
        region = ("on the left", "in the middle", "on the right")[int(np.clip(3 * relative_x, 0, 2))]
    return PersonSummary(
        portrait=max(thumbnails, key=lambda thumbnail: thumbnail.clarity, default=None),
        span=(max(start, float(times[0])), min(end, float(times[-1]))),
        share=min(float(duration_s) / max(end - start, 1e-6), 1.0),
        place=f"{region} of {view.name}" if region and len(take.views) > 1 else region,
        performer=performer,
    )


def find_people_warnings(take: Take, people: Sequence[PersonSummary]) -> list[SolveWarning]:
    """Report too few or additional people, and list the people if there are several."""
    warnings = []
    count = len({person.performer for person in people} - {None})
    if not take.casting.roles:
        if count < take.settings.people:
            warnings.append(
                create_warning(
                    WarningCode.TOO_FEW_PEOPLE, captured_count=count, requested_count=int(take.settings.people)
                )
            )
        if len(people) > count or any(_has_additional_people(view, count) for view in take.views):
            warnings.append(create_warning(WarningCode.OTHER_PEOPLE, captured_count=count))
    if len(people) > 1:
        warnings += [
            create_warning(
                WarningCode.PERSON_FOUND,
                performer=person.performer,
                number=number,
                start_s=person.span[0],
                end_s=person.span[1],
                location=person.place,
            )
            for number, person in enumerate(people[:_MAX_LISTED_PEOPLE], 1)
            if person.performer is not None or person.share > _MIN_LISTED_FRACTION or take.settings.people > 1
        ]
    return warnings


def _has_additional_people(view: View, performer_count: int) -> bool:
    times = np.concatenate([[], *(track.time[track.confidence.any(1)] for track in view.tracks)])
    person_counts = np.unique(times, return_counts=True)[1]
    return bool(view.bystanders or (person_counts > performer_count).sum() >= _MIN_FRAME_COUNT)
