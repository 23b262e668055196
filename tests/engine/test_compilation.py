import numpy as np
import pytest

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, chain, classifier, fit, labelled
from treeopt.engine import compilation


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TREEOPT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compilation, "_WORTH_KEEPING", 0)
    return tmp_path


def trained():
    network = classifier(tn.AdamNode).network()
    fit(network, labelled(), epochs=3)
    return network.get_values()


def test_a_program_is_compiled_once_and_a_damaged_copy_is_not_used(folder, compilations, capfd):
    first = trained()
    assert_same(trained(), first)
    [stored] = folder.iterdir()
    assert (len(compilations), capfd.readouterr().err) == (1, "")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert_same(trained(), first)
    assert len(compilations) == 2


def test_programs_that_differ_in_one_constant_stay_apart_and_old_ones_go(folder, monkeypatch):
    (folder / "notes.xla").write_text("not ours")
    x, table = treeopt.tensor.dscalar(), np.zeros((300, 300))
    for value in range(3):
        table[150, 150] = value
        assert treeopt.function([x], (x * table.copy()).sum())(1) == value
        monkeypatch.setattr(compilation, "_MOST_BYTES", 0 if value else 1 << 30)
    assert [file.name for file in folder.iterdir()] == ["notes.xla"]


def test_a_shared_variable_may_change_its_shape():
    w = treeopt.shared(np.ones(2))
    total = treeopt.function([], w.sum())
    assert total() == 2
    w.set_value(np.ones(5))
    assert total() == 5


@pytest.mark.parametrize(
    "layer",
    [
        tn.DenseNode("layer", num_units=4),
        tn.Conv1DNode("layer", num_filters=4, filter_size=2),
        tn.LSTMNode("layer", num_units=4),
        tn.MultiHeadAttentionNode("layer", num_heads=2),
    ],
    ids=lambda node: type(node).__name__,
)
def test_bfloat16_products_apply_by_subtree_and_keep_float32_state(layer):
    def results(**settings):
        exact = tn.LinearMappingNode("exact", output_dim=8)
        network = chain(exact, layer.with_settings(settings), shape=(None, 5, 8)).network()
        outputs = network.function(["x"], ["exact", "layer"])(x)
        return *outputs, treeopt.gradients(network, {"x": x}, "layer", np.ones_like(outputs[1]))[
            "x"
        ]

    x = np.random.default_rng(0).normal(size=(6, 5, 8))
    (before, *coarse), (reference, *fine) = results(product_precision="bfloat16"), results()
    assert np.array_equal(before, reference)
    for ours, theirs in zip(coarse, fine, strict=True):
        assert ours.dtype == "float32"
        assert 1e-4 < abs(ours - theirs).max() / abs(theirs).max() < 3e-2
    with pytest.raises(treeopt.HyperparameterError, match="nothing uses 'product_precision'"):
        chain(tn.TanhNode("t"), product_precision="bfloat16").network()
