"""Costs and metrics as one vector of totals, which can be summed over batches."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from treeopt import engine
from treeopt.core.costs import Comparison, Cost, Term
from treeopt.core.network import Network
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.train.metrics import measure, metric_name


def as_metrics(metrics: Any) -> tuple[Any, ...]:
    metrics = (metrics,) if isinstance(metrics, str) or callable(metrics) else tuple(metrics or ())
    for metric in metrics:
        metric_name(metric[1] if isinstance(metric, tuple) else metric)
    return metrics


def _costs(network: Network) -> dict[str, Cost]:
    """What the cost nodes report, and each optimizer's cost that is not simply one of those."""
    graph = network.graph
    costs = {node.name: graph.costs[node.name] for node in graph.tree if node.name in graph.costs}
    reported = {engine.undeclared(cost.total) for cost in costs.values()}
    for node in graph.tree:
        child = node.child("cost") if node.role == "optimizer" else None
        if child and engine.undeclared(total := network.resolve(child.name)) not in reported:
            costs[child.name] = Cost(total, (Term(total),))
    return dict(sorted(costs.items(), key=lambda item: item[1].is_auxiliary))


def costs_of(network: Network, optimizers: Iterable[str]) -> list[str]:
    """The names of the costs that these optimizers minimize, and of those that are part of them."""
    tree = network.graph.tree
    nodes = filter(None, (tree.cost_of(tree[name]) for name in optimizers))
    inside = engine.applications(network.resolve(node.name) for node in nodes)
    computed = {engine.undeclared(output) for node in inside for output in node.outputs}
    return [
        name for name, cost in _costs(network).items() if engine.undeclared(cost.total) in computed
    ]


class Scores:
    """The costs that the supplied inputs allow, and the metrics."""

    def __init__(
        self,
        network: Network,
        metrics: Sequence[Any],
        supplied: Collection[str],
        only: Collection[str] | None = None,
    ) -> None:
        self._network = network
        costs = {name: c for name, c in _costs(network).items() if only is None or name in only}
        missing = {i.variable for i in network.graph.inputs.values() if i.name not in supplied}
        possible = {n: c for n, c in costs.items() if missing.isdisjoint(engine.leaves([c.total]))}
        # With no main cost possible, keep all, so that the error names the input that is missing.
        kept = costs if all(cost.is_auxiliary for cost in possible.values()) else possible
        self._terms = {name: cost.terms for name, cost in kept.items()}
        self._cost_behind = {name: name for name in self._terms}
        for metric in metrics:
            self._add_metric(metric)
        self.respect_masks = not any(callable(m[1] if isinstance(m, tuple) else m) for m in metrics)
        self.names = list(self._terms)

    def _add_metric(self, metric: Any) -> None:
        costs = self._network.graph.costs
        compared: dict[str, Comparison] = {
            n: c.comparison for n, c in costs.items() if c.comparison
        }
        if isinstance(metric, tuple):
            cost, metric = metric
            name = f"{cost}_{metric_name(metric)}"
        else:
            in_use = [n for n in compared if n in self._terms and not costs[n].is_auxiliary]
            cost, name = in_use[0] if len(in_use) == 1 else "cost", metric_name(metric)
        if cost not in compared:
            raise TreeError(
                f"the metric {name!r} needs the prediction and target of a TotalCostNode. Name one "
                f"of {list(compared)} in a pair: (cost, metric)."
            )
        if name in self._terms:
            raise TreeError(
                f"two scores are named {name!r}: give each metric function its own name"
            )
        with engine.default_float(self._network.dtype):
            self._terms[name] = (measure(metric, compared[cost]),)
        self._cost_behind[name] = cost

    def totals(self, costs: Collection[str] | None = None) -> Tensor:
        """Each term's weighted mean and its weight; zeros for scores that are not of `costs`."""
        entries = []
        for name, terms in self._terms.items():
            for mean, weight, _ in terms:
                if costs is None or self._cost_behind[name] in costs:
                    weight = self._network.graph.rows_behind(mean) if weight is None else weight
                    weight = at.cast(weight, "float64")
                    entries += [at.cast(mean, "float64") * weight, weight]
                else:
                    entries += [at.constant(0, dtype="float64")] * 2
        return engine.Declare((len(entries),))(at.stack(entries) if entries else at.zeros(0))

    def costs_are_finite(self, totals: np.ndarray) -> bool:
        count = sum(2 * len(terms) for n, terms in self._terms.items() if self._cost_behind[n] == n)
        return bool(np.isfinite(totals[:count]).all())

    def split(self, totals: np.ndarray) -> dict[str, list[float]]:
        """A vector of totals, by score."""
        values = iter(totals.tolist())
        return {n: [next(values) for _ in range(2 * len(ts))] for n, ts in self._terms.items()}

    def joined(self, totals: Mapping[str, list[float]]) -> np.ndarray:
        """The inverse of `split`, with zeros for what is absent."""
        parts = (totals.get(name, [0.0] * 2 * len(terms)) for name, terms in self._terms.items())
        return np.array([value for part in parts for value in part], "float64")

    def means(self, totals: np.ndarray) -> dict[str, float]:
        """Each score pooled over its batches; one that saw nothing valid is NaN."""
        means = {}
        for name, values in self.split(totals).items():
            pooled = [t / w for t, w in zip(values[::2], values[1::2], strict=True) if w]
            means[name] = sum(pooled) if pooled else float("nan")
        return means
