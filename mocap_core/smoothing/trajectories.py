"""From one view's resampled keypoints to smoothed 2D trajectories, with a weight for every sample."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, minimum_filter1d

from ..keypoints import MAIN_JOINTS
from ..numerics.arrays import Array, Indices, Mask, compute_norms
from ..take.resampled_keypoints import ResampledKeypoints
from .garcia import smooth_trajectories

_MAX_TRACKED_GAP_S = 0.4  # a keypoint that is missing for less than this still counts as tracked
_MAX_SAMPLING_INTERVAL_S = 1.0  # detections further apart are separate poses, not samples of one trajectory
_CUE_SIGMA_STEPS = 0.5  # in intervals between detections


@dataclass(frozen=True)
class SmoothedKeypoints:
    """Arrays over (frames, keypoints), with gaps filled. NaN marks a keypoint that the view never detected."""

    pixels: Array  # (..., 2) pixels
    tracked: Mask  # whether `points` is supported by detections near that time
    robust_weights: Array  # from 1 among inliers to 0 among outliers and in gaps
    scores: Array  # the first candidate's, as in `Track`
    confidence: Array
    world: Array  # (..., 3) as in `Track`; NaN where no detection with a 3D pose is near
    appearance_cues: Array | None = None  # (frames, columns) as in `Track`; NaN where no detection with cues is near

    def select_frames(self, frames: Indices) -> "SmoothedKeypoints":
        """Return the rows `frames` of every array."""
        arrays = {name: array[frames] for name, array in vars(self).items() if array is not None}
        return SmoothedKeypoints(**arrays)


def estimate_body_size(keypoints: ResampledKeypoints, fps: float) -> Array:
    """Return the main joints' RMS distance from their centroid (frames,) in pixels, averaged over about a second."""
    points = keypoints.points[:, MAIN_JOINTS]
    is_detected = np.isfinite(points[..., 0])
    joint_count = is_detected.sum(1).clip(1)
    centroid = np.nansum(points, 1, keepdims=True) / joint_count[:, None, None]
    radius = np.sqrt(np.nansum(compute_norms(points - centroid) ** 2, 1) / joint_count)
    size = _compute_local_mean(radius, radius > 0, 0.4 * fps)
    return np.where(size > 0, size, max(radius.max(), 1))


def compute_reliability(keypoints: ResampledKeypoints, fps: float) -> Array:
    """Return weights (frames, keypoints) from the detector's confidence and the motion mask (Barbulescu 3.2.2).

    The mask down-weights only a keypoint that jumps to a static part of the image. So a limb at rest keeps its
    weight, and so do all keypoints when the camera moves.
    """
    weights = np.sqrt(keypoints.confidence) * _compute_score_weights(keypoints)
    frames = np.flatnonzero(keypoints.processed)
    points = keypoints.points[frames]
    size = estimate_body_size(keypoints, fps)[frames, None]
    jump_strength = np.clip(
        np.nan_to_num(compute_norms(np.diff(points, axis=0, prepend=points[:1]))) / (0.15 * size) - 1, 0, 1
    )
    weights[frames] *= 1 - 0.95 * jump_strength * (1 - np.nan_to_num(keypoints.movement[frames], nan=1))
    return weights


def compute_smoothing_weights(keypoints: ResampledKeypoints, fps: float) -> tuple[Array, Array]:
    """Return the `weights` and the `penalty_scale` for `smooth_trajectories`, both (keypoints, frames).

    A detector without 3D output makes errors in bursts, with low scores throughout. Its weights are normalized by their
    local mean, since a long burst has no better samples to interpolate, and the penalty is raised there. A detector
    with 3D output gives plausible positions even at low scores, so this would increase its error.
    """
    weights = compute_reliability(keypoints, fps)
    if np.isfinite(keypoints.world).any():
        return weights.T, np.ones(weights.T.shape)
    mean_weights = np.nan_to_num(_compute_local_mean(weights, weights > 0, 0.25 * fps), nan=1)
    mean_score_weights = np.nan_to_num(
        _compute_local_mean(_compute_score_weights(keypoints), keypoints.confidence > 0, 0.1 * fps), nan=1
    )
    return (weights / mean_weights.clip(1e-4)).T, mean_score_weights.clip(0.3).T ** -4


def _compute_score_weights(keypoints: ResampledKeypoints) -> Array:
    return np.clip(keypoints.scores[..., 0] / 0.8, 0.1, 1) ** 2


def smooth_keypoints(keypoints: ResampledKeypoints, fps: float) -> SmoothedKeypoints:
    """Smooth the first candidates, and interpolate their scores, confidence and 3D positions over skipped frames."""
    weights, penalty_scale = compute_smoothing_weights(keypoints, fps)
    smoothed = smooth_trajectories(keypoints.points.swapaxes(0, 1), weights, fps, penalty_scale=penalty_scale)
    robust_weights = smoothed.robust_weights.T
    is_detected = weights.T > 0
    step = np.percentile(np.diff(np.flatnonzero(keypoints.processed)), 80) if keypoints.processed.sum() > 1 else 1
    step = min(step, max(_MAX_SAMPLING_INTERVAL_S * fps, 1))
    sigma = max(0.5 * step, 0.02 * fps)
    closing_width = 2 * round(max(_MAX_TRACKED_GAP_S * fps / 2, step)) + 1
    tracked = minimum_filter1d(maximum_filter1d(is_detected, closing_width, axis=0), closing_width, axis=0)
    is_processed = np.broadcast_to(keypoints.processed[:, None], is_detected.shape)
    world_weights = np.isfinite(keypoints.world) * (robust_weights[..., None] + 1e-3)
    return SmoothedKeypoints(
        pixels=smoothed.values.swapaxes(0, 1),
        tracked=tracked,
        robust_weights=np.nan_to_num(_compute_local_mean(is_detected * robust_weights, is_processed, sigma)),
        scores=np.nan_to_num(_compute_local_mean(keypoints.scores[..., 0], is_processed, sigma)),
        confidence=np.nan_to_num(_compute_local_mean(keypoints.confidence, is_processed, sigma)),
        world=_compute_local_mean(keypoints.world, world_weights, max(sigma, 0.04 * fps)),
        appearance_cues=_interpolate_cues(keypoints, robust_weights, _CUE_SIGMA_STEPS * step),
    )


def _interpolate_cues(keypoints: ResampledKeypoints, robust_weights: Array, sigma: float) -> Array | None:
    """Return the appearance cues in every frame, as a mean over `sigma` frames that down-weights outliers."""
    if keypoints.appearance_cues is None:
        return None
    cues = keypoints.appearance_cues.astype("f4")
    is_valid = np.isfinite(cues[:, 0]) & np.isfinite(keypoints.world).all((1, 2))
    weights = is_valid * (robust_weights[:, MAIN_JOINTS].mean(1) + 1e-3)
    return _compute_local_mean(cues, weights[:, None].astype("f4"), sigma).astype("f2")


def _compute_local_mean(values: Array, weights: Array | Mask, sigma: float) -> Array:
    """Return the Gaussian-weighted mean along axis 0, with `sigma` in frames. NaN where no sample has weight."""
    weight_sum = gaussian_filter1d(weights.astype(float), sigma, axis=0, mode="constant", truncate=6)
    value_sum = gaussian_filter1d(np.nan_to_num(values) * weights, sigma, axis=0, mode="constant", truncate=6)
    return value_sum / np.where(weight_sum > 0, weight_sum, np.nan)
