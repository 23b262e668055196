"""Parameters and gradients as one flat vector, for optimizers from elsewhere."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from treeopt.errors import DataError


def flatten(arrays: Mapping[str, Any], like: Mapping[str, Any] | None = None) -> np.ndarray:
    """The arrays in one float64 vector; with `like`, just those of its names, in its order."""
    names = list(arrays if like is None else like)
    if missing := [name for name in names if name not in arrays]:
        raise DataError(f"flatten: there are no arrays named {missing}")
    return np.concatenate([np.ravel(arrays[name]) for name in names], dtype="float64")


def unflatten(vector: Any, like: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The inverse of `flatten`. `like` gives an array, or its shape, for each name."""
    shapes = [item if isinstance(item, tuple) else np.shape(item) for item in like.values()]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    if np.shape(vector) != (ends[-1],):
        raise DataError(f"unflatten: expected a vector of {ends[-1]}, not shape {np.shape(vector)}")
    parts = np.split(np.array(vector), ends[:-1])
    return {
        name: part.reshape(shape) for name, part, shape in zip(like, parts, shapes, strict=True)
    }
