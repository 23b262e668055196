"""How time and memory grow with depth and rows, what the checks cost, and streaming 4 GB."""

import os
import tempfile
import threading
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import psutil

import treeopt
from benchmarks.compare import in_a_process, peak_megabytes
from benchmarks.with_treeopt import tree_of
from benchmarks.workloads import WORKLOADS, Workload
from treeopt.core.inputs import Input
from treeopt.train.guard import Guard

MEDIUM = WORKLOADS[1]


def timed_fit(workload: Workload, warm: bool) -> str:
    data, started = workload.data(), time.perf_counter()
    network = tree_of(workload).network()
    for _ in range(1 + warm):
        started = time.perf_counter() if warm else started
        treeopt.fit(network, data, batch_size=workload.batch_size, progress=False)
    return f"{time.perf_counter() - started:.2f} s, {peak_megabytes():.0f} MB"


def share_of_checks(workload: Workload, epochs: int = 10) -> str:
    """The time inside the checks of the data and of divergence, measured within one `fit`."""
    network, data, spent = tree_of(workload).network(), workload.data(), [0.0]

    def timed(function):
        def wrapper(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            spent[0] += time.perf_counter() - started
            return result

        return wrapper

    options = {"batch_size": workload.batch_size, "progress": False}
    treeopt.fit(network, data, **options)
    with (
        mock.patch.object(Guard, "keep", timed(Guard.keep)),
        mock.patch.object(Input, "checked", timed(Input.checked)),
    ):
        started = time.perf_counter()
        treeopt.fit(network, data, epochs=epochs, **options)
    return f"{spent[0] / (time.perf_counter() - started):.1%}"


def stream_4_gigabytes() -> str:
    block, samples, done = MEDIUM.data(), [], threading.Event()
    repeats = -(-4 * 2**30 // block["x"].nbytes)

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(psutil.Process().memory_info().rss / 2**20)

    with tempfile.NamedTemporaryFile() as file:
        for _ in range(repeats):
            block["x"].tofile(file)
        file.flush()
        data = {
            "x": np.memmap(file.name, "float32", "r").reshape(-1, 784),
            "y": np.tile(block["y"], repeats),
        }
        block.clear()
        threading.Thread(target=watch).start()
        started = time.perf_counter()
        treeopt.fit(tree_of(MEDIUM).network(), data, epochs=2, progress=False)
        done.set()
    peaks = ", ".join(f"{part.max():.0f}" for part in np.array_split(samples, 5))
    return f"{time.perf_counter() - started:.0f} s for 2 epochs; peak MB in each fifth: {peaks}"


def main() -> None:
    os.environ["TREEOPT_CACHE_DIR"] = ""
    deep = {n: replace(MEDIUM, sizes=(64,) * n + (10,), steps=1) for n in (20, 200)}
    jobs = {f"first step, {n} dense layers": (timed_fit, w, False) for n, w in deep.items()}
    jobs |= {
        f"an epoch of {32 * n:,} rows": (timed_fit, replace(MEDIUM, steps=n), True)
        for n in (1875, 18750)
    }
    jobs |= {
        f"checks in 10 epochs of {w.name}": (share_of_checks, w)
        for w in (*WORKLOADS[:3], WORKLOADS[6])
    }
    for title, job in (jobs | {"4 GB, memory-mapped": (stream_4_gigabytes,)}).items():
        with in_a_process() as worker:
            print(f"{title}: {worker.submit(*job).result()}", flush=True)


if __name__ == "__main__":
    main()
