import contextlib
import json
import pickle
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, classifier, fit, labelled, layers
from treeopt.train import checkpoint_file

DATA = labelled()
VERSION_1 = Path(__file__).with_name("version_1.safetensors")


def trained(*middle):
    model = layers(tn.BatchNormalizationNode("bn"), tn.DropoutNode("<drop>/../\n"), *middle)
    network = classifier(
        tn.AdamNode, model, learning_rate=treeopt.schedules.CosineDecay(0.1, 50)
    ).network(7)
    network.update_hyperparameters("fc1", beta1=0.5)
    fit(network, DATA, DATA, epochs=3, callbacks=[treeopt.Rollback(blow_up_margin=None)])
    return network


def test_a_loaded_network_is_whole_and_trains_on_alike(tmp_path):
    network = trained()
    treeopt.save(network, tmp_path / "new folder" / "net")
    loaded = treeopt.load(str(tmp_path / "new folder" / "net"))
    assert (loaded.root, loaded.seed, loaded.history) == (network.root, 7, network.history)
    assert fit(loaded, DATA, epochs=2) == fit(network, DATA, epochs=2)
    assert_same(loaded.get_values(), network.get_values())


def test_version_1_opens_whole():
    loaded, retrained = treeopt.load(VERSION_1), trained()
    assert loaded.root == retrained.root
    stored = safetensors.numpy.load_file(VERSION_1)
    assert_same(loaded.get_values(), {name: stored[name] for name in loaded.get_values()})
    assert loaded.history.epochs == [1, 2, 3]
    assert treeopt.evaluate(loaded, DATA)["cost"] == pytest.approx(
        loaded.history["valid_cost"][-1], rel=1e-5
    )
    assert loaded.explain("fc1", "beta1").value == 0.5
    assert (
        len(loaded.history.run_state["callbacks"]["Rollback valid_cost auto 1"]["snapshots"]) == 2
    )


def test_own_functions_load_once_registered_or_into_a_built_network(tmp_path):
    def cube(x):
        return x**3

    network = trained(tn.ApplyNode("cube", fn=cube))
    treeopt.save(network, tmp_path / "net")
    with pytest.raises(treeopt.CheckpointError, match="cube', which is not registered"):
        treeopt.load(tmp_path / "net")
    rebuilt = network.root.network()
    treeopt.load_values(rebuilt, tmp_path / "net")
    treeopt.register(cube)
    for other in (rebuilt, treeopt.load(tmp_path / "net")):
        assert_same(other.get_values(), network.get_values())


def test_partial_loading_reports_what_it_skipped():
    network = classifier(model=layers(tn.AddBiasNode("extra"), classes=4)).network()
    with pytest.raises(treeopt.CheckpointError, match="does not fit"):
        treeopt.load_values(network, VERSION_1)
    report = treeopt.load_values(network, VERSION_1, partial=True)
    assert (report.loaded, report.missing) == (["fc1:weight", "fc1:bias"], ["extra:bias"])
    assert report.skipped["logits:bias"] == "has shape (3,), but the network's has (4,)"
    assert report.skipped["bn:mean"] == "is not in the network"
    assert np.array_equal(
        network.get_values()["fc1:bias"], safetensors.numpy.load_file(VERSION_1)["fc1:bias"]
    )


def test_a_full_disk_leaves_the_previous_file(tmp_path):
    path, network = tmp_path / "net", treeopt.load(VERSION_1)
    path.write_bytes(previous := VERSION_1.read_bytes())
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(previous) // 2, limits[1]))
    try:
        with pytest.raises(treeopt.CheckpointError, match="could not write"):
            treeopt.save(network, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [previous]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: b"", "cut short"),
        (lambda good: good[:-5], "cut short"),
        (lambda good: good[:-200] + bytes([good[-200] ^ 1]) + good[-199:], "checksum"),
        (lambda good: (2**60).to_bytes(8, "little") + good[8:], "damaged"),
        (lambda good: pickle.dumps({"weights": [1]}), "no checkpoint"),
        (lambda good: safetensors.numpy.save({"w": np.ones(1)}), "treeopt did not write it"),
        (
            lambda good: good.replace(b'"format_version":"1"', b'"format_version":"2"'),
            "upgrade treeopt",
        ),
    ],
)
def test_a_bad_file_gets_a_clear_error_and_is_not_overwritten(spoil, message, tmp_path):
    path = tmp_path / "net"
    path.write_bytes(content := spoil(VERSION_1.read_bytes()))
    for attempt in (
        lambda: treeopt.load(path),
        lambda: fit(classifier().network(), DATA, checkpoint=path),
    ):
        with pytest.raises(treeopt.CheckpointError, match=message):
            attempt()
    assert path.read_bytes() == content


def test_a_tree_cannot_claim_more_than_its_file_holds(tmp_path):
    checkpoint = checkpoint_file.read(VERSION_1)
    next(e for e in checkpoint.record["tree"] if e["name"] == "fc1")["settings"]["num_units"] = (
        10**13
    )
    checkpoint_file.write(tmp_path / "net", checkpoint)
    with pytest.raises(treeopt.CheckpointError, match="holds no 'fc1:weight' of shape"):
        treeopt.load(tmp_path / "net")


def test_calls_that_double_at_each_level_are_refused_at_once():
    levels = [tn.IdentityNode("level0")]
    for n in range(1, 40):
        levels.append(
            tn.SequentialNode(
                f"level{n}", [tn.CallNode(f"{side}{n}", target=f"level{n - 1}") for side in "ab"]
            )
        )
    with pytest.raises(treeopt.TreeError, match="at most 50,000"):
        tn.SequentialNode("all", [tn.InputNode("x", shape=(None, 1)), *levels]).network()


@settings(max_examples=150)
@given(st.data())
def test_mutated_headers_load_or_raise_a_treeopt_error(tmp_path_factory, data):
    content = bytearray(VERSION_1.read_bytes())
    position = data.draw(st.integers(0, 8 + int.from_bytes(content[:8], "little")))
    content[position] = data.draw(st.sampled_from(b'019-"{[,x\x00\xff'))
    path = tmp_path_factory.getbasetemp() / "mutated"
    path.write_bytes(content)
    with contextlib.suppress(treeopt.TreeoptError):
        assert_same(treeopt.load(path).get_values(), treeopt.load(VERSION_1).get_values())


def places(value):
    """Every (container, key) in JSON data."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


WRONG = [None, True, -1, 0, 3, 10**30, 1.5, "", "x", "cost", "os.system", "treeopt.LSTMNode"]
WRONG += [[], [[]], ["x"], [None, 5], {}, {"function": "treeopt.DenseNode"}, {"float": "nan"}]
WRONG += ["treeopt.SGD", {"spec": "treeopt.Adam", "settings": {}}]


@settings(max_examples=400)
@given(st.randoms(use_true_random=True))
def test_mutated_records_load_or_raise_a_treeopt_error(tmp_path_factory, random):
    checkpoint = checkpoint_file.read(VERSION_1)
    container, key = random.choice(
        list(places(random.choice([checkpoint.record["tree"]] * 3 + [checkpoint.record])))
    )
    container[key] = json.loads(json.dumps(random.choice(WRONG)))
    path = tmp_path_factory.getbasetemp() / "rewritten"
    checkpoint_file.write(path, checkpoint)
    with contextlib.suppress(treeopt.TreeoptError):
        assert isinstance(treeopt.load(path), treeopt.Network)
