"""The regression that lifter files of formats 1 and 2 contain: two stages of Gaussian processes on fixed features.

A user's style model corrects the errors of the lifter that it was trained on, so such a file keeps its own stages.
The first uses 2D poses only, and the second predicts a residual from the detector's scores and 3D pose. Each has one
process for the trunk, one for an arm and one for a leg; the right side is the left side of the mirrored pose.
"""

from dataclasses import dataclass

import numpy as np

from ..geometry.view_frames import compute_view_frames
from ..keypoints import KEYPOINTS, OPPOSITE
from ..numerics.arrays import Array, compute_norms, normalize_vectors
from ..skeleton.direction_cosines import DIRECTIONS, get_direction_indices, mirror_magnitudes
from .estimate import COSINE_COLUMNS, OFFSET_COLUMNS, UP_COLUMNS, LifterEstimate, mirror_estimate
from .features import (
    POSE_FEATURE_COUNT,
    NormalizedPoses,
    compute_detector_features,
    compute_pose_features,
    concatenate_features,
)
from .gaussian_process import GaussianProcess
from .temporal_network import DetectionSequence

_DIRECTION_COUNT = len(DIRECTIONS)


def _get_part_columns(
    directions: list[str], keypoints: list[str], include_up: bool = False
) -> tuple[list[int], list[int]]:
    columns = [3 * index + axis for index in get_direction_indices(*directions) for axis in range(3)]
    if include_up:
        columns += range(UP_COLUMNS.start, UP_COLUMNS.stop)
    offsets = [OFFSET_COLUMNS.start + 2 * KEYPOINTS.index(name) + axis for name in keypoints for axis in range(2)]
    return columns, columns + offsets


# For each body part, the columns that its first-stage and its second-stage Gaussian process predict.
PART_COLUMNS = (
    _get_part_columns(
        ["hip_line", "shoulder_line", "trunk", "pelvis_up", "head_up", "head_line"],
        ["left_shoulder", "right_shoulder", "left_hip", "right_hip"],
        include_up=True,
    ),
    _get_part_columns(
        ["left_upper_arm", "left_forearm", "left_elbow_hinge", "left_thumb_side"], ["left_elbow", "left_wrist"]
    ),
    _get_part_columns(
        ["left_thigh", "left_shin", "left_knee_hinge", "left_foot", "left_foot_side"],
        ["left_knee", "left_ankle", "left_heel", "left_toe"],
    ),
)


@dataclass(frozen=True)
class LifterStage:
    """One regression stage, and the model of its error."""

    processes: tuple[GaussianProcess, ...]  # one for each entry of `PART_COLUMNS`
    # Linear map from `compute_uncertainty_features` to log standard deviations: two per direction, one per keypoint.
    error_coefficients: Array


def predict_stage(processes: tuple[GaussianProcess, ...], stage_index: int, inputs: list[Array]) -> tuple[Array, Array]:
    """Return a stage's additive update (n, columns) and its posterior variances (n, parts, 2).

    `inputs` holds the original and the mirrored features. Columns that both predict are averaged.
    """
    row_count = len(inputs[0])
    estimates = np.zeros((2, row_count, OFFSET_COLUMNS.stop), "f4")
    variances = np.empty((row_count, len(processes), 2))
    column_mask = np.zeros((1, OFFSET_COLUMNS.stop))
    for index, (process, columns) in enumerate(zip(processes, PART_COLUMNS)):
        mean, variance = process.predict(np.vstack(inputs))
        estimates[:, :, columns[stage_index]] = mean.reshape(2, row_count, -1)
        variances[:, index] = variance.reshape(2, -1).T
        column_mask[0, columns[stage_index]] = 1
    prediction_counts = (column_mask + abs(mirror_estimate(column_mask))).clip(1)
    return (estimates[0] + mirror_estimate(estimates[1])) / prediction_counts, variances


def build_first_stage_inputs(poses: NormalizedPoses) -> list[Array]:
    """Return the first stage's features (n, features) of the original and of the mirrored poses."""
    return [compute_pose_features(poses, mirror) for mirror in (False, True)]


def build_second_stage_inputs(
    poses: NormalizedPoses, estimate: Array, world: Array, scores: Array, confidence: Array
) -> list[Array]:
    """Return the second stage's features (n, features) of the original and of the mirrored poses.

    `estimate` is the first stage's output. `world` (n, keypoints, 3) is the detector's 3D pose, as in `Track`.
    """
    view_frames = compute_view_frames(poses.camera_from_virtual[:, :2, 2] / poses.camera_from_virtual[:, 2:, 2])
    world = world @ view_frames.swapaxes(1, 2) @ poses.camera_from_virtual
    return [
        concatenate_features(
            (mirror_estimate(estimate) if mirror else estimate)[:, : UP_COLUMNS.stop],
            compute_pose_features(poses, mirror)[:, :POSE_FEATURE_COUNT],
            compute_detector_features(world, scores, confidence, mirror),
        )
        for mirror in (False, True)
    ]


def stack_detector_scores(scores: Array, confidence: Array) -> Array:
    """Return (n, keypoints, 2). Scores are clipped: other detectors exceed BlazePose's range at no better accuracy."""
    return np.stack([scores.clip(max=0.92), confidence], -1)


def compute_uncertainty_features(
    estimate: Array, update: Array, variances: Array, detector_scores: Array, mirror: bool
) -> Array:
    """Return (n, features) that predict the error. For example, the mean of conflicting directions has a norm below 1.

    `update` and `variances` are from `predict_stage`, and `detector_scores` from `stack_detector_scores`.
    """
    if mirror:
        estimate = mirror_estimate(estimate)
        update = mirror_estimate(update)
        variances = variances[..., ::-1]
        detector_scores = detector_scores[:, OPPOSITE]
    cosines = estimate[:, COSINE_COLUMNS].reshape(-1, _DIRECTION_COUNT, 3)
    cosine_updates = update[:, COSINE_COLUMNS].reshape(-1, _DIRECTION_COUNT, 3)
    return concatenate_features(
        np.sqrt(abs(1 - compute_norms(cosines))),
        normalize_vectors(cosines)[..., 2] ** 2,
        np.sqrt(compute_norms(cosine_updates)),
        np.sqrt(variances.clip(0)),
        detector_scores,
        np.ones(len(estimate)),
    )


def predict_standard_deviations(
    stage: LifterStage, estimate: Array, update: Array, variances: Array, detector_scores: Array
) -> tuple[Array, Array]:
    """Return the standard deviations of the directions (n, DIRECTIONS, 2) and of the keypoints (n, keypoints).

    The keypoints' are in units of `NormalizedPoses.size`.
    """
    original, mirrored = (
        compute_uncertainty_features(estimate, update, variances, detector_scores, mirror) @ stage.error_coefficients
        for mirror in (False, True)
    )
    split = 2 * _DIRECTION_COUNT
    shape = (-1, _DIRECTION_COUNT, 2)
    cosine_log_sum = original[:, :split].reshape(shape) + mirror_magnitudes(mirrored[:, :split].reshape(shape))
    point_log_sum = original[:, split:] + mirrored[:, split:][:, OPPOSITE]
    return np.exp(cosine_log_sum / 2).clip(0.01, 1), np.exp(point_log_sum / 2).clip(0.01, 1)


def estimate_in_stages(
    stages: tuple[LifterStage, ...], poses: NormalizedPoses, sequence: DetectionSequence
) -> LifterEstimate:
    """Return the estimate for `sequence`, whose normalized points are `poses`."""
    detector_scores = stack_detector_scores(sequence.scores, sequence.confidence)
    estimate, variances = predict_stage(stages[0].processes, 0, build_first_stage_inputs(poses))
    cosine_std, point_std = predict_standard_deviations(stages[0], estimate, 0 * estimate, variances, detector_scores)
    rows = np.flatnonzero(np.isfinite(sequence.world).all((1, 2)))  # the second stage needs the detector's 3D pose
    if rows.size:
        subset = NormalizedPoses(*(array[rows] for array in vars(poses).values()))
        inputs = build_second_stage_inputs(
            subset, estimate[rows], sequence.world[rows], sequence.scores[rows], sequence.confidence[rows]
        )
        update, variances = predict_stage(stages[1].processes, 1, inputs)
        estimate[rows] += update
        cosine_std[rows], point_std[rows] = predict_standard_deviations(
            stages[1], estimate[rows], update, variances, detector_scores[rows]
        )
    return LifterEstimate(estimate, cosine_std, point_std, poses.camera_from_virtual, None)
