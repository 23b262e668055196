"""Turns an Aesara graph into JAX operations by walking it while JAX traces.

No source text is generated, so a variable's name can never collide or become code. Values that
depend only on constants and shapes stay NumPy arrays, which keeps every shape concrete.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from aesara.graph.basic import Apply, Constant, NoParams
from aesara.graph.op import Op
from aesara.tensor.elemwise import DimShuffle, Elemwise
from aesara.tensor.random.op import RandomVariable

from treeopt.engine.forms import remembering_forms
from treeopt.engine.graph import Tensor, applications, describe
from treeopt.errors import GraphError, TreeoptError


@singledispatch
def lower(op: Op, node: Apply, *arguments: Any) -> Any:
    """Compute an Op's output, or a list of its outputs, with JAX. Register new Ops here."""
    raise NotImplementedError


def is_concrete(value: Any) -> bool:
    return not isinstance(value, jax.Array | jax.ShapeDtypeStruct)


def cast(value: Any, dtype: Any) -> Any:
    if is_concrete(value):
        return np.asarray(value, dtype)
    exact = value.dtype == dtype and not value.weak_type
    return value if exact else jax.lax.convert_element_type(value, dtype)


def refuse_foreign_randomness(node: Apply) -> None:
    if isinstance(node.op, RandomVariable):
        raise GraphError(
            f"{describe(node)} would repeat its draws. In a node, draw from `network.random`."
        )


def trace(outputs: Sequence[Tensor], values: dict[Tensor, Any]) -> list[Any]:
    """Compute `outputs` from `values`, which also receives every intermediate result."""

    def value_of(variable: Tensor) -> Any:
        if variable in values:
            return values[variable]
        if isinstance(variable, Constant):
            return variable.data
        raise GraphError(f"the expression needs {variable}, which is not among its inputs")

    for node in applications(outputs, values):
        results = _apply(node, [value_of(source) for source in node.inputs])
        for variable, result in zip(node.outputs, results, strict=True):
            dtype = getattr(variable.type, "dtype", None)
            values.setdefault(variable, cast(result, dtype) if dtype else result)
    return [value_of(output) for output in outputs]


def _apply(node: Apply, arguments: list[Any]) -> Sequence[Any]:
    refuse_foreign_randomness(node)
    try:
        if all(map(is_concrete, arguments)) and _worth_folding(node, arguments):
            return _fold(node, arguments)
        result = lower(node.op, node, *arguments)
    except TreeoptError:
        raise
    except NotImplementedError as error:
        raise GraphError(f"{describe(node)} has no JAX form. {error}".strip()) from None
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise GraphError(
            f"{describe(node)} has a shape that depends on the values of data, which JAX cannot "
            "compile. Keep the shape fixed, for example with `tensor.switch`."
        ) from error
    except (TypeError, ValueError, IndexError, AssertionError) as error:
        raise GraphError(f"{describe(node)} failed: {error}") from error
    return result if isinstance(result, list | tuple) else [result]


def _worth_folding(node: Apply, arguments: list[Any]) -> bool:
    """Shapes and scalars are folded; anything larger is cheaper to compute than to embed."""
    if isinstance(node.op, DimShuffle):
        return False  # its lowering keeps a NumPy array one
    if isinstance(node.op, Elemwise) and all(np.size(a) == 1 for a in arguments):
        return True
    small = all(getattr(output.type, "ndim", 0) <= 1 for output in node.outputs)
    return small or lower.dispatch(type(node.op)) is lower.dispatch(object)


def _fold(node: Apply, arguments: list[Any]) -> list[Any]:
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.prepare_node(node, None, None, "py")
    params = node.run_params()
    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        node.op.perform(node, arguments, cells, *[params] * (params is not NoParams))
    return [cell[0] for cell in cells]


class Faults:
    """The run-time checks of one program. Compiled code cannot raise, so it returns a code."""

    def __init__(self, messages: list[str]) -> None:
        self.messages = messages
        self.code: Any = None
        """None while there is no check; else 0, or the number of the first message that applies."""

    def record(self, code: Any) -> None:
        self.code = code if self.code is None else jnp.where(self.code > 0, self.code, code)


_faults: ContextVar[Faults] = ContextVar("faults")


@contextmanager
def collecting_faults(messages: list[str]) -> Iterator[Faults]:
    faults = Faults(messages)
    token = _faults.set(faults)
    try:
        with remembering_forms():
            yield faults
    finally:
        _faults.reset(token)


def require(condition: Any, node: Apply, complaint: str) -> None:
    """Make the running function raise, and keep its state, unless `condition` holds."""
    if is_concrete(condition) and condition:
        return
    message = f"{describe(node)} failed: {complaint}"
    if is_concrete(condition):
        raise GraphError(message)
    faults = _faults.get()
    if message not in faults.messages:
        faults.messages.append(message)
    faults.record(jnp.where(condition, np.int32(0), np.int32(faults.messages.index(message) + 1)))


class NestedFaults:
    """Carries checks out of a JAX branch or loop, whose values cannot leave by side effect."""

    def __init__(self) -> None:
        self._outer = _faults.get()
        self._checked = False

    def run(self, body: Callable[[], Any]) -> tuple[Any, Any]:
        """Return the result of `body` and its fault code, to be passed out with it."""
        with collecting_faults(self._outer.messages) as inner:
            result = body()
        self._checked |= inner.code is not None
        return result, np.int32(0) if inner.code is None else inner.code

    def report(self, codes: Any) -> None:
        if self._checked:
            self._outer.record(jnp.max(codes))
