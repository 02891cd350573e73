"""Solves one performer's motion from their track in each view."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from ..body_fit.fit import BodyFitProblem, fit_body
from ..body_fit.placement import align_to_floor, compute_gravity_alignment, remove_root_motion
from ..body_fit.resampling import resample_to_motion
from ..body_fit.terms import ViewObservation
from ..body_fit.visibility import compute_angle_occlusion, find_visible_bones, find_visible_keypoints
from ..errors import FootageError, NobodyFoundError
from ..geometry.camera import Camera
from ..lifting.lifter import Lifter
from ..multiview.reconstruct import MultiviewReconstruction, reconstruct_keypoints
from ..numerics.arrays import Array, Indices, Mask
from ..numerics.parallel import map_in_threads
from ..numerics.time_series import interpolate_linearly
from ..progress import Progress, ignore_progress, scale_progress
from ..settings import Settings
from ..skeleton.detector_profile import get_detector_profile
from ..skeleton.humanoid import Skeleton
from ..skeleton.kinematics import BodyState, PosedBody
from ..skeleton.motion import Motion
from ..smoothing.garcia import MAX_EXTRAPOLATION_S
from ..smoothing.left_right_flips import repair_left_right_flips
from ..smoothing.trajectories import SmoothedKeypoints, estimate_body_size, smooth_keypoints
from ..take import Track, View
from ..take.resampled_keypoints import ResampledKeypoints, resample_track, select_occupied_frames
from ..take.solve_state import StoredKeypoints
from .error_features import compute_error_features
from .view_lifting import (
    apply_virtual_rotations,
    find_liftable_frames,
    fuse_direction_cosines,
    lift_view,
    rotate_observation,
)

_logger = logging.getLogger(__name__)

# The values below are empirical.
_MAX_GRID_FPS = 62
_MAX_FIT_FPS = 32  # exceeded only if the motion was so fast that the detector processed most frames
_MAX_FITTED_GAP_S = 0.7  # the fit continues through a shorter absence; a longer one is interpolated afterward
_MAX_FIT_STEP = math.ceil(_MAX_GRID_FPS / _MAX_FIT_FPS)
# A motion stores every frame, detected or not. Above the frame count of 60 minutes at the highest grid rate, its
# size must be in proportion to the detections.
_MAX_SPARSE_FRAME_COUNT = 3600 * _MAX_GRID_FPS
_MAX_FRAMES_PER_DETECTION = 100


@dataclass(frozen=True, kw_only=True)
class ShotCameras:
    """The cameras of one shot, and what is known about their world frame."""

    reference_view: View  # defines the time base, the frame rate and the interval to solve
    cameras: Sequence[Camera | None]  # one for each view; None for an excluded view
    focal_known: bool = True
    is_world_fixed: bool = False  # the floor is z = 0 and the cameras are final
    # For a single camera whose world is not fixed: the approximate up vector in the camera's frame.
    monocular_up: Array | None = None
    # For a single camera that translates: rows of (time, x, y, z), its displacement in world meters.
    translation_path: Array | None = None
    # For a single camera that rotates: maps times (frames,) to `ViewObservation.virtual_rotations`.
    sample_virtual_rotations: Callable[[Array], Array | None] = lambda time: None
    # For a single camera: maps the lifter's up vector to a measured one, both in the camera's frame, or to None.
    measure_up: Callable[[Array], Array | None] = lambda up: None


@dataclass(frozen=True)
class PerformerSolution:
    """One performer's fitted frames, in a world whose floor is z = 0."""

    state: BodyState
    cameras: tuple[Camera | None, ...]
    time: Array  # (frames,) seconds in the reference view's time base
    contiguous: Mask  # (frames - 1,) False across a gap
    fps: float
    visible_bones: Mask  # (frames, bones)
    error: Array  # (frames, bones) as in `BodyFitResult`
    # The remaining fields are for reviewing an interval and for refitting it.
    error_features: Array  # as in `FittedFrames`
    contacts: Array  # as in `BodyFitResult`
    keypoints: tuple[StoredKeypoints, ...]  # in the pixel coordinates of the input tracks
    foot_locking: float
    monocular_up: Array | None
    virtual_rotations: Array | None

    def build_motion(self, reference_view: View, settings: Settings) -> Motion:
        """Resample the fit over the span of `reference_view`, applying `settings.fps` and `settings.in_place`."""
        state = remove_root_motion(self.state, self.fps) if settings.in_place else self.state
        output_fps = settings.fps or reference_view.rate
        return resample_to_motion(
            state, self.time, self.contiguous, self.visible_bones, self.error, reference_view.span, output_fps
        )


def solve_performer(
    shot: ShotCameras,
    tracks: Sequence[Track | None],
    settings: Settings,
    lifter: Lifter,
    performer: Skeleton | None = None,
    progress: Progress = ignore_progress,
    *,
    joint_inference: bool = True,
) -> PerformerSolution:
    """Select candidates, smooth, lift and fit. Raises `NobodyFoundError` if no frame can be lifted.

    `tracks` has one entry for each view, in the reference view's time base. `performer` fixes the bone lengths.
    """
    progress("Smoothing", 0)
    reference_view = shot.reference_view
    profile = get_detector_profile(settings.detector, is_imported=reference_view.size is None)
    used_views = {
        index: (camera, track) for index, (camera, track) in enumerate(zip(shot.cameras, tracks)) if camera and track
    }
    used_cameras = [camera for camera, _ in used_views.values()]
    used_tracks = [track for _, track in used_views.values()]
    _check_output_frame_count(reference_view, used_tracks, settings.fps or reference_view.rate)
    grid_fps = reference_view.rate / math.ceil(reference_view.rate / _MAX_GRID_FPS)
    start_s, end_s = reference_view.span
    full_grid = start_s + np.arange(round((end_s - start_s) * grid_fps) + 1) / grid_fps
    grid_indices = select_occupied_frames(used_tracks, full_grid, MAX_EXTRAPOLATION_S, _MAX_FIT_STEP)
    too_few_detections = NobodyFoundError(
        f"Too little of a person is seen in {reference_view.source}. Show at least their upper body."
    )
    if not grid_indices.size:
        raise too_few_detections
    grid = full_grid[grid_indices]
    resampled = [resample_track(track, grid, grid_fps, profile) for track in used_tracks]
    selected, reconstruction = _select_candidates(resampled, used_cameras, grid_fps, joint_inference)
    smoothed = map_in_threads(lambda view: smooth_keypoints(view, grid_fps), selected)
    visible = np.array([find_visible_keypoints(view.tracked, view.confidence, grid_fps) for view in smoothed])

    progress("Lifting to 3D", 0.15)
    frames, step = _select_fitted_frames(selected, visible, grid_fps)
    if not frames.size:
        raise too_few_detections
    time = grid[frames]
    fps = grid_fps / step
    visible = visible[:, frames]
    contiguous = np.diff(grid_indices[frames]) == step
    _logger.debug("Fitting %d frames at %.2f fps from views %s", len(frames), fps, list(used_views))
    keypoints = tuple(
        _build_stored_keypoints(index, view.select_frames(frames), view_visible)
        for index, view, view_visible in zip(used_views, smoothed, visible)
    )
    monocular_up = None
    if not reconstruction:
        monocular_up = used_cameras[0].rotation[:, 2] if shot.is_world_fixed else shot.monocular_up
    lifted = map_in_threads(
        lambda index: lift_view(
            lifter, used_cameras[index], keypoints[index], time, fps, profile.noise, monocular_up=monocular_up
        ),
        [index for index, view_visible in enumerate(visible) if find_liftable_frames(view_visible).any()],
    )
    cameras = shot.cameras
    virtual_rotations = shot.sample_virtual_rotations(time)
    if reconstruction:
        observations = [observation for observation, _ in lifted]
        cosines = fuse_direction_cosines(observations, reconstruction.points[frames], reconstruction.covariance[frames])
    else:
        observation, lifter_up = lifted[0]
        measured_up = None if shot.is_world_fixed else shot.measure_up(lifter_up)
        up = lifter_up if measured_up is None else measured_up
        observations = [_align_monocular_observation(shot, observation, up, time, virtual_rotations)]
        cosines = observations[0].cosines
        if not shot.is_world_fixed:
            cameras = [observations[0].camera]

    visible_in_any_view = np.asarray(visible.any(0))
    problem = BodyFitProblem(
        observations=observations,
        cosines=cosines,
        angle_occlusion=compute_angle_occlusion(visible_in_any_view, fps),
        contiguous=contiguous,
        fps=fps,
        marker_offsets=lifter.marker_offsets,
        height_m=settings.height,
        performer=performer,
        focal_known=shot.focal_known or shot.is_world_fixed,
        floor_known=shot.is_world_fixed,
        smoothness=settings.smoothness,
        foot_locking=settings.foot_locking,
    )
    fit = fit_body(problem, scale_progress(progress, 0.25, 1))
    state = fit.state
    error_features = compute_error_features(
        PosedBody(state, lifter.marker_offsets), observations, keypoints, fit.error, fps
    )
    if not shot.is_world_fixed:
        state, cameras = align_to_floor(state, cameras)
    return PerformerSolution(
        state=state,
        cameras=tuple(cameras),
        time=time,
        contiguous=contiguous,
        fps=fps,
        visible_bones=find_visible_bones(visible_in_any_view),
        error=fit.error,
        error_features=error_features,
        contacts=fit.contacts,
        keypoints=keypoints,
        foot_locking=settings.foot_locking,
        monocular_up=monocular_up,
        virtual_rotations=virtual_rotations,
    )


def _check_output_frame_count(view: View, tracks: Sequence[Track], fps: float) -> None:
    """Reject a motion at `fps` over `view.span` whose size is out of proportion to the detections in `tracks`."""
    frame_count = round((view.span[1] - view.span[0]) * fps) + 1
    detection_count = sum(np.count_nonzero(track.confidence.any(1)) for track in tracks)
    if frame_count > max(_MAX_SPARSE_FRAME_COUNT, _MAX_FRAMES_PER_DETECTION * detection_count):
        raise FootageError(
            f"{view.source} would give {frame_count:,} frames at {fps:g} fps from {detection_count:,} detections. "
            "Set Start and End to the part that shows the performer, or lower the frame rate (--fps)."
        )


def _select_candidates(
    views: Sequence[ResampledKeypoints], cameras: Sequence[Camera], fps: float, joint_inference: bool
) -> tuple[Sequence[ResampledKeypoints], MultiviewReconstruction | None]:
    """Resolve left-right flips: temporally for one view, or jointly with candidate selection for several."""
    if len(views) == 1:
        return [repair_left_right_flips(views[0], fps, estimate_body_size(views[0], fps))], None
    reconstruction = reconstruct_keypoints(views, cameras, fps, joint_inference=joint_inference)
    return reconstruction.keypoints, reconstruction


def _select_fitted_frames(views: Sequence[ResampledKeypoints], visible: Mask, grid_fps: float) -> tuple[Indices, int]:
    """Return the indices of the grid frames that get pose parameters, and the step between contiguous ones."""
    is_fast_motion = np.mean([view.processed for view in views]) > 0.75
    step = 1 if is_fast_motion else math.ceil(grid_fps / _MAX_FIT_FPS)
    is_liftable = np.any([find_liftable_frames(view_visible[::step]) for view_visible in visible], axis=0)
    width = 2 * round(_MAX_FITTED_GAP_S * grid_fps / step / 2) + 1
    closed = minimum_filter1d(maximum_filter1d(np.pad(is_liftable, width), width), width)[width:-width]
    return np.flatnonzero(closed) * step, step


def _build_stored_keypoints(view_index: int, smoothed: SmoothedKeypoints, visible: Mask) -> StoredKeypoints:
    return StoredKeypoints(
        view_index,
        smoothed.pixels,
        visible,
        smoothed.robust_weights,
        smoothed.scores,
        smoothed.confidence,
        smoothed.world,
        None if smoothed.appearance_cues is None else smoothed.appearance_cues.astype("f2"),
    )


def _align_monocular_observation(
    shot: ShotCameras, observation: ViewObservation, up: Array, time: Array, virtual_rotations: Array | None
) -> ViewObservation:
    """Rotate the world so that `up` is Z, unless the world is fixed, and add the camera's motion at `time`."""
    right, _, forward = np.eye(3)
    alignment = np.eye(3) if shot.is_world_fixed else compute_gravity_alignment(up, right, forward)
    observation = apply_virtual_rotations(rotate_observation(observation, alignment), virtual_rotations)
    if shot.translation_path is None:
        return observation
    translations = interpolate_linearly(time, shot.translation_path[:, 0], shot.translation_path[:, 1:])
    return replace(observation, camera_translations=translations @ alignment.T)
