"""Combines the temporal network's directions with those of the appearance cues and of the detector's 3D pose.

Each source's difference from the network is added with weights that a small perceptron predicts from the sources'
uncertainties and their disagreement. All directions share the perceptron, so it trains on few rendered sequences.
"""

from dataclasses import dataclass

import numpy as np

from ..keypoints import MAIN_JOINTS
from ..numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from ..numerics.network_layers import Parameters, Tensor, apply_perceptron
from ..numerics.time_series import compute_moving_average
from ..skeleton.appearance_cues import CUE_COSINE_LOG_STD, CUE_COSINES
from ..skeleton.direction_cosines import DIRECTIONS, LINES
from ..skeleton.marker_set import ANCHOR_BONES
from .estimate import COSINE_COLUMNS, COSINE_LOG_STD_COLUMNS
from .temporal_network import DetectionSequence

# Each difference is also averaged over these radii in seconds, which separates noise from a persistent disagreement.
_CUE_RADII_S = (0.0, 0.12, 0.45, 2.0)
_WORLD_RADII_S = (0.0, 0.12)
TERM_COUNT = 1 + len(_CUE_RADII_S) + len(_WORLD_RADII_S)
_KIND_NAMES = [name.removeprefix("left_").removeprefix("right_") for name in DIRECTIONS]
_KINDS = np.equal.outer(_KIND_NAMES, sorted(set(_KIND_NAMES))).astype("f4")  # (DIRECTIONS, kinds) one-hot
_KEYPOINT_LINES = LINES[:, ANCHOR_BONES[MAIN_JOINTS]].astype("f4")


@dataclass(frozen=True)
class FusionInputs:
    """Arrays over (frames, DIRECTIONS, ...), in the frame of each virtual camera."""

    terms: Array  # (..., 3, TERM_COUNT) the network's direction, then each difference from it
    features: Array  # (..., features) invariant to mirroring and to roll
    log_std: Array  # (..., 2) the network's, across and along the view ray


def build_fusion_inputs(outputs: Array, sequence: DetectionSequence) -> FusionInputs:
    """Compare the temporal network's `outputs` (frames, columns) with the cues and the 3D poses of `sequence`."""
    shape = len(outputs), len(DIRECTIONS), -1
    cosines = normalize_vectors(outputs[:, COSINE_COLUMNS].reshape(shape))
    log_std = outputs[:, COSINE_LOG_STD_COLUMNS].reshape(shape)
    has_world = np.isfinite(sequence.world).all((1, 2))
    has_cues = has_world & np.isfinite(sequence.cues[:, 0])
    cue_cosines = np.nan_to_num(sequence.cues[:, CUE_COSINES]).reshape(shape)
    cue_log_std = np.nan_to_num(sequence.cues[:, CUE_COSINE_LOG_STD]).reshape(shape)
    world_cosines = cosines.copy()
    world_cosines[:, : len(LINES)] = normalize_vectors(_KEYPOINT_LINES @ np.nan_to_num(sequence.world[:, MAIN_JOINTS]))

    def average_differences(source: Array, is_valid: Mask, radii_s: tuple[float, ...]) -> list[Array]:
        weights = is_valid[:, None, None].astype("f4")
        return [
            compute_moving_average(sequence.time, (source - cosines) * weights, radius_s)
            / compute_moving_average(sequence.time, weights, radius_s).clip(0.3)
            for radius_s in radii_s
        ]

    differences = np.stack(
        [
            *average_differences(normalize_vectors(cue_cosines), has_cues, _CUE_RADII_S),
            *average_differences(world_cosines, has_world, _WORLD_RADII_S),
        ],
        -1,
    )
    across = np.sqrt(compute_norms(differences[:, :, :2].swapaxes(2, 3)))
    along = np.sqrt(abs(differences[:, :, 2]))
    cue_features = [
        cue_log_std + 2,
        cue_cosines[..., 2:] ** 2,
        cue_cosines[..., 2:] * cosines[..., 2:],
        np.ones_like(cosines[..., :1]),
    ]
    features = [
        log_std + 2,
        cosines[..., 2:] ** 2,
        np.dstack(cue_features) * has_cues[:, None, None],
        3 * across,
        3 * along,
        3 * np.broadcast_to(across[:, : len(LINES)].mean(1, keepdims=True), across.shape),
        np.broadcast_to(_KINDS, (len(outputs), *_KINDS.shape)),
    ]
    return FusionInputs(
        np.concatenate([cosines[..., None], differences], -1), np.concatenate(features, -1, dtype="f4"), log_std
    )


def fuse_directions(parameters: Parameters, terms: Tensor, features: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """Return the directions (..., 3) and their log standard deviations (..., 2), for the arrays of `FusionInputs`."""
    outputs = apply_perceptron(parameters, "fusion", features).reshape(*log_std.shape, TERM_COUNT + 1)
    cosines = terms[..., 0] + (outputs[..., [0, 0, 1], :-1] * terms).sum(-1)
    return cosines * ((cosines * cosines).sum(-1)[..., None] + 1e-9) ** -0.5, log_std + outputs[..., -1]
