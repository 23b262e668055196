"""Training that steers its own rate, and goes back when it gets worse."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from treeopt.errors import DivergenceError
from treeopt.fields import NON_NEGATIVE, Count, Factors, Kind
from treeopt.train.callbacks import Watcher, model_state
from treeopt.train.run import Run

MOST_FAILURES = 30


_MARGIN = Kind("None or a number of at least 0", lambda x: x is None or NON_NEGATIVE.accepts(x))


class Rollback(Watcher):
    """Raises the rates while the score improves, and restores and lowers them when it does not.

    After `plus_steps` new bests it multiplies the rates by `lr_plus` and takes a snapshot, keeping
    the newest `history_limit`. After `minus_steps` other epochs, or at once on NaN or infinity, it
    restores the oldest snapshot and multiplies the rates by `lr_minus`.
    """

    handles_divergence: ClassVar[bool] = True
    lr_plus: Factors = 1.04
    lr_minus: Factors = 0.65
    plus_steps: Count = 1
    minus_steps: Count = 3
    history_limit: Count = 2
    blow_up_margin: Annotated[Any, _MARGIN] = 0.05

    def on_start(self, run: Run) -> None:
        for factors in (self.lr_plus, self.lr_minus):
            run.network.rated_parameters(factors)
        if not run.state:
            loss = self.loss(run, run.score_now(self.watched(run)))
            first = {"loss": loss, "epoch": run.epoch, "values": model_state(run.network)}
            run.state.update(best=loss, good=0, bad=0, failures=0, snapshots=[first])
            run.state.update(ceilings=self._ceilings(run), blown_up=False)

    def _ceilings(self, run: Run) -> dict[str, float]:
        """For a network that has not trained yet: the cost above which an epoch has blown up.

        That can kill a network's units, and what is left, predicting the mean, may still beat the
        untrained score. It must not become the state to go back to.
        """
        name = self.watched(run).removeprefix("valid_")
        if run.step or self.blow_up_margin is None or name not in run.network.graph.tree.nodes:
            return {}
        start = run.trainer.evaluate(deterministic=False).get(name, math.nan)
        return {name: start + self.blow_up_margin * abs(start)}

    def on_epoch(self, run: Run, scores: Mapping[str, float]) -> None:
        state, loss = run.state, self.loss(run, scores)
        state["failures"] = state["failures"] + 1 if loss == math.inf else 0
        state["blown_up"] |= any(scores[name] > top for name, top in state["ceilings"].items())
        if loss < state["best"] and not state["blown_up"]:
            state.update(best=loss, good=state["good"] + 1)
            if state["good"] >= self.plus_steps:
                latest = {"loss": loss, "epoch": run.epoch, "values": model_state(run.network)}
                state.update(
                    good=0, bad=0, snapshots=[*state["snapshots"], latest][-self.history_limit :]
                )
                run.network.scale_learning_rates(self.lr_plus)
            return
        state["bad"] += 1
        if state["failures"] or state["bad"] >= self.minus_steps:
            self._roll_back(run)

    def _roll_back(self, run: Run) -> None:
        state, oldest = run.state, run.state["snapshots"][0]
        failures = state["failures"]
        giving_up = failures >= MOST_FAILURES
        cause = run.divergence() if giving_up else None
        run.network.set_values(oldest["values"])
        run.network.scale_learning_rates(self.lr_minus)
        state.update(best=oldest["loss"], good=0, bad=0, snapshots=[oldest], blown_up=False)
        run.log("rollback", to_epoch=oldest["epoch"], finite=not failures)
        if giving_up:
            state["failures"] = 0
            raise DivergenceError(
                cause.step if cause else run.step,
                cause.node if cause else None,
                cause.culprit if cause else f"the score {self.watched(run)!r}",
                f"Rollback gave up after {failures} such epochs in a row, so the rate is not the "
                f"cause. The network is back at epoch {oldest['epoch']}.",
            )
