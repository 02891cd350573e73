"""The network that computes the features of the lifter's Gaussian process, from 2D keypoints alone.

It is a dilated temporal convolution over time offsets in seconds, so it runs at any frame rate. Halfway through, it
averages its state over several seconds, which lets it adapt to the performer's proportions and to the viewpoint.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..geometry.view_frames import compute_view_frames
from ..keypoints import MAIN_JOINTS, OPPOSITE, TORSO
from ..numerics.arrays import Array, Indices, Mask, compute_norms
from ..numerics.network_layers import Parameters, Tensor, apply_linear, count_layers, normalize_rms
from ..numerics.time_series import find_nearest_indices
from ..skeleton.appearance_cues import mirror_cues
from .features import VECTOR_WEIGHTS, concatenate_features, convert_to_homogeneous, mirror_keypoints

# The time offset of each block's neighbors, in both directions.
DILATIONS_S = (0.1, 0.2, 0.1, 0.4, 0.2, 0.1)
POOLING_BLOCKS = (2, 4)  # the average is added before these
_MAX_SCORE = 0.92  # other detectors exceed BlazePose's range at no better accuracy


@dataclass(frozen=True)
class DetectionSequence:
    """One view's detections in the frames to lift."""

    time: Array  # (frames,) increasing seconds
    points: Array  # (frames, keypoints, 2) on the camera's plane z = 1, with missing keypoints imputed
    is_known: Mask  # (frames, keypoints) False where imputed
    world: Array  # (frames, keypoints, 3) the detector's 3D pose; NaN if it has none
    scores: Array  # (frames, keypoints)
    confidence: Array  # (frames, keypoints)
    cues: Array  # (frames, CUE_COUNT) NaN if unknown

    def mirror_image(self) -> "DetectionSequence":
        """Return the detections of the image reflected in x = 0."""
        return DetectionSequence(
            time=self.time,
            points=mirror_keypoints(self.points),
            is_known=self.is_known[:, OPPOSITE],
            world=mirror_keypoints(self.world),
            scores=self.scores[:, OPPOSITE],
            confidence=self.confidence[:, OPPOSITE],
            cues=mirror_cues(self.cues),
        )


@dataclass(frozen=True)
class NetworkInputs:
    """The network's inputs, in a virtual camera that is aimed at the torso in each frame."""

    features: Array  # (frames, features)
    neighbors: Indices  # (DILATIONS_S, 2, frames) the preceding and the following frame
    camera_from_view: Array  # (frames, 3, 3) from the virtual camera's frame to the real one's
    size: Array  # (frames,) RMS distance of the main joints from their centroid, in radians


def build_network_inputs(sequence: DetectionSequence) -> NetworkInputs:
    """Normalize `sequence` for position and scale. A neighbor beyond an end or a gap is replaced by the nearest."""
    time = sequence.time
    neighbors = find_nearest_indices(time + np.multiply.outer(DILATIONS_S, [-1, 1])[..., None], time)
    torso = sequence.points[:, TORSO].mean(1)
    camera_from_view = compute_view_frames(torso).astype("f4")
    rays = convert_to_homogeneous(sequence.points.astype("f4")) @ camera_from_view
    points = rays[..., :2] / rays[..., 2:].clip(0.1)
    size = np.sqrt(points[:, MAIN_JOINTS].var(1).sum(1)).clip(1e-6)
    points /= size[:, None, None]
    vectors = VECTOR_WEIGHTS @ points
    adjacent = neighbors[0].T
    features = concatenate_features(
        points,
        2 * vectors,
        4 * compute_norms(vectors) - 2,
        1.0 - sequence.is_known,
        np.log(size / 0.12).clip(-1.5, 1.5),
        4 * (torso[adjacent] - torso[:, None]) / size[:, None, None],
        10 * np.log(size[adjacent] / size[:, None]),
        (3 * sequence.scores.clip(max=_MAX_SCORE) - 2.2) * sequence.is_known,
    )
    return NetworkInputs(features.clip(-6, 6), neighbors, camera_from_view, size)


def run_network(
    parameters: Parameters, features: Tensor, neighbors: Tensor, average_over_time: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the last hidden layer (frames, width) for the arrays of `NetworkInputs`.

    `average_over_time` maps (frames, n) to the mean over each frame's surroundings.
    """
    state = apply_linear(parameters, "input", features)
    for index in range(count_layers(parameters, "block")):
        name = f"block{index}"
        if index in POOLING_BLOCKS:
            summary = apply_linear(parameters, f"{name}.summary", normalize_rms(state)).clip(0)
            state = state + apply_linear(parameters, f"{name}.context", average_over_time(summary))
        normalized = normalize_rms(state)
        message = apply_linear(parameters, f"{name}.message", normalized)
        hidden = apply_linear(parameters, f"{name}.hidden", normalized)
        for side, side_name in enumerate(("previous", "next")):
            hidden = hidden + (message[neighbors[index, side]] - message) @ parameters[f"{name}.{side_name}.weight"]
        state = state + apply_linear(parameters, f"{name}.output", hidden.clip(0))
    return normalize_rms(state)
