"""Multi-head attention."""

from collections.abc import Sequence

import numpy as np

from treeopt.core.masks import blanked, valid_positions
from treeopt.core.node import INCOMING, NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at, softmax
from treeopt.errors import HyperparameterError
from treeopt.fields import Count, Flag
from treeopt.nodes.parts import (
    create_bias,
    create_weight,
    map_last_axis,
    require_sequence,
)


class MultiHeadAttentionNode(NodeImpl):
    """Each step attends to the valid steps of its input, or of the child "memory".

    With `causal`, it sees no later step. The variable "attention" is (batch, heads, time, time).
    """

    takes = ("memory?",)
    private_keys = ("causal",)
    num_heads: Count
    causal: Flag = False

    def sources(self, tree: Tree) -> Sequence[str | None]:
        return [INCOMING, *(child.name for child in self.children)]

    def compute_output(
        self, network: NodeView, in_vw: VariableWrapper, memory: VariableWrapper | None = None
    ) -> VariableWrapper:
        memory = memory or in_vw
        width, heads = require_sequence(in_vw), self.num_heads
        if width % heads:
            raise HyperparameterError(f"{heads} heads must divide the width of its input, {width}")

        def mapped(name: str, x: Tensor, features: int) -> Tensor:
            weight = create_weight(network, (features, width), f"{name}_weight")
            return map_last_axis(x, weight, create_bias(network, (width,), f"{name}_bias"))

        def by_head(name: str, source: VariableWrapper) -> Tensor:
            x = mapped(name, source.variable, require_sequence(source))
            return x.reshape((x.shape[0], x.shape[1], heads, width // heads)).dimshuffle(0, 2, 1, 3)

        queries, keys, values = (
            by_head("query", in_vw),
            by_head("key", memory),
            by_head("value", memory),
        )
        scores = at.matmul(queries * (width // heads) ** -0.5, keys.swapaxes(2, 3))
        weights = self._softmax_over_visible(scores, in_vw.mask, memory.mask)
        shape = (in_vw.shape[0], heads, in_vw.shape[1], memory.shape[1])
        network.create_vw("attention", variable=weights, shape=shape, mask=None)
        joined = at.matmul(weights, values).dimshuffle(0, 2, 1, 3).reshape(in_vw.variable.shape, 3)
        output = blanked(mapped("output", joined, width), in_vw.mask)
        return network.create_vw("default", variable=output, shape=in_vw.shape, mask=in_vw.mask)

    def _softmax_over_visible(
        self, scores: Tensor, own_mask: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        visible = None if mask is None else mask.dimshuffle(0, "x", "x", 1)
        if self.causal:
            sources, targets = (
                valid_positions(scores.shape[3], mask),
                valid_positions(scores.shape[2], own_mask),
            )
            earlier = sources[:, None, None, :] <= targets[:, None, :, None]
            visible = earlier if visible is None else visible & earlier
        # A finite filling keeps a step that sees nothing from turning into NaN.
        weights = softmax(blanked(scores, visible, float(np.finfo(scores.dtype).min)), axis=-1)
        return weights if mask is None else blanked(weights, visible)
