"""Metrics: like cost functions, each maps a prediction and a target to a value per element."""

from collections.abc import Callable
from typing import Any

from treeopt import engine, losses
from treeopt.core.costs import Comparison, Term
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError, TreeoptError, suggest


def _accuracy(comparison: Comparison) -> Tensor:
    pred, target = comparison.pred, comparison.target
    squashing, _ = engine.squashing_of(pred)
    labels = losses.class_labels(pred, target)
    if labels is not None:
        return at.eq(pred.argmax(-1), labels)
    on_logits = comparison.cost_function in losses.ON_BINARY_SCORES
    if pred.ndim > 1 and pred.type.shape[-1] != 1 and not on_logits and squashing != "sigmoid":
        return at.eq(pred.argmax(-1), target.argmax(-1))
    return at.eq(pred > (0 if on_logits and not squashing else 0.5), target > 0.5)


_NAMED: dict[str, Callable[[Comparison], Tensor]] = {
    "accuracy": _accuracy,
    "error_rate": lambda comparison: ~_accuracy(comparison),
    "mean_squared_error": lambda c: losses.squared_error(c.pred, c.target),
    "mean_absolute_error": lambda c: losses.absolute_error(c.pred, c.target),
}


def metric_name(metric: Any) -> str:
    if callable(metric):
        return str(getattr(metric, "__name__", type(metric).__name__))
    if not isinstance(metric, str) or metric not in _NAMED:
        raise TreeError(
            f"a metric is a function or one of {list(_NAMED)}, not {metric!r}."
            + suggest(metric, _NAMED)
        )
    return metric


def measure(metric: Any, comparison: Comparison) -> Term:
    try:
        values = (
            metric(comparison.pred, comparison.target)
            if callable(metric)
            else _NAMED[metric](comparison)
        )
        return comparison.average(at.as_tensor(values))
    except TreeoptError:
        raise
    except Exception as error:
        raise TreeError(
            f"the metric {metric_name(metric)!r} failed: {type(error).__name__}: {error}. It gets "
            "the prediction and the target as symbolic tensors: use `treeopt.tensor` on them."
        ) from error
