"""Ops that pick entries by indices that are known to be in range."""

from functools import partial
from typing import Any

import aesara.tensor as at
import jax.numpy as jnp
import numpy as np
from aesara.gradient import disconnected_type
from aesara.graph.basic import Apply
from aesara.graph.op import Op

from treeopt.engine.forms import SparseRows, add_rows, known_as
from treeopt.engine.graph import Tensor, is_float
from treeopt.engine.tracing import cast, lower


class LinearInFirst(Op):
    """An Op that is linear in its first input. The others only say where values go."""

    def adjoint(self, gradient: Tensor, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def reference(self, *inputs: Any) -> np.ndarray:
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.array(self.reference(*inputs), node.outputs[0].dtype)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position == 0 and is_float(x)] for position, x in enumerate(node.inputs)]

    def L_op(self, inputs: Any, outputs: Any, gradients: Any) -> list[Tensor]:
        return [self.adjoint(gradients[0], *inputs), *(disconnected_type() for _ in inputs[1:])]


class TakeRows(LinearInFirst):
    """`table[indices]`."""

    __props__ = ()

    def make_node(self, table: Tensor, indices: Tensor) -> Apply:
        shape = indices.type.shape + table.type.shape[1:]
        return Apply(self, [table, indices], [at.TensorType(table.dtype, shape)()])

    def reference(self, *inputs: Any) -> np.ndarray:
        return inputs[0][inputs[1]]

    def adjoint(self, gradient: Tensor, *inputs: Tensor) -> Tensor:
        return _AddRows()(gradient, inputs[1], inputs[0])


class _AddRows(LinearInFirst):
    """Zeros in the shape of a table, with rows added at their indices."""

    __props__ = ()

    def make_node(self, rows: Tensor, indices: Tensor, table: Tensor) -> Apply:
        return Apply(self, [rows, indices, table], [table.type()])

    def reference(self, *inputs: Any) -> np.ndarray:
        rows, indices, table = inputs
        total = np.zeros_like(table)
        np.add.at(total, indices, rows)
        return total

    def adjoint(self, gradient: Tensor, *inputs: Tensor) -> Tensor:
        return TakeRows()(gradient, inputs[1])


class Reorder(LinearInFirst):
    """Permutes one axis of each example by its own row of `order`, if that is as long."""

    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, x: Tensor, order: Tensor) -> Apply:
        return Apply(self, [x, order], [x.type()])

    def reference(self, *inputs: Any) -> np.ndarray:
        return self.apply(np.take_along_axis, *inputs)

    def apply(self, take: Any, x: Any, order: Any) -> Any:
        if order.shape[1] != x.shape[self.axis]:
            return x
        shape = [len(order) if a == 0 else -1 if a == self.axis else 1 for a in range(x.ndim)]
        return take(x, order.reshape(shape), self.axis)

    def adjoint(self, gradient: Tensor, *inputs: Tensor) -> Tensor:
        return self(gradient, at.argsort(inputs[1], axis=1))


@lower.register
def _take_rows(op: TakeRows, node: Apply, table: Any, indices: Any) -> Any:
    return jnp.asarray(table).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


@lower.register
def _add_rows(op: _AddRows, node: Apply, rows: Any, indices: Any, table: Any) -> Any:
    form = SparseRows(indices.ravel(), cast(rows, table.dtype).reshape(-1, *table.shape[1:]))
    return known_as(add_rows(jnp.zeros_like(table), *form), form)


@lower.register
def _reorder(op: Reorder, node: Apply, x: Any, order: Any) -> Any:
    return op.apply(partial(jnp.take_along_axis, mode="promise_in_bounds"), x, order)
