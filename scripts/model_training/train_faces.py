"""Train the face model, mocap_core/face/expressions.npz, on the output of `render_faces`. Needs PyTorch.

PYTHONPATH=scripts python -m model_training.train_faces RENDERS
"""

import argparse
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mocap_core.face.landmarks import OPPOSITE_LANDMARKS
from mocap_core.face.model import (
    CAMERA_FROM_HEAD,
    FACE_MODEL_FORMAT,
    FACE_MODEL_PATH,
    POSE_LANDMARKS,
    POSE_MIRROR_ORDER,
    POSE_MIRROR_SIGNS,
    REGION_LANDMARKS,
    REGION_SHAPES,
    FaceModel,
    FacePerceptron,
    align_faces,
    build_relative_inputs,
)
from mocap_core.geometry.rotations import convert_matrices_to_rotvecs, invert_rotations
from mocap_core.numerics.arrays import Array, Mask
from mocap_core.skeleton.face import BLENDSHAPES, OPPOSITE_BLENDSHAPES

_HIDDEN_SIZES = {"mouth": 256, "eyes": 128, "brows": 160, "pose": 128}
_COMPONENT_COUNT = 144  # principal components of the landmarks that the networks receive
_NEUTRAL_COMPONENT_COUNT = 24
_BATCH_SIZE = 256
_UNKNOWN_NEUTRAL_FRACTION = 0.25
_IDENTITY_MIXING = 0.7  # standard deviation of the random offset toward other identities' neutral faces
_MAX_EXPRESSION_MIXING = 0.6  # half of the examples add up to this much of another expression of their identity
_PRIMARY_SHAPES = ("jawOpen", "eyeBlink", "mouthSmile", "mouthPucker", "mouthFunnel", "brow")  # weighted triple


def compute_template(points: Array) -> Array:
    """Return the symmetric mean face (landmarks, 3) of `points` (n, landmarks, 3)."""
    template = points.astype("f4").mean(0)
    for _ in range(2):
        template = (template + template[OPPOSITE_LANDMARKS] * [-1, 1, 1]) / 2
        template = align_faces(points, np.zeros(points.shape, np.uint8), template).features[..., :3].mean(0)
    return ((template + template[OPPOSITE_LANDMARKS] * [-1, 1, 1]) / 2).astype("f4")


def compute_projection(rows: Array, component_count: int) -> Array:
    """Return the partly whitening projection (d, component_count) of `rows` (n, d) on their principal components."""
    variances, vectors = np.linalg.eigh(rows.T.astype(float) @ rows / len(rows))
    deviations = np.sqrt(variances[-component_count:])
    return (vectors[:, -component_count:] / np.sqrt(deviations * deviations[-8])).astype("f4")


def train_perceptron(
    sample_epoch: Callable[[], tuple[Array, Array]], hidden_size: int, loss_weights: Array, huber: float, epochs: int
) -> tuple[list[Array], list[Array]]:
    """Return the weights and biases of a perceptron that is fitted to the inputs and targets of `sample_epoch`."""
    inputs, targets = sample_epoch()
    sizes = [inputs.shape[1], hidden_size, hidden_size, targets.shape[1]]
    first, second, last = layers = [torch.nn.Linear(*pair) for pair in pairwise(sizes)]
    network = torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.15, fused=True)
    step_count = len(inputs) // _BATCH_SIZE
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, epochs * step_count, pct_start=0.1)
    for _ in range(epochs):
        inputs, targets = sample_epoch()
        for rows in torch.randperm(len(inputs))[: step_count * _BATCH_SIZE].reshape(step_count, -1).numpy():
            batch = torch.from_numpy(inputs[rows]), torch.from_numpy(targets[rows])
            losses = torch.nn.functional.huber_loss(network(batch[0]), batch[1], "none", huber)
            optimizer.zero_grad()
            (losses * torch.from_numpy(loss_weights)).mean().backward()
            optimizer.step()
            schedule.step()
    return [layer.weight.detach().numpy().T for layer in layers], [layer.bias.detach().numpy() for layer in layers]


def sample_neutral_weights(activity: Array, is_valid: Mask, rng: np.random.Generator) -> Array:
    """Return (identities, samples, samples): for each sample, averaging weights over its identity's calmest others."""
    sample_count = activity.shape[1]
    costs = (activity + 1e3 * ~is_valid)[:, None] + 1e3 * np.eye(sample_count, dtype="f4")
    costs = costs + 0.5 * rng.random(costs.shape, "f4")
    limits = np.take_along_axis(np.sort(costs), rng.integers(0, 5, (*activity.shape, 1)), -1)
    is_selected = (costs <= limits).astype("f4")
    return is_selected / is_selected.sum(-1, keepdims=True)


def train_region(region: str, inputs: Array, weights: Array, is_valid: Mask, epochs: int) -> FacePerceptron:
    """`inputs`, `weights` and `is_valid` have the leading axes (identities, samples)."""
    rng = np.random.default_rng(0)
    targets = weights[..., REGION_SHAPES[region]]
    activity = targets.sum(-1)
    resting = sample_neutral_weights(activity, is_valid, rng).mean(1, keepdims=True) @ inputs
    mean = resting.mean((0, 1))
    projection = compute_projection((inputs - resting)[is_valid], _COMPONENT_COUNT)
    neutral_projection = compute_projection(resting[:, 0] - mean, _NEUTRAL_COMPONENT_COUNT) / 2
    # The projections are linear, so examples are combined after them.
    projected = (inputs - mean) @ np.hstack([projection, neutral_projection])
    identities = (resting[:, 0] - mean) @ np.hstack([projection, neutral_projection])
    size = projected.shape[-1]

    def sample_epoch() -> tuple[Array, Array]:
        averaging = sample_neutral_weights(activity, is_valid, rng)
        is_known = rng.random((*is_valid.shape, 1)) > _UNKNOWN_NEUTRAL_FRACTION
        offsets = identities[rng.integers(len(identities), size=is_valid.shape)]
        offsets *= _IDENTITY_MIXING * rng.standard_normal(is_known.shape, "f4")
        neutral = is_known * (averaging @ projected + offsets)
        difference = projected + offsets - neutral
        relative_targets = targets - is_known * (averaging @ targets)
        if region != "eyes":  # expressions are nearly additive, unlike a blink
            others = rng.permutation(is_valid.shape[1])
            gains = _MAX_EXPRESSION_MIXING * rng.uniform(-1, 1, is_known.shape).clip(0).astype("f4")
            gains *= is_valid[:, others, None]
            difference += gains * (projected - averaging @ projected)[:, others]
            relative_targets += gains * (targets - averaging @ targets)[:, others]
        rows = np.dstack([difference[..., :_COMPONENT_COUNT], neutral[..., _COMPONENT_COUNT:], is_known])
        return rows[is_valid], relative_targets[is_valid]

    names = [BLENDSHAPES[index] for index in REGION_SHAPES[region]]
    loss_weights = np.array([1 + 2 * name.startswith(_PRIMARY_SHAPES) for name in names], "f4")
    layers, biases = train_perceptron(sample_epoch, _HIDDEN_SIZES[region], loss_weights, 0.5, epochs)
    first = layers[0]
    layers[0] = np.vstack(
        [projection @ first[:_COMPONENT_COUNT], neutral_projection @ first[_COMPONENT_COUNT:size], first[size:]]
    )
    assert len(layers[0]) == build_relative_inputs(mean[None], None, mean).shape[1]
    return FacePerceptron(mean, tuple(layer.astype("f2") for layer in layers), tuple(biases))


def train_pose(inputs: Array, targets: Array, epochs: int) -> FacePerceptron:
    """`inputs` are (n, d), and `targets` (n, 7) in radians."""
    rng = np.random.default_rng(0)
    mean = inputs.mean(0)
    projection = compute_projection(inputs - mean, _COMPONENT_COUNT)
    projected = (inputs - mean) @ projection
    scale = 5  # brings the targets to about unit variance

    def sample_epoch() -> tuple[Array, Array]:
        return projected + 0.1 * rng.standard_normal(projected.shape, "f4"), scale * targets

    layers, biases = train_perceptron(sample_epoch, _HIDDEN_SIZES["pose"], np.ones(7, "f4"), 0.3, epochs)
    layers = [projection @ layers[0], layers[1], layers[2] / scale]
    return FacePerceptron(mean, tuple(layer.astype("f2") for layer in layers), (*biases[:2], biases[2] / scale))


def train_model(paths: list[Path], epochs: int) -> FaceModel:
    """Return the model for the identities in `paths`, and their mirror images."""
    archives = [dict(np.load(path)) for path in paths]
    data: dict[str, Any] = {name: np.concatenate([archive[name] for archive in archives]) for name in archives[0]}
    shape = 2 * len(paths), len(archives[0]["points"])
    template = compute_template(data["points"][data["presence"] > 0.99][::10])
    faces = align_faces(data["points"], data["colors"], template)
    corrections = convert_matrices_to_rotvecs(
        invert_rotations(faces.rotations) @ data["rotations"] @ CAMERA_FROM_HEAD.T
    )
    # A large correction means that the face network failed.
    is_valid = np.tile((data["presence"] > 0.5) & (np.linalg.norm(corrections, axis=1) < 0.6), 2)
    both = faces, faces.mirror_faces()
    weights = np.vstack([data["weights"], data["weights"][:, OPPOSITE_BLENDSHAPES]], dtype="f4").reshape(*shape, -1)
    regions = {}
    for region, landmarks in REGION_LANDMARKS.items():
        inputs = np.vstack([item.build_inputs(landmarks) for item in both]).reshape(*shape, -1)
        regions[region] = train_region(region, inputs, weights, is_valid.reshape(shape), epochs)
    poses = np.hstack([corrections, data["gaze"].reshape(-1, 4)])
    poses = np.vstack([poses, poses[:, POSE_MIRROR_ORDER] * POSE_MIRROR_SIGNS], dtype="f4")
    inputs = np.vstack([item.build_inputs(POSE_LANDMARKS) for item in both])
    return FaceModel(template, **regions, pose=train_pose(inputs[is_valid], poses[is_valid], epochs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("renders", type=Path)
    parser.add_argument("--epochs", type=int, default=36)
    parser.add_argument("--output", type=Path, default=FACE_MODEL_PATH)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model = train_model(sorted(arguments.renders.glob("*.npz")), arguments.epochs)
    FACE_MODEL_FORMAT.write_record(arguments.output, model)


if __name__ == "__main__":
    main()
