"""The function that `fit` repeats: one training step, which also totals the scores."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from treeopt import engine
from treeopt.core.compiled import NetworkFunction
from treeopt.core.network import Network
from treeopt.engine import at
from treeopt.errors import HyperparameterError, TreeError
from treeopt.train.scores import Scores, costs_of


def as_turns(optimizers: Sequence[str] | None) -> tuple[str, ...] | None:
    if optimizers is None:
        return None
    if not optimizers:
        raise HyperparameterError("'optimizers' must name at least one optimizer")
    return (optimizers,) if isinstance(optimizers, str) else tuple(optimizers)


def costs_in(network: Network, turns: Sequence[str] | None) -> tuple[str, ...] | None:
    """The costs to report when only these optimizers run; None for all."""
    return None if turns is None else tuple(costs_of(network, turns))


def training_function(
    network: Network,
    turns: tuple[str, ...] | None,
    metrics: tuple[Any, ...],
    supplied: frozenset[str],
) -> tuple[Scores, NetworkFunction]:
    """With `turns`, a counter picks the one optimizer that each step runs."""
    return network.cached(
        (training_function, turns, metrics, supplied),
        lambda: _compile(network, turns, metrics, supplied),
    )


def _compile(
    network: Network, turns: Sequence[str] | None, metrics: Sequence[Any], supplied: Collection[str]
) -> tuple[Scores, NetworkFunction]:
    graph = network.graph
    names = list(dict.fromkeys(turns or ()))
    steps = [network.update([name], False) for name in names] or [network.update(True, False)]
    if all(set(step.new_values) == {graph.step, graph.key} for step in steps):
        raise TreeError(
            f"{network.root} has nothing to train: it needs an optimizer node with parameters "
            "below it that are not frozen"
        )
    scores = Scores(network, metrics, supplied, costs_in(network, turns))
    totals = [scores.totals(costs_of(network, [name])) for name in names] or [scores.totals()]
    changed = list(dict.fromkeys(variable for step in steps for variable in step.new_values))
    cases = [
        step.specialize([total]) + [step.new_values.get(variable, variable) for variable in changed]
        for step, total in zip(steps, totals, strict=True)
    ]
    checks = engine.InputChecks()
    if turns and len(cases) > 1:
        cases = [checks.hoisted(case) for case in cases]
        turn = graph.turn % len(turns)
        index = at.sum(at.eq(at.arange(len(turns)), turn) * np.array(list(map(names.index, turns))))
        cases = [engine.select(index, cases)]
    [[total, *new_values]] = cases
    updates = dict(zip(changed, new_values, strict=True))
    if len(names) > 1:
        updates[graph.turn] = graph.turn + 1
    return scores, NetworkFunction(
        graph, network.backend, None, [total], updates, scores.respect_masks, checks
    )
