"""A single camera's focal length and radial distortion, from the straight lines in its footage."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ..geometry.camera import Camera
from ..geometry.distortion import undistort_pixels
from ..numerics.arrays import Array
from ..take import LineSegments
from .perspective import compute_focal_log_likelihoods, estimate_vertical
from .vanishing_points import VanishingPoints, estimate_barrel_distortion, find_vanishing_points

_logger = logging.getLogger(__name__)

# Tuned on the sets of `synthetic.camera_cases`, and on frames of the calibrated footage outside the benchmark.
_LOG_FOCAL_GRID = np.linspace(-1.1, 1.3, 241)  # relative to the prior's mean
# Lenses with more distortion are wider. The prior's mean shifts by this factor times its variance and the squared
# coefficient, which fits a wide webcam and an action camera's equidistant lens.
_BARREL_PRIOR_SLOPE = -27.0
_LOG_FOCAL_TOLERANCE = 0.1
# The posterior probability within that tolerance of the mode, from which it is the estimate, and is final.
_MIN_MODE_PROBABILITY = 0.4
_MIN_FINAL_PROBABILITY = 0.55


@dataclass(frozen=True)
class IntrinsicsEstimate:
    """A camera at the origin, and the vanishing points of some of its frames."""

    camera: Camera
    is_focal_known: bool
    half_diagonal_px: float  # of the active area: the unit of `vanishing_points`
    log_focal_std: float = 0.3  # of the focal length before any line is seen, unless `is_focal_known`
    vanishing_points: tuple[tuple[float, VanishingPoints], ...] = ()  # each with its frame's time

    def estimate_vertical(self, points: VanishingPoints, prior_up: Array) -> Array | None:
        """Return the up vector (3,) near `prior_up` in the camera's axes, if one frame's `points` determine it."""
        return estimate_vertical(points, self.camera.focal_px / self.half_diagonal_px, prior_up)


def estimate_intrinsics(
    initial: IntrinsicsEstimate, lines: LineSegments, image_up: Array, is_distortion_known: bool
) -> IntrinsicsEstimate:
    """Return `initial` with the vanishing points of `lines`, and with what they show of its unknown intrinsics.

    `image_up` (3,) is the direction of the image's upper edge, in the camera's axes.
    """
    camera = initial.camera
    focal = camera.focal_px / initial.half_diagonal_px
    segments = focal * undistort_pixels(camera, lines.endpoints)
    is_valid = np.isfinite(segments).all((1, 2)) & (segments[:, 0] != segments[:, 1]).any(1)
    times = np.unique(lines.time[is_valid]).tolist()
    if not times:
        return initial
    frames = [segments[is_valid & (lines.time == time)] for time in times]
    if is_distortion_known:
        barrel, frame_points = 0.0, [find_vanishing_points(frame) for frame in frames]
    else:
        barrel, frame_points = estimate_barrel_distortion(frames)
    is_focal_known = initial.is_focal_known
    if not is_focal_known:
        prior_log_scales = _BARREL_PRIOR_SLOPE * (barrel * initial.log_focal_std) ** 2 + _LOG_FOCAL_GRID
        log_likelihoods = [
            compute_focal_log_likelihoods(points, frame, focal * np.exp(prior_log_scales), image_up)
            for points, frame in zip(frame_points, frames)
        ]
        # The frames of a shot show much the same lines, so their evidence is not independent.
        log_posterior = (
            np.sum(log_likelihoods, 0) / len(frames) ** 0.5 - (_LOG_FOCAL_GRID / initial.log_focal_std) ** 2 / 2
        )
        probabilities = np.exp(log_posterior - np.logaddexp.reduce(log_posterior))
        mode = prior_log_scales[probabilities.argmax()]
        mode_probability = probabilities[abs(prior_log_scales - mode) <= _LOG_FOCAL_TOLERANCE].sum()
        log_scale = mode if mode_probability >= _MIN_MODE_PROBABILITY else probabilities @ prior_log_scales
        camera = camera.scale_focal_length(float(log_scale))
        is_focal_known = bool(mode_probability >= _MIN_FINAL_PROBABILITY)
        _logger.debug(
            "Lines give %.0f px with probability %.2f, barrel %.3f", camera.focal_px, mode_probability, barrel
        )
    if barrel:
        camera = replace(camera, distortion=_convert_to_polynomial(barrel, camera.focal_px / initial.half_diagonal_px))
    return replace(
        initial, camera=camera, is_focal_known=is_focal_known, vanishing_points=tuple(zip(times, frame_points))
    )


def _convert_to_polynomial(barrel: float, focal: float) -> Array:
    """Return OpenCV's five coefficients that approximate the division model up to the active area's corners."""
    radii = np.linspace(0, 1, 40)
    undistorted_radii = radii / (1 + barrel * radii**2) / focal
    k1, k2, k3 = np.linalg.lstsq(undistorted_radii[:, None] ** [3, 5, 7], radii / focal - undistorted_radii, None)[0]
    return np.array([k1, k2, 0, 0, k3])
