"""The order of the stages that read pixels: from footage or imported keypoints to a take."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..calibration.arrangement import ViewArrangement, arrange_cameras, shift_views
from ..calibration.synchronization.audio_offsets import estimate_audio_offsets
from ..detect.details import DetailDetector, DetailPass, detect_details
from ..detect.factory import create_detector, get_model_paths
from ..detect.inference.runtime import get_network_path
from ..detect.protocol import Detector
from ..detect.tracking.checkpoint import DetectionCheckpoint
from ..detect.tracking.stream import detect_view
from ..face.detection import FaceDetector
from ..face.network import FACE_NETWORK
from ..footage.audio import AUDIO_SAMPLE_RATE_HZ, read_audio
from ..footage.background import CameraMotionMonitor
from ..footage.camera_analysis import analyze_camera
from ..footage.file_names import IMAGE_SUFFIXES
from ..footage.frames import DEFAULT_FPS, Footage, Frame
from ..footage.source import open_footage
from ..formats.keypoints import is_keypoint_source, read_keypoints
from ..hands.detection import HandDetector
from ..lifting.model_file import read_lifter
from ..multiview.person_association import associate_people
from ..numerics.parallel import limit_blas_threads
from ..progress import Progress, scale_progress
from ..settings import Settings
from ..take import CameraTrack, Take, View
from .guided_redetection import redetect_views
from .models import get_take_profile, prepare_lifter
from .provenance import build_provenance

_logger = logging.getLogger(__name__)

# The values are empirical.
_AUDIO_DURATION_S = 180  # of each video; exceeds the time that it takes to start several phones by hand
_MOTION_SAMPLE_COUNT = 10  # frames of a checkpoint's interval that are checked for camera motion
_REDETECTION_FRACTION = 0.2  # of one view's progress range


class DetectionPipeline:
    """Detection for one capture. The constructor opens all footage, so invalid input fails before any slow work."""

    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self._paths = paths
        self._settings = settings
        read_lifter(settings.lifter)
        # By view index. Imported keypoints have no entry.
        self._footages = {
            index: open_footage(path, settings.footage_fps)
            for index, path in enumerate(paths)
            if not is_keypoint_source(path)
        }
        self._checkpoints = {
            index: DetectionCheckpoint(footage, settings, len(paths)) for index, footage in self._footages.items()
        }
        # After `detect_views`: the value of `arrange_cameras` for its take, if it was computed, for `solve_take`.
        self.arrangement: ViewArrangement | None = None

    @limit_blas_threads()
    def detect_views(self, empty_take: Take, camera_track: CameraTrack | None, progress: Progress) -> Take:
        """Return `empty_take` with a view for each path, and its provenance. An interrupted detection is resumed."""
        settings = self._settings
        footages = self._footages
        views = self._import_views()
        if footages:
            progress("Starting", 0)
            detector = create_detector(settings)
            view_fraction = 1 / (len(footages) + (_REDETECTION_FRACTION if len(footages) > 1 else 0))
            for done_count, index in enumerate(footages):
                step = scale_progress(progress, done_count * view_fraction, (done_count + 1) * view_fraction)
                views[index] = self._detect_people(index, detector, camera_track is None, step)
        if camera_track:
            views[0] = replace(views[0], camera_track=camera_track)
        # With an overridden frame rate, the audio is not synchronized with the frames.
        if len(footages) > 1 and not settings.footage_fps:
            for index, start_s in zip(footages, _synchronize_by_audio(list(footages.values()), settings.start)):
                views[index] = replace(views[index], heard_s=start_s)
        take = replace(empty_take, views=tuple(views[index] for index in range(len(self._paths))))
        if take.calibration and len(footages) == len(self._paths) > 1:
            take = self._redetect_bodies(take, detector, scale_progress(progress, len(footages) * view_fraction, 1))
        return replace(take, provenance=build_provenance(self._get_model_paths(take)))

    def discard_checkpoints(self) -> None:
        """Delete the checkpoints. Call this after the result has been written."""
        for checkpoint in self._checkpoints.values():
            checkpoint.delete_snapshot()

    def _import_views(self) -> dict[int, View]:
        settings = self._settings
        default_fps = next((footage.fps for footage in self._footages.values()), DEFAULT_FPS)
        return {
            index: read_keypoints(
                path,
                settings.footage_fps,
                default_fps=default_fps,
                start=settings.start,
                end=settings.end,
                hands=settings.hands,
            )
            for index, path in enumerate(self._paths)
            if index not in self._footages
        }

    def _detect_people(self, index: int, detector: Detector, monitor_camera: bool, progress: Progress) -> View:
        footage = self._footages[index]
        checkpoint = self._checkpoints[index]
        detail_detectors = self._create_detail_detectors(footage)
        snapshot = checkpoint.load_snapshot()
        resume_s = float(snapshot.times[-1]) + 0.5 / footage.fps if snapshot else self._settings.start
        detail_pass = DetailPass(footage, detail_detectors, resume_s)
        monitor = CameraMotionMonitor(detail_pass.footage)
        if monitor_camera and snapshot:
            rows = np.linspace(0, len(snapshot.times) - 1, _MOTION_SAMPLE_COUNT).astype(int)
            monitor.sample_frames(snapshot.times[rows])
        with detail_pass:
            view = detect_view(
                monitor.footage if monitor_camera else detail_pass.footage,
                detector,
                start=self._settings.start,
                end=self._settings.end,
                person_count=self._settings.people,
                is_monocular=len(self._paths) == 1,
                checkpoint=checkpoint,
                progress=progress,
                on_frame=detail_pass.add_detections,
            )
        for detail_detector in detail_detectors:
            view = detail_detector.update_view(view, view.span)
        if snapshot:  # a checkpoint holds only the bodies
            view = self._redetect_details(footage, view, (view.span[0], float(snapshot.times[-1])))
        return analyze_camera(footage, view, monitor, len(self._paths) == 1, scale_progress(progress, 1, 1))

    def _redetect_bodies(self, take: Take, detector: Detector, progress: Progress) -> Take:
        """Guided re-detection. Its time base starts with the earliest view, since footage has no negative times."""
        arrangement = arrange_cameras(take, prepare_lifter(take))
        shift_s = -min(arrangement.offsets)
        offsets = [offset + shift_s for offset in arrangement.offsets]
        tracks = tuple(track and replace(track, time=track.time + shift_s) for track in arrangement.match.tracks)
        match = replace(arrangement.match, tracks=tracks)
        footages = [_shift_footage(footage, offset) for footage, offset in zip(self._footages.values(), offsets)]
        shifted = shift_views(take.views, offsets)
        profile = get_take_profile(take)
        people = associate_people(shifted, match.cameras, profile) if take.settings.people > 1 else []
        redetected = redetect_views(footages, shifted, match, detector, progress, people, profile)
        views = list(take.views)
        changed_indices = [index for index, view in enumerate(redetected) if view is not shifted[index]]
        for index in changed_indices:
            views[index] = redetected[index].shift_time(-offsets[index])
            if changed_span := _find_changed_span(shifted[index], redetected[index]):
                span = changed_span[0] - offsets[index], changed_span[1] - offsets[index]
                views[index] = self._redetect_details(self._footages[index], views[index], span)
        _logger.debug("Guided re-detection changed the views with indices %s", changed_indices)
        # New detections can change the offsets and the world frame, or recover a rejected view, so the solve must
        # then arrange the cameras from them, as a later solve of the stored take does.
        self.arrangement = None if changed_indices else arrangement
        return replace(take, views=tuple(views))

    def _create_detail_detectors(self, footage: Footage) -> list[DetailDetector]:
        settings = self._settings
        detectors: list[DetailDetector] = [HandDetector(footage)] if settings.hands else []
        if settings.face:
            detectors.append(FaceDetector(footage, settings.people, find_close_ups=len(self._paths) == 1))
        return detectors

    def _redetect_details(self, footage: Footage, view: View, span: tuple[float, float]) -> View:
        """Decode `span`, in seconds, again for the hands and faces that the body's pass could not provide."""
        return detect_details(footage, view, self._create_detail_detectors(footage), self._settings.people, span)

    def _get_model_paths(self, take: Take) -> dict[str, Path]:
        """The networks whose output `take` stores. Imported keypoints have none."""
        paths = get_model_paths(self._settings) if self._footages else {}
        if any(take.views[index].hands for index in self._footages):
            paths["hand"] = get_network_path("hand")
        if take.has_faces:
            paths[FACE_NETWORK] = get_network_path(FACE_NETWORK)
        return paths


def _find_changed_span(old: View, new: View) -> tuple[float, float] | None:
    """Return the first and the last time, in seconds, at which `new` has a body that `old` does not."""

    def collect_bodies(view: View) -> set[tuple[float, bytes]]:
        return {
            (float(track.time[row]), track.candidates[row].tobytes())
            for track in view.tracks
            for row in np.flatnonzero(track.confidence.any(1))
        }

    times = [time for time, _ in collect_bodies(new) - collect_bodies(old)]
    return (min(times), max(times)) if times else None


def _synchronize_by_audio(footages: Sequence[Footage], start_s: float) -> list[float | None]:
    """Return each footage's `View.heard_s`."""
    signals = []
    for footage in footages:
        is_video = footage.path.is_file() and footage.path.suffix.lower() not in IMAGE_SUFFIXES
        signals.append(read_audio(footage.path, start_s, _AUDIO_DURATION_S) if is_video else None)
    return estimate_audio_offsets(signals, AUDIO_SAMPLE_RATE_HZ)


def _shift_footage(footage: Footage, offset_s: float) -> Footage:
    def decode_from(start_s: float) -> Iterator[Frame]:
        return (replace(frame, time=frame.time + offset_s) for frame in footage.decode_from(max(start_s - offset_s, 0)))

    return replace(footage, decode_from=decode_from)
