"""What a cost node tells the trainer, so that means over batches can be pooled exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from treeopt.engine import Tensor


class Term(NamedTuple):
    """A mean over one batch, and the weight of that batch; None weighs it by its rows."""

    mean: Tensor
    weight: Tensor | None = None
    prediction: Tensor | None = None
    """What the loss was computed from, where the model ends."""


class Comparison(NamedTuple):
    """A prediction and its target, for metrics to judge."""

    pred: Tensor
    target: Tensor
    is_binary_score: bool
    """Whether the cost reads each element of the prediction as yes above 0, and no below."""
    average: Callable[[Callable[[Tensor, Tensor], Any]], Term]
    """The mean of a function of the two, over the elements that are valid."""


@dataclass(frozen=True)
class Cost:
    """A reported cost: the sum of its terms, each pooled by its own weight."""

    total: Tensor
    terms: tuple[Term, ...]
    comparison: Comparison | None = None
    is_auxiliary: bool = False
