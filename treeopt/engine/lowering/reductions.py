"""Ops that work along axes: sums, maxima, softmax, running totals and sorting."""

from collections.abc import Callable
from typing import Any

import aesara.scalar as scalar
import jax
import jax.numpy as jnp
import numpy as np
from aesara.graph.basic import Apply
from aesara.tensor import math, special
from aesara.tensor.elemwise import CAReduce
from aesara.tensor.extra_ops import CumOp
from aesara.tensor.sort import ArgSortOp, SortOp, TopKOp

from treeopt.engine import forms
from treeopt.engine.tracing import cast, lower


def _product_without_zeros(x: Any, axis: Any) -> Any:
    return jnp.prod(jnp.where(x == 0, 1, x), axis) * jnp.any(x != 0, axis)


_REDUCTIONS: dict[type, Callable[..., Any]] = {
    scalar.Add: jnp.sum,
    scalar.Mul: jnp.prod,
    scalar.Mean: jnp.mean,
    scalar.ScalarMaximum: jnp.max,
    scalar.ScalarMinimum: jnp.min,
    scalar.AND: jnp.all,
    scalar.OR: jnp.any,
    math.MulWithoutZeros: _product_without_zeros,
}


@lower.register
def _reduce(op: CAReduce, node: Apply, x: Any) -> Any:
    if type(op.scalar_op) not in _REDUCTIONS:
        raise NotImplementedError
    return forms.reduced(_REDUCTIONS[type(op.scalar_op)], cast(x, node.outputs[0].dtype), op.axis)


@lower.register
def _argmax(op: math.Argmax, node: Apply, x: Any) -> Any:
    axes = tuple(range(x.ndim)) if op.axis is None else tuple(map(int, op.axis))
    kept = x.ndim - len(axes)
    moved = jnp.moveaxis(x, axes, tuple(range(kept, x.ndim)))
    return jnp.argmax(jax.lax.collapse(moved, kept), axis=-1)


@lower.register
def _max_and_argmax(op: math.MaxAndArgmax, node: Apply, x: Any) -> Any:
    return jnp.max(x, tuple(map(int, op.axis))), _argmax(op, node, x)


@lower.register
def _softmax(op: special.Softmax, node: Apply, x: Any) -> Any:
    return jax.nn.softmax(x, op.axis)


@lower.register
def _log_softmax(op: special.LogSoftmax, node: Apply, x: Any) -> Any:
    return jax.nn.log_softmax(x, op.axis)


@lower.register
def _softmax_gradient(op: special.SoftmaxGrad, node: Apply, gradient: Any, softmax: Any) -> Any:
    return softmax * (gradient - jnp.sum(gradient * softmax, op.axis, keepdims=True))


@lower.register
def _cumulative(op: CumOp, node: Apply, x: Any) -> Any:
    return (jnp.cumsum if op.mode == "add" else jnp.cumprod)(x, op.axis)


@lower.register
def _sort(op: SortOp, node: Apply, x: Any, axis: Any) -> Any:
    return jnp.sort(x, int(axis))


@lower.register
def _argsort(op: ArgSortOp, node: Apply, x: Any, axis: Any) -> Any:
    return jnp.argsort(x, int(axis))


@lower.register
def _top_k(op: TopKOp, node: Apply, x: Any, k: Any) -> Any:
    ranked = jnp.argsort(x, op.axis, descending=int(k) > 0)
    indices = jnp.take(ranked, np.arange(min(abs(int(k)), x.shape[op.axis])), op.axis)
    values = jnp.take_along_axis(x, indices, op.axis)
    return [values] * op.return_values + [indices] * op.return_indices
