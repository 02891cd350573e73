"""Train the appearance encoder on the stills of `render_training`, and encode its sequences for `train_lifter`.

PYTHONPATH=scripts python -m model_training.train_encoder STILLS SEQUENCES WORK [--steps N]

Writes appearance_encoder.npz and encodings.npy to WORK. An interrupted run resumes from its checkpoint there.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from synthetic.shots import (
    FEATURE_NAMES,
    Shots,
    compute_true_markers,
    compute_view_rotations,
    fit_marker_offsets,
    read_shots,
    transform_to_crop_cameras,
)
from torch import Tensor

from mocap_core.detect.appearance_encoder import (
    ENCODER_PATH,
    OFFSET_UNIT,
    OUTPUT_COUNT,
    POINT_OFFSETS,
    compute_segment_features,
    run_encoder,
)
from mocap_core.keypoints import KEYPOINTS, MAIN_JOINTS
from mocap_core.numerics.arrays import Array
from mocap_core.skeleton.appearance_cues import CUE_CONTACT_LOGITS, CUE_COSINE_LOG_STD, CUE_COSINES, CUE_POINT_LOG_STD
from mocap_core.skeleton.direction_cosines import compute_direction_cosines

from .optimization import (
    DEVICE,
    compute_direction_loss,
    compute_lengths,
    compute_std_loss,
    convert_to_arrays,
    create_linear_layers,
    describe_angle_errors,
    minimize_loss,
)

_SUMMARY_WIDTH = 32
ENCODINGS_FILE_NAME = "encodings.npy"


def load_features(paths: list[Path]) -> list[Tensor]:
    """Return the three inputs of `run_encoder` for all frames of the files `paths`, as float16 on `DEVICE`."""
    tensors: list[Tensor] = []
    for index, path in enumerate(paths):
        with np.load(path) as file:
            arrays = [file[name] for name in FEATURE_NAMES]
        arrays.append(compute_segment_features(arrays[1]))
        tensors = tensors or [
            torch.empty(len(paths), *array.shape, dtype=torch.half, device=DEVICE) for array in arrays
        ]
        for tensor, array in zip(tensors, arrays):
            tensor[index] = torch.from_numpy(array)
    return [tensor.flatten(0, 1) for tensor in tensors]


def build_targets(shots: Shots, marker_offsets: Array) -> dict[str, Tensor]:
    """Return the encoder's targets, with one row for each frame of each shot."""
    markers = transform_to_crop_cameras(shots, compute_true_markers(shots, marker_offsets))
    points = markers[..., :2] / markers[..., 2:] * shots["crop_focals"][..., None, None]
    cosines = compute_direction_cosines(shots["rotations"], shots["joint_positions"])
    targets = {
        "cosines": cosines @ compute_view_rotations(shots).swapaxes(-1, -2),
        "offsets": (points - shots["points"]) / OFFSET_UNIT,
        "is_in_image": shots["confidence"] > 0,
        "contacts": shots["contacts"],
    }
    return {
        name: torch.tensor(array, dtype=torch.float, device=DEVICE).flatten(0, 1) for name, array in targets.items()
    }


def create_parameters(
    site_count: int, site_size: int, body_size: int, width: int, layer_count: int
) -> dict[str, Tensor]:
    """Return the encoder's initial parameters, without the inputs' normalization."""
    sizes = {
        "sites.hidden": (site_size, width + width // 3),
        "sites.output": (width + width // 3, width),
        "body": (body_size, width),
        "segments": (7, width),
        "summary": (width, _SUMMARY_WIDTH),
        "output": (site_count * _SUMMARY_WIDTH, POINT_OFFSETS.stop),
    }
    for index in range(layer_count):
        sizes |= {
            f"attention{index}.input": (width, 3 * width),
            f"attention{index}.output": (width, width),
            f"perceptron{index}.hidden": (width, 2 * width),
            f"perceptron{index}.output": (2 * width, width),
        }
    parameters = create_linear_layers(sizes) | {"embedding": 0.5 * torch.randn(site_count, width, device=DEVICE)}
    parameters["sites.output.weight"] *= 10
    parameters["body.weight"] *= 0.3
    parameters["output.bias"][CUE_COSINE_LOG_STD] = -1.5
    parameters["output.bias"][CUE_POINT_LOG_STD] = -4
    return parameters


def perturb_features(features: Tensor, noise_std: Tensor) -> Tensor:
    """Add noise to `features` (n, m, ...): half of its variance is constant along axis 0, and half along axis 1."""
    noise = torch.randn(features.shape[1:], device=DEVICE) + torch.randn(features[:, :1].shape, device=DEVICE)
    return noise.mul_(0.5**0.5 * noise_std).add_(features)


def compute_loss(outputs: Tensor, targets: dict[str, Tensor]) -> Tensor:
    """Return the mean loss of the encoder's `outputs`, for rows of `build_targets`."""
    errors = compute_lengths(outputs[:, POINT_OFFSETS].reshape(targets["offsets"].shape) - targets["offsets"])
    std_loss = compute_std_loss(errors * OFFSET_UNIT / 1.57, outputs[:, CUE_POINT_LOG_STD])
    return (
        compute_direction_loss(outputs[:, CUE_COSINES], outputs[:, CUE_COSINE_LOG_STD], targets["cosines"]).mean()
        + ((0.4 * errors + 0.02 * std_loss) * targets["is_in_image"]).mean()
        + 0.05
        * torch.nn.functional.binary_cross_entropy_with_logits(outputs[:, CUE_CONTACT_LOGITS], targets["contacts"])
    )


def print_errors(label: str, outputs: Tensor, targets: dict[str, Tensor], rows: Tensor) -> None:
    """Print the mean direction errors of `outputs` for the `rows` of `targets`, and the median 2D error."""
    offsets = targets["offsets"][rows]
    before, after = (
        100 * OFFSET_UNIT * compute_lengths(errors)[:, MAIN_JOINTS].median()
        for errors in (offsets, outputs[:, POINT_OFFSETS].reshape(offsets.shape) - offsets)
    )
    angles = describe_angle_errors(outputs[:, CUE_COSINES], targets["cosines"][rows])
    print(f"{label}: {angles}; 2D error {before:.2f} to {after:.2f}% of the crop", flush=True)


def main() -> None:
    """Train the encoder, report its error, and write it with the encoded sequences."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("still_directory", "sequence_directory", "work_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=3400)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--size", type=int, nargs=2, default=(96, 3), help="the width and the number of layers")
    parser.add_argument("--noise", type=float, default=1.2, help="largest feature noise, in standard deviations")
    parser.add_argument("--weight-decay", type=float, default=0.3)
    arguments = parser.parse_args()
    arguments.work_directory.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    still_paths, sequence_paths = (
        sorted(directory.glob("*.npz")) for directory in (arguments.still_directory, arguments.sequence_directory)
    )
    stills, sequences = read_shots(still_paths), read_shots(sequence_paths)
    marker_offsets = fit_marker_offsets(sequences)
    targets = build_targets(stills, marker_offsets)
    features = sites, body, segments = load_features(still_paths)
    normalization: dict[str, Tensor] = {}
    noise_units = []
    for name, values, output_count in (("site", sites, OUTPUT_COUNT), ("body", body, OUTPUT_COUNT * len(KEYPOINTS))):
        sample = values[:3000].float().flatten(0, -2)
        std = sample.std(0)
        normalization |= {f"{name}_mean": sample.mean(0), f"{name}_scale": 1 / std.clip(min=0.05)}
        std[-output_count:] *= 0.1  # the detector's outputs are as accurate on real footage as on renders
        noise_units.append(std)
    training_rows = torch.tensor(np.flatnonzero(stills["presence"] > 0.5), device=DEVICE)
    print(f"{len(training_rows)} training frames", flush=True)
    width, layer_count = arguments.size
    parameters = create_parameters(sites.shape[1], sites.shape[2], body.shape[1], width, layer_count)

    def compute_batch_loss() -> Tensor:
        rows = training_rows[torch.randint(len(training_rows), (arguments.batch_size,), device=DEVICE)]
        noise_std = arguments.noise * torch.rand(len(rows), 1, 1, device=DEVICE)
        outputs = run_encoder(
            parameters | normalization,
            perturb_features(sites[rows], noise_std * noise_units[0]),
            perturb_features(body[rows, None], noise_std * noise_units[1])[:, 0],
            segments[rows].float(),
        )
        return compute_loss(outputs, {name: target[rows] for name, target in targets.items()})

    checkpoint_path = arguments.work_directory / "encoder_checkpoint.npz"
    minimize_loss(
        parameters,
        compute_batch_loss,
        arguments.steps,
        checkpoint_path,
        learning_rate=4e-3,
        weight_decay=arguments.weight_decay,
    )
    parameters |= normalization
    np.savez_compressed(arguments.work_directory / ENCODER_PATH.name, **convert_to_arrays(parameters, "f2"))  # type: ignore[arg-type]
    with torch.no_grad():
        rows = training_rows[:1000]
        print_errors("Stills", run_encoder(parameters, *(values[rows].float() for values in features)), targets, rows)
        outputs = torch.cat(
            [run_encoder(parameters, *(values.float() for values in load_features([path]))) for path in sequence_paths]
        )
    rows = torch.tensor(np.flatnonzero(sequences["presence"] > 0.5), device=DEVICE)
    print_errors("Sequences", outputs[rows], build_targets(sequences, marker_offsets), rows)
    np.save(
        arguments.work_directory / ENCODINGS_FILE_NAME, outputs.cpu().numpy().reshape(*sequences["presence"].shape, -1)
    )


if __name__ == "__main__":
    main()
