"""Gradient descent and its closest relatives."""

from treeopt.engine import Tensor
from treeopt.fields import Rate
from treeopt.optim.rule import Rule
from treeopt.optim.step import Step


class SGD(Rule):
    """Plain gradient descent."""

    prefix = "sgd"
    learning_rate: Rate = 0.1

    def delta(self, step: Step) -> Tensor:
        return -self.learning_rate * step.grad
