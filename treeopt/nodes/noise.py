"""Nodes that add noise in training."""

from typing import Any

from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.fields import Count, Decay
from treeopt.nodes.activations import ActivationNode
from treeopt.nodes.branches import common_shape
from treeopt.nodes.parts import feature_axis


class DropoutNode(ActivationNode):
    """Zeroes each element with that probability and scales up the rest, unless deterministic."""

    dropout_probability: Decay = 0.5

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        probability = self.dropout_probability
        return x if network.deterministic else self.disturbed(network, x, probability)

    def disturbed(self, network: NodeView, x: Tensor, probability: Tensor) -> Tensor:
        kept = network.random.uniform(self.noise_shape(network, x)) >= probability
        return at.switch(kept, x / (1 - probability), 0)

    def noise_shape(self, network: NodeView, x: Tensor) -> Any:
        return x.shape


class SpatialDropoutNode(DropoutNode):
    """Drops whole channels of an image, or a feature at all steps of a sequence."""

    def noise_shape(self, network: NodeView, x: Tensor) -> Any:
        own = (0, feature_axis(network.sources[0]))
        return [x.shape[axis] if axis in own else 1 for axis in range(x.ndim)]


class GaussianDropoutNode(DropoutNode):
    """Multiplies by Gaussian noise with the mean and the variance of dropout's."""

    def disturbed(self, network: NodeView, x: Tensor, probability: Tensor) -> Tensor:
        return x * network.random.normal(x.shape, 1.0, at.sqrt(probability / (1 - probability)))


class GaussianSampleNode(NodeImpl):
    """A draw from a Gaussian, in both modes, through which gradients reach its two children.

    The variable "kl" is each element's divergence from a standard normal.
    """

    takes = ("mean", "log_variance")

    def compute_output(
        self, network: NodeView, mean_vw: VariableWrapper, log_variance_vw: VariableWrapper
    ) -> VariableWrapper:
        shape = common_shape([mean_vw, log_variance_vw])
        mean, log_variance = mean_vw.variable, log_variance_vw.variable
        divergence = (mean**2 + at.expm1(log_variance) - log_variance) / 2
        network.create_vw("kl", variable=divergence, shape=shape)
        sample = network.random.normal(mean.shape, mean, at.exp(log_variance / 2))
        return network.create_vw("default", variable=sample, shape=shape)


class GaussianNoiseNode(NodeImpl):
    """Standard normal noise in both modes: `num_units` numbers for each row of its input."""

    num_units: Count

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        units = self.num_units
        noise = network.random.normal((in_vw.variable.shape[0], units))
        return network.create_vw(
            "default", variable=noise, shape=(in_vw.shape[0], units), mask=None
        )
