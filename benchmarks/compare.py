"""`make bench`: each framework trains each workload in its own process, in alternating rounds."""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr
from typing import Any

from tabulate import tabulate

from benchmarks.workloads import WORKLOADS, Workload

CONTESTANTS = ("treeopt", "torch-eager", "torch-compiled", "jax-optax", "jax-scan")
NOT_PEERS = ("treeopt", "jax-scan")
EPOCHS_PER_ROUND = 3
# ESGD's probes are random, and each framework draws its own.
LOSS_TOLERANCE = {"adam": 0.02, "sgd": 0.02, "esgd": 0.05}

_worker: dict[str, Any] = {}


def start(name: str, workload: Workload) -> float:
    """In a worker: build the model and train one epoch in order, which also compiles."""
    framework, _, variant = name.partition("-")
    module = importlib.import_module(f"benchmarks.with_{framework}")
    _worker.update(
        contestant=module.Contestant(workload, workload.weights(), variant), data=workload.data()
    )
    return train(1, shuffle=False)[0]


def train(epochs: int, shuffle: bool) -> tuple[float, float]:
    """In a worker: the last epoch's mean loss, and the seconds for all."""
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        started = time.perf_counter()
        loss = _worker["contestant"].train(_worker["data"], epochs, shuffle)
        return loss, time.perf_counter() - started


def race(workload: Workload, names: list[str], rounds: int) -> dict[str, float]:
    """Each contestant's median milliseconds a step."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        losses = {
            name: worker.submit(start, name, workload).result() for name, worker in workers.items()
        }
        if max(losses.values()) > min(losses.values()) * (1 + LOSS_TOLERANCE[workload.optimizer]):
            sys.exit(f"{workload.name}: the losses differ, so the work does too: {losses}")
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(rounds):
            for name, worker in workers.items():
                seconds[name].append(worker.submit(train, EPOCHS_PER_ROUND, True).result()[1])
    steps = EPOCHS_PER_ROUND * workload.steps
    return {name: 1000 * statistics.median(times) / steps for name, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=[w.name for w in WORKLOADS])
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # Some machines pin OpenBLAS to an old processor.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)

    rows = []
    for workload in WORKLOADS:
        if options.workloads and workload.name not in options.workloads:
            continue
        times = race(workload, options.contestants, options.rounds)
        row: dict[str, Any] = {"workload": workload.name, **times}
        peers = [time for name, time in times.items() if name not in NOT_PEERS]
        if peers and "treeopt" in times:
            row["speed-up"] = min(peers) / times["treeopt"]
        rows.append(row)
    print("Milliseconds a step; the speed-up is over the fastest peer, which jax-scan is not.\n")
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".3g"))
    if "speed-up" in rows[0]:
        print(f"\nGeometric mean: {statistics.geometric_mean(row['speed-up'] for row in rows):.2f}")


if __name__ == "__main__":
    main()
