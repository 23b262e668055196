import numpy as np
import optax
import pytest

import treeopt
import treeopt.nodes as tn
from tests.trees import chain, classifier, fit, labelled
from treeopt import schedules

STEPS = np.arange(120)


@pytest.mark.parametrize(
    ("schedule", "reference"),
    [
        (
            schedules.PiecewiseLinear([(10, 1), (20, 3), (60, 0)]),
            lambda t: np.interp(t, [10, 20, 60], [1, 3, 0]),
        ),
        (schedules.StepDecay(2, 0.5, 30), optax.exponential_decay(2, 30, 0.5, staircase=True)),
        (schedules.ExponentialDecay(2, 0.5, 30), optax.exponential_decay(2, 30, 0.5)),
        (schedules.InverseDecay(2, 0.1, 0.75), lambda t: 2 * (1 + 0.1 * t) ** -0.75),
        (schedules.CosineDecay(2, 100, 0.5), optax.cosine_decay_schedule(2, 100, 0.25)),
        (schedules.WarmUp(2, 10), optax.linear_schedule(0, 2, 10)),
        (
            schedules.WarmUp(schedules.CosineDecay(2, 90), 10),
            optax.warmup_cosine_decay_schedule(0, 2, 10, 100),
        ),
        (
            schedules.OneCycle(2, 100),
            lambda t: [optax.cosine_onecycle_schedule(100, 2)(s) for s in t],
        ),
        (schedules.Cyclic(1, 3, 40), lambda t: np.interp(t % 40, [0, 20, 40], [1, 3, 1])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_and_round_trip(schedule, reference):
    np.testing.assert_allclose(schedule(STEPS).eval(), reference(STEPS), atol=1e-6)
    tree = classifier(learning_rate=schedule)
    assert treeopt.from_json(tree.to_json()) == tree


def test_schedules_multiply_down_the_tree_and_run_on_across_calls():
    ramp = schedules.PiecewiseLinear([(0, 0), (100, 100)])
    w = treeopt.shared(0.0)
    step = treeopt.function([], updates=treeopt.optim.SGD(ramp)(-w, [w]))
    for _ in range(4):
        step()
    assert w.get_value() == 0 + 1 + 2 + 3

    bias = tn.AddBiasNode("bias", learning_rate_scale=lambda step: 2**-step)
    cost = tn.SequentialNode(
        "cost", [tn.ReferenceNode("r", reference="bias"), tn.ApplyNode("a", fn=lambda x: -x.mean())]
    )
    tree = tn.SGDNode(
        "sgd", {"subtree": chain(bias, shape=(None, 1)), "cost": cost}, learning_rate=ramp
    )
    network = tree.network()
    for _ in range(2):
        fit(network, {"x": [0, 0]}, batch_size=1)
    assert network.get_values()["bias:bias"] == 1 / 2 + 2 / 4 + 3 / 8
    assert network.explain("bias", "learning_rate").value == 4 / 16


def test_dropout_follows_a_schedule():
    rising = schedules.PiecewiseLinear([(0, 0), (2, 0.8)])
    network = chain(tn.DropoutNode("drop"), dropout_probability=rising).network()
    step = network.function(["x"], ["drop"], include_updates=True)
    dropped = [np.mean(step(np.ones((4000, 5)))[0] == 0) for _ in range(4)]
    np.testing.assert_allclose(dropped, [0, 0.4, 0.8, 0.8], atol=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: classifier(tn.NAGNode, momentum=schedules.Cyclic(0.5, 1, 9)),
            "'momentum'.*reaches 1",
        ),
        (
            lambda: classifier(num_units=schedules.Cyclic(1, 2, 9), model=chain(tn.DenseNode("d"))),
            "whole number",
        ),
        (lambda: schedules.PiecewiseLinear([(5, 1), (2, 0)]), "rising order"),
        (
            lambda: classifier(learning_rate=lambda step: 1 if step < 5 else 2),
            "'optimizer'.*switch",
        ),
        (lambda: classifier(learning_rate=lambda step: 0 if step // 100 else 0.1), "switch"),
        (lambda: classifier(learning_rate=lambda step: step - 1), "at least 0"),
        (lambda: classifier(learning_rate=schedules.CosineDecay), "must be a number"),
    ],
)
def test_senseless_schedules(make, message):
    with pytest.raises(treeopt.TreeError, match=message):
        fit(make().network(), labelled())
