"""Tells probabilities from logits, by how a tensor is computed and used."""

import aesara.scalar as scalar
from aesara.compile.ops import ViewOp
from aesara.graph.basic import ancestors
from aesara.tensor.special import Softmax

from treeopt.engine.graph import Tensor, is_shared, made_by
from treeopt.engine.markers import source_of, undeclared
from treeopt.engine.stabilize import REARRANGEMENTS

_PASSING = (*REARRANGEMENTS, ViewOp, scalar.Identity, scalar.Cast, scalar.Clip)
_MIXING = (scalar.Add, scalar.Sub, scalar.Mul, scalar.TrueDivide)
_FARTHEST = 10  # Ops between a prediction and the softmax or sigmoid behind it


def squashing_of(variable: Tensor, reach: int = _FARTHEST) -> tuple[str | None, Tensor | None]:
    """Whether `variable` holds "softmax" or "sigmoid" outputs, and their logits.

    The logits are None when something, such as dropout, a reshape or a mean, came in between.
    """
    output = undeclared(variable)
    if made_by(output, scalar.Sigmoid):
        return "sigmoid", output.owner.inputs[0]
    if made_by(output, Softmax):
        over_classes = output.owner.op.axis in (-1, output.ndim - 1)
        return "softmax", output.owner.inputs[0] if over_classes else None
    sources = []
    if reach and made_by(output, _PASSING):
        sources = output.owner.inputs[:1]
    elif reach and made_by(output, (scalar.Switch, *_MIXING)):
        operands = output.owner.inputs[made_by(output, scalar.Switch) :]
        sources = [x for x in operands if not _is_setting(x)]
    kind = None
    for source in sources:
        kind, _ = squashing_of(source, reach - 1)
        if kind is None:
            break
    return kind, None


def _is_setting(variable: Tensor) -> bool:
    """A scalar, a constant or a parameter: nothing that differs from row to row."""
    source = source_of(variable)
    return all(variable.type.broadcastable) or is_shared(source) or hasattr(source, "data")


def is_read_as_logits(pred: Tensor, cost: Tensor) -> bool:
    """Whether `cost` puts each element of `pred` through a sigmoid or a softplus."""
    between = (v for v in ancestors([cost], blockers=[pred]) if v is not pred)
    return any(made_by(variable, (scalar.Sigmoid, scalar.Softplus)) for variable in between)
