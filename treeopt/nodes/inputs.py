"""Nodes through which data enters."""

from collections.abc import Sequence
from typing import Annotated, Any

from treeopt.core.node import NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.errors import HyperparameterError
from treeopt.fields import Flag, Kind, Name, StaticShape, one_of

_FLOATS = ("float16", "float32", "float64")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_COLUMNS = Kind("a list of column names", lambda value: isinstance(value, tuple) and bool(value))


_TARGET_HINT = " For targets of another form, pass an InputNode as `target`."


class InputNode(NodeImpl):
    """Data supplied under this node's name.

    `shape` has None for the batch axis and any other of varying length. Floats always take the
    network's dtype. With `batched=False` every step gets the whole array. `columns` picks a
    frame's columns by name, and implies the shape.
    """

    input_keys = ()
    shape: StaticShape = None
    dtype: Annotated[str, one_of(*_FLOATS, *_INTEGERS, "bool")] = "float32"
    batched: Flag = True
    columns: Annotated[Any, _COLUMNS] = None

    def compute_output(self, network: NodeView) -> VariableWrapper:
        shape = self.shape
        if shape is None:
            shape = (
                (None, len(self.columns))
                if self.columns
                else network.require_hyperparameter("shape")
            )
        if self.dtype == "float64" != network.dtype and "dtype" not in self.hyperparameters:
            raise HyperparameterError('for a float64 network, call tree.network(dtype="float64")')
        dtype = network.dtype if self.dtype in _FLOATS else self.dtype
        batched = self.batched and shape != ()
        return network.create_input(shape, dtype, batched=batched, columns=self.columns)


class TargetNode(NodeImpl):
    """An input shaped like the output of `reference` or, with `labels`, like its class labels."""

    reference: Name
    labels: Flag = False

    def sources(self, tree: Tree) -> Sequence[str]:
        return [tree.named_by(self, "reference")]

    def compute_output(self, network: NodeView, pred: VariableWrapper) -> VariableWrapper:
        labels = self.labels
        shape, dtype = (pred.shape[:-1], "int32") if labels else (pred.shape, network.dtype)
        return network.create_input(shape, dtype, batched=shape != (), hint=_TARGET_HINT)


class StepCounterNode(NodeImpl):
    """The number of updates so far, as an integer scalar."""

    input_keys = ()

    def compute_output(self, network: NodeView) -> VariableWrapper:
        return network.create_vw("default", variable=network.step, shape=())
