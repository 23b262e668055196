"""The mean cost of a prediction against its target, with masks and weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Annotated, Any

import numpy as np

from treeopt import engine, losses
from treeopt.core.costs import Comparison, Term
from treeopt.core.masks import blanked, common, fitted
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import NON_NEGATIVE, Fraction, Function, Kind, one_of

_CLASS_WEIGHTS = Kind(
    "a list of numbers of at least 0",
    lambda value: np.ndim(value) == 1 and all(map(NON_NEGATIVE.accepts, value)),
)


class ComparingNode(NodeImpl):
    """The base of nodes that average a `cost_function`."""

    masks_its_data = True
    cost_function: Function = None
    reduction: Annotated[str, one_of("mean", "sum_per_example")] = "mean"
    class_weights: Annotated[Any, _CLASS_WEIGHTS] = None
    label_smoothing: Fraction = None

    def average(
        self, network: NodeView, values: Tensor, mask: Tensor | None, weight: Any = None
    ) -> Term:
        return average(at.cast(values, network.dtype), mask, weight, self.reduction != "mean")

    def compare(
        self,
        network: NodeView,
        pred: VariableWrapper,
        target: VariableWrapper,
        weight: VariableWrapper | None = None,
    ) -> tuple[Term, Comparison]:
        function = network.require_hyperparameter("cost_function")
        mask = _common_mask(pred, target)
        target = replace(target, variable=blanked(target.variable, fitted(mask, target.ndim)))
        costs = _judged(network, function, pred, target)
        if self.label_smoothing is not None:
            costs += self.label_smoothing * (_cost_of_uniform(function, pred.variable) - costs)
        weights = [] if weight is None else [_example_weights(weight, costs, mask)]
        squashing, logits = engine.squashing_of(pred.variable)
        is_score = function is losses.hinge or engine.is_read_as_logits(pred.variable, costs)
        if self.class_weights is not None:
            each_output = costs.ndim == pred.ndim
            weights.append(
                _class_weights(self.class_weights, pred.variable, target.variable, each_output)
            )
        term = self.average(network, costs, mask, reduce(mul, weights) if weights else None)

        def mean_of(metric: Callable[[Tensor, Tensor], Any]) -> Term:
            return average(at.cast(_judged(network, metric, pred, target), network.dtype), mask)

        comparison = Comparison(pred.variable, target.variable, is_score and not squashing, mean_of)
        on_logits = logits is not None and function in losses.ON_LOGITS
        return term._replace(prediction=logits if on_logits else pred.variable), comparison


def _common_mask(pred: VariableWrapper, target: VariableWrapper) -> Tensor | None:
    if pred.mask is None or target.mask is None:
        return target.mask if pred.mask is None else pred.mask
    return common([pred.mask, fitted(target.mask, pred.ndim)])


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


def _cost_of_uniform(function: Any, pred: Tensor) -> Tensor:
    """A cross-entropy is linear in its target, so smoothing mixes this cost in."""
    if function not in losses.ON_LOGITS:
        raise TreeError("label_smoothing needs the softmax or the sigmoid cross-entropy")
    classes = pred.shape[-1] if function is losses.softmax_cross_entropy else 2
    return function(pred, at.ones_like(pred) / classes)


def _example_weights(weight: VariableWrapper, costs: Tensor, mask: Tensor | None) -> Tensor:
    variable = weight.variable
    if weight.ndim > 1 and weight.shape[-1] == 1:
        variable = variable.dimshuffle(list(range(weight.ndim - 1)))
    leading = costs.type.shape[: variable.ndim]
    if not engine.shapes_agree(variable.type.shape, leading):
        raise TreeError(f"the weights have shape {weight.shape}, but the costs {costs.type.shape}")
    if variable.ndim > 1:
        variable = blanked(variable, fitted(mask, variable.ndim))
    checked = engine.Bounded(None, whole=False, meaning="weights")(variable)
    return at.shape_padright(checked, costs.ndim - variable.ndim)


def _class_weights(weights: Any, pred: Tensor, target: Tensor, each_output: bool) -> Tensor:
    """The weight of each target's class. For yes-or-no targets, those of no and of yes."""
    table = at.constant(np.array(weights, pred.dtype))
    labels = losses.class_labels(pred, losses.aligned(pred, target))
    if each_output and len(weights) == 2:
        return at.switch(losses.aligned(pred, target) > 0.5, table[1], table[0])
    if labels is None or len(weights) != pred.type.shape[-1]:
        raise TreeError(
            f"{len(weights)} class_weights need labels for as many classes, but the prediction has "
            f"shape {pred.type.shape} and the target {target.type.shape}"
        )
    return at.switch(losses.is_class(pred, labels), table, 0).sum(-1)


def average(
    values: Tensor, mask: Tensor | None, weight: Tensor | None = None, per_example: bool = False
) -> Term:
    """The weighted mean over the valid elements, or over examples of each one's sum."""
    mask = fitted(mask, values.ndim)
    if values.ndim == 0:
        return Term(values)
    if mask is None and weight is None:
        count = values.shape[0] if per_example else values.size
        return Term(values.sum() / count, count)
    valid = at.fill(values, np.array(True) if mask is None else mask)
    weights = at.cast(valid if weight is None else valid * weight, values.dtype)
    if per_example:  # an example weighs as much as its valid elements do on average
        others = list(range(1, values.ndim))
        count = (weights.sum(others) / at.maximum(valid.sum(others), 1)).sum()
    else:
        count = weights.sum()
    total = (weights * at.switch(valid, values, 0)).sum()
    return Term(total / at.switch(count > 0, count, 1), count)
