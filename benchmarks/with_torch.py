"""The workloads in PyTorch: eager or compiled, with fused optimizers."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.workloads import ESGD_DAMPING, ESGD_INTERVAL, ESGD_WARMUP, Arrays, Workload


def linear(weights: Arrays, name: str) -> nn.Linear:
    weight = weights[f"{name}:weight"]
    layer = nn.Linear(*weight.shape)
    layer.load_state_dict(
        {"weight": torch.tensor(weight.T), "bias": torch.tensor(weights[f"{name}:bias"])}
    )
    return layer


def dense_layers(weights: Arrays, activation: type) -> list[nn.Module]:
    count = sum(name.startswith("fc") for name in weights) // 2
    pairs = [(linear(weights, f"fc{layer}"), activation()) for layer in range(count)]
    return [module for pair in pairs for module in pair][:-1]


def model_of(workload: Workload, weights: Arrays) -> nn.Module:
    activation = nn.Sigmoid if workload.model == "autoencoder" else nn.ReLU
    return nn.Sequential(*dense_layers(weights, activation))


class Contestant:
    def __init__(self, workload: Workload, weights: Arrays, variant: str) -> None:
        self.workload, self.model = workload, model_of(workload, weights)
        self.parameters = list(self.model.parameters())
        self.fast_loss = torch.compile(self.loss) if variant == "compiled" else self.loss
        if workload.optimizer == "esgd":
            self.steps = self.estimates = 0
            self.curvature = [torch.zeros_like(p) for p in self.parameters]
        else:
            rule = torch.optim.Adam if workload.optimizer == "adam" else torch.optim.SGD
            self.optimizer = rule(self.parameters, lr=workload.learning_rate, fused=True)

    def loss(self, x: torch.Tensor, y: torch.Tensor | None = None) -> torch.Tensor:
        if y is None:
            return F.binary_cross_entropy_with_logits(self.model(x), x, reduction="sum") / len(x)
        return F.cross_entropy(self.model(x), y)

    def step(self, *batch: torch.Tensor) -> torch.Tensor:
        if self.workload.optimizer == "esgd":
            return self.esgd_step(*batch)
        self.optimizer.zero_grad()
        loss = self.fast_loss(*batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def esgd_step(self, x: torch.Tensor) -> torch.Tensor:
        estimating = self.steps < ESGD_WARMUP or self.steps % ESGD_INTERVAL == 0
        self.steps += 1
        # A compiled graph cannot be differentiated twice.
        loss = self.loss(x) if estimating else self.fast_loss(x)
        gradients = torch.autograd.grad(loss, self.parameters, create_graph=estimating)
        if estimating:
            probes = [torch.randn_like(p) for p in self.parameters]
            products = torch.autograd.grad(gradients, self.parameters, probes)
            torch._foreach_addcmul_(self.curvature, products, products)
            self.estimates += 1
            self.divisors = [ESGD_DAMPING + (d / self.estimates).sqrt() for d in self.curvature]
        with torch.no_grad():
            rate = -self.workload.learning_rate
            torch._foreach_addcdiv_(self.parameters, gradients, self.divisors, value=rate)
        return loss.detach()

    def train(self, data: Arrays, epochs: int, shuffle: bool) -> float:
        tensors = [torch.from_numpy(array) for array in data.values()]
        tensors = [t.long() if t.dtype == torch.int32 else t for t in tensors]
        for _ in range(epochs):
            order = (torch.randperm if shuffle else torch.arange)(len(tensors[0]))
            batches = order.split(self.workload.batch_size)
            costs = [self.step(*(t.index_select(0, rows) for t in tensors)) for rows in batches]
            cost = torch.stack(costs).mean().item()
        return cost
