"""Hyperparameters that follow the step counter, which is 0 during the first update."""

from treeopt.engine import Tensor
from treeopt.fields import Spec


class Schedule(Spec):
    """A function of the step, computed inside the graph."""

    def __call__(self, step: Tensor) -> Tensor:
        raise NotImplementedError
