"""What the training of the appearance encoder and of the temporal network share: parameters, losses and the loop."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mocap_core.numerics.arrays import Array
from mocap_core.skeleton.direction_cosines import DIRECTIONS, LINES, get_direction_indices

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Twist is noisier and less important than the lines between joints.
_DIRECTION_WEIGHTS = torch.tensor(
    [1 if index < len(LINES) else 0.35 for index in range(len(DIRECTIONS))], device=DEVICE
)
_DIRECTION_WEIGHTS[get_direction_indices("trunk")] = 2.5
_LIMBS = get_direction_indices(*(name for name in DIRECTIONS[: len(LINES)] if name.startswith(("left", "right"))))
_CHECKPOINT_INTERVAL_S = 60
_WARMUP_STEP_COUNT = 100

torch.set_float32_matmul_precision("high")
torch.set_flush_denormal(True)


def create_linear_layers(sizes: Mapping[str, tuple[int, int]]) -> dict[str, Tensor]:
    """Return random parameters for layers of (input, output) `sizes`. Those that end a branch start near zero."""
    parameters = {}
    for name, (input_size, output_size) in sizes.items():
        gain = 0.1 if name.endswith(("output", "context")) else 1
        parameters[f"{name}.weight"] = gain * torch.randn(input_size, output_size, device=DEVICE) / input_size**0.5
        parameters[f"{name}.bias"] = torch.zeros(output_size, device=DEVICE)
    return parameters


def compute_lengths(vectors: Tensor) -> Tensor:
    """Return the norms along the last axis, with a finite gradient at zero."""
    return (vectors.square().sum(-1) + 1e-5).sqrt()


def compute_std_loss(errors: Tensor, log_std: Tensor) -> Tensor:
    """Return the Laplace loss that fits `log_std` to the log of the mean of `errors`, which get no gradient."""
    return errors.detach() * (-log_std.clip(min=-8)).exp() + log_std


def compute_direction_loss(cosines: Tensor, log_std: Tensor, truth: Tensor) -> Tensor:
    """Return the loss (n,) of flattened `cosines` and their `log_std`, for the true directions (n, DIRECTIONS, 3)."""
    errors = cosines.reshape(truth.shape) - truth
    components = torch.stack([compute_lengths(errors[..., :2]) / 1.57, compute_lengths(errors[..., 2:])], -1)
    std_loss = compute_std_loss(components, log_std.reshape(components.shape)).mean((1, 2))
    return compute_lengths(errors) @ _DIRECTION_WEIGHTS / _DIRECTION_WEIGHTS.sum() + 0.04 * std_loss


def describe_angle_errors(cosines: Tensor, truth: Tensor) -> str:
    """Return the mean errors in degrees of flattened `cosines`, for the true directions (n, DIRECTIONS, 3)."""
    similarity = torch.nn.functional.cosine_similarity(cosines.reshape(truth.shape), truth, dim=-1)
    degrees = similarity.clip(-1, 1).arccos().rad2deg().mean(0)
    names = ("trunk", "hip_line", "head_up", "left_forearm", "left_elbow_hinge", "left_foot")
    details = (f"{name} {degrees[index]:.1f}" for name, index in zip(names, get_direction_indices(*names)))
    return f"limbs {degrees[_LIMBS].mean():.2f}, " + ", ".join(details)


def read_checkpoint_step(path: Path) -> int:
    """Return the number of steps that the checkpoint `path` has completed, or 0 if it does not exist."""
    return int(np.load(path)["step"]) if path.exists() else 0


def minimize_loss(
    parameters: dict[str, Tensor],
    compute_loss: Callable[[], Tensor],
    step_count: int,
    checkpoint_path: Path | None,
    *,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Optimize `parameters` in place, resuming from `checkpoint_path` if it exists.

    Weight matrices use Muon and the rest Adam. The learning rate warms up, and then falls linearly to zero.
    """
    first_step = read_checkpoint_step(checkpoint_path) if checkpoint_path else 0
    if checkpoint_path and first_step:
        with np.load(checkpoint_path) as arrays:
            parameters |= {name: torch.tensor(arrays[name], device=DEVICE) for name in parameters}
    matrices = {name for name in parameters if name.endswith(".weight") and name != "output.weight"}
    groups = [
        [value.requires_grad_() for name, value in parameters.items() if (name in matrices) == is_matrix]
        for is_matrix in (True, False)
    ]
    optimizers = [_BatchedMuon(groups[0], weight_decay), torch.optim.AdamW(groups[1], weight_decay=0, fused=True)]
    saved_at = time.monotonic()
    for step in range(first_step, step_count):
        rate = learning_rate * min((step - first_step + 1) / _WARMUP_STEP_COUNT, 1, 2 * (1 - step / step_count))
        loss = compute_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        if step % 250 == 0:
            print(f"Step {step} of {step_count}: loss {loss.item():.4f}", time.strftime("%X"), flush=True)
        if checkpoint_path and (time.monotonic() > saved_at + _CHECKPOINT_INTERVAL_S or step + 1 == step_count):
            partial_path = checkpoint_path.with_suffix(".partial.npz")
            np.savez(partial_path, step=step + 1, **convert_to_arrays(parameters, "f4"))  # type: ignore[arg-type]
            partial_path.replace(checkpoint_path)
            saved_at = time.monotonic()


def convert_to_arrays(parameters: Mapping[str, Tensor], dtype: str) -> dict[str, Array]:
    """Return `parameters` as NumPy arrays of `dtype`."""
    return {name: value.detach().cpu().numpy().astype(dtype) for name, value in parameters.items()}


class _BatchedMuon(torch.optim.Optimizer):
    """Momentum with orthogonalized updates (Jordan et al. 2024).

    PyTorch's own computes one matrix at a time in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, matrices: list[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0, "weight_decay": weight_decay})
        shapes = {matrix.shape for matrix in matrices}
        self._batches = [[matrix for matrix in matrices if matrix.shape == shape] for shape in shapes]
        self._momenta = [torch.zeros_like(torch.stack(batch)) for batch in self._batches]

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for batch, momentum in zip(self._batches, self._momenta):
            gradients = torch.stack([matrix.grad for matrix in batch if matrix.grad is not None])
            update = gradients.lerp(momentum.lerp_(gradients, 0.05), 0.95)
            is_tall = update.shape[1] > update.shape[2]
            update = update.mT if is_tall else update
            update = update / (update.norm(dim=(1, 2), keepdim=True) + 1e-9)
            for _ in range(5):  # Newton-Schulz iteration toward singular values of 1
                gram = update @ update.mT
                polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                update = torch.baddbmm(update, polynomial, update, beta=3.4445)
            step_size = 0.2 * group["lr"] * update.shape[2] ** 0.5  # matches the RMS of Adam's updates
            torch._foreach_mul_(batch, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(batch, (update.mT if is_tall else update).unbind(), alpha=-step_size)
