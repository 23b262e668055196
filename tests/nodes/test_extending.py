"""Layers and optimizers written as in treeano."""

import numpy as np
import pytest
import treeopt.tensor as at

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, chain, changes, classifier, fit, labelled, layers, stepper

DATA = labelled()


class GainNode(treeopt.NodeImpl):
    hyperparameter_names = ("offset",)
    tunable_hyperparameters = ("temperature",)

    def compute_output(self, network, in_vw):
        gain = network.create_vw(
            "gain",
            shape=in_vw.shape[1:],
            is_shared=True,
            tags={"parameter"},
            default_inits=[treeopt.inits.ConstantInit(1)],
        )
        network.create_vw("calls", shape=(), dtype="int32", is_shared=True, tags={"state"})
        output = in_vw.variable * gain.variable / network.find_hyperparameter(["temperature"], 1.0)
        output += network.find_hyperparameter(["offset", "shift"], 0)
        network.create_vw("default", variable=output, shape=in_vw.shape, tags={"output"})

    def new_update_deltas(self, network):
        return treeopt.UpdateDeltas({network.get_vw("calls").variable: 1})


def test_a_layer_with_parameters_state_and_keys():
    tree = classifier(model=layers(GainNode("gain")), shift=0.5)
    network = treeopt.from_json(tree.to_json()).network()
    network.update_hyperparameters("model", temperature=2)
    before, after = network.function(["x"], ["tanh", "gain"])(DATA["x"])
    np.testing.assert_allclose(after, before / 2 + 0.5)
    fit(network, DATA, epochs=3)
    assert network["gain"].get_vw("calls").value == 3
    assert (network["gain"].get_vw("gain").value != 1).all()


class SlopeNode(treeopt.NodeImpl):
    def compute_output(self, network, in_vw):
        return treeopt.grad(in_vw.variable.sum(), network["x"].get_vw().variable)


def test_a_layer_that_takes_a_gradient_trains():
    model = [*layers(features=1, classes=1, num_units=16), SlopeNode("slope")]
    network = treeopt.supervised(model, treeopt.losses.squared_error, learning_rate=0.03).network()
    x = np.linspace(-1, 1, 32)
    assert fit(network, {"x": x, "y": np.cos(2 * x)}, epochs=300)["cost"][-1] < 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fn": lambda x: at.nonzero(x)[0]}, "'mine': the Op Nonzero"),
        ({"fn": lambda x: x[x > 0]}, "'mine': the Op AdvancedSubtensor"),
        ({"fn": lambda x: at.dot(x, np.ones((4, 2)))}, "'mine': the Op Dot"),
        ({"fn": lambda x: x, "shape_fn": lambda shape: (None, 9)}, r"'mine'.*\(None, 9\)"),
        ({"fn": lambda x: x.missing}, "'mine' failed: AttributeError"),
    ],
)
def test_a_faulty_expression_fails_at_build(options, message):
    with pytest.raises(treeopt.TreeoptError, match=message):
        chain(tn.ApplyNode("mine", **options)).network()


class HeavyBallNode(tn.StandardUpdatesNode):
    groups = []  # noqa: RUF012

    def _new_update_deltas(self, network, parameter_vws, grads):
        self.groups.append([vw.name for vw in parameter_vws])
        rate = network.find_hyperparameter(["learning_rate"], 0.1)
        friction = network.find_hyperparameter(["friction"], 0.5)
        steps = network.create_vw("steps", shape=(), is_shared=True).variable
        deltas = treeopt.UpdateDeltas({steps: 1})
        for vw, grad in zip(parameter_vws, grads, strict=True):
            velocity = network.create_vw(f"v({vw.name})", shape=vw.shape, is_shared=True).variable
            deltas[vw.variable] = friction * velocity - rate * grad
            deltas.assign(velocity, deltas[vw.variable])
        return deltas


def test_an_optimizer_is_called_once_for_each_group():
    HeavyBallNode.groups.clear()
    network = classifier(HeavyBallNode, layers(friction=0.1), bias_learning_rate=0.3).network()
    assert HeavyBallNode.groups == [
        ["fc1:weight"],
        ["fc1:bias"],
        ["logits:weight"],
        ["logits:bias"],
    ]
    gradients, moved = treeopt.gradients(network, DATA), changes(network, DATA)
    for name, change in moved.items():
        np.testing.assert_allclose(
            change, -gradients[name] * (0.3 if "bias" in name else 0.1), atol=1e-7
        )
    assert [v for name, v in network.get_values("state").items() if "steps" in name] == [1] * 4


def test_a_group_can_be_split_later_without_compiling(compilations):
    HeavyBallNode.groups.clear()
    changed = classifier(HeavyBallNode).network()
    assert len(HeavyBallNode.groups) == 1
    declared = classifier(HeavyBallNode, layers(learning_rate=0.4)).network()
    steps = stepper(changed), stepper(declared)
    start = changed.get_values()
    steps[0](*DATA.values())
    changed.set_values(start)
    changed.update_hyperparameters("fc1", learning_rate=0.4)
    for step in steps * 3:
        step(*DATA.values())
    assert_same(changed.get_values("parameter"), declared.get_values("parameter"), 1e-6)
    assert len(compilations) == 2


def test_declared_keys_are_inherited_and_frozen_state_stands_still():
    class TimesNode(GainNode):
        factor: treeopt.fields.Number = 1.0

        def compute_output(self, network, in_vw):
            network.create_vw("calls", shape=(), is_shared=True)
            return self.factor * in_vw.variable

    network = classifier(model=layers(TimesNode("times", trainable=False)), factor=3).network()
    before, after = network.function(["x", "y"], ["tanh", "times"], True)(*DATA.values())
    np.testing.assert_allclose(after, 3 * before)
    assert network.get_values()["times:calls"] == 0


def test_one_name_cannot_serve_two_variables():
    class CarelessNode(tn.StandardUpdatesNode):
        def _new_update_deltas(self, network, parameter_vws, grads):
            for vw in parameter_vws:
                network.create_vw(vw.key, shape=(), is_shared=True)

    with pytest.raises(treeopt.TreeError, match="'weight' was created twice"):
        classifier(CarelessNode).network()


def test_a_slice_of_an_unknown_length_is_unknown():
    network = chain(tn.ApplyNode("end", fn=lambda x: x[:, -10:]), shape=(None, None, 4)).network()
    assert network["end"].get_vw().shape == (None, None, 4)
