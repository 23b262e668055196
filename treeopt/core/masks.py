"""Attaching masks to data. From there a mask travels with the tensor, in its wrapper."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

from treeopt.core.variables import VariableWrapper
from treeopt.engine import Declare, Shape, Tensor, at, is_float, shapes_agree, source_of
from treeopt.errors import TreeError

# For a mask of so many axes, the axes of the data that they stand for.
_AXES = {1: (0,), 2: (0, 1), 3: (0, 2, 3)}


def attached(
    data: VariableWrapper, mask: VariableWrapper, is_meant: bool
) -> VariableWrapper | None:
    """The data with this mask, or None if it has no axes for the mask to cover.

    Unless the mask `is_meant` for just this data, features that only happen to be as many as the
    steps do not count as a sequence.
    """
    if mask.ndim == 3 and mask.shape[2] == 1 and data.ndim < 4:
        mask = replace(mask, variable=mask.variable.dimshuffle(0, 1))
    axes = _AXES.get(mask.ndim)
    if axes is None or data.ndim <= axes[-1] or (mask.ndim == 3 and data.ndim != 4):
        return None
    covered = [n if n != 1 or mask.ndim < 3 else None for n in mask.shape]
    if not shapes_agree([data.shape[axis] for axis in axes], covered):
        return None
    if mask.ndim == 2 and not is_meant and data.ndim != 3:
        is_features = is_float(data.variable) and data.shape[1] is not None
        if data.ndim > 3 or is_features or data.shape[1] != mask.shape[1]:
            return None
    order = [axes.index(axis) if axis in axes else "x" for axis in range(data.ndim)]
    valid = at.neq(mask.variable, 0).dimshuffle(order)
    # What the padding holds, even NaN or an id out of range, must not reach any layer.
    return replace(data, variable=blanked(data.variable, valid), mask=valid)


def blanked(variable: Tensor, mask: Tensor | None, value: float = 0) -> Tensor:
    """The tensor with `value` wherever it is not valid."""
    if mask is None:
        return variable
    filled = at.switch(mask, variable, at.constant(value, dtype=variable.dtype))
    return Declare(variable.type.shape)(filled)


def carried(source: VariableWrapper, shape: Shape) -> Tensor | None:
    """The source's mask for an output of that shape, if the masked axes are still there."""
    if source.mask is None:
        return None
    axes = [axis for axis, length in enumerate(source.mask.type.shape) if length != 1]
    last = max(axes, default=0)
    if len(shape) <= last or (last > 1 and len(shape) != source.ndim):
        return None
    if any(source.shape[axis] != shape[axis] for axis in axes):
        return None
    return source.mask.dimshuffle([axis if axis <= last else "x" for axis in range(len(shape))])


def common(masks: Sequence[Tensor]) -> Tensor | None:
    """Where all of these masks are valid."""
    distinct = {source_of(mask): mask for mask in reversed(masks)}
    return reduce(and_, distinct.values()) if masks else None


def fitted(mask: Tensor | None, ndim: int) -> Tensor | None:
    """The mask for a tensor that has gained or lost trailing axes."""
    if mask is None or mask.ndim == ndim:
        return mask
    if any(length != 1 for length in mask.type.shape[ndim:]):
        raise TreeError(
            "masked data was reduced over an axis that its mask covers, so padding would count. "
            "Keep that axis, or pool it with a GlobalPoolNode."
        )
    return mask.dimshuffle([axis if axis < mask.ndim else "x" for axis in range(ndim)])


def per_example(mask: Tensor | None, ndim: int) -> Tensor | None:
    """The mask if it marks whole examples, which outlasts any change of their shape."""
    is_whole = mask is not None and all(mask.type.broadcastable[1:])
    return fitted(mask, ndim) if is_whole else None


def valid_count(x: Tensor, mask: Tensor | None, axes: Sequence[int]) -> Tensor:
    """The number of valid entries along those axes, which are kept with length 1."""
    covered = [axis for axis in axes if mask is not None and mask.type.shape[axis] != 1]
    count = at.constant(1) if mask is None else at.cast(mask, "int32").sum(covered, keepdims=True)
    return at.mul(count, *(x.shape[axis] for axis in axes if axis not in covered), 1)


def valid_positions(length: Tensor, mask: Tensor | None) -> Tensor:
    """Each step's position among the valid steps of its sequence: (batch or 1, time)."""
    if mask is None or mask.type.shape[1] == 1:
        return at.arange(length)[None]
    valid = at.cast(fitted(mask, 2), "int32")
    return (valid.cumsum(1) - 1) * valid
