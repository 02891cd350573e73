"""The intrinsics, the motion and the image orientation of a single view's camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import CalibrationError
from ..formats.camera_names import match_cameras_by_name
from ..geometry.camera import Camera, build_pinhole_camera
from ..geometry.reframing import list_reframings
from ..keypoints import KEYPOINTS
from ..numerics.arrays import Array, normalize_vectors
from ..numerics.time_series import find_nearest_indices
from ..settings import Settings
from ..take import SolveWarning, Track, View, WarningCode, create_warning
from .background_motion import estimate_zoom
from .image_orientation import estimate_image_up
from .intrinsics_estimation import IntrinsicsEstimate, estimate_intrinsics
from .reframed_footage import estimate_source_camera, is_reframed
from .stabilization import Stabilization, stabilize_from_background, stabilize_from_camera_track

_DEFAULT_RELATIVE_FOCAL = 0.8  # in units of the active area's longer side: a phone's main camera in video mode
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_TAGGED_LOG_FOCAL_STD = 0.08  # a file's focal length is nominal, and may omit the crop of the stabilizer
_MAX_FLOOR_TILT_RAD = math.radians(30)  # from the body's vertical; a plane beyond it is not the floor


@dataclass(frozen=True)
class MonocularCamera:
    """What the footage and the user's input show of one shot's camera, before the body is fitted."""

    intrinsics: IntrinsicsEstimate  # the real camera's; with a zoom, at its shortest focal length
    stabilization: Stabilization | None  # None for a static camera
    image_up: Array  # (3,) the direction of the image edge that faces up
    warnings: tuple[SolveWarning, ...]

    @property
    def virtual_camera(self) -> Camera:
        """The camera, at the origin, in whose pixels `stabilize_track` gives the keypoints."""
        return self.stabilization.virtual_camera if self.stabilization else self.intrinsics.camera

    def stabilize_track(self, track: Track) -> Track:
        """Return `track` without the camera's rotation and zoom."""
        return self.stabilization.stabilize_track(track) if self.stabilization else track

    def measure_up(self, prior_up: Array) -> Array | None:
        """Return the unit up vector (3,) near `prior_up` that the floor's parallax or the lines give, if either does.

        Both are in the axes of `virtual_camera`.
        """
        stabilization = self.stabilization
        floor_up = stabilization.odometry.up if stabilization and stabilization.odometry else None
        if floor_up is not None and floor_up @ prior_up > math.cos(_MAX_FLOOR_TILT_RAD):
            return floor_up
        estimates = []
        for time, points in self.intrinsics.vanishing_points:
            rotation = stabilization.sample_fixed_rotations(np.array([time]))[0] if stabilization else np.eye(3)
            if (up := self.intrinsics.estimate_vertical(points, rotation @ prior_up)) is not None:
                estimates.append(up @ rotation)
        return normalize_vectors(np.median(estimates, 0)) if estimates else None


def estimate_monocular_camera(view: View, calibration: Sequence[Camera], settings: Settings) -> MonocularCamera:
    """Estimate the camera of `view`, which is one shot with the main performer's track first.

    The intrinsics are from the view's camera track, else `calibration`, else `settings.focal_length`, else estimated.
    """
    intrinsics = _build_initial_intrinsics(view, calibration, settings.focal_length)
    left, top, right, bottom = _get_active_area(view)
    size = right - left, bottom - top
    if view.size and view.tracks[0].joints == KEYPOINTS and is_reframed(size) and not intrinsics.is_focal_known:
        view = replace(view, lines=None)  # vanishing points give the focal length only with a known principal point
        if not view.focal_length_mm:
            intrinsics = replace(intrinsics, camera=estimate_source_camera(intrinsics.camera, size, view.tracks[0]))
    image_up, _ = estimate_image_up(view.tracks[0], settings.up_edge)
    stabilization = None
    warnings = []
    if view.camera_track:
        stabilization = stabilize_from_camera_track(view, view.camera_track)
    else:
        zoom = estimate_zoom(view.background, intrinsics.camera) if view.background else None
        unzoomed = view if zoom is None else _remove_zoom(view, intrinsics.camera, zoom)
        if lines := unzoomed.lines:
            intrinsics = estimate_intrinsics(intrinsics, lines, image_up, is_distortion_known=bool(calibration))
        if view.focal_length_mm:
            intrinsics = replace(intrinsics, is_focal_known=True)
        if intrinsics.camera.distortion.any() and not calibration:
            warnings.append(create_warning(WarningCode.LENS_DISTORTION))
        if zoom is not None:
            warnings.append(create_warning(WarningCode.CAMERA_ZOOM, ratio=float(zoom.max())))
        if background := unzoomed.background:
            stabilization = replace(
                stabilize_from_background(
                    unzoomed.tracks[0], background, intrinsics.camera, intrinsics.is_focal_known, image_up
                ),
                zoom=zoom,
            )
    track = view.tracks[0]
    if stabilization:
        # A camera track includes the focal length, and a wide pan determines it.
        is_focal_known = bool(view.camera_track) or stabilization.virtual_rotations is not None
        intrinsics = replace(
            intrinsics, camera=stabilization.intrinsics, is_focal_known=intrinsics.is_focal_known or is_focal_known
        )
        warnings.insert(0, stabilization.warning)
        track = stabilization.stabilize_track(track)
    image_up, orientation_warnings = estimate_image_up(track, settings.up_edge)
    return MonocularCamera(intrinsics, stabilization, image_up, (*warnings, *orientation_warnings))


def build_monocular_camera(view: View, calibration: Sequence[Camera], focal_length_mm: float | None) -> Camera:
    """Return a camera at the origin, with intrinsics from `calibration`, else from `focal_length_mm`, else defaults.

    `focal_length_mm` is the 35 mm equivalent. It and the defaults apply to the view's active area.
    """
    if calibration:
        camera = _find_calibrated_camera(view, calibration)
        return replace(camera, name=view.name, rotation=np.eye(3), translation=np.zeros(3))
    left, top, right, bottom = _get_active_area(view)
    size = right - left, bottom - top
    focal_px = _DEFAULT_RELATIVE_FOCAL * max(size)
    if focal_length_mm:
        focal_px = focal_length_mm / _FULL_FRAME_DIAGONAL_MM * math.hypot(*size)
    camera = build_pinhole_camera(view.name, size, focal_px)
    return replace(camera, size=view.size or size, matrix=camera.matrix + np.outer((left, top, 0), (0, 0, 1)))


def _get_active_area(view: View) -> tuple[int, int, int, int]:
    # Imported keypoints have no image size, so the performer is assumed to be near the image center.
    width, height = (
        view.size or (2 * np.nanmedian(view.tracks[0].candidates, axis=(0, 1, 2))).clip(1).astype(int).tolist()
    )
    return view.active_area or (0, 0, width, height)


def _build_initial_intrinsics(
    view: View, calibration: Sequence[Camera], focal_length_mm: float | None
) -> IntrinsicsEstimate:
    left, top, right, bottom = _get_active_area(view)
    camera = build_monocular_camera(view, calibration, focal_length_mm or view.focal_length_mm)
    intrinsics = IntrinsicsEstimate(
        camera, bool(calibration or focal_length_mm), math.hypot(right - left, bottom - top) / 2
    )
    return replace(intrinsics, log_focal_std=_TAGGED_LOG_FOCAL_STD) if view.focal_length_mm else intrinsics


def _remove_zoom(view: View, camera: Camera, zoom: Array) -> View:
    """Return `view` with its main track, background and lines as `camera` sees them. `zoom` is by background frame."""
    track, background, lines = view.tracks[0], view.background, view.lines
    assert background is not None

    def convert_pixels(pixels: Array, time: Array) -> Array:
        return camera.zoom_pixels(pixels, 1 / zoom[find_nearest_indices(time, background.time)])

    return replace(
        view,
        tracks=(replace(track, candidates=convert_pixels(track.candidates, track.time)), *view.tracks[1:]),
        background=replace(background, pixels=convert_pixels(background.pixels, background.time)),
        lines=lines and replace(lines, endpoints=convert_pixels(lines.endpoints, lines.time)),
    )


def _find_calibrated_camera(view: View, calibration: Sequence[Camera]) -> Camera:
    """Return the camera that is named after `view`, or the only one, in its most likely reframing."""
    (index,), names_match = match_cameras_by_name([view.name], [camera.name for camera in calibration])
    if len(calibration) > 1 and not names_match:
        names = ", ".join(camera.name for camera in calibration)
        raise CalibrationError(
            f"The calibration has no camera called {view.name}. Name the footage after one of {names}."
        )
    if not (reframings := list_reframings(calibration[index or 0], view.size)):
        raise CalibrationError(f"The calibration does not fit the image size of {view.name}. Calibrate it again.")
    return reframings[0].camera
