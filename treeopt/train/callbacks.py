"""The protocol through which anything acts during `fit`."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np

from treeopt.core.network import Network
from treeopt.errors import HyperparameterError, suggest
from treeopt.fields import Count, Factors, Kind, Magnitude, Spec, one_of

if TYPE_CHECKING:
    from treeopt.train.run import Run


Mode = Annotated[str, one_of("auto", "min", "max")]


class Callback:
    """Subclass this and write any of its hooks. Each gets the `Run`.

    What must survive a resume goes in `run.state`: a dict, for this callback alone, of numbers,
    strings, arrays, lists and dicts.
    """

    every: ClassVar[Any] = None
    """If set, `on_steps` is called whenever the step counter reaches a multiple of it."""
    handles_divergence: ClassVar[bool] = False
    """If true, a step that is not finite ends its epoch with NaN scores, and `fit` goes on."""

    def on_start(self, run: "Run") -> None:
        """Before the first step. `run.state` is empty, unless the run is being resumed."""

    def on_steps(self, run: "Run") -> None:
        """After each `every` steps."""

    def on_epoch(self, run: "Run", scores: Mapping[str, float]) -> None:
        """After an epoch has been validated and recorded."""

    def on_end(self, run: "Run") -> None:
        """After the last epoch, unless an error or Ctrl-C ended the run."""


def model_state(network: Network) -> dict[str, np.ndarray]:
    """Parameters, optimizer state and statistics, but not the rates, the clock or the noise."""
    return {vw.name: vw.value for vw in network.graph.shared_variables()}


def as_loss(name: str, score: float, mode: str = "auto") -> float:
    """A score on a scale where lower is better, and anything not finite is the worst."""
    is_gain = mode == "max" or (mode == "auto" and name.endswith("accuracy"))
    return (-score if is_gain else score) if math.isfinite(score) else math.inf


def watched_name(monitor: str | None, names: list[str], owner: str) -> str:
    """The score to watch: by default the first cost, on the validation data if there is any."""
    if monitor in (None, "valid_cost") and monitor not in names:
        validated = [name for name in names if name.startswith("valid_")]
        return "cost" if "cost" in names and not validated else (validated or names)[0]
    if monitor is None or monitor not in names:
        raise HyperparameterError(
            f"{owner} watches {monitor!r}, but the scores are {names}.{suggest(monitor, names)}"
        )
    return monitor


class Watcher(Spec, Callback):
    """The base of callbacks that act on one score after each epoch."""

    monitor: Annotated[str, Kind("a score's name", lambda name: isinstance(name, str))] = (
        "valid_cost"
    )

    mode: Mode = "auto"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        listed = cls.__signature__.parameters.values()
        cls.__signature__ = cls.__signature__.replace(
            parameters=sorted(listed, key=lambda p: p.name == "mode")
        )

    def watched(self, run: "Run") -> str:
        return watched_name(self.monitor, run.score_names, type(self).__name__)

    def loss(self, run: "Run", scores: Mapping[str, float]) -> float:
        name = self.watched(run)
        return as_loss(name, scores.get(name, math.nan), self.mode)


class _Patient(Watcher):
    patience: Count = 10
    min_delta: Magnitude = 0.0

    def on_start(self, run: "Run") -> None:
        self.watched(run)
        run.state.setdefault("best", math.inf)
        run.state.setdefault("waited", 0)

    def improves(self, run: "Run", scores: Mapping[str, float]) -> bool:
        """Keeps count of the epochs since the last gain of more than `min_delta`."""
        state, loss = run.state, self.loss(run, scores)
        improved = loss < state["best"] - self.min_delta
        state.update({"best": loss, "waited": 0} if improved else {"waited": state["waited"] + 1})
        return bool(improved)


class EarlyStopping(_Patient):
    """Stops after `patience` epochs without a gain. Fired or not, it restores the best."""

    def on_start(self, run: "Run") -> None:
        super().on_start(run)
        if run.state["waited"] >= self.patience and not run.is_stopping:
            run.state["waited"] = 0

    def on_epoch(self, run: "Run", scores: Mapping[str, float]) -> None:
        self.improves(run, scores)
        if (loss := self.loss(run, scores)) < run.state.get("lowest", math.inf):
            run.state.update(lowest=loss, epoch=run.epoch, values=model_state(run.network))
        if run.state["waited"] >= self.patience:
            run.log("early_stop", best_epoch=run.state.get("epoch"))
            run.stop()

    def on_end(self, run: "Run") -> None:
        run.network.set_values(run.state.get("values", {}))


class ReduceOnPlateau(_Patient):
    """Multiplies the rates by `factor` after each `patience` epochs without a gain."""

    patience: Count = 5
    factor: Factors = 0.5

    def on_start(self, run: "Run") -> None:
        super().on_start(run)
        run.network.rated_parameters(self.factor)

    def on_epoch(self, run: "Run", scores: Mapping[str, float]) -> None:
        if not self.improves(run, scores) and run.state["waited"] >= self.patience:
            run.state["waited"] = 0
            run.network.scale_learning_rates(self.factor)
            run.log("plateau")
