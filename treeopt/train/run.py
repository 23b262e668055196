"""One call of `fit`: epochs, validation, callbacks and checkpoints."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from treeopt import engine
from treeopt.core.history import History
from treeopt.core.network import Network
from treeopt.errors import DivergenceError
from treeopt.train.callbacks import Callback
from treeopt.train.evaluation import Evaluation
from treeopt.train.pacing import interrupt_deferred
from treeopt.train.progress import Progress
from treeopt.train.trainer import Diverged, Trainer


class Run:
    """What a callback gets."""

    def __init__(
        self,
        network: Network,
        trainer: Trainer,
        validation: Evaluation | None,
        callbacks: Sequence[Callback],
        save: Callable[[], None] | None,
        save_every: int | None,
    ) -> None:
        self.network, self.trainer, self.validation = network, trainer, validation
        self.history = History()
        """This call's history so far."""
        self.state: dict[str, Any] = {}
        """The state of the callback that is being called."""
        self.score_names = list(trainer.scores.names)
        self.score_names += [
            f"valid_{name}" for name in (validation.scores.names if validation else ())
        ]
        self._callbacks, self._save, self._save_every = callbacks, save, save_every
        self._stopping = False
        self._diverged: Diverged | None = None

    @property
    def epoch(self) -> int:
        """The number of epochs that the network has finished."""
        return self.network.position.epochs

    @property
    def step(self) -> int:
        """The number of steps that the network has taken."""
        return int(engine.read(self.network.graph.step))

    def stop(self) -> None:
        """End the run before its next step."""
        self._stopping = True

    def log(self, kind: str, **details: Any) -> None:
        """Add an event to the history."""
        for history in (self.history, self.network.history):
            history.events.append({"kind": kind, "epoch": self.epoch, "step": self.step, **details})

    def score_now(self, name: str) -> dict[str, float]:
        """Scores of the network as it is, among them `name` if its data can be read again."""
        return self._validate() if name.startswith("valid_") else self.trainer.evaluate()

    def divergence(self) -> DivergenceError | None:
        """The cause, if this epoch ended on a step that was not finite."""
        return self._diverged.explained() if self._diverged else None

    def train(self, last_epoch: int, progress: Progress) -> None:
        self._call("on_start")
        if self.epoch < last_epoch and not self._stopping:
            self.trainer.take_up()
            progress.advance(self.network.position.steps_into_epoch)
        while self.epoch < last_epoch and not self._stopping:
            self._train_epoch(progress)
        self._call("on_end")
        # A run that reached its last epoch may be extended, so its file keeps the last state.
        if self._stopping and self._save and self.history.epochs:
            self._save()

    def _train_epoch(self, progress: Progress) -> None:
        self._diverged = None
        try:
            self._take_steps(progress)
        except Diverged as diverged:
            self._diverged = diverged
        if self._diverged and not any(callback.handles_divergence for callback in self._callbacks):
            raise self._diverged.explained()
        if self._stopping:
            return
        if self._diverged:
            scores = dict.fromkeys(self.score_names, math.nan)
        else:
            scores = self.trainer.epoch_scores() | self._validate()
        with interrupt_deferred():
            self.trainer.end_epoch(bool(self._diverged))
            rates = self.network.learning_rates()
            for history in (self.history, self.network.history):
                history.append(self.epoch, scores, rates)
            progress.show(self.epoch, scores)
            self._call("on_epoch", scores)
        if self._save:
            self._save()

    def _take_steps(self, progress: Progress) -> None:
        intervals = [n for n in (self._save_every, *(c.every for c in self._callbacks)) if n]
        while not self._stopping:
            limit = min((n - self.step % n for n in intervals), default=None)
            if not (taken := self.trainer.advance(limit)):
                return
            progress.advance(taken)
            if taken == limit:
                self.trainer.verify()
                self._call("on_steps", only=lambda c: bool(c.every) and self.step % c.every == 0)
                if self._save and self._save_every and self.step % self._save_every == 0:
                    self._save()

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        seed = int(engine.read(self.network.graph.key)[0])
        return {f"valid_{name}": value for name, value in self.validation(seed).items()}

    def _call(
        self, hook: str, *arguments: Any, only: Callable[[Callback], bool] | None = None
    ) -> None:
        states, seen = self.network.history.run_state.setdefault("callbacks", {}), Counter[str]()
        for callback in self._callbacks:
            kind = type(callback).__name__
            seen[kind] += 1
            if only is None or only(callback):
                self.state = states.setdefault(f"{kind} {seen[kind]}", {})
                getattr(callback, hook)(self, *arguments)
                self.trainer.expect_changes()
