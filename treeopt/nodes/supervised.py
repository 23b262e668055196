"""The short spelling of the common tree."""

from collections.abc import Callable, Sequence
from typing import Any

from treeopt import losses
from treeopt.core.node import NodeImpl
from treeopt.engine import Tensor
from treeopt.errors import TreeError
from treeopt.nodes.containers import ReferenceNode, SequentialNode
from treeopt.nodes.costs import TotalCostNode
from treeopt.nodes.inputs import TargetNode
from treeopt.nodes.optimizers import OptimizerNode
from treeopt.nodes.rules import AdamNode


def supervised(
    model: NodeImpl | Sequence[NodeImpl],
    loss: Callable[[Tensor, Tensor], Tensor],
    optimizer: type[OptimizerNode] = AdamNode,
    *,
    target: NodeImpl | None = None,
    **hyperparameters: Any,
) -> NodeImpl:
    """A tree that trains `model` to predict the input "y"; its root is named "optimizer".

    Args:
        model: A node, or a list of layers, which becomes a `SequentialNode` named "model".
        loss: The cost function of the `TotalCostNode`, which is named "cost".
        optimizer: An optimizer node's class.
        target: The target's node. By default, class labels for the softmax cross-entropy and
            the hinge, and for other losses floats in the shape of the prediction.
        hyperparameters: Set on the root, for the optimizer and for every layer.
    """
    if not (isinstance(optimizer, type) and issubclass(optimizer, OptimizerNode)):
        raise TreeError(f"optimizer must be a node's class, such as AdamNode, not {optimizer!r}")
    if not isinstance(model, NodeImpl):
        model = SequentialNode("model", model)
    labels = loss in (losses.softmax_cross_entropy, losses.hinge)
    children = {
        "pred": ReferenceNode("pred", reference=model.name),
        "target": target or TargetNode("y", reference=model.name, labels=labels),
    }
    cost = TotalCostNode("cost", children, cost_function=loss)
    return optimizer("optimizer", {"subtree": model, "cost": cost}, **hyperparameters)
