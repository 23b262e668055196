"""Sharpness-aware minimization (Foret et al., 2021)."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from treeopt import engine
from treeopt.engine import Tensor, at
from treeopt.fields import Kind, Magnitude, Spec
from treeopt.optim.rule import Rule, objective_of
from treeopt.optim.step import Objective


def global_norm(tensors: Iterable[Tensor]) -> Tensor:
    return at.sqrt(at.add(0, *((tensor**2).sum() for tensor in tensors)))


def uphill_gradients(objective: Objective, radii: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """The gradients of these parameters after a step of that length up their gradient."""
    gradients = {parameter: objective.gradients[parameter] for parameter in radii}
    norm = global_norm(gradients.values()) + 1e-12
    uphill = {p: at.cast(p + gradients[p] * (radii[p] / norm), p.dtype) for p in radii}
    return dict(zip(gradients, engine.Substitution(uphill)(list(gradients.values())), strict=True))


class SAM(Spec):
    """Gives `rule` the gradient from a distance `rho` uphill, on the same batch and noise."""

    rule: Annotated[Rule, Kind("a rule, such as SGD()", lambda rule: isinstance(rule, Rule))]
    rho: Magnitude = 0.05

    def __call__(
        self, cost: Tensor, params: Iterable[Tensor], seed: int = 0
    ) -> list[tuple[Tensor, Tensor]]:
        """The (shared variable, new value) pairs of one update, for `treeopt.function`."""
        objective = objective_of("SAM", cost, params)
        radii = dict.fromkeys(objective.gradients, self.rho)
        return self.rule.updates(objective, uphill_gradients(objective, radii), seed)
