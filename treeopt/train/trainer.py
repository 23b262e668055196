"""Walks through epochs of data, many steps to a dispatch."""

from collections.abc import Iterator, Sequence
from typing import Any

from treeopt import engine
from treeopt.core.network import Network
from treeopt.errors import DataError
from treeopt.train.data import Batches, StreamTooShort
from treeopt.train.evaluation import open_dataset
from treeopt.train.pacing import Span, interrupt_deferred
from treeopt.train.turns import training_function


class Trainer:
    """Takes training steps, and keeps the network's position and running scores in line."""

    def __init__(
        self,
        network: Network,
        data: Any,
        batch_size: int | None,
        shuffle: bool,
        steps_per_epoch: int | None,
        turns: tuple[str, ...] | None,
        metrics: Sequence[Any],
    ) -> None:
        self._network, self._shuffle, self._steps_per_epoch = network, shuffle, steps_per_epoch
        self.dataset, self.supplied = open_dataset(network, data)
        self.scores, function = network.cached(
            (Trainer, turns, metrics, self.supplied),
            lambda: training_function(network, turns, metrics, self.supplied),
        )
        self.batches = Batches(self.dataset, function, batch_size)
        self.steps_per_epoch = steps_per_epoch or self.batches.steps_per_pass
        self._spans: Iterator[Span] | None = None
        self._unfinished: Span | None = None

    def take_up(self) -> None:
        """Carry on from the network's position if it belongs to such data, or else start a pass."""
        position, batches = self._network.position, self.batches
        data = {
            "rows": batches.rows,
            "batch_size": batches.batch_size,
            "fingerprint": batches.fingerprint(),
        }
        same_data = position._replace(**data) == position
        carries_on = same_data and (position.steps_into_epoch or self._steps_per_epoch)
        if not carries_on:
            passes = position.passes + (position.offset > 0)
            position = position._replace(steps_into_epoch=0, passes=passes, offset=0)
        if not position.steps_into_epoch:
            self._network.history.unfinished = {}
        self._network.position = position._replace(**data)
        self._spans = self._unfinished = None

    def advance(self, limit: int | None = None) -> int:
        """Take some steps, at most `limit`, and return their number: 0 if the epoch is over."""
        network = self._network
        if self._steps_per_epoch:
            left = self._steps_per_epoch - network.position.steps_into_epoch
            limit = min(left, limit or left)
            if left <= 0:
                return 0
        span = self._unfinished or self._next_span()
        if span is None:
            return 0
        now, self._unfinished = self.batches.pace.split(span, limit)
        with interrupt_deferred():
            with self.batches.pace.timing(now):
                totals = self.batches.run(now)
            position = network.position
            network.position = position._replace(
                steps_into_epoch=position.steps_into_epoch + now.steps,
                offset=position.offset + now.steps * now.batch_size,
            )
            totals = totals + self.scores.joined(network.history.unfinished)
            network.history.unfinished = self.scores.split(totals)
        return now.steps

    def _next_span(self) -> Span | None:
        network = self._network
        while True:
            position = network.position
            if self._spans is None:
                seed = int(engine.read(network.graph.key)[0])
                key = (seed, position.passes) if self._shuffle else None
                self._spans = self.batches.spans(key, position.offset)
            try:
                if span := next(self._spans, None):
                    return span
            except StreamTooShort:
                network.position = position._replace(fingerprint=~position.fingerprint)
                self.take_up()
                continue
            if not position.offset:
                raise DataError("the stream gave no more batches: pass one that can start again")
            if not self._steps_per_epoch:
                return None
            network.position = position._replace(passes=position.passes + 1, offset=0)
            self._spans = None

    def epoch_scores(self) -> dict[str, float]:
        """The training scores of the current epoch so far."""
        return self.scores.means(self.scores.joined(self._network.history.unfinished))

    def end_epoch(self) -> None:
        position = self._network.position
        position = position._replace(epochs=position.epochs + 1, steps_into_epoch=0)
        if not self._steps_per_epoch:
            position = position._replace(passes=position.passes + 1, offset=0)
            self._spans = None
        self._network.position, self._network.history.unfinished = position, {}
