"""A camera's rotation and zoom between frames, from background features. `odometry` adds its translation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from ..geometry.camera import Camera
from ..geometry.rays import compute_world_rays
from ..geometry.rotations import find_nearest_rotations, invert_rotations
from ..numerics.arrays import Array, Indices, Mask, compute_norms, normalize_vectors
from ..numerics.robust_loss import compute_geman_mcclure_weights
from ..numerics.statistics import compute_quantile, sample_indices_evenly
from ..take import BackgroundTracks

# These values are empirical.
REFERENCE_INTERVAL_S = 0.5  # between reference frames: long enough to observe the focal length and parallax
FEATURE_NOISE_RAD = 5e-4
_MIN_FEATURE_COUNT = 6
_IRLS_ITERATIONS = 6
_LOG_FOCAL_SCALE_STD = 0.2
_CHUNK_FRAME_COUNT = 256  # bounds the memory of a fit
_ZOOM_RESIDUAL_QUANTILE = 0.85  # above the median, so that the parallax of a nearby floor counts
_MAX_ZOOM_RESIDUAL_RATIO = 0.2  # of the residual with a zoom to the displacement that the zoom explains
_MIN_ZOOM_FRACTION = 0.6  # of the squared magnifications: with more parallax, the rest is an advance toward a flat wall
_MIN_ZOOM = 1.03  # a smaller total is focus breathing or drift


@dataclass(frozen=True)
class RayPairs:
    """The features that frames share with their reference frames."""

    source: Array  # (frames, slots, 3) unit rays in the reference frame's camera axes
    target: Array  # (frames, slots, 3) unit rays in the frame's own
    is_shared: Mask  # (frames, slots) elsewhere, both rays are the optical axis


def select_reference_frames(background: BackgroundTracks) -> Indices:
    """Return, for each frame, the index of the earlier frame against which its motion is measured."""
    references = np.zeros(len(background.time), int)
    reference = 0
    for frame in range(1, len(references)):
        is_shared = np.isfinite(background.pixels[frame, :, 0]) & (background.age[frame] >= frame - reference)
        elapsed_s = background.time[frame] - background.time[reference]
        min_count = max(3 * _MIN_FEATURE_COUNT, np.isfinite(background.pixels[reference, :, 0]).sum() / 2)
        if elapsed_s > REFERENCE_INTERVAL_S or is_shared.sum() < min_count:
            reference = frame - 1
        references[frame] = reference
    return references


def find_interval_ends(references: Indices) -> Indices:
    """Return the last frame that uses each reference frame, which is the next reference frame."""
    return np.flatnonzero(np.append(np.diff(references) > 0, True))


def iterate_ray_pairs(
    background: BackgroundTracks, camera: Camera, references: Indices, frames: Indices
) -> Iterator[tuple[Indices, RayPairs]]:
    """Yield consecutive chunks of `frames`, each with its pairs. `references` has an entry for every frame."""
    for chunk in np.split(frames, range(_CHUNK_FRAME_COUNT, len(frames), _CHUNK_FRAME_COUNT)):
        source, target = (compute_world_rays(camera, background.pixels[rows]) for rows in (references[chunk], chunk))
        is_shared = np.isfinite(source + target)[..., 0] & (
            background.age[chunk] >= (chunk - references[chunk])[:, None]
        )
        is_shared &= is_shared.sum(1, keepdims=True) >= _MIN_FEATURE_COUNT
        source, target = (np.where(is_shared[..., None], rays, (0, 0, 1)) for rays in (source, target))
        yield chunk, RayPairs(source, target, is_shared)


def fit_relative_rotations(
    background: BackgroundTracks, camera: Camera, references: Indices, frames: Indices
) -> tuple[Array, Array]:
    """Return the rotations (n, 3, 3) of `frames` from their references, and the median residuals (n,) in radians.

    With too few features, the rotation is the identity and the residual is NaN.
    """
    fits = [_fit_rotations(pairs) for _, pairs in iterate_ray_pairs(background, camera, references, frames)]
    return np.concatenate([fit[0] for fit in fits]), np.concatenate([compute_quantile(fit[2]) for fit in fits])


def chain_rotations(relative_rotations: Array, references: Indices) -> Array:
    """Return each frame's rotation (frames, 3, 3) from the first frame, given that from its reference frame."""
    rotations = np.tile(np.eye(3), (len(references), 1, 1))
    for frame in range(1, len(references)):
        rotations[frame] = relative_rotations[frame] @ rotations[references[frame]]
    return rotations


def estimate_zoom(background: BackgroundTracks, camera: Camera) -> Array | None:
    """Return each frame's focal length (frames,) over the shortest, which is that of `camera`; None without a zoom.

    A zoom magnifies near and far features alike. A camera that advances does not, and leaves residuals.
    """
    references = select_reference_frames(background)
    ends = find_interval_ends(references)
    is_zooming = np.zeros(len(references), bool)  # by reference frame
    magnifications = np.zeros(len(references))
    for frames, pairs in iterate_ray_pairs(background, camera, references, ends):
        _, log_zoom, residuals = _fit_rotations(pairs, with_zoom=True)
        magnifications[references[frames]] = log_zoom**2
        radii = compute_quantile(np.where(pairs.is_shared, compute_norms(pairs.target[..., :2]), np.nan))
        max_residuals = np.maximum(_MAX_ZOOM_RESIDUAL_RATIO * abs(log_zoom) * radii, FEATURE_NOISE_RAD)
        is_zooming[references[frames]] = (compute_quantile(residuals, _ZOOM_RESIDUAL_QUANTILE) < max_residuals) & (
            abs(log_zoom) * radii > FEATURE_NOISE_RAD
        )
    if magnifications[is_zooming].sum() <= _MIN_ZOOM_FRACTION * magnifications.sum():
        return None
    log_zoom = np.zeros(len(references))
    for frames, pairs in iterate_ray_pairs(background, camera, references, np.flatnonzero(is_zooming[references])):
        log_zoom[frames] = _fit_rotations(pairs, with_zoom=True)[1]
    for frame in range(1, len(references)):
        log_zoom[frame] += log_zoom[references[frame]]
    zoom = np.exp(log_zoom - log_zoom.min())
    return zoom if zoom.max() >= _MIN_ZOOM else None


def estimate_log_focal_scale(background: BackgroundTracks, camera: Camera, references: Indices) -> float:
    """Return the log of the factor on the focal length that best explains the features' motion as a rotation.

    A rotation moves the image's edges faster than its center, and more so at a shorter focal length.
    """
    ends = find_interval_ends(references)
    frames = ends[sample_indices_evenly(ends >= 0, 60)]

    def compute_cost(log_scale: float) -> float:
        residuals = fit_relative_rotations(background, camera.scale_focal_length(log_scale), references, frames)[1]
        # Each reference interval is weighted as four independent observations.
        data_cost = 4 * np.nansum(np.log(np.hypot(residuals * np.exp(log_scale), FEATURE_NOISE_RAD / 4)))
        return float(data_cost + (log_scale / _LOG_FOCAL_SCALE_STD) ** 2 / 2)

    return float(minimize_scalar(compute_cost, bounds=(-0.8, 1.2), method="bounded", options={"xatol": 0.01}).x)


def _fit_rotations(pairs: RayPairs, with_zoom: bool = False) -> tuple[Array, Array, Array]:
    """Return the rotations (n, 3, 3), the log magnifications (n,), and the residuals (n, slots) or NaN, in radians."""
    weights = pairs.is_shared.astype(float)
    log_zoom = np.zeros(len(weights))
    target = pairs.target
    for _ in range(_IRLS_ITERATIONS * (2 if with_zoom else 1)):
        covariances = (target * weights[..., None]).swapaxes(1, 2) @ pairs.source
        rotations = find_nearest_rotations(covariances + 1e-12 * np.eye(3))
        rotated = pairs.source @ invert_rotations(rotations)
        if with_zoom:
            # The ratio of the features' spreads about their centroids, which a residual pan does not change.
            fractions = (weights / weights.sum(1, keepdims=True).clip(1e-9))[..., None]
            spreads = [
                (fractions * (points - (fractions * points).sum(1, keepdims=True)) ** 2).sum((1, 2)) + 1e-12
                for points in (rays[..., :2] / rays[..., 2:].clip(0.1) for rays in (target, rotated))
            ]
            log_zoom += np.log(spreads[0] / spreads[1]) / 2
            target = normalize_vectors(pairs.target * np.exp(log_zoom[:, None, None] * [0, 0, 1]))
        residuals = np.where(pairs.is_shared, compute_norms(rotated - target), np.nan)
        loss_scales = np.fmax(compute_quantile(residuals), FEATURE_NOISE_RAD)[:, None]
        weights = np.nan_to_num(compute_geman_mcclure_weights((residuals / loss_scales) ** 2))
    return rotations, log_zoom, residuals
