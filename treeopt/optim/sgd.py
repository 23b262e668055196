"""Gradient descent and its closest relatives."""

from treeopt.engine import Tensor, at
from treeopt.fields import Decay, Rate
from treeopt.optim.rule import Rule
from treeopt.optim.step import Step


class SGD(Rule):
    """Plain gradient descent."""

    prefix = "sgd"
    learning_rate: Rate = 0.1

    def delta(self, step: Step) -> Tensor:
        return -self.learning_rate * step.grad


class MomentumSGD(SGD):
    """Gradient descent with a velocity (Polyak, 1964)."""

    momentum: Decay = 0.9

    def delta(self, step: Step) -> Tensor:
        return step.update("velocity", self.momentum * step.state("velocity") + super().delta(step))


class NAG(MomentumSGD):
    """Nesterov's accelerated gradient, in the form of Sutskever et al. (2013)."""

    def delta(self, step: Step) -> Tensor:
        return self.momentum * super().delta(step) - self.learning_rate * step.grad


class ScaledSGD(SGD):
    """Gradient descent in units of each parameter's initial spread."""

    def delta(self, step: Step) -> Tensor:
        return step.by_initial_spread(at.square) * super().delta(step)
