"""Says which value of a hyperparameter is in force at a node, and why."""

import math
from dataclasses import dataclass, replace
from typing import Any

from treeopt.core.lookup import SCALE, Query, Setting
from treeopt.core.tuning import Tuning
from treeopt.errors import HyperparameterError, suggest
from treeopt.schedules import Schedule


@dataclass(frozen=True)
class Explanation:
    """Why a hyperparameter has its value at some node."""

    value: Any
    """The value in force now. For a rate, that includes its schedule and `factor`."""
    source: str | None
    """The node that sets it, or None for a default."""
    key: str
    shadowed: tuple[Setting, ...] = ()
    schedule: Any = None
    factor: float = 1.0
    """For a rate: `learning_rate_scale`, times any adjustment by a callback."""

    def __str__(self) -> str:
        origin = "the default" if self.source is None else f"set on {self.source!r}"
        notes = [f"following {self.schedule!r}"] * (self.schedule is not None)
        notes += [f"scaled by {self.factor:g}"] * (self.factor != 1)
        notes += [f"shadows {s.key}={s.value!r} on {s.source!r}" for s in self.shadowed]
        return "; ".join([f"{self.key} = {self.value!r}, {origin}", *notes])


def explain(tuning: Tuning, name: str, key: str) -> Explanation:
    return explanation(tuning, _query_at(tuning, name, key))


def explanation(tuning: Tuning, query: Query) -> Explanation:
    setting = tuning.lookup.resolve(query)
    shadowed = tuple(tuning.lookup.search(query))[1:]
    if query.keys == (SCALE,):
        scales = [tuning.now(scale.value) for scale in tuning.lookup.search(query)]
        return Explanation(math.prod(scales), setting.source, SCALE)
    scheduled = isinstance(setting.value, Schedule) or (
        query.kind.tunable and callable(setting.value)
    )
    value = tuning.now(setting.value) if scheduled else setting.value
    factor = math.prod(tuning.now(scale.value) for scale in tuning.scales(query))
    factor *= tuning.rate_factors.get(query.parameter or "", 1.0)
    value = value if factor == 1 else value * factor
    schedule = setting.value if scheduled else None
    return Explanation(value, setting.source, setting.key, shadowed, schedule, factor)


def _query_at(tuning: Tuning, name: str, key: str) -> Query:
    """The reading that a question about `key` at a node is most likely to mean."""
    tree, node = tuning.lookup.tree, tuning.lookup.tree[name]
    if key == SCALE:
        return Query(name, name, (key,), default=1.0)
    queries = [query for query in tuning.queries if key in query.keys]
    below = [query for query in queries if tree.is_within(query.start, name)]
    distance = {n.name: steps for steps, n in enumerate(tree.lineage(name))}
    nearest = min(
        below or [query for query in queries if query.reader in distance],
        key=lambda q: (distance.get(q.reader, math.inf), q.start != name, len(q.keys)),
        default=None,
    )
    plain = Query(name, name, (key,))
    if nearest is not None and (nearest.reader in distance or not any(tuning.lookup.search(plain))):
        return replace(nearest, start=name) if nearest.reader in distance else nearest
    if key in node.fields:
        return replace(plain, default=node.fields[key].default)
    if not any(tuning.lookup.search(plain)):
        known = {other for n in tree for other in [*tuning.lookup.keys_of(n), *n.hyperparameters]}
        raise HyperparameterError(f"{node}: nothing sets or uses {key!r}.{suggest(key, known)}")
    return replace(plain, kind=nearest.kind) if nearest else plain
