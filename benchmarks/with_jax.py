"""The workloads in JAX with Optax: a jitted, donating step, or a whole epoch in `lax.scan`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.workloads import ESGD_DAMPING, ESGD_INTERVAL, ESGD_WARMUP, Arrays, Workload


def dense_layers(p: Arrays, x: Any, activation: Any) -> Any:
    for layer in range(sum(name.startswith("fc") for name in p) // 2):
        x = (activation(x) if layer else x) @ p[f"fc{layer}:weight"] + p[f"fc{layer}:bias"]
    return x


def forward(workload: Workload, p: Arrays, batch: Arrays) -> Any:
    activation = jax.nn.sigmoid if workload.model == "autoencoder" else jax.nn.relu
    return dense_layers(p, batch["x"], activation)


def loss(workload: Workload, p: Arrays, batch: Arrays) -> Any:
    logits = forward(workload, p, batch)
    if workload.model == "autoencoder":
        return optax.sigmoid_binary_cross_entropy(logits, batch["x"]).sum(1).mean()
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch["y"]).mean()


class Contestant:
    def __init__(self, workload: Workload, weights: Arrays, variant: str) -> None:
        self.workload, self.variant = workload, variant
        self.loss = partial(loss, workload)
        parameters = jax.tree.map(jnp.array, weights)
        if workload.optimizer == "esgd":
            step = self.esgd_step
            self.state = (
                parameters,
                (jax.tree.map(jnp.zeros_like, parameters), jnp.int32(0), jnp.int32(0)),
            )
        else:
            step = self.optax_step
            self.optimizer = getattr(optax, workload.optimizer)(workload.learning_rate)
            self.state = parameters, self.optimizer.init(parameters)
        self.step = jax.jit(step, donate_argnums=0)

        def epoch(state: Any, data: Arrays, batches: Any) -> Any:
            return jax.lax.scan(
                lambda state, rows: step(state, {k: v[rows] for k, v in data.items()}),
                state,
                batches,
            )

        self.epoch = jax.jit(epoch, donate_argnums=0)

    def optax_step(self, state: Any, batch: Arrays) -> Any:
        parameters, optimizer_state = state
        cost, gradients = jax.value_and_grad(self.loss)(parameters, batch)
        updates, optimizer_state = self.optimizer.update(gradients, optimizer_state, parameters)
        return (optax.apply_updates(parameters, updates), optimizer_state), cost

    def esgd_step(self, state: Any, batch: Arrays) -> Any:
        parameters, (curvature, estimates, steps) = state
        cost, gradients = jax.value_and_grad(self.loss)(parameters, batch)

        def estimated() -> Any:
            probes = optax.tree.random_like(jax.random.key(steps), parameters)
            _, products = jax.jvp(lambda p: jax.grad(self.loss)(p, batch), (parameters,), (probes,))
            return jax.tree.map(lambda d, product: d + product**2, curvature, products)

        due = (steps < ESGD_WARMUP) | (steps % ESGD_INTERVAL == 0)
        curvature, estimates = jax.lax.cond(due, estimated, lambda: curvature), estimates + due

        def stepped(p: Any, gradient: Any, d: Any) -> Any:
            return p - self.workload.learning_rate * gradient / (
                ESGD_DAMPING + jnp.sqrt(d / estimates)
            )

        parameters = jax.tree.map(stepped, parameters, gradients, curvature)
        return (parameters, (curvature, estimates, steps + 1)), cost

    def train(self, data: Arrays, epochs: int, shuffle: bool) -> float:
        rng, rows = np.random.default_rng(), len(data["x"])
        data = jax.device_put(data) if self.variant == "scan" else data
        for _ in range(epochs):
            order = rng.permutation(rows) if shuffle else np.arange(rows)
            batches = order.reshape(-1, self.workload.batch_size)
            if self.variant == "scan":
                self.state, costs = self.epoch(self.state, data, batches)
            else:
                costs = []
                for batch in batches:
                    self.state, cost = self.step(
                        self.state, {k: v.take(batch, 0) for k, v in data.items()}
                    )
                    costs.append(cost)
            mean = float(np.mean(jax.device_get(costs)))
        return mean
