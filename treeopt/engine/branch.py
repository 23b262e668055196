"""A conditional that computes only the side that it takes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import aesara.tensor as at
import jax
import numpy as np
from aesara.gradient import DisconnectedType, disconnected_type
from aesara.graph.basic import Apply, ancestors
from aesara.graph.op import Op

from treeopt.engine.derivatives import backpropagate
from treeopt.engine.graph import Tensor, carries_gradient, is_float
from treeopt.engine.subgraph import Subgraph, boundary
from treeopt.engine.tracing import NestedFaults, cast, lower


class Branch(Op):
    """Runs the one of several subgraphs that its first input picks, on its other inputs."""

    def __init__(self, cases: Sequence[Subgraph]) -> None:
        self.cases = cases

    def make_node(self, index: Tensor, *operands: Tensor) -> Apply:
        outputs = []
        for results in zip(*(case.outputs for case in self.cases), strict=True):
            axes = zip(*(result.type.shape for result in results), strict=True)
            shape = [next((n for n in lengths if n is not None), None) for lengths in axes]
            outputs.append(at.TensorType(np.result_type(*(r.dtype for r in results)), shape)())
        return Apply(self, [index, *operands], outputs)

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        results = self.cases[int(inputs[0])].reference(*inputs[1:])
        for cell, result, variable in zip(outputs, results, node.outputs, strict=True):
            cell[0] = np.asarray(result, variable.dtype)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[carries_gradient(x) and is_float(y) for y in node.outputs] for x in node.inputs]

    def L_op(self, inputs: Any, outputs: Any, gradients: Any) -> list[Tensor]:
        index, *operands = inputs
        copies = [operand.type() for operand in operands]
        live = [i for i, g in enumerate(gradients) if not isinstance(g.type, DisconnectedType)]
        errors = [gradients[i].type() for i in live]
        cases = []
        for case in self.cases:
            results = case.symbolic(copies)
            wrt = list(filter(carries_gradient, copies))
            terms = backpropagate([results[i] for i in live], wrt, errors)
            cases.append(Subgraph([*copies, *errors], terms))
        terms = Branch(cases)(index, *operands, *(gradients[i] for i in live), return_list=True)
        return [terms.pop(0) if carries_gradient(x) else disconnected_type() for x in inputs]


@lower.register
def _branch(op: Branch, node: Apply, index: Any, *operands: Any) -> Any:
    faults = NestedFaults()

    def run(case: Subgraph) -> Any:
        results, code = faults.run(partial(case.traced, operands))
        return [cast(r, y.dtype) for r, y in zip(results, node.outputs, strict=True)], code

    results, code = jax.lax.switch(index, [partial(run, case) for case in op.cases])
    faults.report(code)
    return results


def select(
    index: Tensor, cases: Sequence[Sequence[Tensor]], given: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The tensors of `cases[index]`; the other cases are not computed.

    Whatever `given` depends on is computed outside in any event, and the cases reuse it.
    """
    outside = set(ancestors(list(given)))
    tensors = [[at.as_tensor_variable(x) for x in case] for case in cases]
    operands = boundary([x for case in tensors for x in case], outside)
    op = Branch([Subgraph(operands, case) for case in tensors])
    return op(at.cast(index, "int32"), *operands, return_list=True)


def branch(
    condition: Tensor,
    if_true: Sequence[Tensor],
    if_false: Sequence[Tensor],
    given: Sequence[Tensor] = (),
) -> list[Tensor]:
    """`if_true` or `if_false`, computing only the one that is chosen; see `select`."""
    return select(at.neq(condition, 0), [if_false, if_true], given)
