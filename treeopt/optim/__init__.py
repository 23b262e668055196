"""Update rules as formulas. `Adam()(cost, params)` gives updates for `treeopt.function`."""

from treeopt.optim.adam import AdaAdam, Adam, AdaMax, AdamW, BiasedAdam, Nadam, ScaledAdam, StdAdam
from treeopt.optim.hessian import AdaHessian, EquilibratedSGD, HessianRule, SophiaH
from treeopt.optim.muon import Muon
from treeopt.optim.rms import (
    ADADELTA,
    ADAGRAD,
    SMORMS3,
    GravesRMSProp,
    RMSProp,
    StdRMSPropWithMomentum,
)
from treeopt.optim.rule import Rule
from treeopt.optim.sam import SAM
from treeopt.optim.sgd import NAG, SGD, MomentumSGD, ScaledSGD
from treeopt.optim.signs import Lion, Quickprop, Rprop
from treeopt.optim.step import Objective, Step

__all__ = [
    "ADADELTA",
    "ADAGRAD",
    "NAG",
    "SAM",
    "SGD",
    "SMORMS3",
    "AdaAdam",
    "AdaHessian",
    "AdaMax",
    "Adam",
    "AdamW",
    "BiasedAdam",
    "EquilibratedSGD",
    "GravesRMSProp",
    "HessianRule",
    "Lion",
    "MomentumSGD",
    "Muon",
    "Nadam",
    "Objective",
    "Quickprop",
    "RMSProp",
    "Rprop",
    "Rule",
    "ScaledAdam",
    "ScaledSGD",
    "SophiaH",
    "StdAdam",
    "StdRMSPropWithMomentum",
    "Step",
]
