"""The focal length and the vertical that vanishing points imply, in the coordinates of `vanishing_points`.

Built scenes have vertical lines, and horizontal ones that are often perpendicular to each other. Any one vanishing
point may be neither, so every likelihood here is a mixture with that alternative.
"""

import numpy as np
from scipy.special import expit

from ..numerics.arrays import Array, normalize_vectors
from .vanishing_points import VanishingPoints

# Tuned on the sets of `synthetic.camera_cases`, and on frames of the calibrated footage outside the benchmark.
_SYSTEMATIC_STD_RAD = np.radians(0.6)  # of a direction: the principal point's offset and residual distortion
_MEDIAN_GAIN = 13.5  # at which a vanishing point is as likely to be real as to be a coincidence
_GAIN_SCALE = 1.8
# The probability that two families of lines are perpendicular, if they are apart and if they cover the same region.
_PERPENDICULAR_PROBABILITIES = 0.25, 0.9
_MAX_VERTICAL_ANGLE_RAD = np.radians(35)  # from the image's up, for a family to be taken as vertical
_OVERLAP_BIN_COUNT = 8  # along each axis
_VERTICAL_PROBABILITY = 0.3  # that a family is vertical
_HORIZONTAL_PROBABILITY = 0.55
_PRIOR_UP_STD_RAD = np.radians(10)
_MIN_UP_PROBABILITY = 0.8
_MAX_UP_STD_RAD = np.radians(1.5)
_UP_CLUSTER_RAD = np.radians(3)


def compute_focal_log_likelihoods(points: VanishingPoints, segments: Array, focals: Array, image_up: Array) -> Array:
    """Return the log likelihood (n,) of each of `focals` (n,), up to a constant.

    `points` are those of `segments`. `image_up` (3,) is the direction of the image's upper edge.
    """
    first, second = np.triu_indices(len(points.directions), 1)
    directions, covariances = points.compute_directions(focals)
    cosines = (directions[:, first] * directions[:, second]).sum(-1)
    variances = np.einsum("nai,nbij,naj->nab", directions, covariances, directions)
    variances = variances[:, first, second] + variances[:, second, first] + 2 * _SYSTEMATIC_STD_RAD**2
    reliabilities = _compute_reliabilities(points)
    probabilities = np.interp(
        _compute_overlaps(points, segments)[first, second], (0.2, 0.7), _PERPENDICULAR_PROBABILITIES
    )
    alignments = abs(points.directions @ image_up)
    is_vertical = alignments >= alignments.max(initial=np.cos(_MAX_VERTICAL_ANGLE_RAD))
    probabilities[is_vertical[first] | is_vertical[second]] = _PERPENDICULAR_PROBABILITIES[1]
    probabilities *= reliabilities[first] * reliabilities[second]
    # The cosine between unrelated directions is uniform, with density 1/2.
    return np.log(1 - probabilities + 2 * probabilities * _compute_normal_density(cosines, variances)).sum(1)


def estimate_vertical(points: VanishingPoints, focal: float, prior_up: Array) -> Array | None:
    """Return the unit up vector (3,) in camera axes that `points` imply near `prior_up`; None if that is ambiguous.

    Each candidate is one of the vanishing directions, or is perpendicular to two of them.
    """
    directions, covariances = points.compute_directions(focal)
    reliabilities = _compute_reliabilities(points)
    if not len(directions):
        return None
    first, second = np.triu_indices(len(directions), 1)
    candidates = normalize_vectors(np.vstack([directions, np.cross(directions[first], directions[second])]))
    candidates *= np.where(candidates @ prior_up < 0, -1, 1)[:, None]
    outer_products = directions[:, :, None] * directions[:, None]
    # The variance along the direction itself only makes the matrix invertible.
    covariances = covariances + _SYSTEMATIC_STD_RAD**2 * np.eye(3) + outer_products
    vertical_precisions = np.linalg.inv(covariances) - outer_products / (1 + _SYSTEMATIC_STD_RAD**2)
    vertical_peaks = _VERTICAL_PROBABILITY * reliabilities / np.sqrt(np.linalg.det(covariances))
    prior_precision = (np.eye(3) - np.outer(prior_up, prior_up)) / _PRIOR_UP_STD_RAD**2
    outlier_density = 1 - reliabilities * (_VERTICAL_PROBABILITY + _HORIZONTAL_PROBABILITY)
    for _ in range(3):  # expectation-maximization; densities are relative to that of a uniform direction
        cosines = candidates @ directions.T
        variances = np.einsum("ci,nij,cj->cn", candidates, covariances - outer_products, candidates)
        horizontal = 2 * _HORIZONTAL_PROBABILITY * reliabilities * _compute_normal_density(cosines, variances)
        squared_errors = np.einsum("ci,nij,cj->cn", candidates, vertical_precisions, candidates)
        vertical = vertical_peaks * np.exp(-squared_errors.clip(0, 200) / 2)
        densities = outlier_density + horizontal + vertical
        information = np.tensordot(horizontal / densities / variances, outer_products, 1)
        information += np.tensordot(vertical / densities, vertical_precisions, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(information + prior_precision)
        candidates = eigenvectors[..., 0] * np.sign(eigenvectors[..., 0] @ prior_up)[:, None]
    # Laplace's approximation of each mode's evidence. Without any related direction, it is the outliers' density.
    log_evidence = np.log(densities / outlier_density).sum(1) - (eigenvalues[:, 0].clip(0) / 2)
    log_evidence -= np.log(eigenvalues[:, 1:].prod(1) * _PRIOR_UP_STD_RAD**4) / 2
    best = log_evidence.argmax()
    is_other_mode = candidates @ candidates[best] < np.cos(_UP_CLUSTER_RAD)
    log_alternative = np.logaddexp(0, log_evidence[is_other_mode].max(initial=-np.inf))
    is_unambiguous = expit(log_evidence[best] - log_alternative) >= _MIN_UP_PROBABILITY
    return candidates[best] if is_unambiguous and eigenvalues[best, 1] >= _MAX_UP_STD_RAD**-2 else None


def _compute_reliabilities(points: VanishingPoints) -> Array:
    """Return the probability (points,) that each vanishing point is not a coincidence among short edges."""
    return expit((points.gains - _MEDIAN_GAIN) / _GAIN_SCALE)


def _compute_overlaps(points: VanishingPoints, segments: Array) -> Array:
    """Return the Bhattacharyya coefficients (points, points) of the families' distributions over the image."""
    cells = ((segments.mean(1) + 1) / 2 * _OVERLAP_BIN_COUNT).astype(int).clip(0, _OVERLAP_BIN_COUNT - 1)
    histograms = points.memberships @ np.eye(_OVERLAP_BIN_COUNT**2)[cells @ [_OVERLAP_BIN_COUNT, 1]]
    roots = normalize_vectors(np.sqrt(histograms))
    return roots @ roots.T


def _compute_normal_density(residuals: Array, variances: Array) -> Array:
    return np.exp(-(residuals**2 / variances).clip(max=200) / 2) / np.sqrt(2 * np.pi * variances)
