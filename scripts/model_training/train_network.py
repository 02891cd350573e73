"""Train the lifter's temporal network on projected motion, with the 2D errors of rendered sequences replayed.

PYTHONPATH=scripts python -m model_training.train_network MOTION CAST SEQUENCES WORK [--steps N]

Writes temporal_network.npz to WORK, for `train_lifter`. An interrupted run resumes from its checkpoint there.
"""

import argparse
from collections import deque
from pathlib import Path

import numpy as np
import torch
from synthetic.cast import read_cast_member
from synthetic.corpus import read_corpus
from synthetic.examples import (
    TrainingBatch,
    build_batch,
    compute_second_moments,
    observe_projected_motion,
    observe_rendered_shots,
    sample_motion,
)
from synthetic.shots import Shots, fit_marker_offsets, read_shots
from synthetic.training_motion import PerformanceSampler
from torch import Tensor

from mocap_core.lifting import estimate as columns
from mocap_core.lifting.temporal_network import DILATIONS_S, POOLING_BLOCKS, run_network
from mocap_core.numerics.network_layers import apply_linear
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON

from .optimization import (
    DEVICE,
    compute_direction_loss,
    compute_lengths,
    compute_std_loss,
    convert_to_arrays,
    create_linear_layers,
    describe_angle_errors,
    minimize_loss,
    read_checkpoint_step,
)

NETWORK_FILE_NAME = "temporal_network.npz"
_MESSAGE_WIDTH = 64
_SUMMARY_WIDTH = 64
_BATCH_SEQUENCE_COUNT = 32
# Generating motion costs as much as training on it, so each step replaces a few sequences of a pool.
_POOL_SIZE = 2000
_NEW_SEQUENCE_COUNT = 3


def create_parameters(feature_count: int, width: int) -> dict[str, Tensor]:
    """Return the network's initial parameters."""
    sizes = {"input": (feature_count, width), "output": (width, columns.CONTACT_COLUMNS.stop)}
    for index in range(len(DILATIONS_S)):
        layers = {
            "message": (width, _MESSAGE_WIDTH),
            "previous": (_MESSAGE_WIDTH, width),
            "next": (_MESSAGE_WIDTH, width),
            "hidden": (width, width),
            "output": (width, width),
        }
        if index in POOLING_BLOCKS:
            layers |= {"summary": (width, _SUMMARY_WIDTH), "context": (_SUMMARY_WIDTH, width)}
        sizes |= {f"block{index}.{name}": size for name, size in layers.items()}
    parameters = create_linear_layers(sizes)
    parameters["output.bias"][columns.COSINE_LOG_STD_COLUMNS] = -2
    parameters["output.bias"][columns.POINT_LOG_STD_COLUMNS] = -3
    return {name: value for name, value in parameters.items() if not name.endswith(("previous.bias", "next.bias"))}


def convert_to_tensors(batch: TrainingBatch) -> dict[str, Tensor]:
    """Return the network's inputs and targets on `DEVICE`."""
    arrays = {name: getattr(batch, name) for name in ("cosines", "up", "offsets", "contacts")}
    arrays |= {"features": batch.inputs.features, "is_known": batch.sequence.is_known}
    tensors = {name: torch.tensor(array, dtype=torch.float, device=DEVICE) for name, array in arrays.items()}
    return tensors | {"neighbors": torch.tensor(batch.inputs.neighbors, device=DEVICE)}


def predict_batch(parameters: dict[str, Tensor], batch: dict[str, Tensor], sequence_count: int) -> Tensor:
    """Return the network's outputs (frames, columns). The temporal average spans each sequence."""

    def average_sequences(values: Tensor) -> Tensor:
        sequences = values.reshape(sequence_count, -1, values.shape[1])
        return sequences.mean(1, keepdim=True).expand_as(sequences).flatten(0, 1)

    hidden = run_network(parameters, batch["features"], batch["neighbors"], average_sequences)
    return apply_linear(parameters, "output", hidden)


def compute_loss(outputs: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Return the mean loss. That of the up vector is partly quadratic, so that its norm falls with its uncertainty."""
    cosines, log_std = outputs[:, columns.COSINE_COLUMNS], outputs[:, columns.COSINE_LOG_STD_COLUMNS]
    up_errors = compute_lengths(outputs[:, columns.UP_COLUMNS] - batch["up"])
    offsets = outputs[:, columns.OFFSET_COLUMNS].reshape(batch["offsets"].shape)
    point_errors = compute_lengths(offsets - batch["offsets"])
    point_std_loss = compute_std_loss(point_errors / 1.57, outputs[:, columns.POINT_LOG_STD_COLUMNS])
    contact_loss = torch.nn.functional.binary_cross_entropy_with_logits(
        outputs[:, columns.CONTACT_COLUMNS], batch["contacts"]
    )
    return (
        compute_direction_loss(cosines, log_std, batch["cosines"]).mean()
        + 0.15 * (up_errors + 2 * up_errors**2).mean()
        + ((0.5 * point_errors + 0.02 * point_std_loss) * batch["is_known"]).mean()
        + 0.08 * contact_loss
    )


def main() -> None:
    """Train the network, report its error on the rendered sequences, and write it."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("motion_directory", "cast_directory", "sequence_directory", "work_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--width", type=int, default=192)
    arguments = parser.parse_args()
    arguments.work_directory.mkdir(parents=True, exist_ok=True)
    path = arguments.work_directory / NETWORK_FILE_NAME
    checkpoint_path = path.with_stem("network_checkpoint")
    torch.manual_seed(0)
    rng = np.random.default_rng(read_checkpoint_step(checkpoint_path))
    shots = read_shots(sorted(arguments.sequence_directory.glob("*.npz")))
    marker_offsets = fit_marker_offsets(shots)
    rendered = observe_rendered_shots(shots, marker_offsets)
    second_moments = compute_second_moments(rendered)
    sampler = PerformanceSampler([clip for clip in read_corpus(arguments.motion_directory) if not clip.held_out])
    skeletons = [read_cast_member(path).skeleton for path in sorted(arguments.cast_directory.glob("*.npz"))[::4]]
    skeletons += [AVERAGE_SKELETON] * len(skeletons)
    pool: deque[Shots] = deque(maxlen=_POOL_SIZE)

    def extend_pool(count: int) -> None:
        for index in rng.integers(len(skeletons), size=count):
            pool.append(sample_motion(rng, sampler, skeletons[index], marker_offsets))

    def compute_batch_loss() -> Tensor:
        extend_pool(_NEW_SEQUENCE_COUNT)
        motions = [pool[index] for index in rng.integers(len(pool), size=_BATCH_SEQUENCE_COUNT)]
        stacked = {name: np.stack([motion[name] for motion in motions]) for name in motions[0]}
        batch = convert_to_tensors(build_batch(observe_projected_motion(rng, stacked, rendered), second_moments))
        return compute_loss(predict_batch(parameters, batch, _BATCH_SEQUENCE_COUNT), batch)

    extend_pool(_POOL_SIZE // 4)
    evaluation = convert_to_tensors(build_batch(rendered, second_moments))
    parameters = create_parameters(evaluation["features"].shape[1], arguments.width)
    minimize_loss(
        parameters, compute_batch_loss, arguments.steps, checkpoint_path, learning_rate=4e-3, weight_decay=0.03
    )
    arrays = convert_to_arrays(parameters, "f2") | {"marker_offsets": marker_offsets, "second_moments": second_moments}
    np.savez_compressed(path, **arrays)  # type: ignore[arg-type]
    with torch.no_grad():
        cosines = predict_batch(parameters, evaluation, len(rendered["points"]))[:, columns.COSINE_COLUMNS]
    print("Rendered sequences:", describe_angle_errors(cosines, evaluation["cosines"]))


if __name__ == "__main__":
    main()
