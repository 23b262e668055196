"""Moving between image, sequence and vector layouts."""

import math
from typing import Annotated, Any

from treeopt.core.masks import blanked, per_example
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import at
from treeopt.errors import HyperparameterError, TreeError
from treeopt.fields import Count, Kind, is_whole, one_of
from treeopt.nodes.parts import Axes, known_size, require_sequence, resolved_axes

_NEW_SHAPE = Kind(
    "a tuple of positive whole numbers, of which one may be -1",
    lambda v: (
        isinstance(v, tuple)
        and all(is_whole(n) and (n > 0 or n == -1) for n in v)
        and v.count(-1) < 2
    ),
)


def _reshaped(
    network: NodeView, in_vw: VariableWrapper, lengths: tuple[int, ...]
) -> VariableWrapper:
    x, rest = blanked(in_vw.variable, in_vw.mask), None
    if None not in in_vw.shape[1:]:
        rest, left_over = divmod(math.prod(filter(None, in_vw.shape[1:])), abs(math.prod(lengths)))
        if left_over or (rest != 1 and -1 not in lengths):
            raise TreeError(f"examples of shape {in_vw.shape[1:]} cannot become {lengths}")
    elif in_vw.mask is not None:
        network.graph.respects_masks = False
    shape = (in_vw.shape[0], *(rest if n == -1 else n for n in lengths))
    output, mask = x.reshape((x.shape[0], *lengths)), per_example(in_vw.mask, len(shape))
    return network.create_vw("default", variable=output, shape=shape, mask=mask)


class ReshapeNode(NodeImpl):
    """Gives each example the shape `new_shape`. Masked entries become zeros."""

    new_shape: Annotated[Any, _NEW_SHAPE]

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        return _reshaped(network, in_vw, self.new_shape)


class FlattenNode(NodeImpl):
    """Makes each example a vector."""

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        return _reshaped(network, in_vw, (-1,))


class DimShuffleNode(NodeImpl):
    """Puts the axes in the order `pattern`, and the mask's with them."""

    pattern: Axes

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        if len(self.pattern) != in_vw.ndim or len(resolved_axes(self.pattern, in_vw)) != in_vw.ndim:
            raise HyperparameterError(f"'pattern' must list each axis of {in_vw.shape} once")
        order = [axis % in_vw.ndim for axis in self.pattern]
        shape = tuple(in_vw.shape[axis] for axis in order)
        mask = None if in_vw.mask is None else in_vw.mask.dimshuffle(order)
        return network.create_vw(
            "default", variable=in_vw.variable.dimshuffle(order), shape=shape, mask=mask
        )


class ImageToSequenceNode(NodeImpl):
    """Reads an image as a sequence whose steps are its "rows", "columns" or "pixels"."""

    steps: Annotated[str, one_of("rows", "columns", "pixels")] = "rows"

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        if in_vw.ndim != 4:
            raise TreeError(
                f"its input must be (batch, channels, rows, columns), not {in_vw.shape}"
            )
        time = {"rows": [2], "columns": [3], "pixels": [2, 3]}[self.steps]
        features = [axis for axis in (1, 2, 3) if axis not in time]
        width = known_size(in_vw, tuple(in_vw.shape[axis] for axis in features))
        lengths = [in_vw.shape[axis] for axis in time]
        shape = (
            in_vw.shape[0],
            None if None in lengths else math.prod(filter(None, lengths)),
            width,
        )

        def as_sequence(x: Any) -> Any:
            return x.dimshuffle([0, *time, *features]).reshape((x.shape[0], -1, width))

        x, mask = in_vw.variable, in_vw.mask
        valid = None if mask is None else as_sequence(at.fill(x, mask)).any(2, keepdims=True)
        return network.create_vw(
            "default", variable=as_sequence(blanked(x, mask)), shape=shape, mask=valid
        )


class SequenceToImageNode(NodeImpl):
    """Makes each step a row of an image with `num_channels`, as `ImageToSequenceNode` reads it."""

    num_channels: Count = 1

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        x, channels = in_vw.variable, self.num_channels
        columns, left_over = divmod(require_sequence(in_vw), channels)
        if left_over:
            raise HyperparameterError(f"{channels} channels must divide {in_vw.shape[2]} features")
        image = x.reshape((x.shape[0], x.shape[1], channels, columns)).dimshuffle(0, 2, 1, 3)
        mask = None if in_vw.mask is None else in_vw.mask.dimshuffle(0, "x", 1, "x")
        shape = (in_vw.shape[0], channels, in_vw.shape[1], columns)
        return network.create_vw("default", variable=image, shape=shape, mask=mask)
