"""Data as checked runs of batches: from arrays, which live on the device, or from a stream."""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treeopt.core.compiled import NetworkFunction
from treeopt.core.inputs import Input, check_together, common_rows
from treeopt.engine import BatchLoop
from treeopt.errors import DataError, suggest
from treeopt.train.pacing import Pace, Span


def is_table(data: Any) -> bool:
    """Whether `data` gives arrays by name, as a dict, a frame or an .npz file does."""
    return data is None or hasattr(data, "keys")


def supplies(table: Any, wanted: Input) -> bool:
    if table is None:
        return False
    return wanted.name in table.keys() or (wanted.columns is not None and hasattr(table, "columns"))  # noqa: SIM118


def shaped_arrays(inputs: Sequence[Input], table: Any) -> tuple[list[np.ndarray], int | None]:
    """Each input's array, with any number of rows, and that number. No value is read yet."""
    arrays = []
    for wanted in inputs:
        if not supplies(table, wanted):
            keys = [] if table is None else [str(key) for key in table.keys()]  # noqa: SIM118
            others = set(keys).difference(i.name for i in inputs)
            raise wanted.error(
                f"is missing from the data, which has {keys}.{suggest(wanted.name, others)}"
            )
        value = table if wanted.columns and hasattr(table, "columns") else table[wanted.name]
        arrays.append(
            wanted.shaped(value, (None, *wanted.shape[1:]) if wanted.batched else wanted.shape)
        )
    return arrays, common_rows(inputs, arrays)


def checked_batch(inputs: Sequence[Input], table: Any) -> list[np.ndarray]:
    arrays, _ = shaped_arrays(inputs, table)
    return check_together(
        inputs, [i.shaped(a, i.shape) for i, a in zip(inputs, arrays, strict=True)]
    )


class StreamTooShort(Exception):
    """A stream ended before the batch at which an interrupted pass would go on."""


class Dataset:
    """What a user passed as data: a table of arrays, or an iterable of such tables."""

    def __init__(self, data: Any, inputs: Sequence[Input]) -> None:
        self.is_stream = not is_table(data)
        self.is_one_shot = isinstance(data, Iterator)
        self._data, self._names = data, [wanted.name for wanted in inputs]
        self._started: Iterator[Any] | None = None
        self.table = data
        """The arrays or, for a stream, its first batch."""
        if self.is_stream:
            batches = self.batches()
            self.table = next(batches, None)
            if self.table is None:
                raise DataError("the stream of batches is empty")
            self._started = itertools.chain([self.table], batches)

    def batches(self) -> Iterator[Any]:
        """One pass over a stream."""
        started, self._started = self._started, None
        if started is not None:
            return started
        if isinstance(self._data, np.ndarray | str) or not _is_iterable(self._data):
            raise self._wrong_form(self._data)
        return map(self._as_table, self._data)

    def repeatable(self) -> "Dataset":
        if self.is_one_shot:
            raise DataError("the data is needed many times, so it cannot be a generator")
        return self

    def _as_table(self, batch: Any) -> Mapping[str, Any]:
        if batch is not None and is_table(batch):
            return batch
        is_arrays = isinstance(batch, list | tuple) and all(hasattr(x, "shape") for x in batch)
        if not is_arrays or len(batch) != len(self._names):
            raise self._wrong_form(batch, "an iterable that holds ")
        return dict(zip(self._names, batch, strict=True))

    def _wrong_form(self, found: Any, within: str = "") -> DataError:
        return DataError(
            f"data must be a dict of arrays by input name, {self._names}, or an iterable of such "
            f"batches; found {within}one of type {type(found).__name__}"
        )


def _is_iterable(data: Any) -> bool:
    return hasattr(data, "__iter__") or hasattr(data, "__getitem__")


class Batches:
    """A dataset, checked and cut up for one compiled function."""

    def __init__(self, dataset: Dataset, function: NetworkFunction, batch_size: int | None) -> None:
        self._dataset, self._function, self._inputs = dataset, function, function.inputs
        self.loop: BatchLoop = function.loop
        self.pace = Pace()
        self.rows = self.batch_size = 0
        self.steps_per_pass: int | None = None
        if dataset.is_stream:
            self._arrays = self._checked(0, dataset.table)
            return
        self._arrays, rows = shaped_arrays(self._inputs, dataset.table)
        self.rows = rows or 1
        self.batch_size = int(min(batch_size or self.rows, self.rows))
        self.steps_per_pass = -(-self.rows // self.batch_size)
        self._sizes = [size for size in (self.batch_size, self.rows % self.batch_size) if size]
        for wanted in self._inputs:
            if wanted.batched and wanted.shape[0] is not None and self._sizes != [wanted.shape[0]]:
                raise wanted.error(
                    f"takes exactly {wanted.shape[0]} rows, but batch_size gives it {self._sizes}. "
                    "Declare its first axis as None."
                )
        self._arrays = check_together(self._inputs, self._arrays)
        self._placed: list[Any] | None = None

    def fingerprint(self) -> int:
        """A checksum of some rows of the arrays, or of a stream's first batch."""
        checksum = 0
        for wanted, array in zip(self._inputs, self._arrays, strict=True):
            sample = array[:: -(-len(array) // 16)] if array.ndim else array
            with np.errstate(all="ignore"):
                checksum = zlib.crc32(sample.astype(wanted.variable.dtype).tobytes(), checksum)
        return checksum

    def spans(self, shuffle_key: Sequence[int] | None = None, offset: int = 0) -> Iterator[Span]:
        """One pass from `offset`, in the order that the key gives, or in the data's own."""
        if self._dataset.is_stream:
            return self._streamed(offset)
        if self._placed is None:
            self._placed = self.loop.place(self._arrays)
        order = np.arange(self.rows, dtype=np.result_type("int32", np.min_scalar_type(-self.rows)))
        if shuffle_key is not None and self.batch_size < self.rows:
            np.random.default_rng(shuffle_key).shuffle(order)
        return iter(self._cut(self._placed, order, offset, self.rows))

    def _cut(self, arrays: Sequence[Any], order: np.ndarray, start: int, stop: int) -> list[Span]:
        placed = self.loop.place_order(order)
        steps, short = divmod(stop - start, self.batch_size)
        spans = [Span(arrays, placed, self.batch_size, start, steps)] * (steps > 0)
        spans += [Span(arrays, placed, short, stop - short)] * (short > 0)
        for span in spans:
            self.loop.prepare(arrays, placed, span.batch_size)
        self.loop.wait_until_compiled()
        return spans

    def _streamed(self, offset: int) -> Iterator[Span]:
        skipped = 0 if self._dataset.is_one_shot else offset
        batches = enumerate(self._dataset.batches())
        if sum(1 for _ in itertools.islice(batches, skipped)) < skipped:
            raise StreamTooShort
        for number, table in batches:
            yield Span(self._checked(number, table))

    def _checked(self, number: int, table: Any) -> list[np.ndarray]:
        try:
            return checked_batch(self._inputs, table)
        except DataError as error:
            raise DataError(f"in batch {number} of the stream, {error}") from None

    def on_host(self) -> Iterator[Sequence[np.ndarray]]:
        """Each batch in order, as NumPy arrays."""
        if self._dataset.is_stream:
            yield from (span.arrays for span in self._streamed(0))
            return
        for start in range(0, self.rows, self.batch_size):
            pairs = zip(self._inputs, self._arrays, strict=True)
            yield [a[start : start + self.batch_size] if i.batched else a for i, a in pairs]

    def total(self) -> np.ndarray:
        """The function's output, summed over one pass in order."""
        total: Any = 0.0
        for span in self.spans():
            rest: Span | None = span
            while rest:
                now, rest = self.pace.split(rest)
                with self.pace.timing(now):
                    total = np.add(total, self.run(now), dtype="float64")
        return np.asarray(total)

    def run(self, span: Span) -> np.ndarray:
        """Call the function on each batch of a span, and sum its output."""
        return (
            self._function.on_checked(span.arrays)[0]
            if span.order is None
            else self.loop.run(*span)
        )
