"""Vanishing points and radial distortion from the line segments of one frame.

Image coordinates are relative to the principal point, in half diagonals of the active area. Distortion follows the
division model: the point (x, y) at radius r is on the ray (x, y, f * (1 + barrel * r ** 2)), for the focal length f.
"""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, compute_norms, normalize_vectors

# Tuned on the sets of `synthetic.camera_cases`, and on frames of the calibrated footage outside the benchmark.
NOMINAL_FOCAL = 1.4  # directions are those of a camera with this focal length
_ENDPOINT_STD = 0.001  # half a pixel at the detector's resolution
_MIN_ANGLE_STD_RAD = np.radians(0.17)  # nothing is built straighter
_INITIAL_PRIOR_ODDS = 0.15  # that a long segment belongs to a given vanishing point rather than to none
_LONG_SEGMENT_LENGTH = 0.12  # the prior odds of a shorter one fall with the square of its length
_NEIGHBORHOOD_RADIUS = 0.3
_ORIENTATION_BANDWIDTH_RAD = np.radians(6)
_HYPOTHESIS_COUNT = 900
_TRIAL_COUNT = 3  # of the candidates that are refined for each vanishing point
_MIN_TRIAL_ANGLE_RAD = np.radians(4)
_MAX_POINT_COUNT = 5
_MIN_LOG_LIKELIHOOD_GAIN = 6.5  # of a vanishing point
_MIN_INLIER_COUNT = 4
_REFINEMENT_ITERATIONS = 4
_VARIANCE_INFLATION = 4.0  # both edges of a line, and its pieces, are not independent
_TRIAL_BARREL = -0.2
_BARREL_RANGE = -0.5, 0.0
_MIN_BARREL_GAIN = 22.0  # in log likelihood
_MIN_RELATIVE_BARREL_GAIN = 0.08
_MIN_BARREL = 0.05  # a weaker distortion is within the error of the estimate


@dataclass(frozen=True)
class VanishingPoints:
    """The directions in which families of a frame's segments run."""

    directions: Array  # (points, 3) unit vectors of arbitrary sign, for `NOMINAL_FOCAL`
    covariances: Array  # (points, 3, 3) of `directions`
    memberships: Array  # (points, segments) the probability that a segment belongs to each
    gains: Array  # (points,) the log likelihood that is lost without each
    log_likelihood: float  # relative to segments with random orientations

    def compute_directions(self, focal: Array | float) -> tuple[Array, Array]:
        """Return the directions (..., points, 3) and covariances (..., points, 3, 3) for focal lengths (...,)."""
        scales = np.stack(np.broadcast_arrays(1.0, 1.0, np.divide(focal, NOMINAL_FOCAL)), -1)[..., None, :]
        scales = scales / compute_norms(scales * self.directions)[..., None]
        return scales * self.directions, scales[..., :, None] * self.covariances * scales[..., None, :]


class _SegmentModel:
    """The likelihood of segments' orientations, for one distortion coefficient."""

    def __init__(self, segments: Array, outlier_densities: Array, barrel: float) -> None:
        midpoints = segments.mean(1)
        chords = segments[:, 1] - segments[:, 0]
        self.angle_std = np.hypot(_ENDPOINT_STD * 2**0.5 / compute_norms(chords), _MIN_ANGLE_STD_RAD)
        self.prior_factors = np.minimum(compute_norms(chords) / _LONG_SEGMENT_LENGTH, 1) ** 2
        self._peak_odds = self.prior_factors / (2 * np.pi) ** 0.5 / self.angle_std / outlier_densities
        rays = np.column_stack([midpoints, NOMINAL_FOCAL * (1 + barrel * (midpoints**2).sum(1))])

        def compute_plane_normals(tangents: Array) -> Array:
            depth_steps = 2 * NOMINAL_FOCAL * barrel * (midpoints * tangents).sum(1)
            return np.cross(rays, np.column_stack([tangents, depth_steps]))

        tangents = normalize_vectors(chords)
        self.normals = compute_plane_normals(tangents)
        self._transverse_normals = compute_plane_normals(tangents[:, ::-1] * [1, -1])

    def compute_odds(self, directions: Array) -> tuple[Array, Array]:
        """Return the membership odds (points, segments) for unit prior odds, and the residuals' precisions."""
        squares = (directions @ self.normals.T) ** 2
        precisions = 1 / (squares + (directions @ self._transverse_normals.T) ** 2 + 1e-12) / self.angle_std**2
        return self._peak_odds * np.exp(-(squares * precisions).clip(max=60) / 2), precisions

    def refine_points(self, directions: Array) -> VanishingPoints:
        """Maximize the likelihood by expectation-maximization, starting from `directions` (points, 3)."""
        prior_odds = np.full((len(directions), 1), _INITIAL_PRIOR_ODDS)
        for _ in range(_REFINEMENT_ITERATIONS):
            odds, precisions = self.compute_odds(directions)
            memberships = prior_odds * odds / (1 + (prior_odds * odds).sum(0))
            prior_weight = np.sum(self.prior_factors / (1 + prior_odds.sum() * self.prior_factors))
            prior_odds = (memberships.sum(1, keepdims=True) / prior_weight).clip(max=2)
            weights = memberships * precisions
            eigenvalues, eigenvectors = np.linalg.eigh((self.normals.T * weights[:, None]) @ self.normals)
            directions = eigenvectors[..., 0]
        variances = _VARIANCE_INFLATION / (eigenvalues[:, 1:] - eigenvalues[:, :1]).clip(1)
        covariances = eigenvectors[..., 1:] * variances[:, None] @ eigenvectors[..., 1:].swapaxes(1, 2)
        odds = prior_odds * self.compute_odds(directions)[0]
        priors = prior_odds * self.prior_factors
        log_likelihood = float(np.sum(np.log1p(odds.sum(0)) - np.log1p(priors.sum(0))))
        gains = log_likelihood - (np.log1p(odds.sum(0) - odds) - np.log1p(priors.sum(0) - priors)).sum(1)
        return VanishingPoints(directions, covariances, memberships, gains, log_likelihood)


def _estimate_outlier_densities(segments: Array) -> Array:
    """Return the density (n,) per radian of each segment's orientation among its neighbors, by a broad kernel.

    Foreshortening aligns the edges of any texture roughly, which must not count as evidence of parallel lines.
    """
    midpoints = segments.mean(1).astype("f4")
    tangents = normalize_vectors(segments[:, 1] - segments[:, 0]).astype("f4")
    squared_radii = (midpoints**2).sum(1)
    weights = np.exp((midpoints @ midpoints.T - (squared_radii + squared_radii[:, None]) / 2) / _NEIGHBORHOOD_RADIUS**2)
    np.fill_diagonal(weights, 0)
    kernels = np.exp(((tangents @ tangents.T) ** 2 - 1).clip(-0.5) / (2 * _ORIENTATION_BANDWIDTH_RAD**2))
    sums = (weights * kernels).sum(1) / (2 * np.pi) ** 0.5 / _ORIENTATION_BANDWIDTH_RAD
    return np.maximum(sums / (weights.sum(1) + 2), 1 / np.pi)


def _search_points(segments: Array, outlier_densities: Array, barrel: float) -> VanishingPoints:
    """Return the vanishing points of `segments` (n, 2, 2), of which there may be none.

    Candidates are the intersections of random pairs, and are selected greedily by their gain in likelihood.
    """
    model = _SegmentModel(segments, outlier_densities, barrel)
    directions = np.zeros((0, 3))
    if len(segments) < _MIN_INLIER_COUNT:
        return model.refine_points(directions)
    rng = np.random.default_rng(0)
    weights = model.prior_factors / model.angle_std
    probabilities = weights / weights.sum()
    first, second = model.normals[rng.choice(len(segments), (2, _HYPOTHESIS_COUNT), p=probabilities)]
    candidates = normalize_vectors(np.cross(first, second))
    candidates = candidates[compute_norms(candidates) > 0.5]
    candidate_odds = (_INITIAL_PRIOR_ODDS * model.compute_odds(candidates)[0]).astype("f4")
    points = model.refine_points(directions)
    while len(candidates) and len(points.directions) < _MAX_POINT_COUNT:
        # Segments that are explained already do not count, or a second point would fit the tails of their errors.
        is_free = points.memberships.sum(0) < 0.3
        scores = np.log1p(candidate_odds[:, is_free]).sum(1)
        trials = []
        for _ in range(_TRIAL_COUNT):  # the best candidate can mix two families of nearly parallel lines
            best = candidates[scores.argmax()]
            trials.append(model.refine_points(np.vstack([points.directions, best])))
            scores[abs(candidates @ best) > np.cos(_MIN_TRIAL_ANGLE_RAD)] = -1
        extended = max(trials, key=lambda trial: trial.log_likelihood)
        if extended.gains[-1] < _MIN_LOG_LIKELIHOOD_GAIN or extended.memberships[-1].sum() < _MIN_INLIER_COUNT:
            break
        points = extended
    return points


def find_vanishing_points(segments: Array) -> VanishingPoints:
    """Return the vanishing points, of which there may be none, of `segments` (n, 2, 2) without distortion."""
    return _search_points(segments, _estimate_outlier_densities(segments), 0.0)


def estimate_barrel_distortion(frames: list[Array]) -> tuple[float, list[VanishingPoints]]:
    """Return the division model's coefficient, and the vanishing points for it of each frame's segments (n, 2, 2).

    The coefficient is 0 unless a barrel distortion explains the segments clearly better.
    """

    def sum_log_likelihoods(frame_points: list[VanishingPoints]) -> float:
        return sum(points.log_likelihood for points in frame_points)

    def refine_frames(barrel: float, frame_points: list[VanishingPoints]) -> list[VanishingPoints]:
        models = (_SegmentModel(*frame, barrel) for frame in zip(frames, densities))
        return [model.refine_points(points.directions) for model, points in zip(models, frame_points)]

    def search_frames(barrel: float) -> list[VanishingPoints]:
        return [_search_points(*frame, barrel) for frame in zip(frames, densities)]

    densities = [_estimate_outlier_densities(segments) for segments in frames]
    undistorted = search_frames(0.0)
    trial = search_frames(_TRIAL_BARREL)
    barrel, best = max((0.0, undistorted), (_TRIAL_BARREL, trial), key=lambda pair: sum_log_likelihoods(pair[1]))
    for step in (0.06, 0.06, 0.03, 0.015):  # pattern search
        for candidate in (barrel - step, barrel + step):
            if _BARREL_RANGE[0] <= candidate <= _BARREL_RANGE[1]:
                refined = refine_frames(candidate, best)
                if sum_log_likelihoods(refined) > sum_log_likelihoods(best):
                    barrel, best = candidate, refined
                    break
    gain = sum_log_likelihoods(best) - sum_log_likelihoods(undistorted)
    min_gain = max(_MIN_BARREL_GAIN * len(frames), _MIN_RELATIVE_BARREL_GAIN * sum_log_likelihoods(undistorted))
    if barrel > -_MIN_BARREL or gain < min_gain:
        return 0.0, undistorted
    return barrel, search_frames(barrel)
