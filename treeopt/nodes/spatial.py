"""What convolution and pooling share: layouts, window settings, and masks under a window."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from treeopt import engine
from treeopt.core.masks import blanked
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, Window, at
from treeopt.errors import HyperparameterError, TreeError
from treeopt.fields import Kind, is_whole

_PADDINGS = ("valid", "same", "full", "causal")
_LAYOUTS = {
    1: "(batch, time, features)",
    2: "(batch, channels, rows, columns)",
    3: "(batch, channels, depth, rows, columns)",
}


def _whole_numbers(lowest: int) -> Callable[[Any], bool]:
    return lambda v: all(is_whole(n) and n >= lowest for n in (v if isinstance(v, tuple) else [v]))


Sizes = Annotated[
    Any, Kind("a whole number of at least 1, or one for each axis", _whole_numbers(1))
]
Margins = Annotated[
    Any, Kind("a whole number of at least 0, or one for each axis", _whole_numbers(0))
]
Padding = Annotated[
    Any,
    Kind(
        f"a whole number, one for each axis, or one of {_PADDINGS}",
        lambda value: value in _PADDINGS if isinstance(value, str) else _whole_numbers(0)(value),
    ),
]


class SpatialNode(NodeImpl):
    """The base of nodes that slide a window. They work channels-last, and XLA keeps it so."""

    dimensions: ClassVar[int]

    def per_axis(self, key: str, value: Any) -> tuple[int, ...]:
        values = value if isinstance(value, tuple) else (value,) * self.dimensions
        if len(values) != self.dimensions:
            raise HyperparameterError(f"{key!r} must have {self.dimensions} entries, not {value}")
        return values

    def window(
        self, size: tuple[int, ...], stride: tuple[int, ...], pad: Any, dilation: Any = 1
    ) -> Window:
        dilation = self.per_axis("dilation", dilation)
        reaches = [d * (n - 1) for n, d in zip(size, dilation, strict=True)]
        named = {
            "valid": [(0, 0) for _ in reaches],
            "same": [(reach // 2, reach - reach // 2) for reach in reaches],
            "full": [(reach, reach) for reach in reaches],
            "causal": [(reach, 0) for reach in reaches],
        }
        padding = (
            named[pad] if isinstance(pad, str) else [(n, n) for n in self.per_axis("padding", pad)]
        )
        return Window(size, stride, tuple(padding), dilation)

    def channels_last(self, in_vw: VariableWrapper) -> tuple[Tensor, Tensor | None]:
        """The input and its mask."""
        if in_vw.ndim != self.dimensions + 2:
            raise TreeError(f"its input must be {_LAYOUTS[self.dimensions]}, not {in_vw.shape}")
        order = [0, 1, 2] if self.dimensions == 1 else [0, *range(2, in_vw.ndim), 1]
        x = at.cast(in_vw.variable, engine.default_dtype()).dimshuffle(order)
        return x, None if in_vw.mask is None else in_vw.mask.dimshuffle(order)

    def output(
        self, network: NodeView, y: Tensor, mask: Tensor | None, bias: Any = None
    ) -> VariableWrapper:
        """Make a channels-last result the output."""
        order = [0, 1, 2] if self.dimensions == 1 else [0, y.ndim - 1, *range(1, y.ndim - 1)]
        shape = tuple(y.type.shape[axis] for axis in order)
        y = y.dimshuffle(order)
        if bias is not None:
            y += bias.dimshuffle([0 if axis == y.ndim - 1 else "x" for axis in order])
        mask = None if mask is None else mask.dimshuffle(order)
        return network.create_vw("default", variable=y, shape=shape, mask=mask)


def under_mask(
    x: Tensor,
    mask: Tensor | None,
    slide: Callable[[Tensor, Tensor | None], Tensor],
    count: Callable[[int, Any], Any],
    filling: float = 0,
) -> tuple[Tensor, Tensor | None]:
    """Slide a window over each example as if its padding were not there.

    Valid steps move to the front, so that windows start at the first of them. They move back once
    an axis has its length again, here or in a later layer.
    `count` gives an axis's length after the sliding.
    """
    if mask is None:
        return slide(x, None), None
    axes = [axis for axis in range(1, x.ndim - 1) if mask.type.shape[axis] != 1]
    orders, lengths, homes = {}, {}, getattr(engine.source_of(mask).tag, "homes", {})
    for axis in axes:
        valid = mask.any([other for other in range(1, x.ndim) if other != axis])
        orders[axis] = at.argsort(at.arange(valid.shape[1]) + ~valid * valid.shape[1], axis=1)
        lengths[axis] = valid.sum(1)
        x, mask = (engine.Reorder(axis)(tensor, orders[axis]) for tensor in (x, mask))
    # Only a mask over two axes can still have holes now.
    holes = ~mask & _first(x, lengths) if len(axes) > 1 else None
    y = slide(blanked(x, mask, filling), holes)
    kept = [axis for axis in axes if all(count(axis - 1, n) == n for n in (64, 65))]
    if len(kept) < len(axes):
        counts = {axis: at.switch(n > 0, count(axis - 1, n), 0) for axis, n in lengths.items()}
        mask = _first(y, counts)
    homes = {axis: homes.get(axis, orders[axis]) for axis in axes}
    for axis in axes:
        back = at.argsort((orders if axis in kept else homes)[axis], axis=1)
        y, mask = (engine.Reorder(axis)(tensor, back) for tensor in (y, mask))
    engine.source_of(mask).tag.homes = homes
    return blanked(y, mask), mask


def _first(x: Tensor, lengths: dict[int, Tensor]) -> Tensor:
    """A mask of each example's first positions along some axes."""
    mask = at.constant(True, dtype="bool")
    for axis, length in lengths.items():
        inside = at.arange(x.shape[axis]) < length[:, None]
        mask &= inside.dimshuffle([{0: 0, axis: 1}.get(other, "x") for other in range(x.ndim)])
    return mask
