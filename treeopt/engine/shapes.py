"""Finds the static shape of any expression by tracing it, without data, at trial sizes."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import jax

from treeopt.engine.graph import Shape, Tensor, is_shared
from treeopt.engine.state import shape_of
from treeopt.engine.subgraph import boundary
from treeopt.engine.tracing import collecting_faults, is_concrete, trace
from treeopt.errors import GraphError

# Lengths tried for the unknown axes. An axis is static if it is the same for both of a pair.
# Later pairs serve expressions that need a very short or a very long input.
_TRIALS = ((12, 24), (2, 4), (448, 896))


class ShapeProbe:
    """Remembers what it has traced, so a growing graph is traced once."""

    def __init__(self) -> None:
        self._known: dict[int, dict[Tensor, Any]] = defaultdict(dict)

    def __call__(self, variable: Tensor) -> Shape:
        failures = []
        for pair in _TRIALS:
            try:
                short, long = (self._shape_at(variable, length) for length in pair)
            except GraphError as error:
                failures.append(error)
            else:
                shapes = [short, long]
                with suppress(GraphError):  # a slice such as x[:, :10] is shorter on short input
                    shapes.append(self._shape_at(variable, 1))
                return tuple(
                    n if set(others) == {n} else None for n, *others in zip(*shapes, strict=True)
                )
        raise failures[0]

    def _shape_at(self, variable: Tensor, length: int) -> tuple[int, ...]:
        known = self._known[length]
        sources = boundary([variable], known)
        for leaf in (source for source in sources if source not in known):
            known[leaf] = _trial_value(leaf, length)
        abstract = {
            v: known[v] for v in sources if known[v] is not None and not is_concrete(known[v])
        }

        def run(arguments: list[Any]) -> None:
            values = {v: known[v] for v in sources} | dict(zip(abstract, arguments, strict=True))
            with collecting_faults([]):
                trace([variable], values)
            for name, value in values.items():
                concrete = is_concrete(value)
                known[name] = value if concrete else jax.ShapeDtypeStruct(value.shape, value.dtype)

        with jax.enable_x64(True):
            jax.eval_shape(run, list(abstract.values()))
        return tuple(variable.type.shape if variable not in known else known[variable].shape)


def _trial_value(leaf: Tensor, length: int) -> Any:
    if not hasattr(leaf.type, "shape"):
        return None
    shape = shape_of(leaf) if is_shared(leaf) else [n or length for n in leaf.type.shape]
    return jax.ShapeDtypeStruct(shape, leaf.dtype)
