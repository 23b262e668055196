"""Fully connected layers and their parts."""

import math
from typing import Annotated, Any

from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Shape, Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Count, Kind, is_whole

AXES = Kind("a tuple of axes", lambda axes: isinstance(axes, tuple) and all(map(is_whole, axes)))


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


def map_last_axis(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for any number of leading axes, as one matrix product."""
    if x.ndim <= 2:
        return at.dot(x, weight)
    rows = at.dot(x.reshape((-1, weight.type.shape[0])), weight)
    return rows.reshape((*x.shape[:-1], weight.type.shape[1]))


class DenseNode(NodeImpl):
    """`x @ weight + bias`, with all axes after the batch flattened into one."""

    num_units: Count

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        features, units = known_size(in_vw, in_vw.shape[1:]), self.num_units
        x = in_vw.variable if in_vw.ndim == 2 else in_vw.variable.reshape((-1, features))
        output = at.dot(x, create_weight(network, (features, units))) + create_bias(
            network, (units,)
        )
        return network.create_vw("default", variable=output, shape=(in_vw.shape[0], units))


class LinearMappingNode(NodeImpl):
    """`x @ weight` over the last axis, with no bias."""

    output_dim: Count

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        width = self.output_dim
        weight = create_weight(network, (known_size(in_vw, in_vw.shape[-1:]), width))
        output = map_last_axis(in_vw.variable, weight)
        return network.create_vw("default", variable=output, shape=(*in_vw.shape[:-1], width))


class AddBiasNode(NodeImpl):
    """Adds a bias, which is the same along `broadcastable_axes`.

    By default an image has one bias for each channel, and anything else one for each entry of
    its last axis.
    """

    broadcastable_axes: Annotated[Any, AXES] = None

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        axes = range(in_vw.ndim)
        shared = self.broadcastable_axes
        if shared is None:
            own = [1 if in_vw.ndim > 3 else in_vw.ndim - 1] if in_vw.ndim else []
        else:
            own = sorted(set(axes) - {axes[axis] for axis in shared})
        lengths = tuple(known_size(in_vw, in_vw.shape[axis : axis + 1]) for axis in own)
        bias = create_bias(network, lengths)
        spread = bias.dimshuffle([own.index(axis) if axis in own else "x" for axis in axes])
        return network.create_vw("default", variable=in_vw.variable + spread, shape=in_vw.shape)
