"""Metrics: like cost functions, each maps a prediction and a target to a value per element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from treeopt import engine, losses
from treeopt.core.costs import Comparison, Term
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError, TreeoptError, suggest


def _accuracy(pred: Tensor, target: Tensor, is_binary_score: bool) -> Tensor:
    labels = losses.class_labels(pred, target)
    is_binary = is_binary_score or engine.squashing_of(pred)[0] == "sigmoid"
    if labels is None and (is_binary or pred.ndim < 2 or pred.type.shape[-1] == 1):
        return at.switch(
            at.isnan(pred), np.nan, at.eq(pred > (0 if is_binary_score else 0.5), target > 0.5)
        )
    labels = target.argmax(-1) if labels is None else labels
    return at.switch(at.isnan(pred).any(-1), np.nan, at.eq(pred.argmax(-1), labels))


_NAMED: dict[str, Callable[[Tensor, Tensor, bool], Tensor]] = {
    "accuracy": _accuracy,
    "error_rate": lambda *arguments: 1 - _accuracy(*arguments),
    "mean_squared_error": lambda pred, target, _: losses.squared_error(pred, target),
    "mean_absolute_error": lambda pred, target, _: losses.absolute_error(pred, target),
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
        if callable(metric):
            return comparison.average(metric)
        return comparison.average(
            lambda pred, target: _NAMED[metric](pred, target, comparison.is_binary_score)
        )
    except TreeoptError:
        raise
    except Exception as error:
        raise TreeError(
            f"the metric {metric_name(metric)!r} failed: {type(error).__name__}: {error}. It gets "
            "the prediction and the target as symbolic tensors: use `treeopt.tensor` on them."
        ) from error
