"""Makes elementwise Ops promote as JAX and PyTorch do: floats decide the precision.

Stock Aesara turns `float32 * int32` into float64 and, under NumPy 2, rounds the literal in
`float64 * 0.1` to float32.
"""

from contextlib import AbstractContextManager
from typing import Any

import aesara
import aesara.scalar as scalar
import aesara.tensor as at
import numpy as np
from aesara.graph.basic import Apply
from aesara.tensor.elemwise import Elemwise

from treeopt.engine.graph import is_float

_stock_make_node = Elemwise.make_node
_stock_autocast = scalar.basic.NumpyAutocaster.__call__


def default_float(dtype: str) -> AbstractContextManager[None]:
    """Within this block, floats that have no type of their own take `dtype`."""
    return aesara.config.change_flags(floatX=dtype)


def default_dtype() -> str:
    return str(aesara.config.floatX)


def _autocast(self: Any, number: Any) -> np.ndarray:
    # NumPy 2 compares a Python float in the other side's precision, so every one "fits" float32.
    if isinstance(number, float) and aesara.config.floatX == "float64":
        narrow = np.asarray(number).astype("float32") if abs(number) < 1e38 else np.nan
        return np.asarray(narrow if float(narrow) == number else number)
    return _stock_autocast(self, number)


def _is_natural(exponent: Any) -> bool:
    return isinstance(exponent, at.TensorConstant) and bool(np.all(exponent.data >= 0))


def _make_node(self: Elemwise, *inputs: Any) -> Apply:
    if isinstance(self.scalar_op, scalar.Cast):
        return _stock_make_node(self, *inputs)
    # The first input of these gives a condition or a shape, never a value.
    first = int(isinstance(self.scalar_op, scalar.Switch | scalar.Second))
    leading = inputs[:first]
    operands: list[Any] = [
        x if isinstance(x, float) else at.as_tensor_variable(x) for x in inputs[first:]
    ]
    floats = [x.dtype for x in operands if not isinstance(x, float) and is_float(x)]
    precision = max(floats, default=aesara.config.floatX)
    operands = [at.constant(x, dtype=precision) if isinstance(x, float) else x for x in operands]
    if isinstance(self.scalar_op, scalar.Pow) and not floats and not _is_natural(operands[1]):
        operands = [at.cast(x, precision) for x in operands]  # 2 ** -n is no whole number
    node = _stock_make_node(self, *leading, *operands)
    widened = is_float(node.outputs[0]) and node.outputs[0].dtype != precision
    if widened and not any(x.dtype.startswith("complex") for x in operands):
        return _stock_make_node(self, *leading, *(at.cast(x, precision) for x in operands))
    return node


Elemwise.make_node = _make_node
scalar.basic.NumpyAutocaster.__call__ = _autocast
