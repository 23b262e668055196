"""Initial values for parameters. List them under the key `inits`; the first that applies wins."""

import math
from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from treeopt.fields import Finite, Magnitude, Spec


@dataclass(frozen=True)
class Target:
    """The variable that an init is asked to fill."""

    name: str
    shape: tuple[int, ...]
    tags: Set[str]

    @property
    def fans(self) -> tuple[int, int]:
        """Inputs and outputs per unit: matrices are (in, out), filters (out, in, ...)."""
        if len(self.shape) > 2:
            return math.prod(self.shape[1:]), self.shape[0] * math.prod(self.shape[2:])
        lengths = self.shape or (1,)
        return lengths[0], lengths[-1]


class Init(Spec):
    """Subclass this, or `WeightInit`, and write `sample`."""

    def applies_to(self, target: Target) -> bool:
        return True

    def sample(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


class WeightInit(Init):
    """An init that leaves biases and other parameters to the next in the list."""

    def applies_to(self, target: Target) -> bool:
        return "weight" in target.tags


class ConstantInit(Init):
    """The same value everywhere, in weights and biases alike."""

    value: Finite

    def sample(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        return np.full(target.shape, self.value)


class NormalWeightInit(WeightInit):
    """Gaussian weights."""

    std: Magnitude = 0.01
    mean: Finite = 0.0

    def sample(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.mean, self.std, target.shape)


class XavierUniformInit(WeightInit):
    """Uniform weights of variance gain² · 2 / (fan in + fan out) (Glorot and Bengio, 2010)."""

    gain: Magnitude = 1.0

    def sample(self, target: Target, rng: np.random.Generator) -> np.ndarray:
        limit = self.gain * math.sqrt(6 / sum(target.fans))
        return rng.uniform(-limit, limit, target.shape)
