"""Update rules as formulas. `Adam()(cost, params)` gives updates for `treeopt.function`."""

from treeopt.optim.adam import Adam
from treeopt.optim.hessian import EquilibratedSGD, HessianRule
from treeopt.optim.rule import Rule
from treeopt.optim.sgd import SGD
from treeopt.optim.step import Objective, Step

__all__ = [
    "SGD",
    "Adam",
    "EquilibratedSGD",
    "HessianRule",
    "Objective",
    "Rule",
    "Step",
]
