"""Data as people hold it gives the result of clean arrays, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import torch

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, classifier, fit, layers, stepper

X = np.random.default_rng(0).integers(0, 2, (12, 5)).astype("float32")
Y = np.arange(12, dtype="int32") % 3


@pytest.fixture(scope="module")
def shared_network():
    network = classifier(tn.AdamNode).network()
    return network, network.get_values(), stepper(network)


@pytest.fixture
def network(shared_network):
    network, start, _ = shared_network
    network.set_values(start)
    return network


def read_only(array):
    return np.broadcast_to(array, array.shape)


VARIANTS = {
    "float64": (X.astype("float64"), Y.astype("int64")),
    "float16": (X.astype("float16"), Y.astype("uint8")),
    "integers": (X.astype(int), Y.astype(float)),
    "booleans": (X.astype(bool), Y[:, None]),
    "big_endian": (X.astype(">f4"), Y.astype(">i4")),
    "lists": (X.tolist(), Y.tolist()),
    "pandas": (pd.DataFrame(X), pd.Series(Y, index=np.arange(12)[::-1])),
    "mixed_frame": (pd.DataFrame(X).astype({0: bool, 1: "Int64"}), pd.Series(Y).astype("category")),
    "fortran": (np.asfortranarray(X), read_only(Y)),
    "strided": (np.repeat(X, 2, 1)[:, ::2], Y[::-1].copy()[::-1]),
    "torch": (torch.tensor(X), torch.tensor(Y)),
}


@pytest.mark.parametrize("variant", [*VARIANTS, "memory_mapped"])
def test_variants_train_like_clean_arrays(network, shared_network, variant, tmp_path):
    np.save(tmp_path / "x.npy", X)
    x, y = VARIANTS.get(variant) or (np.load(tmp_path / "x.npy", mmap_mode="r"), Y)
    _, start, step = shared_network

    def outcome(data):
        network.set_values(start)
        fit(network, data, batch_size=8)
        step(data["x"], data["y"])
        scores = treeopt.evaluate(network, data)
        return network.get_values() | scores | {"logits": treeopt.predict(network, data, "logits")}

    assert_same(outcome({"x": x, "y": y, "unused": "text"}), outcome({"x": X, "y": Y}))


def spoiled(array, value, dtype=None):
    copy = array.astype(dtype or array.dtype)
    copy[7] = value
    return copy


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:, :4], Y, r"'x' must have shape \(None, 5\), not \(12, 4\)"),
        (X, Y[:11], "'x' has 12, 'y' has 11"),
        (X[:0], Y[:0], "'x' has no rows"),
        (spoiled(X, np.nan), Y, "'x'.*row 7 holds nan"),
        (spoiled(X, 1e300, "float64"), Y, "'x'.*finite float32.*row 7"),
        (np.ma.masked_equal(spoiled(X, 9), 9), Y, "'x'.*row 7"),
        (X.astype(str), Y, "'x' must hold numbers, not text"),
        (pd.DataFrame(spoiled(X, "1", object)), Y, "'x'.*row 7 holds '1'"),
        (pd.DataFrame(spoiled(X, np.nan)).astype("Int64"), Y, "'x'.*row 7"),
        ([[1, 2], [3]], Y, "'x' is not one array"),
        (X * 1j, Y, "'x' must hold numbers, not complex"),
        (X, spoiled(Y, 0.5, float), "'y' must hold whole numbers.*row 7 holds 0.5"),
        (X, spoiled(Y, 2**32, "int64"), "'y'.*row 7"),
        (X, spoiled(Y, 3), "'y'.*from 0 to 2.*row 7 holds 3"),
        (X, spoiled(Y, -1), "'y'.*row 7 holds -1"),
    ],
)
def test_bad_data_is_refused_before_anything_changes(network, shared_network, x, y, message):
    _, start, step = shared_network
    bad = {"x": x, "y": y}
    for call in (
        lambda: fit(network, bad, batch_size=4),
        lambda: fit(network, {"x": X, "y": Y}, bad),
        lambda: fit(network, [bad]),
        lambda: treeopt.evaluate(network, bad),
        lambda: treeopt.gradients(network, bad),
        lambda: step(x, y),
    ):
        with pytest.raises(treeopt.DataError, match=message):
            call()
    assert_same(network.get_values(), start)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"X": X, "y": Y}, "'x' is missing.*Did you mean 'X'"),
        ((X, Y), "dict of arrays"),
        (X, "dict of arrays"),
        ([], "empty"),
        (iter([{"x": X, "y": Y}]), "one epoch only"),
    ],
)
def test_data_of_the_wrong_form(network, data, message):
    with pytest.raises(treeopt.DataError, match=message):
        fit(network, data, epochs=2)
    assert network.get_values()["network:step"] == 0


def test_columns_are_taken_by_name(network):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=Y, note="text").iloc[:, ::-1]
    named = classifier(
        tn.AdamNode, [tn.InputNode("x", columns=list("abcde")), *layers()[1:]]
    ).network()
    assert treeopt.evaluate(named, frame) == treeopt.evaluate(network, {"x": X, "y": Y})
    with pytest.raises(treeopt.DataError, match=r"'x' needs the columns \['c'\]"):
        treeopt.evaluate(named, frame.drop(columns="c"))
