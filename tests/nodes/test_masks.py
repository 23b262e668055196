"""A masked batch gives what each of its examples gives alone, without padding."""

import numpy as np
import pytest

import treeopt
import treeopt.nodes as tn
from tests.nodes.examples import recurrent_cell
from tests.trees import assert_same, chain, fit
from treeopt.core.buckets import bucket

RNG = np.random.default_rng(0)
MASK = np.array(
    [
        [1, 1, 1, 1, 1, 1, 1, 0, 0],
        [0, 0, 0, 1, 1, 1, 1, 1, 1],
        [1, 0, 1, 1, 0, 0, 1, 1, 0],
        [0] * 9,
    ],
    bool,
)
X = np.where(MASK[..., None], RNG.normal(size=(4, 9, 4)), np.nan)


def with_mask(model, shape=(None, None)):
    return tn.ContainerNode("all", [model, tn.InputNode("m", shape=shape)], mask="m")


def conv(**options):
    return tn.Conv1DWithBiasNode("conv", num_filters=3, filter_size=3, **options)


SEQUENCE_LAYERS = {
    "conv": [conv()],
    "same": [
        tn.ResidualNode("r", tn.Conv1DNode("c", num_filters=4, filter_size=4, conv_pad="same"))
    ],
    "strided": [conv(conv_stride=2, conv_pad="same"), tn.TanhNode("t"), tn.MaxPool1DNode("p")],
    "transposed": [tn.TransposedConv1DNode("c", num_filters=2, filter_size=3, conv_stride=2)],
    "pools": [
        tn.Upsample1DNode("u"),
        tn.MeanPool1DNode("p", pool_size=3, pool_stride=2, pool_pad=1),
    ],
    "normed": [
        tn.LinearMappingNode("l", output_dim=2),
        tn.ApplyNode("a", fn=lambda x: x / x.norm(2, -1)[..., None]),
    ],
    "gru": [tn.GRUNode("g", num_units=3, bidirectional=True)],
    "scan": [tn.ScanNode("s", recurrent_cell(), reverse=True)],
    "attention": [
        tn.PositionalEmbeddingNode("p", max_length=7),
        tn.MultiHeadAttentionNode("a", num_heads=2),
    ],
    "causal": [
        tn.MultiHeadAttentionNode("a", num_heads=1, causal=True),
        tn.LayerNormalizationNode("n"),
    ],
    "softmax": [tn.AddBiasNode("b"), tn.SoftmaxNode("s", axis=1)],
    "user": [tn.ApplyNode("a", fn=lambda x: treeopt.tensor.exp(x) + 1)],
}
ENDINGS = [tn.GlobalPoolNode(mode, mode=mode) for mode in ("max", "mean", "sum", "pnorm")]


@pytest.mark.parametrize("name", SEQUENCE_LAYERS)
def test_sequences(name):
    endings = [*ENDINGS, tn.LSTMNode("last", num_units=2, return_sequences=False)]
    inits = [treeopt.inits.XavierUniformInit(), treeopt.inits.ConstantInit(0.3)]
    model = chain(
        *SEQUENCE_LAYERS[name],
        tn.ConcatenateNode("ends", endings),
        shape=(None, None, 4),
        inits=inits,
    )
    masked = with_mask(model).network(dtype="float64")
    alone = model.network(dtype="float64", backend="python")
    rows = [{"x": x[valid][None]} for x, valid in zip(X[:3], MASK, strict=False)]
    output, expected = (
        treeopt.predict(masked, {"x": X, "m": MASK}, "ends"),
        treeopt.predict(alone, rows, "ends"),
    )
    np.testing.assert_allclose(output, [*expected, 0 * expected[0]], atol=1e-12)

    gradients = treeopt.gradients(masked, {"x": X, "m": MASK}, "ends", np.ones_like(output))
    parts = [treeopt.gradients(alone, row, "ends", np.ones_like(output[:1])) for row in rows]
    assert not gradients.pop("x")[~MASK].any()
    assert_same(
        {k: gradients[k] for k in parts[0] if k != "x"},
        {k: sum(p[k] for p in parts) for k in parts[0] if k != "x"},
        1e-10,
    )


@pytest.mark.parametrize("axis", [2, 3])
def test_images_masked_along_either_axis(axis):
    layers = [
        tn.Conv2DWithBiasNode("c", num_filters=2, filter_size=2, conv_stride=2),
        tn.MaxPool2DNode("p", pool_stride=1),
    ]
    model = chain(*layers, tn.ConcatenateNode("ends", ENDINGS), shape=(None, 1, None, None))
    images, masks = np.moveaxis(X[:, None], 2, axis), np.expand_dims(MASK, 4 - axis)
    masked = with_mask(model, (None, *(1 if n == 1 else None for n in masks.shape[1:]))).network(
        dtype="float64"
    )
    rows = [
        {"x": image[None].compress(valid, axis)}
        for image, valid in zip(images[:3], MASK, strict=False)
    ]
    expected = treeopt.predict(model.network(dtype="float64", backend="python"), rows, "ends")
    np.testing.assert_allclose(
        treeopt.predict(masked, {"x": images, "m": masks}, "ends")[:3], expected, atol=1e-12
    )


def test_batch_normalization_counts_valid_steps_only():
    masked = with_mask(chain(tn.BatchNormalizationNode("bn"), shape=(None, None, 4))).network()
    flat = chain(tn.BatchNormalizationNode("bn"), shape=(None, 4)).network()
    [output] = masked.function(["x", "m"], ["bn"], include_updates=True)(X, MASK)
    step = flat.function(["x"], ["bn"], include_updates=True)
    np.testing.assert_allclose(output[MASK], step(X[MASK])[0], atol=1e-6)
    assert_same(masked.get_values("statistics"), flat.get_values("statistics"), 1e-6)
    assert np.isfinite(step(X[:1, 0])).all()
    assert np.isfinite(flat.get_values()["bn:variance"]).all()


def tagger():
    layers = [
        tn.InputNode("x", shape=(None, None), dtype="int32"),
        tn.EmbeddingNode("embed", input_size=5, output_size=4),
        tn.GRUNode("gru", num_units=4),
        tn.LinearMappingNode("logits", output_dim=5),
    ]
    return with_mask(treeopt.supervised(layers, treeopt.losses.softmax_cross_entropy)).network()


def test_the_cost_and_metrics_skip_padding_whatever_it_holds():
    network, ids = tagger(), RNG.integers(0, 5, MASK.shape)
    data = {"x": np.where(MASK, ids, -1), "y": np.where(MASK, ids, -100), "m": MASK}
    logits = treeopt.predict(network, data, "logits")[MASK]
    cost = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), ids[MASK]])
    expected = {"cost": cost, "accuracy": np.mean(logits.argmax(1) == ids[MASK])}
    assert_same(treeopt.evaluate(network, data, "accuracy", batch_size=3), expected, 1e-6)
    with pytest.raises(treeopt.DataError, match="'x'.*row 0 holds -1"):
        treeopt.evaluate(network, data | {"m": np.ones_like(MASK)})
    with pytest.raises(treeopt.DataError, match="its mask 'm' has"):
        treeopt.evaluate(network, data | {"m": MASK[:, :5]})


def test_many_lengths_compile_a_few_times(compilations):
    network = tagger()
    batches = [dict.fromkeys("xym", np.ones((2, length), int)) for length in range(1, 25)]
    fit(network, batches)
    assert len(compilations) == 3
    assert treeopt.predict(network, batches[10], "logits").shape == (2, 11, 5)
    assert sorted(set(map(bucket, range(1, 200)))) == [8, 16, 24, 32, 48, 64, 96, 128, 192, 256]


def test_no_padding_is_added_for_a_node_that_ignores_the_mask():
    def last(**settings):
        end = tn.ApplyNode("end", fn=lambda x: x[:, -1], **settings)
        return with_mask(chain(tn.TanhNode("t"), end, shape=(None, None, 4))).network()

    with pytest.raises(treeopt.TreeError, match="'end'.*padding would count"):
        last()
    network = last(mask=None)
    np.testing.assert_allclose(
        treeopt.predict(network, {"x": X, "m": MASK}, "end")[1], np.tanh(X[1, -1]), rtol=1e-6
    )


def test_a_mask_that_fits_nothing_is_an_error():
    with pytest.raises(treeopt.HyperparameterError, match="'all'.*'mask'"):
        with_mask(chain(tn.TanhNode("t"))).network()


def sequence(name, *layers, **settings):
    source = tn.InputNode(name, shape=(None, None, 4))
    parts = [
        tn.SequentialNode(f"{name}_layers", [source, *layers], mask=f"{name}_mask", **settings)
    ]
    return tn.ContainerNode(
        f"{name}_all", [*parts, tn.InputNode(f"{name}_mask", shape=(None, None))]
    )


def test_an_encoder_a_decoder_and_a_second_call_each_keep_their_mask():
    memory = {"memory": tn.ReferenceNode("memory", reference="encode")}
    parts = [
        sequence("a", tn.GRUNode("encode", num_units=3)),
        sequence("b", tn.MultiHeadAttentionNode("attend", memory, num_heads=2, causal=True)),
        sequence("c", tn.CallNode("again", target="encode")),
    ]
    network = tn.ContainerNode("all", parts).network(dtype="float64")
    outputs = network.function(
        ["a", "a_mask", "b", "b_mask", "c", "c_mask"], ["attend", ("again", "final_state")]
    )
    attended, state = outputs(X[1:2], MASK[1:2], X[2:3, :7], MASK[2:3, :7], X[:1], MASK[:1])
    alone = [
        array
        for x in (X[1, MASK[1]], X[2, MASK[2]][:4], X[0, MASK[0]])
        for array in (x[None], np.ones((1, len(x))))
    ]
    expected = outputs(*alone)
    np.testing.assert_allclose(attended[MASK[2:3, :7]], expected[0][0], atol=1e-12)
    np.testing.assert_allclose(state, expected[1], atol=1e-12)


def test_steps_return_to_their_places_after_down_and_upsampling():
    down_and_up = tn.SequentialNode(
        "s", [tn.MaxPool1DNode("p"), tn.TanhNode("t"), tn.Upsample1DNode("u")]
    )
    network = sequence("a", tn.ResidualNode("skip", down_and_up)).network()
    x, valid = X[1:2, 1:], MASK[1:2, 1:]
    output = treeopt.predict(network, {"a": x, "a_mask": valid}, "skip")[valid]
    expected = x[valid] + np.tanh(x[valid].reshape(3, 2, 4).max(1)).repeat(2, 0)
    np.testing.assert_allclose(output, expected, atol=1e-6)


def test_features_as_many_as_the_steps_are_not_masked():
    side = tn.SequentialNode(
        "side", [tn.InputNode("f", shape=(None, 9)), tn.IdentityNode("features")]
    )
    own = tn.SequentialNode(
        "own", [tn.InputNode("g", shape=(None, 9), mask="m"), tn.IdentityNode("signal")]
    )
    network = with_mask(
        tn.ContainerNode("c", [chain(tn.TanhNode("t"), shape=(None, 9, 4)), side, own]), (None, 9)
    ).network()
    features, signal = network.function(["f", "g", "m"], ["features", "signal"])(
        np.ones((4, 9)), np.ones((4, 9)), MASK
    )
    assert features.all()
    assert np.array_equal(signal, MASK)
