"""Cost functions: each maps a prediction and a target to a cost for every element."""

import math

from treeopt.engine import (
    Assert,
    Bounded,
    Declare,
    Tensor,
    at,
    log_softmax,
    shapes_agree,
    squashing_of,
)
from treeopt.errors import TreeError
from treeopt.fields import Magnitude, Spec
from treeopt.registry import register


def aligned(pred: Tensor, target: Tensor) -> Tensor:
    """The target with a last axis of length 1 added or dropped, as the prediction has it."""
    if target.ndim == pred.ndim - 1 and pred.type.shape[-1] == 1:
        return at.shape_padright(target)
    if target.ndim == pred.ndim + 1 and target.type.shape[-1] == 1:
        return target.dimshuffle(list(range(pred.ndim)))
    return target


def _matched(pred: Tensor, target: Tensor) -> Tensor:
    """The target in the prediction's shape and dtype. It is never broadcast."""
    target = aligned(pred, target)
    if not shapes_agree(pred.type.shape, target.type.shape):
        raise TreeError(
            f"the prediction has shape {pred.type.shape}, but the target has {target.type.shape}"
        )
    return at.cast(_same_shape(target, pred.shape), pred.dtype)


def _same_shape(target: Tensor, shape: Tensor) -> Tensor:
    """Axes of unknown length are compared as soon as data gives them one."""
    if None not in target.type.shape:
        return target
    fits = at.eq(target.shape, shape).all()
    return Assert("the target and the prediction differ in shape")(target, fits)


def class_labels(pred: Tensor, target: Tensor) -> Tensor | None:
    """The target as checked class labels, or None if it has an entry for each class."""
    classes = pred.type.shape[-1]
    if target.ndim == pred.ndim and target.type.shape[-1] == 1 != classes:
        target = target.dimshuffle(list(range(pred.ndim - 1)))
    if target.ndim != pred.ndim - 1:
        return None
    if not shapes_agree(pred.type.shape[:-1], target.type.shape):
        raise TreeError(
            f"the prediction has shape {pred.type.shape}, but the labels have {target.type.shape}"
        )
    if classes is not None:
        return _same_shape(
            Bounded(classes - 1, whole=True, meaning="class labels")(target), pred.shape[:-1]
        )
    valid = (target >= 0) & (target < pred.shape[-1]) & at.eq(target % 1, 0)
    return _same_shape(
        Assert("a class label is out of range")(target, valid.all()), pred.shape[:-1]
    )


def _logits(pred: Tensor, expected: str) -> Tensor:
    """The logits behind `pred`, so that a final softmax or sigmoid is not applied twice."""
    squashing, logits = squashing_of(pred)
    if squashing is None:
        return pred
    if squashing != expected or logits is None or squashing_of(logits)[0]:
        raise TreeError(
            f"{expected}_cross_entropy takes logits, but its prediction has been through a "
            f"{squashing}. Refer to the node before that {squashing}."
        )
    # The engine turns these logarithms into their finite forms.
    logits = at.log(pred) if squashing == "softmax" else at.log(pred) - at.log(1 - pred)
    return Declare(pred.type.shape)(logits)


@register
def softmax_cross_entropy(pred: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy of logits over the last axis, against class labels or probabilities."""
    logits = _logits(pred, "softmax")
    if logits.ndim == 0 or logits.type.shape[-1] == 1:
        raise TreeError(
            "a softmax over one class is constant: give the last layer a unit for each class, "
            "or use sigmoid_cross_entropy"
        )
    surprise = -log_softmax(logits, axis=-1)
    labels = class_labels(logits, target)
    if labels is None:
        probabilities = _probabilities(logits, target)
        return (probabilities * at.switch(at.isinf(surprise) & (target <= 0), 0, surprise)).sum(-1)
    return at.switch(is_class(logits, labels), surprise, 0).sum(-1)


@register
def sigmoid_cross_entropy(pred: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy of each logit against its own target, from 0 to 1."""
    logits = _logits(pred, "sigmoid")
    return at.softplus(logits) - _probabilities(logits, target) * logits


def _probabilities(pred: Tensor, target: Tensor) -> Tensor:
    return _matched(pred, Bounded(1, whole=False, meaning="cross-entropy targets")(target))


@register
def squared_error(pred: Tensor, target: Tensor) -> Tensor:
    """The square of each difference."""
    return at.square(pred - _matched(pred, target))


@register
def absolute_error(pred: Tensor, target: Tensor) -> Tensor:
    """The size of each difference."""
    return abs(pred - _matched(pred, target))


class Huber(Spec):
    """Half the squared error up to a difference of `delta`, and linear beyond it."""

    delta: Magnitude = 1.0

    def __call__(self, pred: Tensor, target: Tensor) -> Tensor:
        size = absolute_error(pred, target)
        inside = (pred - _matched(pred, target)) ** 2 / 2
        return at.switch(size <= self.delta, inside, self.delta * (size - self.delta / 2))


huber = Huber()


@register
def hinge(pred: Tensor, target: Tensor) -> Tensor:
    """How far a score falls short of a margin of 1.

    Against class labels, the margin is over the best other class. Against a target for each
    score, above 0 means yes, and both 0 and -1 mean no.
    """
    labels = class_labels(pred, aligned(pred, target))
    if labels is None:
        margin = at.switch(_matched(pred, target) > 0, pred, -pred)
    else:
        is_label = is_class(pred, labels)
        margin = at.switch(is_label, pred, 0).sum(-1) - at.switch(is_label, -math.inf, pred).max(-1)
    return at.switch(margin >= 1, 0, 1 - margin)


def is_class(pred: Tensor, labels: Tensor) -> Tensor:
    """The labels as one-hot booleans."""
    return at.eq(at.shape_padright(labels), at.arange(pred.shape[-1]))


ON_LOGITS = (softmax_cross_entropy, sigmoid_cross_entropy)
BUILT_IN = (*ON_LOGITS, squared_error, absolute_error, hinge)
