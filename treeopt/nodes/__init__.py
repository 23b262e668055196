"""Every built-in node. By custom: `import treeopt.nodes as tn`."""

from treeopt.nodes.activations import (
    ActivationNode,
    ApplyNode,
    ReLUNode,
    SigmoidNode,
    SoftmaxNode,
    TanhNode,
)
from treeopt.nodes.containers import (
    ContainerNode,
    HyperparameterNode,
    IdentityNode,
    ReferenceNode,
    SequentialNode,
)
from treeopt.nodes.costs import TotalCostNode
from treeopt.nodes.dense import AddBiasNode, DenseNode, LinearMappingNode
from treeopt.nodes.inputs import InputNode, TargetNode
from treeopt.nodes.noise import DropoutNode
from treeopt.nodes.optimizers import RuleNode
from treeopt.nodes.rules import AdamNode, EquilibratedSGDNode, SGDNode
from treeopt.nodes.standard import StandardUpdatesNode

__all__ = [
    "ActivationNode",
    "AdamNode",
    "AddBiasNode",
    "ApplyNode",
    "ContainerNode",
    "DenseNode",
    "DropoutNode",
    "EquilibratedSGDNode",
    "HyperparameterNode",
    "IdentityNode",
    "InputNode",
    "LinearMappingNode",
    "ReLUNode",
    "ReferenceNode",
    "RuleNode",
    "SGDNode",
    "SequentialNode",
    "SigmoidNode",
    "SoftmaxNode",
    "StandardUpdatesNode",
    "TanhNode",
    "TargetNode",
    "TotalCostNode",
]
