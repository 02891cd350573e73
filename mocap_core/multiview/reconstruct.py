"""Selects one candidate per keypoint in each view, and triangulates the selection."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..geometry.camera import Camera
from ..geometry.rays import compute_ray_distances
from ..geometry.triangulation import RAY_NOISE_M, Triangulation, triangulate_rays
from ..keypoints import HEAD, KEYPOINTS, MAIN_JOINTS, OPPOSITE, get_keypoint_indices
from ..numerics.arrays import Array, Indices, Mask, compute_norms
from ..numerics.statistics import compute_quantile
from ..take.resampled_keypoints import ResampledKeypoints
from .left_right_flips import resolve_left_right_flips
from .mixture import PARTS
from .performer_selection import find_performer_frames
from .pictorial_structures import CANDIDATE_COUNT, CandidateSelection, TemporalPrior, select_candidates
from .view_rays import KeypointRays, compute_keypoint_rays

_logger = logging.getLogger(__name__)

# Face, hand and foot keypoints are not in `PARTS`. Each inherits the selection of a parent keypoint that is.
_PARENT_KEYPOINTS = dict.fromkeys(HEAD, 0) | dict(
    zip(get_keypoint_indices("index", "pinky", "heel", "toe"), get_keypoint_indices("wrist", "wrist", "ankle", "ankle"))
)
# For each keypoint, the index into `PARTS` of the part that determines its selection.
_PART_INDICES = np.array([PARTS.tolist().index(_PARENT_KEYPOINTS.get(index, index)) for index in range(len(KEYPOINTS))])
# The values below are empirical.
_MAX_CHILD_DISTANCE_M = 0.15  # between a child keypoint's candidate and the position that its parent's implies
_PRIOR_RADIUS_S = 0.1  # half-width of the window of frames that predict a part's position
_MIN_PRIOR_STD_M = 0.02  # of that prediction, for a stationary part
_NOMINAL_RAY_DISTANCE = 0.8  # median ray-to-point distance with exact cameras, in predicted standard deviations


@dataclass(frozen=True)
class MultiviewReconstruction:
    """The selected 2D keypoints and their triangulation."""

    # For each view: the selected candidate is first, and has zero confidence if it was rejected.
    keypoints: tuple[ResampledKeypoints, ...]
    points: Array  # (frames, keypoints, 3) world meters; NaN where a keypoint is visible in fewer than two views
    covariance: Array  # (frames, keypoints, 3, 3) square meters


@dataclass(frozen=True)
class _KeypointSelection:
    """Arrays (views, frames, keypoints)."""

    source: Indices  # the keypoint whose candidates are used
    rank: Indices  # the index among those candidates
    visible: Mask


def reconstruct_keypoints(
    keypoints: Sequence[ResampledKeypoints],
    cameras: Sequence[Camera],
    fps: float,
    *,
    joint_inference: bool = True,
) -> MultiviewReconstruction:
    """Select candidates jointly across views, and triangulate them. `cameras` are in meters.

    If `joint_inference` is False, the detector's first candidates are triangulated unchanged.
    """
    views = [
        compute_keypoint_rays(view, camera, fps, CANDIDATE_COUNT)
        for view, camera in zip(keypoints, cameras, strict=True)
    ]
    identity = np.broadcast_to(np.arange(len(KEYPOINTS), dtype="i1"), (len(views), *views[0].confidence.shape))
    joint_inference &= len(views) > 1
    permutations: Indices = identity
    if joint_inference:
        views = [view.mask_frames(is_kept) for view, is_kept in zip(views, find_performer_frames(views, fps))]
        permutations = resolve_left_right_flips(views, fps)
    for index, permutation in enumerate(permutations):
        views[index] = views[index].permute_keypoints(permutation).interpolate_skipped_frames()
    selection = _KeypointSelection(identity, np.zeros_like(identity), np.ones(identity.shape, bool))
    prior, noise_scale = _estimate_prior_and_noise(views, fps)
    _logger.debug("Triangulating %d views, at %.2f times the predicted noise", len(views), noise_scale)
    if joint_inference:
        selection = _extend_selection(views, select_candidates(views, prior, noise_scale))
    triangulation = _triangulate_selection(views, selection, noise_scale)
    sources = np.take_along_axis(permutations, selection.source, -1)
    selected = tuple(map(_reorder_candidates, keypoints, sources, selection.rank, triangulation.inlier_weights))
    return MultiviewReconstruction(selected, triangulation.points, triangulation.covariance)


def _estimate_prior_and_noise(views: Sequence[KeypointRays], fps: float) -> tuple[TemporalPrior, float]:
    """Triangulate the first candidates. Return the temporal prior, and the ratio of measured to predicted noise.

    The ratio is at least 1. It increases with calibration error, with synchronization error, and for other detectors.
    """
    centers = np.array([view.camera_center for view in views])
    rays = np.stack([view.rays[:, PARTS, 0] for view in views])
    noise_m = np.stack([np.where(view.confidence > 0, view.noise_m, np.inf)[:, PARTS] for view in views])
    points = triangulate_rays(centers, rays, (RAY_NOISE_M / noise_m) ** 2).points
    residuals = np.where(np.isfinite(noise_m), compute_ray_distances(centers, rays, points) / noise_m, np.nan)
    noise_scale = float(np.fmax(compute_quantile(residuals, axis=None) / _NOMINAL_RAY_DISTANCE, 1))
    radius = max(round(_PRIOR_RADIUS_S * fps), 1)
    padded = np.pad(points.astype("f4"), ((radius, radius), (0, 0), (0, 0)), constant_values=np.nan)
    offsets = np.unique(np.linspace(0, 2 * radius, 7).round().astype(int))
    neighbors = sliding_window_view(padded, 2 * radius + 1, axis=0)[..., offsets[offsets != radius]]
    median = compute_quantile(neighbors)
    deviation_m = compute_quantile(compute_norms((neighbors - median[..., None]).swapaxes(-1, -2)))
    # A one-sided median lags a moving part, so its standard deviation is larger.
    is_two_sided = np.isfinite(neighbors[:, :, 0]).reshape(*deviation_m.shape, 2, -1).any(-1).all(-1)
    return TemporalPrior(median, np.where(is_two_sided, 1, 3) * (_MIN_PRIOR_STD_M + 0.5 * deviation_m)), noise_scale


def _extend_selection(views: Sequence[KeypointRays], selection: CandidateSelection) -> _KeypointSelection:
    """Extend the selection for `PARTS` to the hand, foot and face keypoints."""
    source = np.where(selection.flipped[..., _PART_INDICES], OPPOSITE, np.arange(len(KEYPOINTS)))
    rank = selection.rank[..., _PART_INDICES]
    visible = ~selection.occluded[..., _PART_INDICES]
    for index, view in enumerate(views):
        # Where the parent's selection is not its first candidate, a child needs a candidate with a similar offset.
        frames, children = np.nonzero((rank[index] > 0) & ~np.isin(np.arange(len(KEYPOINTS)), PARTS))
        parent_rays = view.rays[frames, source[index, frames, PARTS[_PART_INDICES[children]]]]
        offsets = parent_rays[np.arange(len(frames)), rank[index, frames, children]] - parent_rays[:, 0]
        child_rays = view.rays[frames, source[index, frames, children]]
        distances_rad = compute_norms(child_rays - (child_rays[:, 0] + offsets)[:, None])
        distances_m = np.nan_to_num(distances_rad / view.apparent_size[frames, None], nan=np.inf)
        rank[index, frames, children] = distances_m.argmin(1)
        visible[index, frames, children] &= distances_m.min(1) < _MAX_CHILD_DISTANCE_M
    return _KeypointSelection(source, rank, visible)


def _triangulate_selection(
    views: Sequence[KeypointRays], selection: _KeypointSelection, noise_scale: float
) -> Triangulation:
    frames = np.arange(selection.rank.shape[1])[:, None]
    rays = []
    weights = []
    for view, source, rank, visible in zip(views, selection.source, selection.rank, selection.visible):
        confidence = view.confidence[frames, source]
        noise_m = view.noise_model.predict_std_m(view.scores[frames, source, rank], confidence)
        rays.append(view.rays[frames, source, rank])
        weights.append((RAY_NOISE_M / noise_m) ** 2 * (visible & (confidence > 0)))
    centers = np.array([view.camera_center for view in views])
    return triangulate_rays(centers, np.stack(rays), np.stack(weights), RAY_NOISE_M * noise_scale)


def _reorder_candidates(
    keypoints: ResampledKeypoints, sources: Indices, rank: Indices, inlier_weights: Array
) -> ResampledKeypoints:
    """Relabel `keypoints` by `sources` (frames, keypoints), and move candidate `rank` to the front."""
    index = np.arange(len(sources))[:, None], sources
    ranks = np.arange(keypoints.scores.shape[2])
    order = np.argsort(ranks != rank[..., None], axis=-1, kind="stable")
    # The cues describe the detector's own labels and first candidates.
    is_changed = (sources != np.arange(len(KEYPOINTS))).any(1) | rank[:, MAIN_JOINTS].any(1)
    cues = keypoints.appearance_cues
    return replace(
        keypoints,
        appearance_cues=None if cues is None else np.where(is_changed[:, None], np.nan, cues),
        candidates=np.take_along_axis(keypoints.candidates[index], order[..., None], 2),
        scores=np.take_along_axis(keypoints.scores[index], order, 2),
        confidence=keypoints.confidence[index] * inlier_weights,
        world=keypoints.world[index],
        movement=keypoints.movement[index],
        descriptors=None,  # no later stage uses them
    )
