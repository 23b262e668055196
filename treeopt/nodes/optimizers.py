"""The bases of optimizer nodes, and the way from a rule to its node."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from treeopt import engine
from treeopt.core.deltas import UpdateDeltas
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor
from treeopt.fields import Field
from treeopt.optim.rule import Rule, apply_rule
from treeopt.optim.step import Objective, Step


class OptimizerNode(NodeImpl):
    """Trains the parameters below it that no nearer optimizer owns. Its output is its subtree's."""

    role = "optimizer"
    takes = ("subtree", "cost?")

    def sources(self, tree: Any) -> Sequence[str]:
        return [self.children[0].name]


def setting_for(network: NodeView, parameter: VariableWrapper, keys: Sequence[str]) -> Any:
    """A hyperparameter as it applies to one parameter."""
    return network.graph.tuning.find(network.query(keys, parameter=parameter))


def step_for(network: NodeView, parameter: VariableWrapper, grad: Tensor) -> Step:
    """A `Step` whose state this node owns, under the parameter's name."""

    def create_state(name: str, value: np.ndarray) -> Tensor:
        return network.create_state(f"{parameter.name}/{name}", value).variable

    return Step(parameter.variable, grad, create_state, parameter.is_weight)


class RuleNode(OptimizerNode):
    """The node of a `Rule`: subclass this and set `rule`."""

    rule: ClassVar[type[Rule]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = cls.__doc__ or cls.rule.__doc__

    @classmethod
    def declare_fields(cls) -> dict[str, Field]:
        fields = cls.rule.fields if hasattr(cls, "rule") else {}
        prefixed = {key: fields[name] for name in fields for key in cls.rule.keys_for(name)}
        return fields | prefixed

    def new_update_deltas(self, network: NodeView) -> UpdateDeltas:
        backward = network.update.backward(self)
        # Frozen parameters read their settings too, so that these can be explained and changed.
        rules = {vw: self._rule_for(network, vw) for vw in network.update.owned[self.name]}
        moved = network.update.moved_by(self.name)
        steps = [(rules[vw], step_for(network, vw, backward.gradients[vw])) for vw in moved]
        gradients = {vw.variable: gradient for vw, gradient in backward.gradients.items()}
        noise = partial(_noise_for, network)
        changes = apply_rule(steps, Objective(backward.cost, gradients, noise))
        deltas = UpdateDeltas({vw.variable: c for vw, c in zip(moved, changes, strict=True)})
        for _, step in steps:
            for variable, value in step.assignments.items():
                deltas.assign(variable, value)
        return deltas

    def _rule_for(self, network: NodeView, parameter: VariableWrapper) -> Rule:
        keys_for = self.rule.keys_for
        settings = {
            name: setting_for(network, parameter, keys_for(name)) for name in self.rule.fields
        }
        rule = self.rule.__new__(self.rule).bound(settings)
        rule.validate()
        return rule


def _noise_for(network: NodeView, parameter: Tensor) -> engine.Random:
    return engine.Random(network.graph.key, ascii((network.name, parameter.name)), parameter.dtype)
