"""Tables of learned vectors."""

from treeopt import engine
from treeopt.core.masks import blanked, fitted, valid_positions
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.fields import Count
from treeopt.inits import NormalWeightInit
from treeopt.nodes.parts import known_size, require_sequence


def _rows(network: NodeView, shape: tuple[int, int], ids: Tensor, meaning: str) -> Tensor:
    # Glorot's scale would shrink with the size of the vocabulary.
    init = NormalWeightInit(shape[1] ** -0.5)
    table = network.create_vw(
        "weight", shape=shape, tags={"parameter", "weight"}, default_inits=[init]
    )
    checked = engine.Bounded(shape[0] - 1, whole=True, meaning=meaning)(ids)
    return engine.TakeRows()(table.variable, at.cast(checked, "int32"))


class EmbeddingNode(NodeImpl):
    """A vector of `output_size` for each id from 0 to `input_size` - 1."""

    input_size: Count
    output_size: Count

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        ids = blanked(in_vw.variable, in_vw.mask)
        vectors = _rows(network, (self.input_size, self.output_size), ids, "ids")
        shape, mask = (*in_vw.shape, self.output_size), fitted(in_vw.mask, in_vw.ndim + 1)
        return network.create_vw("default", variable=vectors, shape=shape, mask=mask)


class PositionalEmbeddingNode(NodeImpl):
    """Adds a learned vector for each position, counting valid steps only, up to `max_length`."""

    max_length: Count

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        require_sequence(in_vw)
        positions = valid_positions(in_vw.variable.shape[1], in_vw.mask)
        shape = (self.max_length, known_size(in_vw, in_vw.shape[-1:]))
        output = in_vw.variable + _rows(network, shape, positions, "positions")
        return network.create_vw("default", variable=output, shape=in_vw.shape)
