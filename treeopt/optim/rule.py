"""The short form on which every update rule is written."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from treeopt import engine
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Spec
from treeopt.optim.step import Objective, Step


class Rule(Spec):
    """An update rule: annotated settings and a `delta`. Call it with a cost and parameters."""

    prefix: ClassVar[str]
    """In a tree, each key also has a form that starts with this. It defaults to the name."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not hasattr(cls, "prefix") and "delta" in vars(cls):
            cls.prefix = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def keys_for(cls, field: str) -> tuple[str, ...]:
        """The keys that set a field in a tree, in the order in which they are tried."""
        return f"{cls.prefix}_{field}", field

    def delta(self, step: Step) -> Tensor:
        """The change to one parameter. Here the settings are those of that parameter."""
        raise NotImplementedError

    @classmethod
    def prepare(cls, steps: Sequence[tuple[Any, Step]], objective: Objective) -> None:
        """Work across all parameters before any `delta`; each step comes with its own rule."""

    def __call__(
        self, cost: Tensor, params: Iterable[Tensor], seed: int = 0
    ) -> list[tuple[Tensor, Tensor]]:
        """The (shared variable, new value) pairs of one update, for `treeopt.function`."""
        parameters: list[Tensor] = [params] if engine.is_tensor(params) else list(params)
        _check_parameters(type(self).__name__, cost, parameters)
        gradients = dict(zip(parameters, engine.grad(cost, parameters), strict=True))
        key = engine.create_shared(engine.derive_key(seed), "random_key")
        sources = {p: engine.Random(key, str(i), p.dtype) for i, p in enumerate(parameters)}
        steps = [
            Step(p, gradients[p], partial(_create_state, p), is_weight=p.ndim > 1)
            for p in parameters
        ]
        bound = [(self.for_step(step), step) for step in steps]
        deltas = apply_rule(bound, Objective(cost, gradients, sources.__getitem__))
        updates = [
            (p, at.cast(p + delta, p.dtype)) for p, delta in zip(parameters, deltas, strict=True)
        ]
        updates += [pair for step in steps for pair in step.assignments.items()]
        draws = key in engine.leaves(value for _, value in updates)
        return updates + [(key, engine.next_key(key))] * draws

    def for_step(self, step: Step) -> "Rule":
        """This rule with its tunable settings as scalars, and its schedules at this step."""
        dtype, settings = step.parameter.dtype, {}
        for name, value in self.settings().items():
            if self.fields[name].kind.tunable and value is not None:
                with engine.default_float("float64"):
                    scalar = at.as_tensor(value(step.count - 1) if callable(value) else value)
                settings[name] = at.cast(scalar, dtype)
        return self.bound(settings)


def apply_rule(steps: Sequence[tuple[Rule, Step]], objective: Objective) -> list[Tensor]:
    """The delta for each step. The new state is left in the steps' `assignments`."""
    if steps:
        steps[0][0].prepare(steps, objective)
    deltas = []
    for rule, step in steps:
        with engine.default_float(step.parameter.dtype):
            deltas.append(rule.delta(step))
    return deltas


def _create_state(parameter: Tensor, name: str, value: np.ndarray) -> Tensor:
    return engine.create_shared(value, f"{parameter.name or 'parameter'}/{name}")


def _check_parameters(rule: str, cost: Any, parameters: list[Tensor]) -> None:
    if not engine.is_tensor(cost) or cost.ndim:
        raise TreeError(f"{rule}: the cost must be a symbolic scalar, not {cost!r}")
    for parameter in parameters:
        if not (engine.is_shared(parameter) and engine.is_float(parameter)):
            raise TreeError(f"{rule}: {parameter!r} is not a shared variable of floats")
    if len(set(parameters)) < len(parameters):
        raise TreeError(f"{rule}: a parameter is listed twice")
