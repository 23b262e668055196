"""Nodes that edit what the optimizer around them wrote, for the parameters below them."""

from treeopt.core.deltas import UpdateDeltas
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Decay, NonNegative, Number
from treeopt.nodes.steps import claim_decay, keep_state, step_for
from treeopt.optim.step import Step


class ModifierNode(NodeImpl):
    """The base of modifiers. A subclass writes `modify`."""

    role = "modifier"
    takes = "one"

    def applies_to(self, parameter: VariableWrapper) -> bool:
        return True

    def modify(self, network: NodeView, parameter: VariableWrapper, step: Step) -> Tensor:
        """The parameter's new delta. `step.grad` holds the one that it has so far."""
        raise NotImplementedError

    def hold(self, network: NodeView, parameter: VariableWrapper) -> None:
        """Keep any state of a frozen parameter that is still of use."""

    def mutate_update_deltas(self, network: NodeView, update_deltas: UpdateDeltas) -> None:
        below = list(filter(self.applies_to, network.find_vws_in_subtree("parameter")))
        frozen = [vw for vw in below if not network.graph.is_trainable(vw.owner)]
        moving = [vw for vw in below if vw.variable in update_deltas and vw not in frozen]
        if network.update.is_complete and not moving and not frozen:
            raise TreeError(
                "it has nothing to modify. Put it inside an optimizer's subtree, around the layers "
                "that it should affect."
            )
        for vw in frozen:
            self.hold(network, vw)
        for vw in moving:
            step = step_for(network, vw, at.fill(vw.variable, update_deltas[vw.variable]))
            delta = self.modify(network, vw, step)
            if delta is not step.grad:
                update_deltas[vw.variable] = delta
            keep_state(step, update_deltas)


class UpdateScaleNode(ModifierNode):
    """Multiplies each update by `scale_factor`."""

    scale_factor: Number

    def modify(self, network: NodeView, parameter: VariableWrapper, step: Step) -> Tensor:
        return network.find_for(parameter, "scale_factor") * step.grad


class MomentumNode(ModifierNode):
    """Adds each update to a decaying velocity, and moves by that."""

    momentum: Decay = 0.9

    def modify(self, network: NodeView, parameter: VariableWrapper, step: Step) -> Tensor:
        momentum = network.find_for(parameter, "momentum")
        return step.update("velocity", momentum * step.state("velocity") + step.grad)


class NesterovMomentumNode(MomentumNode):
    """Momentum that looks one step ahead."""

    def modify(self, network: NodeView, parameter: VariableWrapper, step: Step) -> Tensor:
        velocity = super().modify(network, parameter, step)
        return network.find_for(parameter, "momentum") * velocity + step.grad


class WeightDecayNode(ModifierNode):
    """Takes the share `weight_decay` off each weight at each step, whatever the rate."""

    weight_decay: NonNegative

    def applies_to(self, parameter: VariableWrapper) -> bool:
        return parameter.is_weight

    def modify(self, network: NodeView, parameter: VariableWrapper, step: Step) -> Tensor:
        claim_decay(network, parameter, "weight_decay")
        return step.decayed(step.grad, network.find_for(parameter, "weight_decay"))
