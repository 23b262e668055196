"""Finite forms of expressions that overflow as written, such as `log(softmax(z))`."""

import aesara.scalar as scalar
import aesara.tensor as at
from aesara.gradient import disconnected_grad
from aesara.graph.basic import Apply, Constant
from aesara.tensor import subtensor
from aesara.tensor.elemwise import DimShuffle
from aesara.tensor.math import Sum
from aesara.tensor.shape import Reshape, SpecifyShape, Unbroadcast
from aesara.tensor.special import Softmax, log_softmax

from treeopt.engine.graph import Tensor, is_float, made_by
from treeopt.engine.markers import source_of, undeclared

REARRANGEMENTS = (
    DimShuffle,
    Reshape,
    SpecifyShape,
    Unbroadcast,
    subtensor.Subtensor,
    subtensor.AdvancedSubtensor,
    subtensor.AdvancedSubtensor1,
)


def stable_form(node: Apply) -> Tensor | None:
    """An equal expression whose value and derivatives stay finite, if one is known."""
    output = node.outputs[0]
    stable = None
    if made_by(output, scalar.Log):
        stable = _log_of(node.inputs[0])
    elif made_by(output, scalar.Log1p):
        stable = _log1p_of(node.inputs[0])
    elif made_by(output, scalar.Pow) and is_float(output) and _equals(node.inputs[1], 2):
        stable = at.square(node.inputs[0])  # a power's third derivative is 0 / 0 at zero
    return None if stable is None else output.type.filter_variable(at.cast(stable, output.dtype))


def _equals(variable: Tensor, number: float) -> bool:
    source = source_of(variable)
    return isinstance(source, Constant) and source.data.size == 1 and source.data.item() == number


def _operand(variable: Tensor, kind: type) -> Tensor | None:
    variable = undeclared(variable)
    return variable.owner.inputs[0] if made_by(variable, kind) else None


def _log_of(x: Tensor) -> Tensor | None:
    x = undeclared(x)
    if x.owner is None:
        return None
    op, inputs = x.owner.op, x.owner.inputs
    if made_by(x, Softmax):
        return log_softmax(inputs[0], axis=op.axis)
    if made_by(x, scalar.Sigmoid):
        return -at.softplus(-inputs[0])
    if made_by(x, scalar.Sub) and _equals(inputs[0], 1):
        return _log1p_of(-inputs[1])
    if made_by(x, scalar.Add) and len(inputs) == 2:
        others = [b for a, b in (inputs, inputs[::-1]) if _equals(a, 1)]
        return _log1p_of(others[0]) if others else None
    if made_by(x, Sum) and (z := _operand(inputs[0], scalar.Exp)) is not None:
        peak = disconnected_grad(z.max(op.axis, keepdims=True))
        peak = at.switch(at.isinf(peak), 0, peak)
        return at.log1p(op(at.exp(z - peak)) - 1) + op(peak)
    if made_by(x, REARRANGEMENTS) and (inner := _log_of(inputs[0])) is not None:
        return op(inputs[0].type.filter_variable(inner), *inputs[1:])
    return None


def _log1p_of(x: Tensor) -> Tensor | None:
    if (z := _operand(x, scalar.Exp)) is not None:
        return at.softplus(z)
    negated = _operand(x, scalar.Neg)
    if negated is not None and (z := _operand(negated, scalar.Sigmoid)) is not None:
        return -at.softplus(z)
    return None
