"""Keeps a finite copy of the state to go back to, so that steps need no checks of their own."""

import time

import numpy as np

from treeopt import engine
from treeopt.core.network import Network
from treeopt.train.pacing import Span

_SHARE_OF_TIME = 0.01  # that checking and copying the state may take
_MOST_HELD_BYTES = 1 << 26  # of streamed batches, which are kept to be replayed


class Guard:
    """The last state that was found finite, and the spans that have run since."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._variables = [*network.graph.shared_variables(), *network.graph.own_state]
        self._copies = network.cached(Guard, lambda: [vw.value for vw in self._variables])
        self._unfinished: dict[str, list[float]] = {}
        self.since: list[Span] = []
        self._held_bytes, self._due_at = 0, 0.0

    def first_not_finite(self) -> str | None:
        floats = (vw for vw in self._variables if engine.is_float(vw.variable))
        return next((vw.name for vw in floats if not engine.is_finite(vw.variable)), None)

    def keep(self) -> bool:
        """Make the current state the one to go back to, unless it is not finite."""
        started = time.perf_counter()
        if self.first_not_finite():
            return False
        own = len(self._network.graph.own_state)
        for vw, kept in zip(self._variables[:-own], self._copies, strict=False):
            engine.read(vw.variable, into=kept)
        self.keep_progress()
        self.since, self._held_bytes = [], 0
        now = time.perf_counter()
        self._due_at = now + (now - started) / _SHARE_OF_TIME
        return True

    def keep_progress(self) -> None:
        """Like `keep`, when only the position has changed since."""
        own = len(self._network.graph.own_state)
        for vw, kept in zip(self._variables[-own:], self._copies[-own:], strict=True):
            engine.read(vw.variable, into=kept)
        self._unfinished = dict(self._network.history.unfinished)

    def note(self, span: Span) -> None:
        if span.held_bytes and not (self.since and self.since[-1].arrays is span.arrays):
            self._held_bytes += span.held_bytes
        self.since.append(span)

    @property
    def is_due(self) -> bool:
        return time.perf_counter() > self._due_at or self._held_bytes > _MOST_HELD_BYTES

    def go_back(self) -> None:
        for vw, kept in zip(self._variables, self._copies, strict=True):
            vw.variable.set_value(np.array(kept), borrow=True)
        self._network.history.unfinished = dict(self._unfinished)
        self.since, self._held_bytes = [], 0
