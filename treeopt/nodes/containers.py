"""Nodes that arrange other nodes."""

from collections.abc import Sequence

from treeopt.core.node import INCOMING, NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.fields import Name


class SequentialNode(NodeImpl):
    """Passes its input through each child in turn."""

    takes = "list"

    def child_sources(self) -> Sequence[str | None]:
        return [INCOMING, *(child.name for child in self.children[:-1])]

    def sources(self, tree: Tree) -> Sequence[str]:
        return [self.children[-1].name]


class ContainerNode(NodeImpl):
    """Holds children side by side. Each gets its input, and its output is the first one's."""

    takes = "list"

    def sources(self, tree: Tree) -> Sequence[str]:
        return [self.children[0].name]


class HyperparameterNode(NodeImpl):
    """Sets hyperparameters for one child, and does nothing else."""

    takes = "one"


class ReferenceNode(NodeImpl):
    """The output of the node named by `reference`, or its variable `reference_key`."""

    reference: Name
    reference_key: Name = "default"

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        key = self.reference_key
        return in_vw if key == "default" else network[self.reference].get_vw(key)

    def sources(self, tree: Tree) -> Sequence[str]:
        return [tree.named_by(self, "reference")]


class IdentityNode(NodeImpl):
    """Its input, under another name."""


class CallNode(NodeImpl):
    """Applies the subtree `target` to this node's input, with the same parameters and new noise.

    If the target starts with an input or a reference, this node's input takes its place.
    """

    target: Name

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        return [node.name for node in tree[tree.named_by(self, "target")].walk()]

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        target = network.graph.tree[self.target]
        scope = network.scope.nested(self.name)
        output = scope.run(target, in_vw)
        network.outputs |= {k: vw for k, vw in scope.outputs[target.name].items() if k != "default"}
        return output
