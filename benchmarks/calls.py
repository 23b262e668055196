"""Times the calls other than `fit`, on the MLPs, beside the peer that does the same."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

import treeopt
from benchmarks import with_jax, with_torch, with_treeopt
from benchmarks.workloads import WORKLOADS, Workload

Call = Callable[[], Any]


def microseconds(calls: list[Call]) -> list[float]:
    """Each call's median over alternating rounds of a tenth of a second."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(6):
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.03)  # the other framework's threads stop spinning
            started, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < 0.1:
                call()
                count += 1
            own.append(elapsed / count * 1e6)
    return [statistics.median(own[1:]) for own in times]


def pairs(workload: Workload, folder: str) -> Iterator[tuple[str, Call, str, Call]]:
    data, weights = workload.data(), workload.weights()
    network = with_treeopt.Contestant(workload, weights, "").network
    optax, pytorch = (
        with_jax.Contestant(workload, weights, "optax"),
        with_torch.Contestant(workload, weights, "eager"),
    )
    one, batch, many = (
        {k: v[:n] for k, v in data.items()} for n in (1, workload.batch_size, 10_000)
    )

    def optax_step() -> np.ndarray:
        optax.state, cost = optax.step(optax.state, batch)
        return np.asarray(cost)

    @torch.inference_mode()
    def torch_predict(rows: dict[str, np.ndarray]) -> np.ndarray:
        return pytorch.model(torch.from_numpy(rows["x"])).numpy()

    def torch_loss(rows: dict[str, np.ndarray]) -> torch.Tensor:
        return pytorch.loss(torch.from_numpy(rows["x"]), torch.from_numpy(rows["y"]).long())

    def torch_hvp() -> Any:
        gradients = torch.autograd.grad(torch_loss(batch), pytorch.parameters, create_graph=True)
        return torch.autograd.grad(
            gradients, pytorch.parameters, [p.detach() for p in pytorch.parameters]
        )

    def torch_save() -> None:
        with open(f"{folder}/torch", "wb") as file:
            torch.save([pytorch.model.state_dict(), pytorch.optimizer.state_dict()], file)
            os.fsync(file.fileno())

    step = network.function(["x", "y"], ["cost"], include_updates=True)
    pytorch.train(batch, 1, shuffle=False)
    yield "step", partial(step, *batch.values()), "Optax", optax_step
    for name, rows in (("predict 1 row", one), ("predict 10,000", many)):
        yield (
            name,
            partial(treeopt.predict, network, rows, "model"),
            "PyTorch",
            partial(torch_predict, rows),
        )
    yield (
        "evaluate 10,000",
        partial(treeopt.evaluate, network, many),
        "PyTorch",
        torch.inference_mode()(partial(torch_loss, many)),
    )
    yield "hvp", partial(treeopt.hvp, network, batch, weights), "PyTorch", torch_hvp
    yield "save", partial(treeopt.save, network, f"{folder}/ours"), "PyTorch", torch_save
    yield (
        "load",
        partial(treeopt.load, f"{folder}/ours"),
        "PyTorch",
        partial(torch.load, f"{folder}/torch"),
    )


def main() -> None:
    rows: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for workload in WORKLOADS[:3]:
            for name, ours, peer, theirs in pairs(workload, folder):
                row = rows.setdefault(name, {"call": name, "peer": peer})
                row[workload.name] = "{:,.0f} / {:,.0f}".format(*microseconds([ours, theirs]))
    print("Microseconds a call, treeopt / peer\n")
    print(tabulate(rows.values(), "keys", "github"))


if __name__ == "__main__":
    main()
