"""Solves footage that has cuts shot by shot, so that a cut is not fitted as motion."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from ..errors import NobodyFoundError
from ..numerics.arrays import Array, Indices, Mask
from ..numerics.time_series import find_nearest_indices
from ..progress import Progress, scale_progress
from ..skeleton.humanoid import Skeleton
from ..skeleton.motion import Motion
from ..take import BackgroundTracks, LineSegments, Result, SolveWarning, Take, Track, View, WarningCode, create_warning

_Record = TypeVar("_Record", Track, BackgroundTracks, LineSegments, Motion)


@dataclass(frozen=True, eq=False)
class ShotPerformer:
    """One performer's input to the solve of a single-camera shot."""

    index: int  # in `Result.motions` of the whole take
    track: Track
    skeleton: Skeleton | None = None  # bone lengths to keep; None: estimate them


SolveFunction = Callable[[Take, Progress], Result]
# The result's motions, cast and `SolveState.person` are in the order of the performers that were passed.
ShotSolveFunction = Callable[[Take, Sequence[ShotPerformer], Progress], Result]


@dataclass(frozen=True)
class _Shot:
    """The interval between two cuts."""

    frames: Indices  # of the whole take's motion
    solved_frames: Indices  # excludes leading and trailing frames without detections, as in a dissolve
    view: View  # spans `solved_frames`
    performers: tuple[ShotPerformer, ...]  # those who are visible in it


@dataclass(frozen=True)
class _SolvedShot:
    first_frame: int  # of the shot, which may precede the solved `frames`
    frames: Indices
    performer_indices: tuple[int, ...]  # for each of the result's motions
    result: Result


def solve_main_shots(take: Take, solve: SolveFunction, progress: Progress) -> Result:
    """Solve several views, each reduced to the shot that shows most of its main performer.

    `solve` receives each view that has no cut as the same object.
    """
    # After a cut, a view is no longer synchronized with the others, or is from a different camera.
    views = list(take.views)
    warnings = []
    for index, view in enumerate(views):
        if _get_cut_times(view):
            start_s, end_s = max(
                _get_shot_spans(view), key=lambda span: _count_main_detections(_slice_view(view, *span))
            )
            views[index] = _slice_view(view, start_s, end_s)
            warnings.append(
                create_warning(
                    WarningCode.SHOT_SELECTED,
                    view=view.name,
                    cuts_s=tuple(_get_cut_times(view)),
                    start_s=max(start_s, view.span[0]),
                    end_s=min(end_s, view.span[1]),
                )
            )
    result = solve(replace(take, views=tuple(views)), progress)
    return replace(result, warnings=(*warnings, *result.warnings))


def _get_cut_times(view: View) -> list[float]:
    return [cut for cut in view.cuts if view.span[0] < cut <= view.span[1]]


def _get_shot_spans(view: View) -> list[tuple[float, float]]:
    return list(pairwise([-math.inf, *_get_cut_times(view), math.inf]))


def _count_detections(track: Track) -> int:
    return int((track.confidence.max(1) > 0).sum())


def _count_main_detections(view: View) -> int:
    return _count_detections(view.tracks[0]) if view.tracks else 0


def _slice_record(record: _Record, start_s: float, end_s: float) -> _Record:
    return _concatenate_rows([record], (record.time >= start_s) & (record.time < end_s))


def _slice_tracks(tracks: Sequence[Track], start_s: float, end_s: float) -> list[Track]:
    """Return the tracks with detections from `start_s` to just before `end_s`. Those with few detections come last."""
    sliced = [track for track in (_slice_record(track, start_s, end_s) for track in tracks) if _count_detections(track)]
    max_count = max(map(_count_detections, sliced), default=0)
    return sorted(sliced, key=lambda track: _count_detections(track) < max_count / 2)


def _slice_view(view: View, start_s: float, end_s: float) -> View:
    """Return the view with only the tracks, background and lines from `start_s` to just before `end_s`."""
    background = view.background and _slice_record(view.background, start_s, end_s)
    has_background = background is not None and len(background.time) > 1
    tracks = tuple(_slice_tracks(view.tracks, start_s, end_s))
    lines = view.lines and _slice_record(view.lines, start_s, end_s)
    return replace(view, tracks=tracks, background=background if has_background else None, lines=lines, cuts=())


def _concatenate_rows(records: Sequence[_Record], rows: Indices | Mask | slice) -> _Record:
    """Concatenate the records' arrays and select `rows`. Other fields are taken from the first record."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(record, name) for record in records])[rows]
        for name, value in vars(records[0]).items()
        if isinstance(value, np.ndarray)
    }
    return replace(records[0], **arrays)


def solve_shots(
    take: Take, tracks: Sequence[Track], fallback_tracks: Sequence[Track], solve: ShotSolveFunction, progress: Progress
) -> Result:
    """Solve a single view shot by shot, and concatenate each performer's motion.

    `tracks` has one track per performer. `fallback_tracks` may be the first performer with another appearance, and
    are used in shots that `tracks[0]` is mostly absent from. The shot that shows most of the first performer gives
    the intrinsics and the camera's position for all.
    """
    (view,) = take.views
    performers = [ShotPerformer(index, track, None if index else take.performer) for index, track in enumerate(tracks)]
    if not _get_cut_times(view):
        return solve(take, performers, progress)
    fps = take.settings.fps or view.rate
    start_s, end_s = view.span
    time = start_s + np.arange(round((end_s - start_s) * fps) + 1) / fps
    shots = _split_into_shots(view, time, tracks, fallback_tracks)
    solved, skeletons = _solve_each_shot(take, shots, solve, progress)
    if not solved:
        return solve(take, performers, progress)  # raises the error that names the cause
    if missing := [performer.index for performer in performers if performer.index not in skeletons]:
        raise NobodyFoundError(
            f"No shot of {view.name} shows enough of performer {missing[0] + 1}. Lower People or change the cast."
        )
    main = solved[0].result
    anchor = None if take.settings.in_place else _compute_camera_center(_get_camera_path(main)[0])
    solved = [replace(shot, result=_translate_to_anchor(shot.result, anchor)) for shot in solved]
    solved.sort(key=lambda shot: shot.frames[0])
    motions = []
    cast = []
    for index in range(len(tracks)):
        motion, track = _concatenate_performer(solved, index, len(time))
        motions.append(replace(motion, skeleton=skeletons[index], start_s=start_s))
        cast.append((track,))
    rows, _ = _map_to_solved_rows(solved, len(time))
    path = np.concatenate([_get_camera_path(shot.result) for shot in solved])[rows]
    zoom = np.concatenate([_compute_relative_zoom(shot.result, main) for shot in solved])[rows]
    solve_states = tuple(
        replace(state, person=shot.performer_indices[state.person]) for shot in solved for state in shot.result.bases
    )
    warnings = (
        create_warning(WarningCode.SHOTS_SPLICED, view=view.name, cuts_s=tuple(_get_cut_times(view))),
        *_collect_shot_warnings(time, shots, solved, len(tracks)),
    )
    return replace(
        main,
        motions=tuple(motions),
        cast=tuple(cast),
        camera_path=path,
        camera_zoom=None if np.allclose(zoom, 1) else zoom,
        bases=solve_states,
        warnings=warnings,
    )


def _split_into_shots(
    view: View, time: Array, tracks: Sequence[Track], fallback_tracks: Sequence[Track]
) -> list[_Shot]:
    """Return the shots that contain a frame of `time`, in temporal order."""
    candidates = [[tracks[0], *fallback_tracks], *([track] for track in tracks[1:])]
    shots = []
    for start_s, end_s in _get_shot_spans(view):
        frames = np.arange(*np.searchsorted(time + 0.5 / view.rate, [start_s, end_s]))
        if frames.size:
            sliced = [_slice_tracks(performer_tracks, start_s, end_s) for performer_tracks in candidates]
            performers = tuple(ShotPerformer(index, visible[0]) for index, visible in enumerate(sliced) if visible)
            shot_tracks = tuple(performer.track for performer in performers)
            solved_frames = _trim_frames(frames, time, shot_tracks)
            span = float(time[solved_frames[0]]), float(time[solved_frames[-1]])
            shot_view = replace(_slice_view(replace(view, tracks=()), start_s, end_s), tracks=shot_tracks, span=span)
            shots.append(_Shot(frames, solved_frames, shot_view, performers))
    return shots


def _trim_frames(frames: Indices, time: Array, tracks: Sequence[Track]) -> Indices:
    """Return `frames` without those at either end in which the detector found none of `tracks`."""
    if not tracks:
        return frames
    starts = []
    ends = []
    for track in tracks:
        detected = track.confidence.any(1)
        first, last = track.time[detected][[0, -1]]
        starts.append(time[0] if detected[0] else first)
        ends.append(time[-1] if detected[-1] else last)
    first, last = find_nearest_indices(np.array([min(starts), max(ends)]), time).clip(frames[0], frames[-1])
    return np.arange(first, last + 1)


def _solve_each_shot(
    take: Take, shots: Sequence[_Shot], solve: ShotSolveFunction, progress: Progress
) -> tuple[list[_SolvedShot], dict[int, Skeleton]]:
    """Return the solvable shots, the main one first, and each performer's skeleton from their first solved shot."""

    def get_priority(shot: _Shot) -> tuple[int, int]:
        return shot.performers[0].index, -_count_detections(shot.performers[0].track)

    solved: list[_SolvedShot] = []
    skeletons: dict[int, Skeleton] = {}
    frame_count = sum(len(shot.frames) for shot in shots)
    done_count = 0
    for shot in sorted((shot for shot in shots if shot.performers), key=get_priority):
        shot_progress = scale_progress(
            progress, done_count / frame_count, (done_count + len(shot.frames)) / frame_count
        )
        done_count += len(shot.frames)
        performers = [
            replace(performer, skeleton=skeletons.get(performer.index, None if performer.index else take.performer))
            for performer in shot.performers
        ]
        while performers:
            try:
                result = solve(replace(take, views=(shot.view,)), performers, shot_progress)
            except NobodyFoundError:  # as in a close-up; the other performers may still be solvable
                performers.remove(min(performers, key=_count_confident_keypoints))
                continue
            indices = tuple(performer.index for performer in performers)
            solved.append(_SolvedShot(int(shot.frames[0]), shot.solved_frames, indices, result))
            skeletons = {index: motion.skeleton for index, motion in zip(indices, result.motions)} | skeletons
            take = replace(take, calibration=take.calibration or tuple(filter(None, result.cameras)))
            break
    return solved, skeletons


def _count_confident_keypoints(performer: ShotPerformer) -> int:
    """Return the maximum over frames of the number of keypoints with confidence above 0.5."""
    return int((performer.track.confidence > 0.5).sum(1).max())


def _concatenate_performer(solved: Sequence[_SolvedShot], index: int, frame_count: int) -> tuple[Motion, Track]:
    """Return the motion and track of performer `index`. In shots without them, their last pose is held."""
    appearances = [(shot, shot.performer_indices.index(index)) for shot in solved if index in shot.performer_indices]
    rows, is_solved = _map_to_solved_rows([shot for shot, _ in appearances], frame_count)
    motion = _concatenate_rows([shot.result.motions[position] for shot, position in appearances], rows)
    tracks = [track for shot, position in appearances for track in shot.result.cast[position] if track]
    return replace(motion, seen=motion.seen & is_solved[:, None]), _concatenate_rows(tracks, slice(None))


def _collect_shot_warnings(
    time: Array, shots: Sequence[_Shot], solved: Sequence[_SolvedShot], performer_count: int
) -> list[SolveWarning]:
    """Return every shot's warnings, with the shot's index and span."""
    solved_by_frame = {shot.first_frame: shot for shot in solved}
    warnings = []
    for shot_index, shot in enumerate(shots):
        solved_shot = solved_by_frame.get(int(shot.frames[0]))
        shot_warnings = list(solved_shot.result.warnings) if solved_shot else []
        for index in range(performer_count):
            if not solved_shot or index not in solved_shot.performer_indices:
                performer = index if performer_count > 1 else None
                shot_warnings.append(create_warning(WarningCode.PERFORMER_NOT_IN_SHOT, performer=performer))
        start_s, end_s = time[shot.frames[[0, -1]]].tolist()
        warnings += [replace(warning, shot=shot_index, shot_span=(start_s, end_s)) for warning in shot_warnings]
    return warnings


def _map_to_solved_rows(shots: Sequence[_SolvedShot], frame_count: int) -> tuple[Indices, Mask]:
    """Return for each frame a row among the solved frames of `shots`, and whether that row is the frame itself.

    An unsolved frame takes its shot's first solved row if it precedes that, and otherwise the previous solved row.
    """
    solved_frames = np.concatenate([shot.frames for shot in shots])
    sources = np.arange(frame_count)
    for shot in shots:
        sources[shot.first_frame : shot.frames[0]] = shot.frames[0]
    rows = (np.searchsorted(solved_frames, sources, "right") - 1).clip(0)
    return rows, solved_frames[rows] == np.arange(frame_count)


def _get_camera_path(result: Result) -> Array:
    """Return the extrinsics [R | t] (frames, 3, 4) of a static or a moving camera."""
    (camera,) = result.cameras
    if result.camera_path is not None:
        return result.camera_path
    assert camera is not None  # a single view is never excluded
    return np.tile(np.column_stack([camera.rotation, camera.translation]), (len(result.motions[0].hips), 1, 1))


def _compute_relative_zoom(result: Result, main: Result) -> Array:
    """Return the focal length (frames,) of the camera of `result`, divided by that of the camera of `main`."""
    (camera,), (main_camera,) = result.cameras, main.cameras
    assert camera is not None and main_camera is not None  # a single view is never excluded
    zoom = np.ones(len(result.motions[0].hips)) if result.camera_zoom is None else result.camera_zoom
    return zoom * camera.focal_px / main_camera.focal_px


def _compute_camera_center(extrinsics: Array) -> Array:
    return -extrinsics[:, :3].T @ extrinsics[:, 3]


def _translate_to_anchor(result: Result, anchor: Array | None) -> Result:
    """Translate `result` horizontally so that its camera starts at the X and Y of `anchor`, if there is one."""
    path = _get_camera_path(result).copy()
    translation = np.zeros(3) if anchor is None else (anchor - _compute_camera_center(path[0])) * [1, 1, 0]
    path[..., 3] -= path[..., :3] @ translation
    motions = tuple(replace(motion, hips=motion.hips + translation) for motion in result.motions)
    solve_states = tuple(replace(state, root_offset=state.root_offset + translation) for state in result.bases)
    return replace(result, motions=motions, camera_path=path, bases=solve_states)
