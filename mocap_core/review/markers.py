"""Converting a view's keypoints to clip markers, and edited markers to corrections. Needs NumPy alone."""

from dataclasses import dataclass

import numpy as np

from ..keypoints import KEYPOINTS, MAIN_JOINTS, get_keypoint_indices
from ..numerics.arrays import Array, Mask, compute_norms
from ..numerics.time_series import find_nearest_indices, group_flagged_indices, interpolate_linearly
from ..take import Correction, Take
from ..take.corrections import TIME_TOLERANCE_S, get_view_names, get_view_offset
from ..take.solve_state import concatenate_fits, get_max_time_step_s
from .report import get_reviewable_result

MARKER_KEYPOINTS = tuple(KEYPOINTS[index] for index in (0, *MAIN_JOINTS, *get_keypoint_indices("heel", "toe")))
_MIN_DISPLACEMENT_PX = 0.2  # for a marker to count as moved; empirical


@dataclass(frozen=True)
class MarkerTrack:
    """The markers of one keypoint, with a row for each frame of the clip."""

    pixels: Array  # (frames, 2) in the upright image
    enabled: Mask  # (frames,)


def build_marker_tracks(take: Take, view: int, person: int, times: Array) -> dict[str, tuple[MarkerTrack, Mask]]:
    """Return, for each of `MARKER_KEYPOINTS`, its markers and a mask of those that the user has moved.

    `times` (frames,) are seconds on the view's own time base. Empty if the view was not used for performer `person`.
    """
    states = get_reviewable_result(take).bases
    view_name = get_view_names(take)[view]
    fit = concatenate_fits(states, person)
    step_s = get_max_time_step_s(states)
    if (keypoints := next((keypoints for keypoints in fit.keypoints if keypoints.view == view), None)) is None:
        return {}
    fit_time = fit.time - get_view_offset(take, view)
    frames = find_nearest_indices(times, fit_time)
    is_fitted = abs(fit_time[frames] - times) <= step_s
    tracks = {}
    for joint in MARKER_KEYPOINTS:
        index = KEYPOINTS.index(joint)
        pixels = interpolate_linearly(times, fit_time, keypoints.pixels[:, index])
        enabled = keypoints.visible[frames, index] & is_fitted & np.isfinite(pixels[:, 0])
        tracks[joint] = MarkerTrack(np.nan_to_num(pixels), enabled), np.zeros(len(times), bool)
    for correction in take.corrections:
        is_in_view = (correction.view, correction.person) == (view_name, person)
        if correction.kind in ("move", "disable") and is_in_view and correction.joint in tracks:
            start_s, end_s = correction.span
            rows = slice(*np.searchsorted(times, [start_s - TIME_TOLERANCE_S, end_s + TIME_TOLERANCE_S]))
            markers, is_moved = tracks[correction.joint]
            markers.enabled[rows] = is_moved[rows] = correction.kind == "move"
            if correction.kind == "move":
                markers.pixels[rows] = correction.value
    return tracks


def find_edited_markers(original: MarkerTrack, current: MarkerTrack, times: Array) -> Mask:
    """Return (frames,) where `current` differs from `original`. Of edits with equal `times`, only the last is set."""
    is_moved = current.enabled & (compute_norms(current.pixels - original.pixels) > _MIN_DISPLACEMENT_PX)
    is_edited = (current.enabled != original.enabled) | is_moved
    rows = np.flatnonzero(is_edited)
    is_edited[rows[:-1][np.diff(times[rows]) == 0]] = False
    return is_edited


def convert_edits_to_corrections(
    original: MarkerTrack,
    current: MarkerTrack,
    times: Array,
    view: str,
    person: int,
    joint: str,
    *,
    frame_times: Array | None = None,
) -> list[Correction]:
    """Return a "disable" for each run of newly disabled markers, and a "move" for each moved or enabled one.

    `times` (frames,) are seconds on the view's own time base. They repeat where the clip repeats an image.
    `frame_times` (frames,) are the times at which the scene shows each row, under which the corrections are listed.
    """
    is_edited = find_edited_markers(original, current, times)
    times_s = times.tolist()
    offsets_s = (np.zeros(len(times)) if frame_times is None else frame_times - times).tolist()
    image_indices = np.cumsum(np.diff(times, prepend=times[0]) > 0).astype(float)
    disables = [
        Correction(
            "disable", view, person, joint, (times_s[rows[0]], times_s[rows[-1]]), display_offset_s=offsets_s[rows[0]]
        )
        for rows in group_flagged_indices(image_indices, is_edited & ~current.enabled, 1)
    ]
    moves = [
        Correction(
            "move",
            view,
            person,
            joint,
            (times_s[row], times_s[row]),
            tuple(current.pixels[row].tolist()),
            display_offset_s=offsets_s[row],
        )
        for row in np.flatnonzero(is_edited & current.enabled)
    ]
    return disables + moves
