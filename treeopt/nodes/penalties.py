"""Nodes that pass their data on, and send a cost of their own to a `TotalCostNode`."""

from collections.abc import Sequence

from treeopt.core.costs import Cost, Term
from treeopt.core.node import INCOMING
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import NonNegative, Number
from treeopt.nodes.comparison import ComparingNode
from treeopt.nodes.costs import SenderNode, TotalCostNode


class PenaltyNode(SenderNode):
    """The base of penalties on the weights below a node. A subclass writes `penalty`."""

    takes = "one"

    def penalty(self, network: NodeView, weight: VariableWrapper) -> Tensor:
        raise NotImplementedError

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        # All that may own a weight, but nothing that waits for the total.
        costs = [node for node in self.walk() if isinstance(node, TotalCostNode)]
        waiting = {above.name for cost in costs for above in tree.lineage(cost.name)}
        return [node.name for node in self.walk() if node is not self and node.name not in waiting]

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        weights = [vw for vw in network.find_vws_in_subtree("parameter") if vw.is_weight]
        if not weights:
            raise TreeError("it has no weights below it to penalize")
        total = at.add(0, *(self.penalty(network, weight) for weight in weights))
        cost = network.create_vw("cost", variable=total, shape=()).variable
        network.report(Cost(cost, (Term(cost),), is_auxiliary=True))
        return in_vw


class L1PenaltyNode(PenaltyNode):
    """Adds `l1_weight` times the sum of the weights' sizes to the cost."""

    l1_weight: NonNegative

    def penalty(self, network: NodeView, weight: VariableWrapper) -> Tensor:
        return network.find_for(weight, "l1_weight") * abs(weight.variable).sum()


class L2PenaltyNode(PenaltyNode):
    """Adds `l2_weight` times the sum of the weights' squares to the cost."""

    l2_weight: NonNegative

    def penalty(self, network: NodeView, weight: VariableWrapper) -> Tensor:
        return network.find_for(weight, "l2_weight") * (weight.variable**2).sum()


class AuxiliaryCostNode(SenderNode, ComparingNode):
    """Passes its input on, and adds `cost_weight` times a mean to the cost.

    The mean is of `cost_function(input, target)` if it has the child "target", else of
    `cost_function(input)`, or with no function of the input itself.
    """

    takes = ("target?",)
    cost_weight: Number = 1.0

    def sources(self, tree: Tree) -> Sequence[str | None]:
        return [INCOMING, *(child.name for child in self.children)]

    def compute_output(
        self, network: NodeView, in_vw: VariableWrapper, target: VariableWrapper | None = None
    ) -> VariableWrapper:
        if scan := network.graph.tree.applier_of(self.name):
            raise TreeError(f"put it outside {scan}, after a ReferenceNode to its input")
        comparison = None
        if target is not None:
            term, comparison = self.compare(network, in_vw, target)
        else:
            # An inherited cost function would be one of two arguments.
            function = self.hyperparameters.get("cost_function") or at.as_tensor
            term = self.average(network, function(in_vw.variable), in_vw.mask)
        weighted = self.cost_weight * term.mean
        cost = network.create_vw("cost", variable=weighted).variable
        network.report(Cost(cost, (term._replace(mean=cost),), comparison, is_auxiliary=True))
        return in_vw
