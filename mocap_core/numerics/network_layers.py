"""Neural network layers that run on NumPy arrays and on PyTorch tensors, so that training and inference share them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Tensor = Any  # a NumPy array or a PyTorch tensor
Parameters = Mapping[str, Tensor]

_MAX_LOGIT = 30  # bounds the exponential of the softmax


def apply_linear(parameters: Parameters, name: str, inputs: Tensor) -> Tensor:
    """Map `inputs` (..., n) to (..., m) with the parameters `name`.weight (n, m) and `name`.bias (m,)."""
    outputs = inputs.reshape(-1, inputs.shape[-1]) @ parameters[f"{name}.weight"] + parameters[f"{name}.bias"]
    return outputs.reshape(*inputs.shape[:-1], -1)


def apply_perceptron(parameters: Parameters, name: str, inputs: Tensor) -> Tensor:
    """Apply the linear layers `name`.hidden and `name`.output, with a rectifier between them."""
    return apply_linear(parameters, f"{name}.output", apply_linear(parameters, f"{name}.hidden", inputs).clip(0))


def normalize_rms(inputs: Tensor) -> Tensor:
    """Scale `inputs` to a root mean square of 1 along the last axis."""
    return inputs * ((inputs * inputs).mean(-1)[..., None] + 1e-6) ** -0.5


def apply_self_attention(parameters: Parameters, name: str, tokens: Tensor, head_count: int) -> Tensor:
    """Apply multi-head scaled dot-product attention to `tokens` (batch, tokens, width)."""
    batch_size, token_count, width = tokens.shape
    projected = apply_linear(parameters, f"{name}.input", tokens).reshape(batch_size, token_count, 3, head_count, -1)
    queries, keys, values = (projected[:, :, index].swapaxes(1, 2) for index in range(3))
    logits = queries @ keys.swapaxes(2, 3) * (head_count / width) ** 0.5
    logits = logits.clip(-_MAX_LOGIT, _MAX_LOGIT)
    weights = np.exp(logits) if isinstance(logits, np.ndarray) else logits.exp()
    attended = weights @ values / weights.sum(-1)[..., None]
    return apply_linear(parameters, f"{name}.output", attended.swapaxes(1, 2).reshape(tokens.shape))


def count_layers(parameters: Parameters, name: str) -> int:
    """Return the number of layers whose names are `name` followed by an index, such as block0 and block1."""
    return len({key.partition(".")[0] for key in parameters if key.startswith(name)})
