"""A network's compiled functions, which check their arguments before any state changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treeopt import engine
from treeopt.core import buckets
from treeopt.core.graph import Graph
from treeopt.core.inputs import Input, check_together, common_rows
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
        respects_masks: bool = False,
        checks: engine.InputChecks | None = None,
    ) -> None:
        """With `inputs=None`, it takes those of the network that it needs, in tree order.

        If the results respect masks, more padding changes nothing, so lengths are rounded up.
        """
        results = [*outputs, *updates.values()]
        needed = {leaf for leaf in engine.leaves(results) if not engine.is_shared(leaf)}
        if inputs is None:
            inputs = [i for i in graph.inputs_in_order() if i.variable in needed]
        if missing := needed.difference(i.variable for i in inputs):
            names = sorted(str(variable) for variable in missing)
            raise TreeError(f"these outputs and updates also need the inputs {names}")
        checks = checks or engine.InputChecks()
        results = checks.hoisted(results)
        self.inputs = [
            replace(
                i,
                bounds=tuple(checks.bounds[i.variable]),
                maskings=tuple(checks.maskings[i.variable]),
            )
            for i in inputs
        ]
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
        self._is_on_device = backend == "jax"
        may_pad = respects_masks and graph.respects_masks and self._is_on_device
        self._pads = may_pad and buckets.can_pad(self.inputs)
        self._trims = any(None in output.type.shape[1:] for output in outputs)
        self._unpadded_shapes: dict[Any, list[tuple[int, ...]]] = {}

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        if len(arrays) != len(self.inputs):
            names = [i.name for i in self.inputs]
            raise DataError(f"this function takes {len(names)} arrays, {names}, not {len(arrays)}")
        shaped = [i.shaped(array, i.shape) for i, array in zip(self.inputs, arrays, strict=True)]
        common_rows(self.inputs, shaped)
        return self.on_checked(check_together(self.inputs, shaped))

    def prepare(self, arrays: Sequence[np.ndarray]) -> None:
        """Compile now for checked arrays of these shapes."""
        if self._is_on_device:
            self.compiled.vm.executable(
                buckets.padded(self.inputs, arrays) if self._pads else list(arrays)
            )

    def on_checked(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not self._pads:
            return list(self.compiled(*arrays))
        if not self._trims:
            return list(self.compiled(*buckets.padded(self.inputs, arrays)))
        key = tuple(array.shape for array in arrays)
        if key not in self._unpadded_shapes:
            self._unpadded_shapes[key] = self.compiled.vm.output_shapes(list(arrays))
        outputs = self.compiled(*buckets.padded(self.inputs, arrays))
        shapes = self._unpadded_shapes[key]
        return [y[(*map(slice, shape), ...)] for y, shape in zip(outputs, shapes, strict=True)]
