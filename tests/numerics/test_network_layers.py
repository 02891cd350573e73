"""The shared network layers, against direct computations."""

import numpy as np
import pytest
from scipy.special import softmax

from mocap_core.numerics.network_layers import apply_perceptron, apply_self_attention, count_layers, normalize_rms


def create_parameters(rng, **shapes):
    return {
        f"layer.{name}.{kind}": rng.normal(0, 0.4, shape if kind == "weight" else shape[1])
        for name, shape in shapes.items()
        for kind in ("weight", "bias")
    }


@pytest.mark.parametrize(("seed", "head_count"), [(0, 1), (1, 2), (2, 4)])
def test_attention_matches_a_loop_over_heads(seed, head_count):
    rng = np.random.default_rng(seed)
    parameters = create_parameters(rng, input=(8, 24), output=(8, 8))
    tokens = rng.normal(size=(3, 5, 8))
    for example, actual in zip(tokens, apply_self_attention(parameters, "layer", tokens, head_count)):
        projections = np.hsplit(example @ parameters["layer.input.weight"] + parameters["layer.input.bias"], 3)
        heads = [
            softmax(queries @ keys.T / np.sqrt(8 / head_count), axis=1) @ values
            for queries, keys, values in zip(*(np.hsplit(projection, head_count) for projection in projections))
        ]
        expected = np.hstack(heads) @ parameters["layer.output.weight"] + parameters["layer.output.bias"]
        np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_perceptron_ignores_negative_hidden_units():
    parameters = {"layer.hidden.weight": np.array([[1, -1]]), "layer.output.weight": np.array([[1], [1]])}
    parameters |= {"layer.hidden.bias": np.zeros(2), "layer.output.bias": np.array([0.5])}
    assert apply_perceptron(parameters, "layer", np.array([[-3], [2]])).tolist() == [[3.5], [2.5]]


def test_rms_normalization_is_scale_invariant():
    values = np.random.default_rng(0).normal(size=(4, 16))
    expected = 4 * values / np.linalg.norm(values, axis=1, keepdims=True)
    np.testing.assert_allclose(normalize_rms(50 * values), expected, atol=1e-6)


def test_layers_are_counted_once_each():
    assert (
        count_layers(dict.fromkeys(["block0.a.weight", "block0.b.weight", "block1.a.bias", "input.bias"]), "block") == 2
    )
