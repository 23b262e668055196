"""A graph with inputs of its own, for Ops that decide when and how often it runs."""

from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any

from aesara.graph.basic import Constant

from treeopt.engine.functions import function
from treeopt.engine.graph import Substitution, Tensor, applications
from treeopt.engine.stabilize import stable_form
from treeopt.engine.tracing import trace


def boundary(outputs: Sequence[Tensor], outside: Container[Tensor]) -> list[Tensor]:
    """What `outputs` take from the enclosing graph: leaves, and variables that are `outside`."""
    used = [source for node in applications(outputs, outside) for source in node.inputs]
    crossing = (v for v in [*used, *outputs] if v.owner is None or v in outside)
    return [v for v in dict.fromkeys(crossing) if not isinstance(v, Constant)]


class Subgraph:
    """A private copy of the part of a graph that leads from `inputs` to `outputs`."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.inputs = [variable.type() for variable in inputs]
        self.outputs = Substitution(dict(zip(inputs, self.inputs, strict=True)), stable_form)(
            outputs
        )

    def symbolic(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        return Substitution(dict(zip(self.inputs, arguments, strict=True)))(self.outputs)

    def traced(self, arguments: Sequence[Any]) -> list[Any]:
        return trace(self.outputs, dict(zip(self.inputs, arguments, strict=True)))

    @cached_property
    def reference(self) -> Any:
        """The subgraph as a function on the Python backend."""
        return function(self.inputs, self.outputs, backend="python", on_unused_input="ignore")
