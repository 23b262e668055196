"""What layers are made of: parameters, and questions about the shape of an input."""

import math
from collections.abc import Iterable
from typing import Annotated, Any

from treeopt import engine
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Shape, Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Kind, is_whole

Axes = Annotated[
    Any, Kind("a tuple of axes", lambda v: isinstance(v, tuple) and all(map(is_whole, v)))
]


def create_weight(network: NodeView, shape: Shape, name: str = "weight") -> Tensor:
    return network.create_vw(name, shape=shape, tags={"parameter", "weight"}).variable


def create_bias(network: NodeView, shape: Shape, name: str = "bias") -> Tensor:
    return network.create_vw(name, shape=shape, tags={"parameter", "bias"}).variable


def known_size(in_vw: VariableWrapper, lengths: Shape) -> int:
    """The product of some of an input's lengths, on which the size of a parameter depends."""
    if not lengths or None in lengths:
        raise TreeError(
            f"its input, from {in_vw.owner!r}, has shape {in_vw.shape}; it needs a batch axis, "
            "and feature axes of known length"
        )
    return math.prod(filter(None, lengths))


def require_sequence(in_vw: VariableWrapper) -> int:
    """The number of features of an input that must be a sequence."""
    if in_vw.ndim != 3:
        raise TreeError(f"its input must be (batch, time, features), not {in_vw.shape}")
    return known_size(in_vw, in_vw.shape[2:])


def feature_axis(in_vw: VariableWrapper) -> int:
    """The channels of an image, and the last axis of anything else."""
    return 1 if in_vw.ndim > 3 else in_vw.ndim - 1


def resolved_axes(axes: Iterable[int], in_vw: VariableWrapper) -> list[int]:
    """The axes in order, with negative ones counted from the end."""
    for axis in axes:
        if not -in_vw.ndim <= axis < in_vw.ndim:
            raise TreeError(f"its input, of shape {in_vw.shape}, has no axis {axis}")
    return sorted({axis % in_vw.ndim for axis in axes})


def spread_over(parameter: Tensor, axes: list[int], ndim: int) -> Tensor:
    """A parameter whose axes stand for these axes of a tensor, ready to broadcast against it."""
    return parameter.dimshuffle([axes.index(axis) if axis in axes else "x" for axis in range(ndim)])


def map_last_axis(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias` for any number of leading axes, as one matrix product."""
    inputs, outputs = weight.type.shape
    rows = at.dot(x if x.ndim <= 2 else x.reshape((-1, inputs)), weight)
    rows = rows if bias is None else rows + bias
    shaped = rows if x.ndim <= 2 else rows.reshape((*x.shape[:-1], outputs))
    return engine.Declare((*x.type.shape[:-1], outputs))(shaped)
