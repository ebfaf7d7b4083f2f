"""A small neural network whose one forward pass runs on NumPy and on JAX."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any  # NumPy's or JAX's; `array.__array_namespace__()` is the library to use

HIDDEN_UNITS = 48


class Network(NamedTuple):
    """A linear map, plus one hidden layer of rectified units."""

    hidden_weights: Array
    hidden_bias: Array
    output_weights: Array
    output_bias: Array
    direct_weights: Array

    @classmethod
    def random(cls, rng: np.random.Generator, inputs: int, outputs: int) -> Network:
        """A network whose outputs start near zero."""
        return cls(
            normal(rng, (inputs, HIDDEN_UNITS), scale=np.sqrt(2 / inputs)),
            np.zeros(HIDDEN_UNITS, np.float32),
            normal(rng, (HIDDEN_UNITS, outputs), scale=0.1 / np.sqrt(HIDDEN_UNITS)),
            np.zeros(outputs, np.float32),
            np.zeros((inputs, outputs), np.float32),
        )

    def times(self, factor: float) -> Network:
        """A network whose outputs are `factor` times these."""
        outermost = ("output_weights", "output_bias", "direct_weights")
        return self._replace(**{name: factor * getattr(self, name) for name in outermost})

    def __call__(self, inputs: Array) -> Array:
        hidden = inputs @ self.hidden_weights + self.hidden_bias
        linear = inputs @ self.direct_weights + self.output_bias
        return linear + (hidden * (hidden > 0)) @ self.output_weights


def normal(rng: np.random.Generator, shape: tuple[int, ...], scale: float) -> Array:
    return rng.normal(0, scale, shape).astype(np.float32)


def sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * logits.__array_namespace__().tanh(logits / 2)  # tanh cannot overflow


def side_by_side(*arrays: Array) -> Array:
    return arrays[0].__array_namespace__().concat(arrays, axis=-1)
