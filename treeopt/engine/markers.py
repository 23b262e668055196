"""Ops that pass a tensor through unchanged and say something about it."""

from collections.abc import Sequence
from typing import Any

import aesara.scalar as scalar
import aesara.tensor as at
import jax.numpy as jnp
import numpy as np
from aesara.graph.basic import Apply
from aesara.graph.op import Op
from aesara.tensor.elemwise import DimShuffle

from treeopt.engine.graph import Shape, Tensor, is_float, made_by
from treeopt.engine.tracing import lower, require
from treeopt.errors import GraphError


def shapes_agree(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
    """Whether some array could have both shapes."""
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


class _Marker(Op):
    view_map = {0: [0]}  # noqa: RUF012

    def L_op(self, inputs: Any, outputs: Any, gradients: list[Tensor]) -> list[Tensor]:
        return gradients if is_float(inputs[0]) else [at.zeros_like(inputs[0], "floatX")]

    def infer_shape(self, fgraph: Any, node: Apply, shapes: Any) -> Any:
        return shapes


class Declare(_Marker):
    """Gives a tensor a static shape, and a variable of its own to be addressed by."""

    __props__ = ("shape",)

    def __init__(self, shape: Shape) -> None:
        self.shape = tuple(shape)

    def make_node(self, x: Tensor) -> Apply:
        return Apply(self, [x], [at.TensorType(x.dtype, self.shape)()])

    def checked(self, x: Any) -> Any:
        if not shapes_agree(self.shape, x.shape):
            raise ValueError(f"shape {self.shape} was declared, but {x.shape} was computed")
        return x

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.checked(inputs[0])


class Bounded(_Marker):
    """Fails when a value is below 0 or above any `highest` or, if `whole`, has a fraction."""

    __props__ = ("highest", "whole", "meaning")

    def __init__(self, highest: int | None, whole: bool, meaning: str) -> None:
        self.highest, self.whole, self.meaning = highest, whole, meaning

    def make_node(self, x: Tensor) -> Apply:
        return Apply(self, [x], [x.type()])

    @property
    def requirement(self) -> str:
        kind = "whole numbers" if self.whole else "numbers"
        limits = "of at least 0" if self.highest is None else f"from 0 to {self.highest}"
        return f"{self.meaning} must be {kind} {limits}"

    def violations(self, x: Any) -> Any:
        """Where `x`, a NumPy or JAX array, breaks the bound."""
        outside = x < 0 if self.highest is None else (x < 0) | (x > np.int64(self.highest))
        return outside | (x % 1 != 0) if self.whole and x.dtype.kind == "f" else outside

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        if self.violations(inputs[0]).any():
            raise GraphError(self.requirement)
        outputs[0][0] = inputs[0]


@lower.register
def _declare(op: Declare, node: Apply, x: Any) -> Any:
    return op.checked(x)


@lower.register
def _bounded(op: Bounded, node: Apply, x: Any) -> Any:
    require(~jnp.any(op.violations(x)), node, op.requirement)
    return x


def undeclared(variable: Tensor) -> Tensor:
    """The expression behind any number of `Declare`s."""
    while made_by(variable, Declare):
        variable = variable.owner.inputs[0]
    return variable


def source_of(variable: Tensor) -> Tensor:
    """The variable whose values `variable` holds, in the same order."""
    while (
        made_by(variable, _Marker)
        or (made_by(variable, scalar.Cast) and _loses_nothing(variable))
        or (made_by(variable, DimShuffle) and _keeps_order(variable.owner.op))
    ):
        variable = variable.owner.inputs[0]
    return variable


def _loses_nothing(cast: Tensor) -> bool:
    return is_float(cast) or np.can_cast(cast.owner.inputs[0].dtype, cast.dtype)


def _keeps_order(op: DimShuffle) -> bool:
    return list(op.shuffle) == sorted(op.shuffle)
