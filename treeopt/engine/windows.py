"""Where a sliding window lies, for tensors laid out as (batch, *space, channels)."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from treeopt.engine.graph import Shape


@dataclass(frozen=True)
class Window:
    """Each field has one entry for each spatial axis."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    def extent(self, axis: int) -> int:
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def count(self, axis: int, length: Any) -> Any:
        """How many windows fit along an axis of that length, a number or a tensor."""
        return (length + sum(self.padding[axis]) - self.extent(axis)) // self.stride[axis] + 1

    def output_shape(self, shape: Sequence[int | None], channels: int | None) -> Shape:
        counts = [n and self.count(axis, n) for axis, n in enumerate(shape[1:-1])]
        if any(count is not None and count < 1 for count in counts):
            raise ValueError(f"a window of size {self.size} does not fit in {tuple(shape[1:-1])}")
        return (shape[0], *counts, channels)

    def pads(self) -> list[tuple[int, int]]:
        return [(0, 0), *self.padding, (0, 0)]

    def unpadded(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """Where an input of that shape lies in its padded form."""
        return tuple(slice(low, low + n) for (low, _), n in zip(self.pads(), shape, strict=True))

    def taps(self, shape: Sequence[int]) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each position in the window, and the slice of the padded input that it visits."""
        counts = self.output_shape(shape, 1)[1:-1]
        for position in itertools.product(*map(range, self.size)):
            axes = zip(position, self.dilation, self.stride, counts, strict=True)
            visited = (slice(p * d, p * d + ((n or 0) - 1) * s + 1, s) for p, d, s, n in axes)
            yield position, (slice(None), *visited, slice(None))
