"""Nodes that add noise in training."""

from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.fields import Decay
from treeopt.nodes.activations import ActivationNode


class DropoutNode(ActivationNode):
    """Zeroes each element with that probability and scales up the rest, unless deterministic."""

    dropout_probability: Decay = 0.5

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        probability = network.find_hyperparameter("dropout_probability")
        if network.deterministic:
            return x
        return at.switch(network.random.uniform(x.shape) >= probability, x / (1 - probability), 0)
