"""A small transformer on the landmark network's hidden layers, sampled along the detected body.

It predicts `skeleton.appearance_cues`, and a correction of each keypoint. `model_training/train_encoder.py` trains it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ..keypoints import KEYPOINTS
from ..numerics.arrays import Array, compute_norms
from ..numerics.network_layers import (
    Parameters,
    Tensor,
    apply_linear,
    apply_perceptron,
    apply_self_attention,
    count_layers,
    normalize_rms,
)
from ..skeleton.appearance_cues import CUE_COUNT

ENCODER_PATH = Path(__file__).with_name("appearance_encoder.npz")
# The encoder's outputs are the cues, then the keypoints' corrections in units of `OFFSET_UNIT` crop sizes.
POINT_OFFSETS = slice(CUE_COUNT, CUE_COUNT + 2 * len(KEYPOINTS))
OFFSET_UNIT = 0.05
OUTPUT_COUNT = 6  # the landmark network's outputs for a keypoint: its 2D position, 3D position and score
_HEAD_COUNT = 4

# A site is a centroid of keypoints: the head, the torso, and on each side the joints and the limbs' midpoints.
_BILATERAL_SITES = (
    *("shoulder", "elbow", "wrist", "hip", "knee", "ankle", "index pinky", "heel toe"),
    *("shoulder elbow", "elbow wrist", "hip knee", "knee ankle"),
)
_BILATERAL_SEGMENTS = (
    *("shoulder shoulder", "shoulder elbow", "elbow wrist", "hip hip", "hip knee", "knee ankle", "pinky index"),
    *("heel toe", "shoulder elbow", "elbow wrist", "hip knee", "knee ankle"),
)
_SITES = [
    ["nose", "left_ear", "right_ear"],
    ["left_shoulder", "right_shoulder", "left_hip", "right_hip"],
    *([f"{side}_{name}" for name in site.split()] for site in _BILATERAL_SITES for side in ("left", "right")),
]
_SITE_WEIGHTS = np.array([np.isin(KEYPOINTS, site) / len(site) for site in _SITES], "f4")  # (sites, keypoints)
# For each site, the start and the end of the segment that it lies on.
_SEGMENTS = [
    ("right_ear", "left_ear"),
    ("left_hip right_hip", "left_shoulder right_shoulder"),
    *(
        (f"{other if start == end else side}_{start}", f"{side}_{end}")
        for start, end in map(str.split, _BILATERAL_SEGMENTS)
        for side, other in (("left", "right"), ("right", "left"))
    ),
]
_SEGMENT_WEIGHTS = np.array(
    [np.isin(KEYPOINTS, end.split()) * 1.0 - np.isin(KEYPOINTS, start.split()) for start, end in _SEGMENTS], "f4"
)


@dataclass(frozen=True)
class EncoderInputs:
    """The features of one crop, in the crop's axes."""

    site_features: Array  # (sites, channels) the hidden layers at each site, then its position, depth and score
    body_features: Array  # (features,) the last hidden layer, then the network's outputs


def sample_encoder_inputs(feature_maps: Sequence[Array], points: Array, scores: Array, world: Array) -> EncoderInputs:
    """Interpolate the `feature_maps` (cells, cells, channels), in the order of `FEATURE_MAPS`, at the sites.

    `points` (keypoints, 2) run from 0 to 1 across the crop. `scores` is (keypoints,) and `world` (keypoints, 3).
    """
    outputs = np.column_stack([points, world, scores]).astype("f4")
    site_outputs = _SITE_WEIGHTS @ outputs
    samples = []
    for feature_map in feature_maps[:-1]:
        cell_count = len(feature_map)
        cells = (site_outputs[:, :2] * cell_count - 0.5).clip(0, cell_count - 1)
        weights = (1 - abs(cells[..., None] - np.arange(cell_count, dtype="f4"))).clip(0)
        cell_weights = (weights[:, 1, :, None] * weights[:, 0, None]).reshape(len(_SITES), -1)
        samples.append(cell_weights @ feature_map.reshape(cell_count**2, -1))
    return EncoderInputs(np.hstack([*samples, site_outputs]), np.append(feature_maps[-1], outputs))


def compute_segment_features(body_features: Array) -> Array:
    """Return the 2D and 3D direction and length (..., sites, 7) of each site's segment, from `body_features`."""
    outputs = body_features[..., -OUTPUT_COUNT * len(KEYPOINTS) :].astype("f4")
    vectors = _SEGMENT_WEIGHTS @ outputs.reshape(*outputs.shape[:-1], len(KEYPOINTS), OUTPUT_COUNT)
    parts = []
    for part in (2 * vectors[..., :2], vectors[..., 2:5]):  # a crop is about 2 m wide
        length = compute_norms(part)[..., None]
        parts += [2 * part / (length + 0.02), 4 * length.clip(max=0.6) - 1]
    return np.concatenate(parts, -1)


def run_encoder(parameters: Parameters, site_features: Tensor, body_features: Tensor, segments: Tensor) -> Tensor:
    """Return the outputs (n, POINT_OFFSETS.stop) for a batch of `EncoderInputs` and of `compute_segment_features`."""
    sites = (site_features - parameters["site_mean"]) * parameters["site_scale"]
    body = (body_features - parameters["body_mean"]) * parameters["body_scale"]
    tokens = apply_perceptron(parameters, "sites", sites) + apply_linear(parameters, "body", body)[:, None]
    tokens = tokens + apply_linear(parameters, "segments", segments) + parameters["embedding"]
    for index in range(count_layers(parameters, "attention")):
        tokens = tokens + apply_self_attention(parameters, f"attention{index}", normalize_rms(tokens), _HEAD_COUNT)
        tokens = tokens + apply_perceptron(parameters, f"perceptron{index}", normalize_rms(tokens))
    summary = apply_linear(parameters, "summary", normalize_rms(tokens)).reshape(len(tokens), -1)
    return apply_linear(parameters, "output", summary)


@cache
def load_encoder() -> Parameters:
    """Load the bundled encoder's parameters as float32."""
    with np.load(ENCODER_PATH) as arrays:
        return {name: array.astype("f4") for name, array in arrays.items()}
