"""Train the fusion and the Gaussian process on rendered sequences, and write the general lifter into the package.

PYTHONPATH=scripts python -m model_training.train_lifter SEQUENCES WORK

WORK holds the outputs of `train_encoder` and `train_network`. A quarter of the sequences is held out, to report each
component's gain and to calibrate the errors.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from synthetic.examples import TrainingBatch, build_batch, observe_rendered_shots
from synthetic.shots import read_shots, select_shots

from mocap_core.detect.appearance_encoder import ENCODER_PATH, OFFSET_UNIT, POINT_OFFSETS
from mocap_core.lifting import estimate as columns
from mocap_core.lifting.deep_kernel import LOG_STD_COLUMNS, DeepKernelModel, compute_prior_mean, run_temporal_network
from mocap_core.lifting.features import concatenate_features
from mocap_core.lifting.fusion import TERM_COUNT, FusionInputs, build_fusion_inputs, fuse_directions
from mocap_core.lifting.gaussian_process import GaussianProcess
from mocap_core.lifting.lifter import Lifter
from mocap_core.lifting.model_file import GENERAL_LIFTER_PATH, LIFTER_FORMAT
from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors
from mocap_core.skeleton.appearance_cues import CUE_COUNT
from mocap_core.training.gaussian_process import compute_posterior_weights

from .optimization import (
    DEVICE,
    compute_direction_loss,
    convert_to_arrays,
    create_linear_layers,
    describe_angle_errors,
    minimize_loss,
)
from .train_encoder import ENCODINGS_FILE_NAME
from .train_network import NETWORK_FILE_NAME

_FUSION_WIDTH = 32
_FUSION_STEP_COUNT = 800
_RANK = 32  # principal components of the hidden layer in which the kernel measures distance
_LENGTH_SCALE = 0.8  # as a fraction of the RMS distance between two frames' features
_INDUCING_COUNT = 384
# The noise variance for the posterior mean is high, since a shot's frames share their errors. That for the posterior
# variance is low, so that the variance measures the distance to the poses and views that were learned.
_MEAN_NOISE, _VARIANCE_NOISE = 100.0, 0.3
_MAX_RESIDUAL = 0.2  # the prior mean is a median, which outliers must not move
_STD_PER_MEAN_ERROR = 1.2  # the convention that the body fit's weights assume


def train_fusion(inputs: list[FusionInputs], truth: Array) -> dict[str, Array]:
    """Return the fusion's parameters. Each of `inputs` is for the same frames, whose directions are `truth`."""
    tensors = [
        torch.tensor(np.concatenate(arrays), dtype=torch.float, device=DEVICE)
        for arrays in (*zip(*(vars(version).values() for version in inputs)), [truth] * len(inputs))
    ]
    feature_count = inputs[0].features.shape[-1]
    parameters = create_linear_layers(
        {"fusion.hidden": (feature_count, _FUSION_WIDTH), "fusion.output": (_FUSION_WIDTH, 2 * (TERM_COUNT + 1))}
    )

    def compute_batch_loss() -> torch.Tensor:
        rows = torch.randint(len(tensors[0]), (256,), device=DEVICE)
        *arrays, cosines = (tensor[rows] for tensor in tensors)
        return compute_direction_loss(*fuse_directions(parameters, *arrays), cosines).mean()

    minimize_loss(parameters, compute_batch_loss, _FUSION_STEP_COUNT, None, learning_rate=1e-2, weight_decay=0.1)
    return convert_to_arrays(parameters, "f2")


def fit_process(rng: np.random.Generator, hidden: Array, residuals: Array) -> GaussianProcess:
    """Return a zero-mean sparse process from the network's last `hidden` layer (n, width) to `residuals` (n, m)."""
    mean = hidden.mean(0)
    variances, components = np.linalg.eigh(np.cov(hidden.T))
    metric = (components[:, -_RANK:] * 3**0.5 / (_LENGTH_SCALE * np.sqrt(2 * variances[-_RANK:].sum()))).astype("f4")
    points = (hidden - mean) @ metric
    inducing = points[rng.choice(len(points), _INDUCING_COUNT, replace=False)]
    weights = compute_posterior_weights(points, residuals.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL), inducing, _MEAN_NOISE)
    linear = np.zeros((len(mean) + 1, residuals.shape[1]), "f4")
    return GaussianProcess(mean, metric, linear, inducing, weights.astype("f4"), np.array(_VARIANCE_NOISE, "f4"))


def fit_error_coefficients(outputs: Array, variance: Array, batch: TrainingBatch) -> Array:
    """Return `DeepKernelModel.error_coefficients` from the process's `outputs` and `variance` for `batch`."""
    residuals = normalize_vectors(outputs[:, columns.COSINE_COLUMNS].reshape(batch.cosines.shape)) - batch.cosines
    offset_errors = compute_norms(outputs[:, columns.OFFSET_COLUMNS].reshape(batch.offsets.shape) - batch.offsets)
    cosine_errors = np.stack([compute_norms(residuals[..., :2]) / 2**0.5, abs(residuals[..., 2])], -1)
    ratios = concatenate_features(cosine_errors, offset_errors / 2**0.5) / np.exp(outputs[:, LOG_STD_COLUMNS])
    ratios, deviation = (
        ratios[batch.sequence.is_known.all(1)].clip(max=6),
        np.sqrt(variance[batch.sequence.is_known.all(1)]),
    )
    slope = max(0, np.polyfit(deviation, np.log(ratios.mean(1)), 1)[0])
    intercepts = np.log(_STD_PER_MEAN_ERROR * (ratios / np.exp(slope * deviation)[:, None]).mean(0))
    print(f"Slope {slope:.2f} in a posterior deviation of {deviation.mean():.2f} +- {deviation.std():.2f}")
    return np.stack([intercepts, np.full(len(intercepts), slope)]).astype("f4")


def print_errors(label: str, outputs: Array, batch: TrainingBatch) -> None:
    """Print the mean errors in degrees of the directions and of the up vector."""
    cosines, truth = (torch.tensor(array) for array in (outputs[:, columns.COSINE_COLUMNS], batch.cosines))
    up_error = np.arccos((normalize_vectors(outputs[:, columns.UP_COLUMNS]) * batch.up).sum(1).clip(-1, 1)).mean()
    print(f"{label}: {describe_angle_errors(cosines, truth)}, up {np.degrees(up_error):.1f}", flush=True)


def main() -> None:
    """Write the lifter and the appearance encoder."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sequence_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--no-install", action="store_true", help="write general.npz to WORK only")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    stored = dict(np.load(arguments.work_directory / NETWORK_FILE_NAME))
    marker_offsets, second_moments = stored.pop("marker_offsets"), stored.pop("second_moments")
    parameters = {name: value.astype("f4") for name, value in stored.items()}
    shots = read_shots(sorted(arguments.sequence_directory.glob("*.npz")))
    encodings = np.load(arguments.work_directory / ENCODINGS_FILE_NAME)
    shots["cues"] = encodings[..., :CUE_COUNT]
    shots["points"] += OFFSET_UNIT * encodings[..., POINT_OFFSETS].reshape(shots["points"].shape)
    rendered = observe_rendered_shots(shots, marker_offsets)
    is_held_out = np.arange(len(rendered["points"])) % 4 == 0
    training, held_out = (build_batch(select_shots(rendered, is_held_out == split), second_moments) for split in (0, 1))

    outputs, hidden, _ = run_temporal_network(parameters, training.sequence)
    without_cues = replace(training.sequence, cues=np.nan * training.sequence.cues)
    versions = [training.sequence] * 3 + [without_cues, replace(without_cues, world=np.nan * without_cues.world)]
    fusion = train_fusion([build_fusion_inputs(outputs, version) for version in versions], training.cosines)
    parameters |= {name: value.astype("f4") for name, value in fusion.items()}
    truth = concatenate_features(training.cosines, training.up, training.offsets)
    mean = compute_prior_mean(parameters, outputs, training.sequence)
    process = fit_process(np.random.default_rng(0), hidden, truth - mean[:, : truth.shape[1]])

    outputs, hidden, _ = run_temporal_network(parameters, held_out.sequence)
    print_errors("From 2D alone", outputs, held_out)
    without_cues = replace(held_out.sequence, cues=np.nan * held_out.sequence.cues)
    print_errors("With the detector's 3D", compute_prior_mean(parameters, outputs, without_cues), held_out)
    mean = compute_prior_mean(parameters, outputs, held_out.sequence)
    print_errors("With appearance", mean, held_out)
    residuals, variance = process.predict(hidden)
    mean[:, : residuals.shape[1]] += residuals
    print_errors("Posterior mean", mean, held_out)
    stored |= fusion
    model = DeepKernelModel(
        tuple(stored), tuple(stored.values()), process, fit_error_coefficients(mean, variance, held_out)
    )
    lifter = Lifter(marker_offsets, second_moments, (), model=model)
    LIFTER_FORMAT.write_record(arguments.work_directory / GENERAL_LIFTER_PATH.name, lifter)
    if not arguments.no_install:
        for path in (GENERAL_LIFTER_PATH, ENCODER_PATH):
            shutil.copyfile(arguments.work_directory / path.name, path)


if __name__ == "__main__":
    main()
