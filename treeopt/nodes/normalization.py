"""Batch and layer normalization."""

from collections.abc import Sequence

from treeopt.core.deltas import UpdateDeltas
from treeopt.core.masks import blanked, valid_count
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Fraction, Positive
from treeopt.inits import ConstantInit
from treeopt.nodes.parts import Axes, feature_axis, known_size, resolved_axes, spread_over


def _moments(in_vw: VariableWrapper, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance and the number of the valid entries along some axes."""
    x, mask = in_vw.variable, in_vw.mask
    count = valid_count(x, mask, axes)
    share = 1 / at.maximum(count, 1)
    mean = blanked(x, mask).sum(axes, keepdims=True) * share
    return mean, (blanked(x - mean, mask) ** 2).sum(axes, keepdims=True) * share, count


def _normalized(
    network: NodeView, in_vw: VariableWrapper, axes: list[int], mean: Tensor, variance: Tensor
) -> VariableWrapper:
    """Standardized, then scaled and shifted by parameters that span `axes`."""
    shape = tuple(known_size(in_vw, in_vw.shape[axis : axis + 1]) for axis in axes)
    tags = {"parameter", "normalization"}
    gamma = network.create_vw("gamma", shape=shape, tags=tags, default_inits=[ConstantInit(1)])
    beta = network.create_vw("beta", shape=shape, tags=tags | {"bias"})
    scale, shift = (spread_over(vw.variable, axes, in_vw.ndim) for vw in (gamma, beta))
    output = (in_vw.variable - mean) * (1 / at.sqrt(variance)) * scale + shift
    return network.create_vw("default", variable=output, shape=in_vw.shape)


class BatchNormalizationNode(NodeImpl):
    """Standardizes each feature or channel over the batch (Ioffe and Szegedy, 2015).

    When deterministic or frozen it uses running statistics, which move by the share `bn_momentum`.
    """

    bn_momentum: Fraction = 0.1
    bn_epsilon: Positive = 1e-5

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        if in_vw.ndim < 2:
            raise TreeError(f"its input needs a batch and a feature axis, not shape {in_vw.shape}")
        own = feature_axis(in_vw)
        shape = (known_size(in_vw, in_vw.shape[own : own + 1]),)
        running = [
            network.create_vw(
                name, shape=shape, tags={"state", "statistics"}, default_inits=[ConstantInit(start)]
            )
            for name, start in (("mean", 0), ("variance", 1))
        ]
        mean, variance = (spread_over(vw.variable, [own], in_vw.ndim) for vw in running)
        if not network.deterministic and network.trainable:
            mean, variance, count = _moments(in_vw, [a for a in range(in_vw.ndim) if a != own])
            for name, value in (("batch_mean", mean), ("batch_variance", variance)):
                network.create_vw(name, variable=value.ravel(), shape=shape, mask=None)
            network.create_vw(
                "batch_count", variable=count.sum(), shape=(), dtype=network.dtype, mask=None
            )
        return _normalized(network, in_vw, [own], mean, variance + self.bn_epsilon)

    def new_update_deltas(self, network: NodeView) -> UpdateDeltas:
        momentum, deltas = self.bn_momentum, UpdateDeltas()
        if network.deterministic:
            return deltas
        # Under a ScanNode there is one set of statistics for each step.
        count = network.get_vw("batch_count").variable.reshape((-1, 1))
        for name, lost in (("mean", 0), ("variance", 1)):  # a variance loses a degree of freedom
            running = network.get_vw(name).variable
            seen = network.get_vw(f"batch_{name}").variable.reshape((count.shape[0], -1))
            freedom = at.maximum(count - lost, 0).sum()
            estimate = at.switch(freedom > 0, (seen * count).sum(0) / freedom, running)
            deltas.assign(running, running + momentum * (estimate - running))
        return deltas


class LayerNormalizationNode(NodeImpl):
    """Standardizes each position over its features or channels (Ba, Kiros and Hinton, 2016)."""

    ln_epsilon: Positive = 1e-5
    normalized_axes: Axes = None

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        axes = resolved_axes(self.normalized_axes or (feature_axis(in_vw),), in_vw)
        mean, variance, _ = _moments(in_vw, axes)
        return _normalized(network, in_vw, axes, mean, variance + self.ln_epsilon)
