"""Nodes that add noise in training."""

from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.fields import Count, Decay
from treeopt.nodes.activations import ActivationNode


class DropoutNode(ActivationNode):
    """Zeroes each element with that probability and scales up the rest, unless deterministic."""

    dropout_probability: Decay = 0.5

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        probability = self.dropout_probability
        if network.deterministic:
            return x
        return at.switch(network.random.uniform(x.shape) >= probability, x / (1 - probability), 0)


class GaussianNoiseNode(NodeImpl):
    """Standard normal noise in both modes: `num_units` numbers for each row of its input."""

    num_units: Count

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        units = self.num_units
        noise = network.random.normal((in_vw.variable.shape[0], units))
        return network.create_vw(
            "default", variable=noise, shape=(in_vw.shape[0], units), mask=None
        )
