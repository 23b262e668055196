"""Nodes that turn predictions into a cost."""

from collections.abc import Sequence

from treeopt.core.costs import Cost
from treeopt.core.node import NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import at
from treeopt.errors import TreeError
from treeopt.fields import Name
from treeopt.nodes.comparison import ComparingNode


class TotalCostNode(ComparingNode):
    """The mean of `cost_function(pred, target)` over its valid elements, plus what is sent to it.

    With `reduction="sum_per_example"`, it is the mean over examples of each one's sum. The child
    "weight" and the key `class_weights` make it a weighted mean.
    """

    takes = ("pred", "target", "weight?")

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        senders = (node for node in tree if isinstance(node, SenderNode))
        return [node.name for node in senders if node.destination(tree) == self.name]

    def compute_output(self, network: NodeView, *compared: VariableWrapper) -> VariableWrapper:
        own, comparison = self.compare(network, *compared)
        terms = [own]
        for sender in self.prerequisites(network.graph.tree):
            sent = network.graph.costs[sender].terms
            terms += [t._replace(weight=own.weight) if t.weight is None else t for t in sent]
        output = network.create_vw(
            "default", variable=at.add(0, *(t.mean for t in terms)), shape=()
        )
        network.report(Cost(output.variable, tuple(terms), comparison))
        return output


class SenderNode(NodeImpl):
    """The base of nodes that add a cost to the `TotalCostNode` named by `cost_reference`.

    By default that is the cost of the nearest optimizer, or else the tree's only one.
    """

    cost_reference: Name = None  # type: ignore[assignment]

    def destination(self, tree: Tree) -> str | None:
        if tree.sets(self, "cost_reference"):
            named = tree[tree.named_by(self, "cost_reference")]
            if not isinstance(named, TotalCostNode):
                raise TreeError(f"{self}: 'cost_reference' must name a TotalCostNode, not {named}")
            return named.name
        optimizer = tree.optimizer_of(self.name)
        cost = optimizer and tree.cost_of(optimizer)
        if isinstance(cost, TotalCostNode):
            return cost.name
        totals = [node.name for node in tree if isinstance(node, TotalCostNode)]
        if len(totals) > 1 or (not totals and any(map(tree.cost_of, tree))):
            raise TreeError(f"{self} needs a 'cost_reference' that names a TotalCostNode: {totals}")
        return totals[0] if totals else None

    def sources(self, tree: Tree) -> Sequence[str | None]:
        self.destination(tree)
        return super().sources(tree)
