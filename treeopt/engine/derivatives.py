"""Gradients, the R-operator and Hessian-vector products."""

from collections.abc import Sequence
from typing import Any

import aesara
import aesara.tensor as at
from aesara.compile.builders import OpFromGraph
from aesara.gradient import DisconnectedInputError, GradClip, GradScale, NullTypeGradError
from aesara.graph.basic import Apply, ancestors

from treeopt.engine.graph import Substitution, Tensor, deep_recursion, is_float, made_by
from treeopt.engine.markers import Declare, shapes_agree
from treeopt.engine.stabilize import stable_form
from treeopt.errors import GraphError


def _as_list(tensors: Any) -> list[Tensor]:
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]


def _shaped_like(model: Any, tensors: list[Tensor]) -> Any:
    return type(model)(tensors) if isinstance(model, list | tuple) else tensors[0]


def _stabilization(watched: set[Tensor]) -> Substitution:
    """Stabilizes a graph, except where that would bypass a variable in `watched`."""
    inner = {variable for variable in watched if variable.owner}

    def rewrite(node: Apply) -> Tensor | None:
        if isinstance(node.op, OpFromGraph) and node.op._lop_is_default:
            # Its own gradient cannot be differentiated again.
            operands = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
            return Substitution(operands, rewrite)(node.op.inner_outputs)
        stable = stable_form(node)
        if stable is not None and inner:
            bypassed = inner.intersection(ancestors(node.inputs)).difference(ancestors([stable]))
            return None if bypassed else stable
        return stable

    # What lies before a watched variable is left alone, so that the variable stays in the graph.
    return Substitution({variable: variable for variable in ancestors(inner)}, rewrite)


def stabilized(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The expressions as they are differentiated and compiled."""
    return _stabilization(set())(outputs)


def grad(cost: Tensor | None, wrt: Any, **options: Any) -> Any:
    """`aesara.grad`, on a stabilized graph of any depth; each gradient has its variable's dtype."""
    variables = _as_list(wrt)
    known = options.get("known_grads") or {}
    if cost is not None:
        [cost] = _stabilization({*variables, *known, *options.get("consider_constant", ())})([cost])
    try:
        with deep_recursion():
            gradients = aesara.grad(cost, variables, **{"add_names": False, **options})
    except (DisconnectedInputError, NullTypeGradError, NotImplementedError) as error:
        reason = str(error).strip() or "the cost does not depend on one of the variables"
        raise GraphError(f"cannot take the gradient: {reason}") from error
    return _shaped_like(
        wrt,
        [
            at.cast(gradient, x.dtype) if hasattr(gradient, "dtype") and is_float(x) else gradient
            for gradient, x in zip(gradients, variables, strict=True)
        ],
    )


def backpropagate(
    outputs: Sequence[Tensor], wrt: Sequence[Tensor], errors: Sequence[Tensor], **options: Any
) -> list[Tensor]:
    """The sum of each error times its output's Jacobian: the L-operator."""
    stable = _stabilization({*wrt, *options.get("consider_constant", ())})(outputs)
    # Aesara would let a known gradient overwrite, not add to, what reaches the same variable.
    known = {
        Declare(output.type.shape)(output): at.cast(error, output.dtype)
        for output, error in zip(stable, errors, strict=True)
        if is_float(output)
    }
    return grad(None, list(wrt), known_grads=known, disconnected_inputs="ignore", **options)


def Rop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """The Jacobian of `f` with respect to `wrt`, times `eval_points`.

    It has the signature of `aesara.gradient.Rop`, but differentiates a backward pass with
    respect to its error, so it is right wherever the gradient is.
    """
    outputs, variables = _as_list(f), _as_list(wrt)
    directions = [at.as_tensor_variable(point) for point in _as_list(eval_points)]
    if len(directions) != len(variables):
        raise GraphError(f"Rop got {len(directions)} eval_points for {len(variables)} variables")
    for variable, direction in zip(variables, directions, strict=True):
        if not shapes_agree(variable.type.shape, direction.type.shape):
            raise GraphError(
                f"Rop: {variable} has shape {variable.type.shape}, "
                f"but its eval_point has {direction.type.shape}"
            )
    errors = [at.zeros_like(y, y.dtype if is_float(y) else "floatX") for y in outputs]
    products = backpropagate(backpropagate(outputs, variables, errors), errors, directions)
    for position, output in enumerate(outputs):
        if disconnected_outputs == "ignore" and return_disconnected == "zero":
            break
        if _reaches(output, set(variables)):
            continue
        if disconnected_outputs == "raise":
            raise GraphError(f"Rop: output {position} does not depend on any variable in wrt")
        if return_disconnected.lower() == "none":
            products[position] = None
    return _shaped_like(f, products)


def _reaches(output: Tensor, variables: set[Tensor]) -> bool:
    return any(variable in variables for variable in ancestors([output]))


def hessian_product(
    gradients: Sequence[Tensor], parameters: Sequence[Tensor], vectors: Sequence[Tensor]
) -> list[Tensor]:
    """`Rop(gradients, parameters, vectors)`, built in half the time if the Hessian is symmetric."""
    if any(made_by(variable, (GradClip, GradScale)) for variable in ancestors(gradients)):
        return Rop(list(gradients), list(parameters), list(vectors), "ignore")
    return backpropagate(gradients, parameters, vectors)
