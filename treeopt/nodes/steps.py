"""What optimizer and modifier nodes share: per-parameter state, in the tree's variables."""

from collections.abc import Sequence

import numpy as np

from treeopt import engine
from treeopt.core.deltas import UpdateDeltas
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor
from treeopt.errors import TreeError
from treeopt.optim.step import Step


def step_for(
    network: NodeView, parameter: VariableWrapper, grad: Tensor, gated: bool = True
) -> Step:
    """A `Step` whose state this node owns, under the parameter's name."""

    def create_state(name: str, value: np.ndarray) -> Tensor:
        variable = network.create_state(f"{parameter.name}/{name}", value).variable
        if gated:
            network.update.serves[variable] = parameter
        return variable

    random = engine.Random(
        network.graph.key, ascii((network.name, parameter.name)), parameter.dtype
    )
    return Step(parameter.variable, grad, create_state, parameter.is_weight, random)


def keep_state(step: Step, deltas: UpdateDeltas) -> None:
    for variable, value in step.assignments.items():
        deltas.assign(variable, value)


def claim_decay(network: NodeView, parameter: VariableWrapper, keys: str | Sequence[str]) -> None:
    """Refuse to decay a weight that another node decays."""
    amount = network.graph.lookup.resolve(network.query(keys, parameter=parameter)).value
    if parameter.is_weight and amount != 0:
        other = network.update.decayed_by.setdefault(parameter, network.node)
        if other is not network.node:
            raise TreeError(f"{parameter.name!r} would be decayed twice: {other} decays it too")
