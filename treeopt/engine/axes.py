"""Follows an axis through an expression, to see whether positions along it are mixed or moved."""

from collections.abc import Iterable, Mapping

from aesara.graph.basic import Apply, Constant
from aesara.tensor.basic import Join
from aesara.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from aesara.tensor.extra_ops import CumOp
from aesara.tensor.math import Argmax, MaxAndArgmax
from aesara.tensor.sort import SortOp
from aesara.tensor.special import LogSoftmax, Softmax
from aesara.tensor.subtensor import Subtensor

from treeopt.engine.graph import Tensor, applications

_REDUCING = (CAReduce, MaxAndArgmax, Argmax)


def mixes_positions(output: Tensor, axes: Mapping[Tensor, int]) -> bool:
    """Whether `output` surely slices, reorders or combines along the given axis of a source."""
    followed = dict(axes)
    for node in applications([output], axes):
        for axis in {followed[source] for source in node.inputs if source in followed}:
            acted_on, dropped = _effect(node)
            if axis in acted_on:
                return True
            if isinstance(node.op, DimShuffle) and axis in node.op.new_order:
                followed[node.outputs[0]] = node.op.new_order.index(axis)
            elif dropped is not None:
                followed.update(dict.fromkeys(node.outputs, axis - sum(a < axis for a in dropped)))
    return False


def _effect(node: Apply) -> tuple[list[int], Iterable[int] | None]:
    """The axes that an Op acts along, and those that it drops: None if that is not known."""
    op, ndim = node.op, getattr(node.inputs[0].type, "ndim", 0)
    if isinstance(op, Elemwise):
        return [], ()
    if isinstance(op, Subtensor):
        indices = list(enumerate(op.idx_list))
        dropped = [axis for axis, index in indices if not isinstance(index, slice)]
        return [axis for axis, index in indices if index != slice(None)], dropped
    if isinstance(op, (*_REDUCING, Softmax, LogSoftmax, CumOp)):
        chosen = range(ndim) if op.axis is None else op.axis
        axes = [axis % ndim for axis in (chosen if isinstance(chosen, Iterable) else [chosen])]
        return axes, axes if isinstance(op, _REDUCING) else ()
    if isinstance(op, Join | SortOp):
        axis = node.inputs[isinstance(op, SortOp)]
        if isinstance(axis, Constant):
            return [int(axis.data) % node.outputs[0].ndim], ()
    return [], None
