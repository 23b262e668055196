"""The record of training, and how far it has come."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from treeopt.errors import suggest


class Position(NamedTuple):
    """Where `fit` stands. An epoch is a pass over the data, unless `steps_per_epoch` is set."""

    epochs: int = 0
    steps_into_epoch: int = 0
    passes: int = 0
    offset: int = 0
    """The rows of this pass that are done or, in a stream, the batches."""
    rows: int = 0
    batch_size: int = 0
    fingerprint: int = 0
    """A checksum of a sample of the data, to tell whether a pass can be taken up again."""


class History(Mapping[str, list[float]]):
    """Scores by name, with one entry for each epoch; NaN where an epoch lacks that score."""

    def __init__(self) -> None:
        self.epochs: list[int] = []
        """The number of each recorded epoch, counted from 1 over the network's life."""
        self.unfinished: dict[str, list[float]] = {}
        """The running totals of an epoch that was interrupted."""
        self._scores: dict[str, list[float]] = {}

    def append(self, epoch: int, scores: Mapping[str, float]) -> None:
        for key in scores:
            if key not in self._scores:
                self._scores[key] = [float("nan")] * len(self.epochs)
        for key, series in self._scores.items():
            series.append(scores.get(key, float("nan")))
        self.epochs.append(epoch)

    def __getitem__(self, key: str) -> list[float]:
        if key not in self._scores:
            raise KeyError(f"the history has {list(self)}, not {key!r}.{suggest(key, self)}")
        return list(self._scores[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __repr__(self) -> str:
        latest = "".join(f", {key}={series[-1]:.4g}" for key, series in self._scores.items())
        return f"History({len(self.epochs)} epochs{latest})"
