"""Taking up a run from its checkpoint, without ever discarding what is newer."""

import json
from pathlib import Path
from typing import Any

from treeopt import engine
from treeopt.core.history import History, Position
from treeopt.core.network import Network
from treeopt.core.serialization import describe
from treeopt.errors import CheckpointError
from treeopt.train import checkpoint_file
from treeopt.train.checkpoint_file import Checkpoint
from treeopt.train.checkpoints import restore
from treeopt.train.trainer import Trainer


def resume(network: Network, path: Path, trainer: Trainer) -> None:
    """Bring the network up to the file's state, if the file exists and is ahead of it."""
    requested = {name: dict(values) for name, values in network.graph.lookup.changes.items()}
    if path.exists():
        checkpoint = checkpoint_file.read(path)
        reason = _other_network(network, checkpoint) or _take_up(network, checkpoint, path, trainer)
        if reason:
            raise CheckpointError(
                f"{path} cannot be resumed, and was left as it is: {reason}. To start a new run, "
                "pass another path."
            )
    # A script that is run again makes the same changes again. Only other ones are new.
    earlier = network.history.run_state.get("requested", {})
    for name, values in requested.items():
        current = network.graph.lookup.changes.get(name, {})
        new = {
            k: v
            for k, v in values.items()
            if v not in (earlier.get(name, {}).get(k), current.get(k))
        }
        network.update_hyperparameters(name, **new)
    network.history.run_state["requested"] = requested


def _take_up(network: Network, checkpoint: Checkpoint, path: Path, trainer: Trainer) -> str | None:
    try:
        saved_step = int(checkpoint.values["network:step"])
        position = Position(*checkpoint.values["network:position"].tolist())
    except (KeyError, TypeError, ValueError):
        return "it lacks a step or a position"
    saved, step = (
        History.from_data(checkpoint.record["history"]),
        int(engine.read(network.graph.step)),
    )
    older, newer = (saved, network.history) if saved_step < step else (network.history, saved)
    # With no finished epoch to compare, runs are told apart by their data.
    other_data = network.position.fingerprint != position.fingerprint
    if not newer.continues(older) or (min(step, saved_step) and not older.epochs and other_data):
        return f"it is at step {saved_step} of another run than this network, at step {step}"
    if saved_step < step:
        return None
    if reason := trainer.obstacle_to_resuming(position):
        return reason
    if saved_step > step:
        restore(network, checkpoint, path)
    else:
        network.history.run_state = saved.run_state
    return None


def _other_network(network: Network, checkpoint: Checkpoint) -> str | None:
    for key, own in (("seed", network.seed), ("dtype", network.dtype)):
        if checkpoint.record.get(key) != own:
            return f"its {key} is {checkpoint.record.get(key)!r}, not {own!r}"
    ours = json.loads(json.dumps(describe(network.root, leniently=True)))
    try:
        return _difference(checkpoint.record["tree"], ours)
    except (KeyError, TypeError, AttributeError):
        return "its tree is unreadable"


def _difference(saved: Any, ours: Any) -> str | None:
    theirs, own = ({entry["name"]: entry for entry in tree} for tree in (saved, ours))
    if differing := sorted(theirs.keys() ^ own.keys()):
        name = differing[0]
        return f"only {'its' if name in theirs else 'this'} tree has a node {name!r}"
    for name, entry in own.items():
        before, now = (
            e["settings"] | {"(type)": e["type"], "(children)": e["children"]}
            for e in (theirs[name], entry)
        )
        for key in {**before, **now}:
            if before.get(key) != now.get(key):
                old, new = (
                    repr(side[key])[:200] if key in side else "unset" for side in (before, now)
                )
                return f"in its tree, {key} of {name!r} is {old}, but in this one {new}"
    return None
