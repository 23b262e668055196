"""Fully connected layers."""

from collections.abc import Sequence

from treeopt.core.masks import blanked, per_example
from treeopt.core.node import NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.errors import TreeError
from treeopt.fields import Count, Flag, Name
from treeopt.nodes.parts import (
    Axes,
    create_bias,
    create_weight,
    feature_axis,
    known_size,
    map_last_axis,
    resolved_axes,
    spread_over,
)


class DenseNode(NodeImpl):
    """`x @ weight + bias`, with all axes after the batch flattened into one."""

    num_units: Count

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        features, units = known_size(in_vw, in_vw.shape[1:]), self.num_units
        x, mask = in_vw.variable, per_example(in_vw.mask, 2)
        x = x if mask is not None else blanked(x, in_vw.mask)
        x = x if in_vw.ndim == 2 else x.reshape((-1, features))
        output = map_last_axis(
            x, create_weight(network, (features, units)), create_bias(network, (units,))
        )
        return network.create_vw(
            "default", variable=output, shape=(in_vw.shape[0], units), mask=mask
        )


class TiedDenseNode(NodeImpl):
    """A dense layer over the last axis, with the weight of the node `tied_to` and its own bias.

    By default it uses the transpose, as the decoder of an autoencoder or of an embedding does.
    """

    tied_to: Name
    transposed: Flag = True

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        return [tree.named_by(self, "tied_to")]

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        tied = network[self.tied_to].get_vw("weight")
        weight = tied.variable.T if self.transposed else tied.variable
        if tied.ndim != 2 or in_vw.shape[-1:] != weight.type.shape[:1]:
            raise TreeError(
                f"its input, {in_vw.shape}, does not fit a weight of {weight.type.shape}"
            )
        output = map_last_axis(in_vw.variable, weight, create_bias(network, weight.type.shape[1:]))
        return network.create_vw("default", variable=output, shape=output.type.shape)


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

    broadcastable_axes: Axes = None

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        own = [feature_axis(in_vw)] if in_vw.ndim else []
        if self.broadcastable_axes is not None:
            shared = resolved_axes(self.broadcastable_axes, in_vw)
            own = [axis for axis in range(in_vw.ndim) if axis not in shared]
        bias = create_bias(network, tuple(known_size(in_vw, in_vw.shape[a : a + 1]) for a in own))
        output = in_vw.variable + spread_over(bias, own, in_vw.ndim)
        return network.create_vw("default", variable=output, shape=in_vw.shape)
