"""The general lifter's regression: a Gaussian process with learned features and a learned prior mean.

The features are the temporal network's last hidden layer. The mean is that network's output, fused with appearance.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import expit

from ..numerics.arrays import Array
from ..numerics.network_layers import Parameters, apply_linear
from ..numerics.time_series import compute_moving_average
from .estimate import (
    CONTACT_COLUMNS,
    COSINE_COLUMNS,
    COSINE_LOG_STD_COLUMNS,
    OFFSET_COLUMNS,
    POINT_LOG_STD_COLUMNS,
    LifterEstimate,
    mirror_estimate,
)
from .fusion import build_fusion_inputs, fuse_directions
from .gaussian_process import GaussianProcess
from .temporal_network import DetectionSequence, build_network_inputs, run_network

LOG_STD_COLUMNS = slice(COSINE_LOG_STD_COLUMNS.start, POINT_LOG_STD_COLUMNS.stop)
_AVERAGING_RADIUS_S = 2.0  # about half the duration of the network's training sequences
_CHUNK_FRAME_COUNT = 4096  # bounds the memory of a long take
_CHUNK_MARGIN = 448  # frames; covers the network's receptive field at the highest fitted frame rate


@dataclass(frozen=True)
class DeepKernelModel:
    """The trained temporal network and fusion, and the process over their residuals."""

    parameter_names: tuple[str, ...]
    parameter_values: tuple[Array, ...]  # float16
    process: GaussianProcess
    # (2, LOG_STD_COLUMNS) intercept and slope of the log standard deviations in the process's posterior deviation.
    error_coefficients: Array

    @cached_property
    def parameters(self) -> Parameters:
        """The network's parameters by name, as float32."""
        return {name: value.astype("f4") for name, value in zip(self.parameter_names, self.parameter_values)}


def run_temporal_network(parameters: Parameters, sequence: DetectionSequence) -> tuple[Array, Array, Array]:
    """Return the network's outputs (frames, columns), last hidden layer, and `NetworkInputs.camera_from_view`."""
    inputs = build_network_inputs(sequence)
    average = partial(compute_moving_average, sequence.time, radius_s=_AVERAGING_RADIUS_S)
    hidden = run_network(parameters, inputs.features, inputs.neighbors, average)
    return apply_linear(parameters, "output", hidden), hidden, inputs.camera_from_view


def compute_prior_mean(parameters: Parameters, outputs: Array, sequence: DetectionSequence) -> Array:
    """Return the network's `outputs` (frames, columns), fused with the appearance cues and 3D poses of `sequence`."""
    inputs = build_fusion_inputs(outputs, sequence)
    cosines, log_std = fuse_directions(parameters, inputs.terms, inputs.features, inputs.log_std)
    mean = outputs.copy()
    mean[:, COSINE_COLUMNS] = cosines.reshape(len(mean), -1)
    mean[:, COSINE_LOG_STD_COLUMNS] = log_std.reshape(len(mean), -1)
    return mean


def estimate_with_deep_kernel(model: DeepKernelModel, sequence: DetectionSequence) -> LifterEstimate:
    """Return the mean of the estimates for `sequence` and for its mirror image."""
    chunks = []
    for start in range(0, len(sequence.time), _CHUNK_FRAME_COUNT):
        first = max(0, start - _CHUNK_MARGIN)
        window = slice(first, start + _CHUNK_FRAME_COUNT + _CHUNK_MARGIN)
        chunk = DetectionSequence(*(array[window] for array in vars(sequence).values()))
        outputs, camera_from_view = _predict_columns(model, chunk)
        outputs += mirror_estimate(_predict_columns(model, chunk.mirror_image())[0])
        chunks.append([array[start - first :][:_CHUNK_FRAME_COUNT] for array in (outputs / 2, camera_from_view)])
    outputs, camera_from_view = map(np.concatenate, zip(*chunks))
    return LifterEstimate(
        columns=outputs[:, : OFFSET_COLUMNS.stop],
        cosine_std=np.exp(outputs[:, COSINE_LOG_STD_COLUMNS].clip(-4.6, 0)).reshape(len(outputs), -1, 2),
        point_std=np.exp(outputs[:, POINT_LOG_STD_COLUMNS].clip(-4.6, 0)),
        camera_from_virtual=camera_from_view,
        contacts=expit(outputs[:, CONTACT_COLUMNS]),
    )


def _predict_columns(model: DeepKernelModel, sequence: DetectionSequence) -> tuple[Array, Array]:
    outputs, hidden, camera_from_view = run_temporal_network(model.parameters, sequence)
    mean = compute_prior_mean(model.parameters, outputs, sequence)
    residuals, variance = model.process.predict(hidden)
    mean[:, : residuals.shape[1]] += residuals
    intercept, slope = model.error_coefficients
    mean[:, LOG_STD_COLUMNS] += intercept + slope * np.sqrt(variance.clip(0))[:, None]
    return mean, camera_from_view
