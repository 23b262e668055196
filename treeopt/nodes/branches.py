"""Nodes that join several branches."""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any, ClassVar

import numpy as np

from treeopt import engine
from treeopt.core.node import INCOMING, NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Shape, at
from treeopt.errors import TreeError
from treeopt.fields import Integer, Name
from treeopt.nodes.parts import feature_axis, resolved_axes


def common_shape(vws: Sequence[VariableWrapper], free_axis: int | None = None) -> Shape:
    """The shape that all have, but for one axis. Nothing is broadcast."""
    shapes = [[None if axis == free_axis else n for axis, n in enumerate(vw.shape)] for vw in vws]
    if not all(engine.shapes_agree(a, b) for a in shapes for b in shapes):
        found = ", ".join(f"{vw.owner!r} has {vw.shape}" for vw in vws)
        raise TreeError(f"the shapes that it joins differ: {found}")
    return tuple(next(filter(None, lengths), None) for lengths in zip(*shapes, strict=True))


class ElementwiseSumNode(NodeImpl):
    """The sum of its children, which all get its input."""

    takes: ClassVar[Any] = "list"
    combine: ClassVar[Any] = staticmethod(add)

    def compute_output(self, network: NodeView, *in_vws: VariableWrapper) -> VariableWrapper:
        shape = common_shape(in_vws)
        output = reduce(self.combine, (vw.variable for vw in in_vws))
        return network.create_vw("default", variable=output, shape=shape)


class ElementwiseProductNode(ElementwiseSumNode):
    """The product of its children, which all get its input."""

    combine = staticmethod(mul)


class ResidualNode(ElementwiseSumNode):
    """Its input plus its child's output."""

    takes = "one"

    def sources(self, tree: Tree) -> Sequence[str | None]:
        return [INCOMING, self.children[0].name]


class ConcatenateNode(NodeImpl):
    """Joins its children, which all get its input, along `axis`: by default, the features."""

    takes = "list"
    private_keys = ("axis",)
    axis: Integer = None  # type: ignore[assignment]

    def compute_output(self, network: NodeView, *in_vws: VariableWrapper) -> VariableWrapper:
        first = in_vws[0]
        [axis] = resolved_axes([feature_axis(first) if self.axis is None else self.axis], first)
        shape, lengths = list(common_shape(in_vws, axis)), [vw.shape[axis] for vw in in_vws]
        shape[axis] = None if None in lengths else sum(filter(None, lengths))
        output = at.concatenate([vw.variable for vw in in_vws], axis)
        masks = [vw.mask for vw in in_vws if vw.mask is not None]
        if all(mask.type.shape[axis] == 1 for mask in masks):
            return network.create_vw("default", variable=output, shape=tuple(shape))
        # Along a masked axis, each part brings its mask, and more padding would move later parts.
        network.graph.respects_masks = False
        flat = [a for a in range(first.ndim) if all(mask.type.shape[a] == 1 for mask in masks)]
        parts = [
            at.fill(vw.variable, np.array(True) if vw.mask is None else vw.mask) for vw in in_vws
        ]
        mask = at.concatenate(parts, axis).any(flat, keepdims=True)
        return network.create_vw("default", variable=output, shape=tuple(shape), mask=mask)


class SendToNode(NodeImpl):
    """Passes its input on, and sends it to the `InputElementwiseSumNode` named `reference`."""

    reference: Name

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        receiver = tree[tree.named_by(self, "reference")]
        if not isinstance(receiver, InputElementwiseSumNode):
            raise TreeError(f"{self} must send to an InputElementwiseSumNode, not to {receiver}")
        return []


class InputElementwiseSumNode(ElementwiseSumNode):
    """The sum of all that `SendToNode`s send to it, and of its input if it has one."""

    takes = "nothing"

    def sources(self, tree: Tree) -> Sequence[str | None]:
        senders = (node for node in tree if isinstance(node, SendToNode))
        sent = [node.name for node in senders if tree.named_by(node, "reference") == self.name]
        if not sent:
            raise TreeError(f"no SendToNode sends to {self}")
        return [INCOMING] * (tree.incoming[self.name] is not None) + sent
