import copy
import inspect
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treeopt
import treeopt.nodes as tn
from tests.trees import chain, classifier
from treeopt.core.node import MAX_DEPTH

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=6,
)


@given(name=st.text(min_size=1), value=values)
def test_any_plain_data_round_trips(name, value):
    node = tn.IdentityNode(name, anything=value)
    assert treeopt.from_json(node.to_json()) == node


def test_a_whole_tree_round_trips():
    tree = classifier(inits=[treeopt.inits.NormalWeightInit(0.3)], table=np.eye(2))
    for twin in (
        treeopt.from_json(tree.to_json()),
        copy.deepcopy(tree),
        pickle.loads(pickle.dumps(tree)),
    ):
        assert twin == tree
        assert hash(twin) == hash(tree)
    assert tree != classifier(inits=[treeopt.inits.NormalWeightInit(0.3)], table=-np.eye(2))


def test_nodes_cannot_change():
    children, shape = [tn.IdentityNode("a")], [None, 3]
    node = tn.SequentialNode("s", children, shape=shape)
    children.clear()
    shape.clear()
    assert (len(node.children), node.hyperparameters["shape"]) == (1, (None, 3))
    with pytest.raises(AttributeError):
        node.name = "t"
    with pytest.raises(TypeError):
        node.hyperparameters["shape"] = ()


def test_repr_is_the_code_and_the_signature_shows_keys():
    tree = tn.SGDNode("o", {"subtree": chain(tn.DenseNode("fc", num_units=2))})
    assert eval(repr(tree), vars(tn)) == tree
    assert inspect.signature(tn.AdamNode).parameters["beta1"].default == 0.9


def test_functions_load_only_once_registered():
    def halve(x):
        return x / 2

    text = tn.ApplyNode("a", fn=halve).to_json()
    with pytest.raises(treeopt.TreeError, match="halve', which is not registered"):
        treeopt.from_json(text)
    treeopt.register(halve)
    assert treeopt.from_json(text).fn is halve


def test_a_closure_is_not_loaded_in_place_of_its_sibling():
    def times(factor):
        def scale(x):
            return x * factor

        return scale

    treeopt.register(times(2))
    with pytest.raises(treeopt.TreeError, match="not registered"):
        treeopt.from_json(tn.ApplyNode("a", fn=times(3)).to_json())


ENTRY = {"type": "treeopt.IdentityNode", "name": "a", "children": [], "settings": {}}


@pytest.mark.parametrize(
    "data",
    [[], 3, [{}], [ENTRY, ENTRY], [ENTRY | {"type": "os.system"}], [ENTRY | {"children": ["a"]}]],
)
def test_foreign_json_is_refused(data):
    with pytest.raises(treeopt.TreeError):
        treeopt.from_json(json.dumps(data))


def test_nesting_works_up_to_its_limit():
    node = tn.InputNode("x", shape=(None, 1))
    for level in range(MAX_DEPTH - 1):
        node = tn.HyperparameterNode(str(level), node)
    assert treeopt.from_json(node.to_json()) == node
    assert treeopt.predict(node.network(), {"x": [[2]]}, node.name) == 2
    with pytest.raises(treeopt.TreeError, match="at most 1000 deep"):
        tn.HyperparameterNode("over", node)


def cost(pred, target):
    children = {"pred": tn.InputNode("x", shape=pred), "target": tn.InputNode("y", shape=target)}
    return tn.TotalCostNode("cost", children, cost_function=treeopt.losses.squared_error)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: chain(tn.TanhNode("x")), "two nodes are named 'x'"),
        (lambda: chain(tn.ReferenceNode("r", reference="chian")), "'r'.*Did you mean 'chain'"),
        (lambda: chain(tn.ReferenceNode("r", reference="chain")), "cycle: .*'r'"),
        (lambda: tn.DenseNode("fc", num_units=2), "'fc' has no input"),
        (lambda: cost((None, 3), (None, 4)), r"'cost'.*\(None, 3\).*\(None, 4\)"),
        (lambda: cost((None, 3), (None, 1)), "'cost'"),
        (lambda: chain(tn.DenseNode("fc", num_units=2), shape=(None, None)), "'fc'.*known length"),
        (lambda: tn.InputNode("x"), "'x' needs 'shape'"),
        (lambda: tn.SequentialNode("s", [tn.TanhNode]), "'s': a child must be a node"),
        (lambda: tn.DenseNode("fc", 10), "'fc' takes no children"),
        (lambda: tn.SGDNode("o", {"subtre": chain()}), "Did you mean 'subtree'"),
        (
            lambda: tn.SophiaHNode("o", {"subtree": chain(tn.AddBiasNode("b"))}),
            "'o'.*needs a child 'cost'",
        ),
        (
            lambda: tn.SGDNode(
                "o", {"subtree": chain(), "cost": tn.ReferenceNode("c", reference="x")}
            ),
            "scalar",
        ),
    ],
)
def test_a_malformed_tree_names_the_node(make, message):
    with pytest.raises(treeopt.TreeError, match=message):
        make().network()
