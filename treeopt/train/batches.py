"""A dataset as checked runs of batches: resident on the device, in blocks, or streamed."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from treeopt.core.compiled import NetworkFunction
from treeopt.core.inputs import check_together
from treeopt.errors import DataError
from treeopt.train.data import Dataset, checked_batch, shaped_arrays
from treeopt.train.mapped import is_mapped, prefetched, take_rows
from treeopt.train.pacing import Pace, Span

BLOCK_BYTES = 1 << 24
"""A memory-mapped data set that is larger is read this much at a time."""


_paces: WeakKeyDictionary[NetworkFunction, dict[int | None, Pace]] = WeakKeyDictionary()


class StreamTooShort(Exception):
    """A stream ended before the batch at which an interrupted pass would go on."""


class Batches:
    """A dataset, checked and cut up for one compiled function."""

    def __init__(self, dataset: Dataset, function: NetworkFunction, batch_size: int | None) -> None:
        self._dataset, self._function, self.inputs = dataset, function, function.inputs
        self._loop = function.loop
        self.pace = _paces.setdefault(function, {}).setdefault(batch_size, Pace())
        self.rows = self.batch_size = self._block_rows = 0
        self.steps_per_pass: int | None = None
        self._placed: list[Any] | None = None
        if dataset.is_stream:
            self._arrays = self._checked(0, dataset.table)
            return
        self._arrays, rows = shaped_arrays(self.inputs, dataset.table)
        self.rows = rows or 1
        self.batch_size = int(min(batch_size or self.rows, self.rows))
        self.steps_per_pass = -(-self.rows // self.batch_size)
        self._refuse_other_than_a_fixed_size()
        cut = [
            array for wanted, array in zip(self.inputs, self._arrays, strict=True) if wanted.batched
        ]
        if sum(array.nbytes for array in cut if is_mapped(array)) <= BLOCK_BYTES:
            self._arrays = check_together(self.inputs, self._arrays)
            return
        batch_bytes = self.batch_size * sum(array.nbytes for array in cut) // self.rows
        self._block_rows = self.batch_size * max(1, BLOCK_BYTES // batch_bytes)
        for start in range(0, self.rows, self._block_rows):
            self.take(np.arange(start, min(self.rows, start + self._block_rows)))

    def _refuse_other_than_a_fixed_size(self) -> None:
        sizes = [size for size in (self.batch_size, self.rows % self.batch_size) if size]
        for wanted in self.inputs:
            if wanted.batched and wanted.shape[0] is not None and sizes != [wanted.shape[0]]:
                raise wanted.error(
                    f"takes exactly {wanted.shape[0]} rows, but batch_size gives it {sizes}. "
                    "Declare its first axis as None."
                )

    def take(self, rows: np.ndarray) -> list[np.ndarray]:
        """Those rows of each array, checked."""
        pairs = zip(self.inputs, self._arrays, strict=True)
        arrays = [take_rows(array, rows) if wanted.batched else array for wanted, array in pairs]
        return check_together(self.inputs, arrays, int(rows[0])) if self._block_rows else arrays

    def sample(self, seed: Sequence[int]) -> dict[str, np.ndarray]:
        """One random batch, by input name. Of a stream, the first."""
        arrays = self._arrays
        if self.rows:
            arrays = self.take(
                np.random.default_rng(seed).choice(self.rows, self.batch_size, False)
            )
        return {wanted.name: array for wanted, array in zip(self.inputs, arrays, strict=True)}

    def fingerprint(self) -> int:
        """A checksum of some rows of the arrays, or of a stream's first batch."""
        checksum = 0
        for wanted, array in zip(self.inputs, self._arrays, strict=True):
            sample = array[:: -(-len(array) // 16)] if array.ndim else array
            with np.errstate(all="ignore"):
                checksum = zlib.crc32(sample.astype(wanted.variable.dtype).tobytes(), checksum)
        return checksum

    def spans(self, shuffle_key: Sequence[int] | None = None, offset: int = 0) -> Iterator[Span]:
        """One pass from `offset`, in the order that the key gives, or in the data's own."""
        if self._dataset.is_stream:
            spans = self._streamed(offset)
            return prefetched(spans) if self._dataset.is_worth_prefetching else spans
        order = np.arange(self.rows, dtype=np.result_type("int32", np.min_scalar_type(-self.rows)))
        if shuffle_key is not None and self.batch_size < self.rows:
            np.random.default_rng(shuffle_key).shuffle(order)
        if self._block_rows:
            return self._in_blocks(order[offset:])
        if self._placed is None:
            self._placed = self._loop.place(self._arrays)
        return iter(self._cut(Span(self._placed, self._loop.place_order(order)), offset, self.rows))

    def _in_blocks(self, order: np.ndarray) -> Iterator[Span]:
        size = self._block_rows
        whole_block = self._loop.place_order(np.arange(size, dtype="int32"))
        parts = (order[start : start + size] for start in range(0, len(order), size))
        # The last block is filled up with repeats that no step reads, so that it needs no program.
        for arrays, rows in prefetched((self.take(np.resize(p, size)), len(p)) for p in parts):
            held = sum(array.nbytes for array in arrays)
            yield from self._cut(
                Span(self._loop.place(arrays), whole_block, held_bytes=held), 0, rows
            )

    def _cut(self, data: Span, start: int, stop: int) -> list[Span]:
        steps, short = divmod(stop - start, self.batch_size)
        spans = [data._replace(batch_size=self.batch_size, start=start, steps=steps)] * (steps > 0)
        spans += [data._replace(batch_size=short, start=stop - short)] * (short > 0)
        for span in spans:
            self._loop.prepare(span.arrays, span.order, span.batch_size)
        self._loop.wait_until_compiled()
        return spans

    def _streamed(self, offset: int) -> Iterator[Span]:
        batches = enumerate(self._dataset.batches())
        if sum(1 for _ in itertools.islice(batches, offset)) < offset:
            raise StreamTooShort
        for number, table in batches:
            # Copies, since a stream may fill the same buffer again while this batch is in use.
            arrays = [np.array(array) for array in self._checked(number, table)]
            yield Span(arrays, held_bytes=sum(array.nbytes for array in arrays))

    def _checked(self, number: int, table: Any) -> list[np.ndarray]:
        try:
            return checked_batch(self.inputs, table)
        except DataError as error:
            raise DataError(f"in batch {number} of the stream, {error}") from None

    def on_host(self) -> Iterator[Sequence[np.ndarray]]:
        """Each batch in order, as NumPy arrays."""
        if self._dataset.is_stream:
            yield from (span.arrays for span in self.spans())
            return
        for start in range(0, self.rows, self.batch_size):
            stop, pairs = (
                min(start + self.batch_size, self.rows),
                zip(self.inputs, self._arrays, strict=True),
            )
            if self._block_rows:
                yield self.take(np.arange(start, stop))
            else:
                yield [array[start:stop] if wanted.batched else array for wanted, array in pairs]

    def first_batch(self, span: Span) -> Sequence[np.ndarray]:
        if span.order is None:
            return span.arrays
        return self._loop.batch_at(span.arrays, span.order, span.batch_size, span.start)

    def make_ready(self, span: Span) -> None:
        """Compile for a streamed batch, if its shape is new."""
        if span.order is None:
            self._function.prepare(span.arrays)

    def run(self, span: Span, total: np.ndarray) -> np.ndarray:
        """`total` plus the function's output on each batch of a span, added one by one."""
        if span.order is None:
            return total + self._function.on_checked(span.arrays)[0]
        return self._loop.run(
            span.arrays, span.order, span.batch_size, span.start, span.steps, total
        )

    def total(self) -> np.ndarray:
        """The function's output, summed over one pass in order."""
        if self.steps_per_pass == 1:
            return self._function.on_checked(next(self.on_host()))[0]
        total = self._loop.zero()
        for span in self.spans():
            rest: Span | None = span
            while rest:
                now, rest = self.pace.split(rest)
                with self.pace.timing(now):
                    total = self.run(now, total)
        return total
