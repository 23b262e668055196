"""Each rule from elsewhere: PyTorch or Optax where they have it, and otherwise plain NumPy.

A reference takes the starting parameters, and returns a function from gradients to the next ones.
"""

from collections import defaultdict

import jax
import numpy as np
import optax
import torch

CURVATURE = 1.5  # the test's Hessian is this times the identity
PROBE = 0.8  # and each element of its probes is this


def from_torch(optimizer, decay_matrices=None, **options):
    def reference(start):
        tensors = [torch.tensor(value) for value in start]
        groups = [{"params": [t]} for t in tensors]
        if decay_matrices:
            groups = [
                {"params": [t], "weight_decay": decay_matrices * (t.ndim > 1)} for t in tensors
            ]
        rule = optimizer(groups, **options)

        def step(gradients):
            for tensor, gradient in zip(tensors, gradients, strict=True):
                tensor.grad = torch.tensor(gradient)
            rule.step()
            return [tensor.numpy().copy() for tensor in tensors]

        return step

    return reference


def from_optax(rule):
    def reference(start):
        with jax.enable_x64(True):
            held = {"parameters": list(start), "state": rule.init(list(start))}

        def step(gradients):
            with jax.enable_x64(True):
                updates, held["state"] = rule.update(gradients, held["state"], held["parameters"])
                held["parameters"] = optax.apply_updates(held["parameters"], updates)
            return jax.device_get(held["parameters"])

        return step

    return reference


def from_formula(formula):
    """`formula(s, g, t)` gives a delta; `s` is a dict of state, with the first value under "w0"."""

    def reference(start):
        states = [defaultdict(float, w0=value, w=value) for value in start]

        def step(gradients):
            for state, gradient in zip(states, gradients, strict=True):
                state["t"] += 1
                state["w"] = state["w"] + formula(state, gradient, state["t"])
            return [state["w"] for state in states]

        return step

    return reference


def average(s, key, x, decay):
    s[key] = decay * s[key] + (1 - decay) * x
    return s[key]


def variance(s, g, decay):
    return average(s, "g2", g**2, decay) - average(s, "g", g, decay) ** 2


def spread(s):
    return np.std(s["w0"]) if np.ptp(s["w0"]) else 1


def adam(s, g, t, rate=1e-3, second=None):
    m = average(s, "m", g, 0.9) / (1 - 0.9**t)
    v = (average(s, "v", g**2, 0.999) if second is None else second) / (1 - 0.999**t)
    return -rate * m / (np.sqrt(v) + 1e-8)


def biased_adam(s, g, t):
    return -1e-3 * average(s, "m", g, 0.9) / (np.sqrt(average(s, "v", g**2, 0.999)) + 1e-8)


def graves(s, g, t):
    s["d"] = 0.9 * s["d"] - 1e-4 * g / np.sqrt(variance(s, g, 0.95) + 1e-4)
    return s["d"]


def std_rmsprop(s, g, t):
    return -0.01 * average(s, "m", g, 0.9) / np.sqrt(variance(s, g, 0.95) + 1e-8)


def smorms3(s, g, t):
    r = 1 / (s.get("n", 1) + 1)
    a, b = average(s, "a", g, 1 - r), average(s, "b", g**2, 1 - r)
    x = a**2 / (b + 1e-16)
    s["n"] = 1 + s.get("n", 1) * (1 - x)
    return -g * np.minimum(1e-3, x) / (np.sqrt(b) + 1e-16)


def nadam(s, g, t):
    m, v = average(s, "m", g, 0.975), average(s, "v", g**2, 0.999) / (1 - 0.999**t)
    ahead = 0.975 * m / (1 - 0.975 ** (t + 1)) + 0.025 * g / (1 - 0.975**t)
    return -0.002 * ahead / (np.sqrt(0.999 * v) + 1e-8)


def ada_adam(s, g, t, h=5):
    m, v = average(s, "m", g, 0.9) / (1 - 0.9**t), average(s, "v", g**2, 0.999)
    d, k = v ** (1 / np.clip(2 * 2 ** ((t - 1 - h) / h), 2, 1e4)), np.sqrt(1 - 0.999**t)
    return -1e-3 * k * m / ((d + 1e-8 * k) * (np.sqrt(v).sum() + 1e-8) / (np.sum(d) + 1e-8))


def quickprop(s, g, t):
    e, last = s["g"] - g, s["d"]
    q = last * g / (e + 1e-6 * np.where(e < 0, -1, 1))
    s["g"], s["d"] = (
        g,
        -np.sign(g) * np.minimum(abs(q), 1.75 * abs(last)) - 0.1 * g * (g * last <= 0),
    )
    return s["d"]


def muon(s, g, t):
    if g.ndim < 2:
        return adam(s, g, t, rate=0.02)
    # The iteration applies one odd polynomial to the singular values, five times.
    u, sigma, vt = np.linalg.svd(0.95 * average(s, "m", g, 0.95) + 0.05 * g, full_matrices=False)
    sigma = sigma / (np.linalg.norm(sigma) + 1e-8)
    for _ in range(5):
        sigma = 3.4445 * sigma - 4.7750 * sigma**3 + 2.0315 * sigma**5
    return -0.02 * np.sqrt(max(1, g.shape[1] / g.shape[0])) * (u * sigma) @ vt


def ada_hessian(s, g, t):
    m = average(s, "m", g, 0.9) / (1 - 0.9**t)
    v = average(s, "v", (CURVATURE * PROBE**2) ** 2, 0.999) / (1 - 0.999**t)
    return -0.15 * m / (np.sqrt(v) + 1e-4)


def sophia(s, g, t, gamma=30):
    h = average(s, "h", CURVATURE * PROBE**2, 0.99) if t % 10 == 1 else s["h"]
    return -1e-3 * np.clip(average(s, "m", g, 0.96) / max(gamma * h, 1e-12), -1, 1)


SETTINGS = {"AdaAdam": {"half_life_batches": 5}, "SophiaH": {"gamma": 30}}
REFERENCES = {
    "SGD": from_torch(torch.optim.SGD, lr=0.1),
    "MomentumSGD": from_torch(torch.optim.SGD, lr=0.1, momentum=0.9),
    "NAG": from_torch(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
    "ScaledSGD": from_formula(lambda s, g, t: -0.1 * spread(s) ** 2 * g),
    "ADAGRAD": from_torch(torch.optim.Adagrad),
    "RMSProp": from_optax(optax.rmsprop(0.01)),
    "GravesRMSProp": from_formula(graves),
    "StdRMSPropWithMomentum": from_formula(std_rmsprop),
    "ADADELTA": from_torch(torch.optim.Adadelta, rho=0.95),
    "SMORMS3": from_formula(smorms3),
    "Adam": from_torch(torch.optim.Adam),
    "BiasedAdam": from_formula(biased_adam),
    "StdAdam": from_formula(lambda s, g, t: adam(s, g, t, second=variance(s, g, 0.999))),
    "ScaledAdam": from_formula(lambda s, g, t: spread(s) * adam(s, g, t)),
    "Nadam": from_formula(nadam),
    "AdaAdam": from_formula(ada_adam),
    "AdamW": from_torch(torch.optim.AdamW, decay_matrices=0.01),
    "AdaMax": from_torch(torch.optim.Adamax),
    "Rprop": from_torch(torch.optim.Rprop),
    "Quickprop": from_formula(quickprop),
    "Lion": from_optax(optax.lion(1e-4, weight_decay=0)),
    "Muon": from_formula(muon),
    "EquilibratedSGD": from_formula(lambda s, g, t: -0.01 * g / (0.01 + CURVATURE * PROBE)),
    "AdaHessian": from_formula(ada_hessian),
    "SophiaH": from_formula(sophia),
}
