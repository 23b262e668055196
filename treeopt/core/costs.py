"""What a cost node tells the trainer, so that means over batches can be pooled exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from treeopt.engine import Tensor


class Term(NamedTuple):
    """A mean over one batch, and the weight of that batch; None weighs it by its rows."""

    mean: Tensor
    weight: Tensor | None = None


@dataclass(frozen=True)
class Comparison:
    """A prediction and its target, for metrics to judge."""

    pred: Tensor
    target: Tensor
    cost_function: Callable[..., Any]
    average: Callable[[Tensor], Term]
    """Takes the mean of one value for each element or example, over those that are valid."""


@dataclass(frozen=True)
class Cost:
    """A reported cost: the sum of its terms, each pooled by its own weight."""

    terms: tuple[Term, ...]
    comparison: Comparison | None = None
