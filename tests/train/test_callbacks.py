import math

import numpy as np
import pytest
import treeopt.tensor as at

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, classifier, fit, labelled, layers
from treeopt.train.callbacks import model_state

DATA = labelled()


class Recorder(treeopt.Callback):
    def on_start(self, run):
        self.states = [model_state(run.network)]

    def on_epoch(self, run, scores):
        self.states.append(model_state(run.network))


def scripted(scores, *callbacks, **settings):
    """A run in which the score "valid_script" takes these values: one step, one epoch."""
    network = classifier(tn.MomentumSGDNode, **settings).network()

    def script(pred, target):
        return at.constant(np.float32(scores))[at.minimum(network.graph.step, len(scores) - 1)]

    recorder = Recorder()
    history = fit(
        network,
        DATA,
        DATA,
        epochs=len(scores) - 1,
        metrics=[script],
        callbacks=[recorder, *callbacks],
    )
    return network, history, recorder.states


def test_rollback_follows_its_rules(compilations):
    rollback = treeopt.Rollback(
        "valid_script", lr_plus=2, lr_minus={"optimizer": 0.1}, minus_steps=2
    )
    network, history, states = scripted(
        [9, 8, 7, 7.5, 6, 6.5, 7, 6.9, math.nan], rollback, bias_learning_rate=0.01
    )
    np.testing.assert_allclose(
        history.learning_rates["optimizer"], [0.1, 0.2, 0.4, 0.4, 0.8, 0.8, 0.08, 0.16]
    )
    assert [(e["epoch"], e["to_epoch"], e["finite"]) for e in history.events] == [
        (6, 2, True),
        (8, 2, False),
    ]
    assert_same(model_state(network), states[2])
    assert network.get_values()["network:step"] == 8
    rates = [network.explain("fc1", key).value for key in ("learning_rate", "bias_learning_rate")]
    np.testing.assert_allclose(rates, [0.016, 0.0016])
    assert len(compilations) == 2
    network.update_hyperparameters("optimizer", learning_rate=0.5)
    assert network.learning_rates() == {"optimizer": 0.5}


@pytest.mark.parametrize(
    ("scores", "options", "epochs", "best"),
    [
        ([0, 5, 3, 4, 4, 1], {}, 4, 2),
        ([0, 5, 3, 4], {}, 3, 2),
        ([0, math.nan, 3, math.nan], {}, 3, 2),
        ([0, 5, 6, 4, 4, 9], {"mode": "max"}, 4, 2),
        ([0, 5, 4.9, 4.8, 1], {"min_delta": 0.5}, 3, 3),
    ],
)
def test_early_stopping_restores_the_best(scores, options, epochs, best):
    network, history, states = scripted(
        scores, treeopt.EarlyStopping("valid_script", patience=2, **options)
    )
    assert len(history.epochs) == epochs
    assert_same(model_state(network), states[best])


def test_early_stopping_sees_the_weights_before_a_rollback():
    callbacks = [
        treeopt.Rollback("valid_script", minus_steps=1),
        treeopt.EarlyStopping("valid_script"),
    ]
    network, _, states = scripted([1, 5, 3, 4], *callbacks)
    assert_same(model_state(network), states[2])


def test_reduce_on_plateau_acts_on_top_of_a_schedule():
    plateau = treeopt.ReduceOnPlateau("valid_script", patience=2, factor=0.1)
    _, history, _ = scripted([0, 3, 3, 3, 3, 3, 2], plateau, learning_rate=lambda step: step / 100)
    np.testing.assert_allclose(
        history.learning_rates["optimizer"], [0.01, 0.02, 0.03, 0.004, 0.005, 0.0006]
    )


def test_a_callback_can_act_every_few_steps_and_stop():
    class Counter(treeopt.Callback):
        every = 7

        def on_steps(self, run):
            run.log("seen")
            if run.step > 25:
                run.stop()

    history = fit(classifier().network(), DATA, epochs=9, batch_size=2, callbacks=Counter())
    assert [event["step"] for event in history.events] == [7, 14, 21, 28]
    assert history.epochs == [1, 2]


def test_a_new_fit_starts_its_callbacks_afresh():
    network, stopping = classifier(learning_rate=0).network(), treeopt.EarlyStopping(patience=2)
    assert [
        len(fit(network, DATA, DATA, epochs=9, callbacks=[stopping]).epochs) for _ in range(2)
    ] == [3, 3]


@pytest.mark.parametrize(
    ("optimizer", "make", "message"),
    [
        (tn.SGDNode, lambda: treeopt.Rollback("valid_acuracy"), "Did you mean 'valid_accuracy'"),
        (
            tn.SGDNode,
            lambda: treeopt.Rollback(lr_minus={"adam": 0.5}),
            "'adam' is not an optimizer",
        ),
        (tn.SGDNode, lambda: treeopt.EarlyStopping(patience=0), "'patience' must be"),
        (tn.SGDNode, lambda: treeopt.Rollback, "not an instance"),
        (tn.ADADELTANode, treeopt.Rollback, "no optimizer.*learning rate"),
    ],
)
def test_senseless_callbacks_are_refused_before_training(optimizer, make, message):
    network = classifier(optimizer, layers()).network()
    before = network.get_values()
    with pytest.raises(treeopt.TreeoptError, match=message):
        fit(network, DATA, DATA, metrics="accuracy", callbacks=[make()])
    assert_same(network.get_values(), before)
