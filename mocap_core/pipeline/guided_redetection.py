"""Detecting again where a view lost the performer, in crops that are projected from the other views' 3D estimate."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np

from ..calibration.validation.matching import CameraMatch
from ..detect.crop import estimate_body_crop
from ..detect.inference.runtime import get_stream_count
from ..detect.protocol import Detection, Detector
from ..detect.tracking.search import detect_iteratively, is_confident
from ..detect.tracking.tracked_person import convert_rows_to_track
from ..footage.frames import Footage
from ..geometry.camera import Camera
from ..geometry.distortion import project_points
from ..keypoints import KEYPOINTS, MAIN_JOINTS, TORSO
from ..multiview.performer_selection import build_shared_time_grid
from ..multiview.redetection_guide import RedetectionGuide, build_guide, resample_guide
from ..numerics.arrays import Array, Image, Mask
from ..numerics.time_series import group_flagged_indices
from ..progress import Progress, ignore_progress, scale_progress
from ..skeleton.detector_profile import BLAZEPOSE_PROFILE, DetectorProfile
from ..take import Track, View
from ..take.casting import unify_frame_arrays
from ..take.resampled_keypoints import resample_track

# The values are empirical.
_MIN_SEEK_S = 3.0  # decoding through a shorter gap is faster than seeking
_BACKOFF_S = 0.25  # skipped after a batch without a detection, since an occlusion persists
_MAX_FPS = 30  # for a view that has no track to supply the frame times


def redetect_views(
    footages: Sequence[Footage],
    views: Sequence[View],
    match: CameraMatch,
    detector: Detector,
    progress: Progress = ignore_progress,
    people: Sequence[Sequence[Track | None]] = (),
    profile: DetectorProfile = BLAZEPOSE_PROFILE,
) -> tuple[View, ...]:
    """Return `views`, with the re-detected tracks first in each. An unchanged view is returned as the same object.

    `people` has each person's track in each view, and defaults to the performer of `match`. All arguments share one
    time base. `profile` is that of `detector`.
    """
    time, fps = build_shared_time_grid(views)
    people = people or [match.tracks]
    guides = []
    for tracks in people:
        observations = [(track, camera) for track, camera in zip(tracks, match.cameras) if track and camera]
        keypoints = [resample_track(track, time, fps, profile) for track, _ in observations]
        guides.append(build_guide(keypoints, [camera for _, camera in observations], fps, time))
    updated_views = list(views)
    total_count = len(views) * len(people)
    for index, (footage, view) in enumerate(zip(footages, views, strict=True)):
        if not (camera := match.cameras[index] or match.rejected_cameras[index]):
            continue
        step_s = np.ceil(view.rate / _MAX_FPS - 0.05) / view.rate
        old_tracks = [tracks[index] for tracks in people]
        new_tracks = []
        for done_count, (track, guide) in enumerate(zip(old_tracks, guides), index * len(people)):
            times = track.time if track else np.arange(view.span[0], view.span[1] + step_s / 2, step_s)
            track_progress = scale_progress(progress, done_count / total_count, (done_count + 1) / total_count)
            track_guide = resample_guide(guide, time, times)
            new_tracks.append(redetect_track(footage, track, detector, camera, track_guide, times, track_progress))
        if any(new is not old for new, old in zip(new_tracks, old_tracks)):
            other_tracks = [track for track in view.tracks if not _is_merged_into(track, old_tracks)]
            updated_views[index] = replace(view, tracks=(*filter(None, new_tracks), *other_tracks))
    return tuple(updated_views)


def redetect_track(
    footage: Footage,
    track: Track | None,
    detector: Detector,
    camera: Camera,
    guide: RedetectionGuide,
    times: Array,
    progress: Progress = ignore_progress,
) -> Track | None:
    """Return `track` with new detections where it is inconsistent with `guide`; the same object if none is found.

    `track` and `guide` have a row for each of `times` (frames,), in seconds on the time base of `footage`.
    """
    expected_px = project_points(camera, guide.points)
    is_in_image = np.asarray(((expected_px >= 0) & (expected_px < footage.size)).all(-1))
    is_target = (is_in_image[:, MAIN_JOINTS].mean(1) >= 0.5) & np.isfinite(expected_px[:, TORSO]).all((1, 2))
    if track:
        is_target &= ~guide.is_consistent_with(camera, track.candidates[:, :, 0])
    target_rows = np.flatnonzero(is_target)
    detections: dict[float, tuple[Detection, Array]] = {}  # by time, with the motion mask's values
    backoff_end_s = -np.inf
    frames = ((row, load) for row, load in _read_frames_at(footage, times, is_target) if times[row] > backoff_end_s)
    with ThreadPoolExecutor(get_stream_count()) as pool:
        while batch := [
            (row, pool.submit(detect_iteratively, detector, load_image(), estimate_body_crop(expected_px[row])))
            for row, load_image in islice(frames, 2 * get_stream_count())
        ]:
            previous_count = len(detections)
            for row, future in batch:
                detection = future.result()
                if not is_confident(detection):
                    continue
                if guide.select_frames(np.array([row])).is_consistent_with(camera, detection.points[None]):
                    detections[float(times[row])] = detection, np.full(len(KEYPOINTS), np.nan)
            if len(detections) == previous_count:
                backoff_end_s = times[row] + _BACKOFF_S
            progress(f"Detecting again in {footage.name}", float(np.mean(target_rows <= row)))
    if not detections:
        return track
    new_track = convert_rows_to_track(times.tolist(), detections)
    if not track:
        return new_track
    track, new_track = unify_frame_arrays([track, new_track])
    is_replaced = np.isin(times, list(detections))
    arrays = {name: array.copy() for name, array in track.frame_arrays.items()}
    for name, array in arrays.items():
        array[is_replaced] = getattr(new_track, name)[is_replaced]
    return replace(track, **arrays)


def _read_frames_at(footage: Footage, times: Array, is_target: Mask) -> Iterator[tuple[int, Callable[[], Image]]]:
    """Yield each index at which `is_target` is set, and the loader of the image at that one of `times`."""
    tolerance_s = 0.5 / footage.fps
    for rows in group_flagged_indices(times, is_target, _MIN_SEEK_S):
        target_times = times[rows]
        for frame in footage.read_frames(max(target_times[0] - tolerance_s, 0), target_times[-1] + tolerance_s):
            index = int(np.searchsorted(target_times, frame.time - tolerance_s))
            if index < len(target_times) and target_times[index] < frame.time + tolerance_s:
                yield int(rows[index]), frame.load_image


def _is_merged_into(track: Track, merged_tracks: Sequence[Track | None]) -> bool:
    """Whether more than half of the detections of `track` are in `merged_tracks`."""
    shared_count = 0
    for merged in filter(None, merged_tracks):
        _, rows, merged_rows = np.intersect1d(track.time, merged.time, return_indices=True)
        shared_count += (track.candidates[rows, :, 0] == merged.candidates[merged_rows, :, 0]).any((1, 2)).sum()
    return bool(shared_count > 0.5 * (track.confidence.max(1) > 0).sum())
