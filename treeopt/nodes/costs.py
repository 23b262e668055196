"""Nodes that turn predictions into a cost."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from treeopt import engine, losses
from treeopt.core.costs import Comparison, Cost, Term
from treeopt.core.node import NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Function, Name, one_of

Reduction = Annotated[str, one_of("mean", "sum_per_example")]


class TotalCostNode(NodeImpl):
    """The mean of `cost_function(pred, target)` over its valid elements, plus what is sent to it.

    With `reduction="sum_per_example"`, it is the mean over examples of each one's sum.
    """

    takes = ("pred", "target")
    cost_function: Function
    reduction: Reduction = "mean"

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        senders = (node for node in tree if isinstance(node, SenderNode))
        return [node.name for node in senders if node.destination(tree) == self.name]

    def compute_output(
        self, network: NodeView, pred: VariableWrapper, target: VariableWrapper
    ) -> VariableWrapper:
        own, comparison = compare(network, pred, target)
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
        if any("cost_reference" in node.hyperparameters for node in tree.lineage(self.name)):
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


def compare(
    network: NodeView, pred: VariableWrapper, target: VariableWrapper
) -> tuple[Term, Comparison]:
    """The mean cost of a prediction, by the node's `cost_function` and `reduction`."""
    function = network.require_hyperparameter("cost_function")
    per_example = network.find_hyperparameter("reduction") == "sum_per_example"
    mask = pred.mask if pred.mask is not None else target.mask
    costs = _judged(network, function, pred, target)
    term = average(costs, mask, network.dtype, per_example)

    def mean_of(metric: Callable[[Tensor, Tensor], Any]) -> Term:
        return average(_judged(network, metric, pred, target), mask, network.dtype)

    squashing, logits = engine.squashing_of(pred.variable)
    is_binary_score = not squashing and engine.is_read_as_logits(pred.variable, costs)
    comparison = Comparison(pred.variable, target.variable, is_binary_score, mean_of)
    on_logits = logits is not None and function in losses.ON_LOGITS
    return term._replace(prediction=logits if on_logits else pred.variable), comparison


def _judged(
    network: NodeView, function: Any, pred: VariableWrapper, target: VariableWrapper
) -> Tensor:
    """`function(pred, target)`, with the target in the form that does not broadcast to (N, N)."""
    forms = [losses.aligned(pred.variable, target.variable), target.variable]
    if target.shape[1:] and target.shape[-1] == 1:
        forms.append(target.variable.dimshuffle(list(range(target.ndim - 1))))
    for form in dict.fromkeys(forms):
        values = function(pred.variable, form)
        if not engine.is_tensor(values):
            raise TreeError(f"{function!r} must return a symbolic tensor, not {values!r}")
        if function in losses.BUILT_IN:
            return values
        shape = network.verified_shape(values, None)
        if shape.count(None) <= max(pred.shape.count(None), target.shape.count(None)):
            return values
    raise TreeError(
        f"{function!r} broadcasts a prediction of shape {pred.shape} and a target of shape "
        f"{target.shape} to {shape}. It must give a value for each element or example."
    )


def average(values: Tensor, mask: Tensor | None, dtype: str, per_example: bool = False) -> Term:
    values = at.cast(values, dtype)
    if values.ndim == 0:
        return Term(values)
    if mask is None:
        count = values.shape[0] if per_example else values.size
    else:
        mask = mask.any(list(range(values.ndim, mask.ndim)))
        values = at.switch(mask, values, 0)
        valid = at.fill(values, mask)
        count = (valid.any(list(range(1, valid.ndim))) if per_example else valid).sum()
    return Term(values.sum() / at.maximum(count, 1), count)
