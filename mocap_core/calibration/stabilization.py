"""Stabilizing a single moving camera, by rotations from background features or from the user's camera track.

The keypoints are reprojected into a virtual camera, which shares the real camera's center but not its rotation.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from ..errors import CalibrationError
from ..geometry.camera import Camera
from ..geometry.distortion import undistort_pixels
from ..geometry.rays import compute_world_rays
from ..geometry.reframing import list_reframings
from ..geometry.rotations import find_nearest_rotations, invert_rotations
from ..geometry.view_frames import compute_view_rolls
from ..keypoints import TORSO
from ..numerics.arrays import Array, transform_vectors
from ..numerics.statistics import compute_quantile
from ..numerics.time_series import find_nearest_indices, interpolate_linearly
from ..skeleton.appearance_cues import rotate_cues
from ..take import BackgroundTracks, CameraTrack, SolveWarning, Track, View, WarningCode, create_warning
from .background_motion import (
    REFERENCE_INTERVAL_S,
    chain_rotations,
    estimate_log_focal_scale,
    find_interval_ends,
    fit_relative_rotations,
    select_reference_frames,
)
from .odometry import Odometry, estimate_odometry

_logger = logging.getLogger(__name__)

_TOP_EDGE = np.array([0.0, -1, 0])
# These values are empirical.
# The growth of the residuals that no rotation explains: 0.001 for a camera that only rotates, 0.005 at walking speed.
_MIN_PARALLAX_RAD_PER_S = 0.003
_MAX_OFF_AXIS_DEG = 50  # beyond it, a fixed virtual camera has too much perspective distortion to replace the real one
_MAX_UNTRACKED_S = 0.2  # at either end of the footage, where the camera is assumed to be stationary


@dataclass(frozen=True)
class Stabilization:
    """The real camera's motion relative to the virtual camera."""

    intrinsics: Camera  # the real camera, at the origin
    time: Array  # (frames,) seconds
    rotations: Array  # (frames, 3, 3) real camera from virtual camera
    has_translation: bool  # the real camera translates, and the virtual camera with it
    warning: SolveWarning
    # (frames, 3) the camera centers from a camera track, in the fixed virtual camera's axes and an unknown unit.
    positions: Array | None = None
    # (frames, 3, 3) after a large rotation: a virtual camera that follows the real one smoothly, from the fixed one.
    # `rotations` are then relative to that following camera.
    virtual_rotations: Array | None = None
    odometry: Odometry | None = None  # in the fixed virtual camera's axes, if the background shows a translation
    zoom: Array | None = None  # (frames,) the real camera's focal length over that of `intrinsics`

    @property
    def virtual_camera(self) -> Camera:
        """The virtual camera: at the origin, and without distortion."""
        return replace(self.intrinsics, distortion=np.zeros(5), fisheye=False)

    def sample_rotations(self, time: Array) -> Array:
        """Return the `rotations` (n, 3, 3) of the frames nearest to `time` (n,)."""
        return self.rotations[find_nearest_indices(time, self.time)]

    def sample_virtual_rotations(self, time: Array) -> Array | None:
        """Return the `virtual_rotations` (n, 3, 3) of the frames nearest to `time` (n,), if there are any."""
        return None if self.virtual_rotations is None else self.virtual_rotations[find_nearest_indices(time, self.time)]

    def sample_fixed_rotations(self, time: Array) -> Array:
        """Return the rotations (n, 3, 3) of the real camera from the fixed virtual camera, at `time` (n,)."""
        virtual_rotations = self.sample_virtual_rotations(time)
        return self.sample_rotations(time) @ (np.eye(3) if virtual_rotations is None else virtual_rotations)

    def sample_zoom(self, time: Array) -> Array | None:
        """Return the `zoom` (n,) of the frames nearest to `time` (n,), if there is any."""
        return None if self.zoom is None else self.zoom[find_nearest_indices(time, self.time)]

    def stabilize_track(self, track: Track) -> Track:
        """Reproject `track` into the virtual camera. A keypoint over 84 degrees from its optical axis becomes NaN."""
        rotations = self.sample_rotations(track.time)
        zoom = self.sample_zoom(track.time)
        candidates = track.candidates if zoom is None else self.intrinsics.zoom_pixels(track.candidates, 1 / zoom)
        rays = compute_world_rays(self.intrinsics, candidates) @ rotations[:, None]
        normalized_points = rays[..., :2] / np.where(rays[..., 2:] > 0.1, rays[..., 2:], np.nan)
        pixels = normalized_points * np.diag(self.intrinsics.matrix)[:2] + self.intrinsics.matrix[:2, 2]
        # The detector's directions are relative to the view ray, so only the roll about that ray changes them.
        torso = np.nan_to_num(compute_quantile(undistort_pixels(self.intrinsics, candidates[:, :, 0]), axis=1))
        rolls = compute_view_rolls(torso, rotations)
        world = None if track.world is None else track.world @ rolls
        cues = None if track.appearance_cues is None else rotate_cues(track.appearance_cues, rolls)
        return replace(track, candidates=pixels, world=world, appearance_cues=cues, movement=None)


def stabilize_from_background(
    track: Track, background: BackgroundTracks, camera: Camera, is_focal_known: bool, image_up: Array = _TOP_EDGE
) -> Stabilization:
    """Estimate the motion of `camera`, which is at the origin and does not zoom. `track` is the performer's.

    The focal length is also estimated, unless `is_focal_known` or the camera translates. `image_up` (3,) is the
    approximate up vector in the camera's axes.
    """
    frames = np.arange(len(background.time))
    references = select_reference_frames(background)
    refined_camera = camera
    if not is_focal_known:
        refined_camera = camera.scale_focal_length(estimate_log_focal_scale(background, camera, references))
    relative_rotations, residuals_rad = fit_relative_rotations(background, refined_camera, references, frames)
    elapsed_s = background.time - background.time[references]
    # The last frames of each interval, whose residuals exceed the noise most.
    is_late = (elapsed_s > REFERENCE_INTERVAL_S / 2) | np.isin(frames, find_interval_ends(references)) & (elapsed_s > 0)
    parallax_rad_per_s = (
        compute_quantile((residuals_rad / elapsed_s.clip(REFERENCE_INTERVAL_S / 2))[is_late], 0.6)
        * refined_camera.focal_px
        / camera.focal_px
    )
    has_translation = bool(parallax_rad_per_s > _MIN_PARALLAX_RAD_PER_S)
    _logger.debug("Parallax %.4f rad/s, at a focal length of %.0f px", parallax_rad_per_s, refined_camera.focal_px)
    untracked_fraction = np.isnan(residuals_rad[1:]).mean()
    warning = create_warning(
        WarningCode.CAMERA_STABILIZED,
        has_translation=has_translation,
        untracked_fraction=untracked_fraction if untracked_fraction > 0.05 else None,
    )
    if has_translation:  # the parallax then biases both the rotations and the estimated focal length
        rotations, odometry = estimate_odometry(background, camera, references, image_up)
        stabilization = Stabilization(camera, background.time, rotations, True, warning, odometry=odometry)
    else:
        rotations = chain_rotations(relative_rotations, references)
        stabilization = Stabilization(refined_camera, background.time, rotations, False, warning)
    return _orient_virtual_camera(stabilization, track)


def compute_camera_path(
    stabilization: Stabilization, virtual_camera: Camera, translations: Array | None, time: Array
) -> Array:
    """Return the real camera's extrinsics (n, 3, 4), camera from world, at `time` (n,).

    `virtual_camera` is the fixed one, as solved in the world. Each row of `translations` (samples, 4) is a time in
    seconds and that camera's displacement in meters.
    """
    rotations = stabilization.sample_fixed_rotations(time) @ virtual_camera.rotation
    centers = virtual_camera.center
    if translations is not None:
        centers = centers + interpolate_linearly(time, translations[:, 0], translations[:, 1:])
    return np.concatenate([rotations, -transform_vectors(rotations, centers)[..., None]], -1)


def stabilize_from_camera_track(view: View, camera_track: CameraTrack) -> Stabilization:
    """Take the intrinsics and the motion from `camera_track`. Raises `CalibrationError` if it does not fit `view`."""
    if not (
        len(camera_track.frames)
        and np.isfinite(camera_track.rotations).all()
        and np.isfinite(camera_track.centres).all()
    ):
        raise CalibrationError(f"The camera track of {view.name} is empty, or has poses that are not numbers.")
    time = camera_track.frames / view.rate
    start, end = view.span
    if time[0] > start + _MAX_UNTRACKED_S or time[-1] < end - _MAX_UNTRACKED_S:
        raise CalibrationError(
            f"The camera track of {view.name} covers only {time[0]:.1f} s to {time[-1]:.1f} s. "
            "Set Start and End to that interval, or capture without the track."
        )
    if not (reframings := list_reframings(camera_track.lens, view.size)):
        raise CalibrationError(f"The camera track does not fit the image size of {view.name}. Track it again.")
    rows = slice(max(int(np.searchsorted(time, start)) - 1, 0), int(np.searchsorted(time, end)) + 1)
    positions = camera_track.centres[rows] - camera_track.centres[rows][0]
    stabilization = Stabilization(
        intrinsics=replace(reframings[0].camera, name=view.name),
        time=time[rows],
        rotations=camera_track.rotations[rows],
        has_translation=bool(positions.any()),
        warning=create_warning(WarningCode.CAMERA_TRACK_USED),
        positions=positions,
    )
    return _orient_virtual_camera(stabilization, view.tracks[0])


def _orient_virtual_camera(stabilization: Stabilization, track: Track) -> Stabilization:
    """Fix the virtual camera at the mean rotation, or let it follow if `track` then exceeds `_MAX_OFF_AXIS_DEG`."""
    centered = _rotate_virtual_camera(stabilization, Rotation.from_matrix(stabilization.rotations).mean().as_matrix())
    rays = compute_world_rays(centered.intrinsics, track.candidates[:, :, 0]) @ centered.sample_rotations(track.time)
    if not compute_quantile(rays[:, TORSO, 2], 0.02, None) < np.cos(np.radians(_MAX_OFF_AXIS_DEG)):
        return centered
    sigma_frames = len(centered.time) / max(centered.time[-1] - centered.time[0], 1e-3) / 2
    smoothed = find_nearest_rotations(gaussian_filter1d(centered.rotations, sigma_frames, axis=0, mode="nearest"))
    fixed_rotation = smoothed[len(smoothed) // 2]  # the mean rotation is undefined for a full revolution
    return replace(
        _rotate_virtual_camera(centered, fixed_rotation),
        rotations=centered.rotations @ invert_rotations(smoothed),
        virtual_rotations=smoothed @ fixed_rotation.T,
    )


def _rotate_virtual_camera(stabilization: Stabilization, rotation: Array) -> Stabilization:
    """Express `stabilization` in other axes, given the new-from-old `rotation` (3, 3)."""
    return replace(
        stabilization,
        rotations=stabilization.rotations @ rotation.T,
        positions=None if stabilization.positions is None else stabilization.positions @ rotation.T,
        odometry=stabilization.odometry and stabilization.odometry.rotate_axes(rotation),
    )
