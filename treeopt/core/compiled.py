"""A network's compiled functions, which check their arguments before any state changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treeopt import engine
from treeopt.core.graph import Graph
from treeopt.core.inputs import Input, common_rows
from treeopt.engine import Tensor
from treeopt.errors import DataError, TreeError


class NetworkFunction:
    """Takes arrays in the order of `inputs`, and returns a list of NumPy arrays."""

    def __init__(
        self,
        graph: Graph,
        backend: engine.Backend,
        inputs: Sequence[Input] | None,
        outputs: Sequence[Tensor],
        updates: Mapping[Tensor, Tensor],
    ) -> None:
        """With `inputs=None`, it takes those of the network that it needs, in tree order."""
        results = [*outputs, *updates.values()]
        needed = {leaf for leaf in engine.leaves(results) if not engine.is_shared(leaf)}
        if inputs is None:
            inputs = [i for i in graph.inputs_in_order() if i.variable in needed]
        if missing := needed.difference(i.variable for i in inputs):
            names = sorted(str(variable) for variable in missing)
            raise TreeError(f"these outputs and updates also need the inputs {names}")
        results, bounds = engine.hoist_bounds(results)
        self.inputs = [replace(i, bounds=tuple(bounds.get(i.variable, ()))) for i in inputs]
        self.compiled = engine.function(
            [i.variable for i in inputs],
            results[: len(outputs)],
            updates=list(zip(updates, results[len(outputs) :], strict=True)),
            backend=backend,
            on_unused_input="ignore",
        )
        """The `aesara.function` itself."""
        self.compiled.trust_input = True
        self.loop = engine.BatchLoop(self.compiled, [i.batched for i in inputs])

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        if len(arrays) != len(self.inputs):
            names = [i.name for i in self.inputs]
            raise DataError(f"this function takes {len(names)} arrays, {names}, not {len(arrays)}")
        checked = [i.convert(array) for i, array in zip(self.inputs, arrays, strict=True)]
        common_rows(self.inputs, checked)
        return list(self.compiled(*checked))
