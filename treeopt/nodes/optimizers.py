"""The bases of optimizer nodes, and the way from a rule to its node."""

from collections.abc import Sequence
from typing import Any, ClassVar

from treeopt.core.deltas import UpdateDeltas
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import at
from treeopt.errors import TreeError
from treeopt.fields import Field, Number
from treeopt.nodes.steps import claim_decay, keep_state, step_for
from treeopt.optim.rule import Rule, apply_rule
from treeopt.optim.step import Objective


class OptimizerNode(NodeImpl):
    """Trains the parameters below it that no nearer optimizer owns. Its output is its subtree's."""

    role = "optimizer"
    needs_cost = True
    takes: ClassVar[Any] = ("subtree", "cost?")

    def sources(self, tree: Any) -> Sequence[str]:
        return [self.children[0].name]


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
        update = network.update
        backward, moved = update.backward(self), update.moved_by(self.name)
        if self.rule.needs_batch and backward.cost is None:
            raise TreeError("it needs a child 'cost', or an optimizer around it with one")
        if self.rule.needs_batch and (
            gate := next(filter(None, map(update.gates.get, moved)), None)
        ):
            raise TreeError(
                f"it measures curvature on one batch, so it cannot work with {gate.node}"
            )
        # Frozen parameters read their settings too, so that these can be explained and changed.
        rules = {vw: self._rule_for(network, vw) for vw in update.owned[self.name]}
        steps = [(rules[vw], step_for(network, vw, backward.gradients[vw])) for vw in moved]
        changes = apply_rule(steps, Objective(backward.cost, backward.original))
        deltas = UpdateDeltas({vw.variable: c for vw, c in zip(moved, changes, strict=True)})
        for _, step in steps:
            keep_state(step, deltas)
        return deltas

    def _rule_for(self, network: NodeView, parameter: VariableWrapper) -> Rule:
        keys = {name: self.rule.keys_for(name) for name in self.rule.fields}
        if "weight_decay" in keys:
            claim_decay(network, parameter, keys["weight_decay"])
        settings = {name: network.find_for(parameter, keys[name]) for name in keys}
        rule = self.rule.__new__(self.rule).bound(settings)
        rule.validate()
        return rule


class ConstantUpdaterNode(OptimizerNode):
    """Adds `value` to every element of its child's parameters at each step. It needs no cost."""

    takes = "one"
    needs_cost = False
    value: Number

    def new_update_deltas(self, network: NodeView) -> UpdateDeltas:
        moved = network.update.moved_by(self.name)
        return UpdateDeltas(
            {vw.variable: at.fill(vw.variable, network.find_for(vw, "value")) for vw in moved}
        )
