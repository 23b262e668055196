"""Train neural networks that are described as one tree of named nodes."""

import sys

from treeopt import datasets, inits, losses, nodes, optim, schedules
from treeopt.analysis.curvature import Hessian, gauss_newton_product, hvp
from treeopt.analysis.gradients import apply_gradients, gradients
from treeopt.analysis.vectors import flatten, unflatten
from treeopt.core.deltas import UpdateDeltas
from treeopt.core.history import History
from treeopt.core.network import Network
from treeopt.core.node import NodeImpl
from treeopt.core.serialization import from_json
from treeopt.core.variables import VariableWrapper
from treeopt.engine import Rop, branch, function, grad, shared
from treeopt.engine import at as tensor
from treeopt.errors import DataError, GraphError, HyperparameterError, TreeError, TreeoptError
from treeopt.nodes.supervised import supervised
from treeopt.registry import register
from treeopt.train.evaluation import evaluate, predict
from treeopt.train.fit import fit
from treeopt.train.pretraining import pretrain

sys.modules["treeopt.tensor"] = tensor  # so that `import treeopt.tensor as at` works

__all__ = [
    "DataError",
    "GraphError",
    "Hessian",
    "History",
    "HyperparameterError",
    "Network",
    "NodeImpl",
    "Rop",
    "TreeError",
    "TreeoptError",
    "UpdateDeltas",
    "VariableWrapper",
    "apply_gradients",
    "branch",
    "datasets",
    "evaluate",
    "fit",
    "flatten",
    "from_json",
    "function",
    "gauss_newton_product",
    "grad",
    "gradients",
    "hvp",
    "inits",
    "losses",
    "nodes",
    "optim",
    "predict",
    "pretrain",
    "register",
    "schedules",
    "shared",
    "supervised",
    "tensor",
    "unflatten",
]
