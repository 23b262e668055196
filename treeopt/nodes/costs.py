"""Nodes that turn predictions into a cost."""

from functools import partial
from typing import Annotated

from treeopt import engine, losses
from treeopt.core.costs import Comparison, Cost, Term
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Function, one_of


class TotalCostNode(NodeImpl):
    """The mean of `cost_function(pred, target)` over its valid elements.

    With `reduction="sum_per_example"`, it is the mean over examples of each one's sum.
    """

    takes = ("pred", "target")
    cost_function: Function
    reduction: Annotated[str, one_of("mean", "sum_per_example")] = "mean"

    def compute_output(
        self, network: NodeView, pred: VariableWrapper, target: VariableWrapper
    ) -> VariableWrapper:
        function = network.find_hyperparameter("cost_function")
        per_example = network.find_hyperparameter("reduction") == "sum_per_example"
        aligned = losses.aligned(pred.variable, target.variable)
        costs = function(pred.variable, aligned)
        if not engine.is_tensor(costs):
            raise TreeError(f"its cost_function must return a tensor, not {costs!r}")
        if function not in losses.BUILT_IN:
            network.verified_shape(costs, None)
        mask = pred.mask if pred.mask is not None else target.mask
        term = _average(costs, mask, network.dtype, per_example)
        average = partial(_average, mask=mask, dtype=network.dtype)
        network.report(Cost((term,), Comparison(pred.variable, aligned, function, average)))
        return network.create_vw("default", variable=term.mean, shape=())


def _average(values: Tensor, mask: Tensor | None, dtype: str, per_example: bool = False) -> Term:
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
