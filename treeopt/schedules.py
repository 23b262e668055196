"""Hyperparameters that follow the step counter, which is 0 during the first update.

Any function of the step, written with `treeopt.tensor`, serves as a schedule too.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from treeopt.engine import Tensor, at, default_float, leaves
from treeopt.errors import HyperparameterError
from treeopt.fields import NUMBER, Count, Finite, Kind, Magnitude, Spec, is_number


def _are_points(points: Any) -> bool:
    if not isinstance(points, tuple) or not points:
        return False
    pairs = all(isinstance(p, tuple) and len(p) == 2 and all(map(is_number, p)) for p in points)
    return pairs and all(a[0] < b[0] for a, b in pairwise(points))


_Points = Annotated[Any, Kind("a list of (step, value) pairs in rising order of step", _are_points)]
_SAMPLE_STEPS = (0, 1, 2, 10, 1000, 10**6)
_Factor = Annotated[float, Kind("above 0 and at most 1", lambda x: is_number(x) and 0 < x <= 1)]
_Share = Annotated[float, Kind("between 0 and 1", lambda x: is_number(x) and 0 < x < 1)]


class Schedule(Spec):
    """A function of the step, computed inside the graph. A subclass writes `value`."""

    def value(self, step: Tensor) -> Tensor:
        """The value at `step`, a symbolic float64."""
        raise NotImplementedError

    @property
    def extremes(self) -> Sequence[float]:
        """Values that it reaches and that bound it, to be checked against a key's range."""
        return ()

    def __call__(self, step: Any) -> Tensor:
        """The value at a step, or at an array of steps; `.eval()` turns it into numbers."""
        return self.value(at.cast(at.as_tensor(step), "float64"))


def value_at(schedule: Callable[[Any], Any], step: Tensor) -> Tensor:
    """Any schedule's value at a symbolic step, as a scalar."""
    advice = "It gets a symbolic integer: use `treeopt.tensor`, and its `switch` in place of `if`."
    try:
        with default_float("float64"):
            value = at.as_tensor(schedule(step))
        # `if` and `==` cannot see a symbolic value, so they would take one side for ever.
        is_blind = not leaves([value]) and any(
            not np.allclose(at.as_tensor(schedule(n)).eval(), value.eval(), atol=0)
            for n in _SAMPLE_STEPS
        )
    except (TypeError, ValueError, NotImplementedError) as error:
        raise HyperparameterError(f"the schedule {schedule!r} failed: {error} {advice}") from error
    if value.ndim or is_blind:
        raise HyperparameterError(
            f"the schedule {schedule!r} must give a scalar of the step. {advice}"
        )
    return value


def _progress(step: Tensor, start: float, end: float) -> Tensor:
    return at.clip((step - start) / (end - start), 0, 1)


def _eased(first: float, last: float, progress: Tensor) -> Tensor:
    return last + (first - last) * (1 + at.cos(math.pi * progress)) / 2


class PiecewiseLinear(Schedule):
    """Straight lines between (step, value) points, and constant outside them."""

    points: _Points

    def value(self, step: Tensor) -> Tensor:
        value = at.fill(step, float(self.points[0][1]))
        for (start, first), (end, last) in pairwise(self.points):
            progress = _progress(step, start, end)
            value = at.switch(step > start, first * (1 - progress) + last * progress, value)
        return value

    @property
    def extremes(self) -> Sequence[float]:
        return [value for _, value in self.points]


class _Decay(Schedule):
    initial: Finite

    @property
    def extremes(self) -> Sequence[float]:
        return [self.initial]


class StepDecay(_Decay):
    """Drops by `factor` after each `every` steps."""

    factor: _Factor
    every: Count

    def value(self, step: Tensor) -> Tensor:
        return self.initial * self.factor ** at.floor(step / self.every)


class ExponentialDecay(_Decay):
    """Falls smoothly, by `factor` over each `every` steps."""

    factor: _Factor
    every: Count = 1

    def value(self, step: Tensor) -> Tensor:
        return self.initial * self.factor ** (step / self.every)


class InverseDecay(_Decay):
    """initial / (1 + rate · step) ^ power."""

    rate: Magnitude
    power: Magnitude = 1.0

    def value(self, step: Tensor) -> Tensor:
        return self.initial / (1 + self.rate * step) ** self.power


class CosineDecay(Schedule):
    """Half a cosine wave from `initial` to `final` over `steps`, and constant after that."""

    initial: Finite
    steps: Count
    final: Finite = 0.0

    def value(self, step: Tensor) -> Tensor:
        return _eased(self.initial, self.final, _progress(step, 0, self.steps))

    @property
    def extremes(self) -> Sequence[float]:
        return self.initial, self.final


class WarmUp(Schedule):
    """Rises in a line over `steps` to `then`: a number, or a schedule that starts from there."""

    then: Annotated[Any, NUMBER]
    steps: Count
    initial: Finite = 0.0

    def value(self, step: Tensor) -> Tensor:
        since = at.cast(at.maximum(step - self.steps, 0), "int64")
        target = self.then(since) if callable(self.then) else self.then
        progress = _progress(step, 0, self.steps)
        return self.initial * (1 - progress) + target * progress

    @property
    def extremes(self) -> Sequence[float]:
        later = getattr(self.then, "extremes", ()) if callable(self.then) else [self.then]
        return self.initial, *later


class OneCycle(Schedule):
    """Cosine up to `peak` and down again over `steps` (Smith and Topin, 2018).

    By default `initial` is peak / 25, and `final` is initial / 10,000.
    """

    peak: Finite
    steps: Count
    rising_share: _Share = 0.3
    initial: Finite = None  # type: ignore[assignment]
    final: Finite = None  # type: ignore[assignment]

    @property
    def extremes(self) -> Sequence[float]:
        initial = self.peak / 25 if self.initial is None else self.initial
        return initial, self.peak, initial / 1e4 if self.final is None else self.final

    def value(self, step: Tensor) -> Tensor:
        (initial, peak, final), turn = self.extremes, self.rising_share * self.steps
        rising = _eased(initial, peak, _progress(step, 0, turn))
        return at.switch(
            step < turn, rising, _eased(peak, final, _progress(step, turn, self.steps))
        )


class Cyclic(Schedule):
    """Triangles from `low` to `high` and back, each `period` steps long (Smith, 2017)."""

    low: Finite
    high: Finite
    period: Count

    def value(self, step: Tensor) -> Tensor:
        return self.high - (self.high - self.low) * abs(2 * (step % self.period) / self.period - 1)

    @property
    def extremes(self) -> Sequence[float]:
        return self.low, self.high
