"""Rules that precondition with random Hessian-vector products, made on some steps only."""

from collections.abc import Sequence
from typing import Self

from treeopt import engine
from treeopt.engine import Tensor, at
from treeopt.fields import Count, Flag, Natural, Positive, Rate
from treeopt.optim.rule import Rule
from treeopt.optim.step import Objective, Step


class HessianRule(Rule):
    """Keeps the state "curvature", and in "estimates" the number of samples that it holds."""

    hessian_interval: Count = 20
    hessian_warmup: Natural = 10
    block_diagonal: Flag = False

    def probe(self, random: engine.Random, step: Step) -> Tensor:
        """The random vector to multiply by."""
        return random.normal(step.shape)

    def estimate(self, curvature: Tensor, probe: Tensor, product: Tensor) -> Tensor:
        """The curvature with one more sample in it."""
        raise NotImplementedError

    def _is_due(self, step: Step) -> Tensor:
        t = step.count
        return (t <= self.hessian_warmup) | at.eq((t - 1) % self.hessian_interval, 0)

    @classmethod
    def prepare(cls, steps: Sequence[tuple[Self, Step]], objective: Objective) -> None:
        probes = {s.parameter: rule.probe(objective.noise(s.parameter), s) for rule, s in steps}
        joint = [s.parameter for rule, s in steps if not rule.block_diagonal]
        blocks = [joint, *([s.parameter] for rule, s in steps if rule.block_diagonal)]
        products: dict[Tensor, Tensor] = {}
        for block in filter(None, blocks):
            results = objective.hessian_product({p: probes[p] for p in block})
            products.update(zip(block, results, strict=True))

        dues = [rule._is_due(step) for rule, step in steps]
        old = [step.state("curvature") for _, step in steps]
        new = [
            at.switch(
                due, rule.estimate(curvature, probes[s.parameter], products[s.parameter]), curvature
            )
            for (rule, s), due, curvature in zip(steps, dues, old, strict=True)
        ]
        computed = [*dues, *objective.gradients.values()]
        chosen = engine.branch(at.stack(dues).any(), new, old, given=computed)
        for (_, step), due, curvature in zip(steps, dues, chosen, strict=True):
            step.update("curvature", curvature)
            step.update("estimates", step.state("estimates", shape=(), dtype="int64") + due)


class EquilibratedSGD(HessianRule):
    """Divides by the norms of the Hessian's rows (Dauphin, de Vries and Bengio, 2015)."""

    prefix = "esgd"
    learning_rate: Rate = 0.01
    damping_factor: Positive = 0.01

    def estimate(self, curvature: Tensor, probe: Tensor, product: Tensor) -> Tensor:
        return curvature + product**2

    def delta(self, step: Step) -> Tensor:
        row_norms = at.sqrt(step.state("curvature") * (1 / step.state("estimates")))
        return -self.learning_rate * step.grad / (self.damping_factor + row_norms)
