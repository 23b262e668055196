"""Matrix products and convolutions of bfloat16 operands, which add up in float32."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
from aesara.graph.basic import Apply
from aesara.graph.op import Op

_wants_bfloat16: ContextVar[Callable[[], bool]] = ContextVar("bfloat16", default=lambda: False)


@contextmanager
def products_in_bfloat16(wanted: Callable[[], bool]) -> Iterator[None]:
    """`wanted` is asked about each product that is written within the block."""
    token = _wants_bfloat16.set(wanted)
    try:
        yield
    finally:
        _wants_bfloat16.reset(token)


def is_bfloat16(node: Apply) -> bool:
    return getattr(node.tag, "bfloat16", False)


def operands(node: Apply, *values: Any) -> list[Any]:
    dtype = jnp.bfloat16 if is_bfloat16(node) else node.outputs[0].dtype
    return [value.astype(dtype) for value in values]


def follows_precision(cls: type[Op]) -> type[Op]:
    """Makes a product Op note the precision wanted of it, and pass that on to its gradients."""
    make_node, gradient = cls.make_node, cls.L_op

    def noting(self: Op, *inputs: Any) -> Apply:
        node = make_node(self, *inputs)
        node.tag.bfloat16 = _wants_bfloat16.get()() and node.outputs[0].dtype == "float32"
        return node

    def passing_on(self: Op, inputs: Any, outputs: Any, gradients: Any) -> Any:
        with products_in_bfloat16(lambda: is_bfloat16(outputs[0].owner)):
            return gradient(self, inputs, outputs, gradients)

    cls.make_node, cls.L_op = noting, passing_on
    return cls
