"""Nodes through which data enters."""

from collections.abc import Sequence
from typing import Annotated, Any

from treeopt.core.node import NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.fields import Flag, Kind, Name, StaticShape, one_of

_FLOATS = ("float16", "float32", "float64")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_COLUMNS = Kind("a list of column names", lambda value: isinstance(value, tuple) and bool(value))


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
        columns = network.find_hyperparameter("columns")
        shape = network.find_hyperparameter("shape")
        if shape is None:
            shape = (None, len(columns)) if columns else network.require_hyperparameter("shape")
        dtype = network.find_hyperparameter("dtype")
        batched = network.find_hyperparameter("batched") and shape != ()
        dtype = network.dtype if dtype in _FLOATS else dtype
        return network.create_input(shape, dtype, batched=batched, columns=columns)


class TargetNode(NodeImpl):
    """An input shaped like the output of `reference` or, with `labels`, like its class labels."""

    reference: Name
    labels: Flag = False

    def sources(self, tree: Tree) -> Sequence[str]:
        return [tree.named_by(self, "reference")]

    def compute_output(self, network: NodeView, pred: VariableWrapper) -> VariableWrapper:
        labels = network.find_hyperparameter("labels")
        shape, dtype = (pred.shape[:-1], "int32") if labels else (pred.shape, network.dtype)
        return network.create_input(shape, dtype, batched=shape != ())
