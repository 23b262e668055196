import numpy as np
import pytest

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, chain, classifier, labelled, layers, stepper
from treeopt.inits import ConstantInit, NormalWeightInit

X, Y = labelled().values()


def noisy(optimizer=tn.AdamNode):
    return classifier(optimizer, layers(tn.DropoutNode("drop"))).network()


def test_variables_are_named_tagged_and_ordered():
    network = noisy()
    assert list(network.get_values(["parameter"])) == [
        "fc1:weight",
        "fc1:bias",
        "logits:weight",
        "logits:bias",
    ]
    assert [vw.name for vw in network["model"].find_vws_in_subtree(["bias"])] == [
        "fc1:bias",
        "logits:bias",
    ]
    assert network.get_values("state")["optimizer:fc1:bias/t"].dtype == "int64"
    assert network["fc1"].get_vw("default").shape == (None, 6)


@pytest.mark.parametrize("optimizer", [tn.AdamNode, tn.EquilibratedSGDNode])
def test_values_hold_everything_that_a_step_depends_on(optimizer):
    first, second = noisy(optimizer), noisy(optimizer)
    steps = stepper(first), stepper(second)
    first.update_hyperparameters("logits", learning_rate=0.02)
    steps[0](X, Y)
    second.set_values(first.get_values())
    assert steps[0](X, Y) == steps[1](X, Y)
    assert_same(first.get_values(), second.get_values())


def test_values_are_copies_and_are_set_all_or_none():
    network = noisy()
    values = network.get_values()
    values["fc1:bias"] += 1
    for wrong in ({"logits:bias": [1, 2]}, {"logit:bias": 0}, {"network:step": 0.5}):
        with pytest.raises(treeopt.TreeoptError, match=next(iter(wrong))):
            network.set_values({"fc1:bias": values["fc1:bias"]} | wrong)
    assert not network["fc1"].get_vw("bias").value.any()


def test_draws_depend_on_the_seed_and_the_name_alone():
    def draws(*before, seed=0):
        network = chain(*before, tn.DenseNode("fc"), tn.DropoutNode("drop"), num_units=5).network(
            seed
        )
        [kept] = network.function(["x"], ["drop"], deterministic=False)(X)
        return {"weight": network.get_values()["fc:weight"], "kept": kept != 0}

    assert_same(
        draws(), draws(tn.DropoutNode("more", dropout_probability=0), tn.DenseNode("extra"))
    )
    assert not any(
        np.array_equal(a, b) for a, b in zip(draws().values(), draws(seed=1).values(), strict=True)
    )


def test_sampling_is_fresh_and_leaves_training_alone():
    network = noisy()
    before = network.get_values()
    sample = network.function(["x"], ["drop"], deterministic=False)
    assert not np.array_equal(sample(X), sample(X))
    assert_same(network.get_values(), before)


def test_deterministic_follows_updates_unless_it_is_set():
    model = layers(tn.DropoutNode("drop"), tn.DropoutNode("always", deterministic=False))
    network = classifier(model=model).network()
    for options, dropping in [
        ({}, False),
        ({"include_updates": True}, True),
        ({"include_updates": True, "deterministic": True}, False),
    ]:
        drop, always = network.function(["x", "y"], ["drop", "always"], **options)(X, Y)
        assert (drop == 0).any() == dropping
        assert (always == 0).sum() > (drop == 0).sum()


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_users_own_gradient_follows_the_mode(deterministic):
    network = chain(tn.DropoutNode("drop")).network()
    x, drop = (network[name].get_vw().variable for name in ("x", "drop"))
    function = network.function(
        [x], [drop, treeopt.grad(drop.sum(), x)], deterministic=deterministic
    )
    output, gradient = function(X)
    np.testing.assert_allclose(gradient * X, output)
    assert gradient.all() == deterministic


def test_inner_nodes_as_inputs_cut_the_backward_pass():
    network = classifier(model=layers(tn.DropoutNode("drop"))).network()
    before = network.get_values()
    network.function(["drop", "y"], [], include_updates=True)(np.ones((20, 6)), Y)
    assert np.array_equal(network.get_values()["fc1:weight"], before["fc1:weight"])
    assert not np.array_equal(network.get_values()["logits:weight"], before["logits:weight"])


def test_givens_and_extra_updates():
    network, calls = noisy(), treeopt.shared(0)
    function = network.function(
        [], ["logits", ("fc1", "bias")], updates={calls: calls + 1}, givens={"x": X}
    )
    logits, bias = function()
    np.testing.assert_allclose(logits, treeopt.predict(network, {"x": X}, "logits"), atol=1e-6)
    network.function([], [], updates=treeopt.UpdateDeltas({calls: 2}))()
    assert (calls.get_value(), bias.shape) == (3, (6,))


def test_mistakes_with_a_function_are_named():
    network = noisy()
    with pytest.raises(treeopt.TreeError, match=r"need the inputs \['y'\]"):
        network.function(["x"], ["cost"])
    with pytest.raises(treeopt.TreeError, match="Did you mean 'optimizer'"):
        network.function(["x", "y"], [], include_updates=["optimiser"])
    with pytest.raises(treeopt.DataError, match="takes 2 arrays"):
        stepper(network)(X)


def test_inits_apply_nearest_first_and_to_parameters_only():
    model = layers(inits=[NormalWeightInit(0, mean=3)])
    values = classifier(tn.AdamNode, model, inits=[ConstantInit(2)]).network().get_values()
    names = ["fc1:weight", "fc1:bias", "logits:weight", "optimizer:fc1:weight/m"]
    assert [np.unique(values[name]).item() for name in names] == [3, 2, 2, 0]


def test_weights_default_to_glorot_uniform():
    weight = (
        chain(tn.DenseNode("fc", num_units=400), shape=(None, 200))
        .network()
        .get_values()["fc:weight"]
    )
    assert (abs(weight).max(), weight.std()) == pytest.approx((0.1, 0.1 / np.sqrt(3)), rel=0.01)


def test_assignment_is_exact_and_deltas_add():
    w = treeopt.shared(np.float32(1e8))
    deltas = treeopt.UpdateDeltas()
    deltas.assign(w, 1.0)
    assert deltas.new_value(w).eval() == 1
    deltas = treeopt.UpdateDeltas({w: 8}) + treeopt.UpdateDeltas({w: 16})
    assert deltas[w].eval() == 24
