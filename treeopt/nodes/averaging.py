"""Averaged weights."""

from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.fields import Fraction
from treeopt.nodes.modifiers import ModifierNode
from treeopt.nodes.steps import step_for
from treeopt.optim.step import Step


class PolyakAveragingNode(ModifierNode):
    """Keeps a running mean of the parameters below it, for `evaluate(..., averaged=True)`.

    Each step weighs `polyak_decay` times as much as the next; 1 gives the plain mean.
    """

    updates_last = True
    polyak_decay: Fraction = 0.999

    def hold(self, network: NodeView, parameter: VariableWrapper) -> None:
        self.modify(network, parameter, step_for(network, parameter, 0))

    def modify(self, network: NodeView, parameter: VariableWrapper, step: Step) -> Tensor:
        weight, average = step.state("weight", shape=(), dtype="float64"), step.state("average")
        network.graph.averages[parameter.variable] = at.switch(weight > 0, average, step.parameter)
        total = step.update("weight", network.find_for(parameter, "polyak_decay") * weight + 1)
        share = at.cast(1 / total, parameter.dtype)
        step.update("average", average + share * (step.parameter + step.grad - average))
        return step.grad
