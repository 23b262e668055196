"""An example of every registered node, as layers that follow an input "x" of that shape."""

import treeopt
import treeopt.nodes as tn

VECTORS, SEQUENCES, IMAGES = (None, 4), (None, None, 4), (None, 2, 5, 6)


def dense(name="dense", units=4):
    return tn.DenseNode(name, num_units=units)


def compared(pred=None, **options):
    children = {"pred": pred or dense(), "target": tn.ReferenceNode("target", reference="x")}
    return tn.TotalCostNode("node", children, cost_function=treeopt.losses.squared_error, **options)


@treeopt.register
def starts_high(x):
    return x[:, :, 0] > -0.3


@treeopt.register
def is_positive(x):
    return x > 0


def sequence(*nodes, **settings):
    return tn.SequentialNode("node", nodes, **settings)


def masked(*nodes):
    valid = tn.ApplyNode("valid", fn=starts_high)
    return tn.ContainerNode("both", [sequence(*nodes, mask="valid"), valid])


def recurrent_cell(*more):
    previous = tn.RecurrentStateNode("previous", next_state="cell", num_units=3)
    joined = tn.ConcatenateNode("joined", [tn.IdentityNode("current"), previous])
    return tn.SequentialNode("cell", [joined, *more, dense(units=3), tn.TanhNode("tanh")])


def spatial_examples():
    for n, shape in [(1, SEQUENCES), (2, IMAGES), (3, (None, 2, 3, 4, 3))]:
        for kind in (f"Conv{n}D", f"TransposedConv{n}D"):
            common = {"num_filters": 2, "filter_size": 2}
            yield shape, getattr(tn, f"{kind}Node")("node", conv_stride=2, conv_groups=2, **common)
            yield (
                shape,
                getattr(tn, f"{kind}WithBiasNode")(
                    "node", conv_pad="same", conv_dilation=2, **common
                ),
            )
        for kind, stride in [("Max", 1), ("Mean", 2), ("Sum", 1)]:
            yield shape, getattr(tn, f"{kind}Pool{n}DNode")("node", pool_stride=stride)
        yield shape, getattr(tn, f"Upsample{n}DNode")("node")


EXAMPLES = [
    (VECTORS, tn.SequentialNode("node", [dense(), tn.TanhNode("tanh")])),
    (VECTORS, tn.ContainerNode("node", [dense(), tn.IdentityNode("unused")])),
    (VECTORS, tn.HyperparameterNode("node", tn.DenseNode("dense"), num_units=1)),
    (VECTORS, tn.ReferenceNode("node", reference="x")),
    (VECTORS, tn.ContainerNode("node", [dense(), tn.TargetNode("unused", reference="x")])),
    (SEQUENCES, tn.ApplyNode("node", fn=treeopt.tensor.sin)),
    (IMAGES, dense("node")),
    (SEQUENCES, tn.LinearMappingNode("node", output_dim=3)),
    (IMAGES, tn.AddBiasNode("node")),
    (VECTORS, tn.DropoutNode("node")),
    (VECTORS, tn.ReLUNode("node")),
    (VECTORS, tn.SigmoidNode("node")),
    (SEQUENCES, tn.SoftmaxNode("node")),
    (VECTORS, compared()),
    ((None, 6, 2, 3), tn.LayerNormalizationNode("node")),
    *spatial_examples(),
    *((IMAGES, tn.GlobalPoolNode("node", mode=mode, p=3)) for mode in ("max", "mean", "pnorm")),
    *(
        (VECTORS, cls("node"))
        for cls in (
            tn.LeakyReLUNode,
            tn.ELUNode,
            tn.GELUNode,
            tn.SiLUNode,
            tn.SoftplusNode,
            tn.LogSoftmaxNode,
        )
    ),
    *(
        (IMAGES, cls("node"))
        for cls in (
            tn.BatchNormalizationNode,
            tn.SpatialDropoutNode,
            tn.GaussianDropoutNode,
            tn.FlattenNode,
            tn.ImageToSequenceNode,
        )
    ),
    *(
        (VECTORS, cls("node", [dense(), tn.IdentityNode("same")]))
        for cls in (tn.ConcatenateNode, tn.ElementwiseSumNode, tn.ElementwiseProductNode)
    ),
    *(
        (SEQUENCES, cls("node", num_units=2, bidirectional=cls is tn.GRUNode))
        for cls in (tn.SimpleRecurrentNode, tn.GRUNode, tn.LSTMNode)
    ),
    (SEQUENCES, tn.ScanNode("node", recurrent_cell(tn.DropoutNode("drop")))),
    (SEQUENCES, tn.MultiHeadAttentionNode("node", num_heads=2, causal=True)),
    (SEQUENCES, tn.PositionalEmbeddingNode("node", max_length=9)),
    (SEQUENCES, tn.SequenceToImageNode("node", num_channels=2)),
    (
        SEQUENCES,
        masked(
            tn.Conv1DWithBiasNode("conv", num_filters=2, filter_size=2),
            tn.LSTMNode("lstm", num_units=2),
            tn.GlobalPoolNode("pool"),
        ),
    ),
    (IMAGES, tn.ReshapeNode("node", new_shape=(-1, 3))),
    (IMAGES, tn.DimShuffleNode("node", pattern=(0, 3, 1, 2))),
    (
        IMAGES,
        sequence(
            tn.Conv2DWithBiasNode("conv", num_filters=2, filter_size=2),
            tn.ReLUNode("relu"),
            tn.MaxPool2DNode("pool"),
        ),
    ),
    (
        VECTORS,
        sequence(
            tn.ApplyNode("ids", fn=is_positive),
            tn.EmbeddingNode("embed", input_size=2, output_size=3),
        ),
    ),
    (VECTORS, sequence(dense(units=2), tn.TiedDenseNode("tied", tied_to="dense"))),
    (
        VECTORS,
        sequence(
            tn.SendToNode("send", reference="sum"), dense(), tn.InputElementwiseSumNode("sum")
        ),
    ),
    (VECTORS, tn.ResidualNode("node", dense())),
    (VECTORS, tn.GaussianSampleNode("node", {"mean": dense(), "log_variance": dense("spread")})),
    (VECTORS, tn.RBMNode("node", num_units=3)),
    (
        VECTORS,
        sequence(
            tn.RBMNode("rbm", num_units=3, visible_units="gaussian", cd_steps=2),
            tn.ContrastiveDivergenceNode("cd", reference="rbm"),
        ),
    ),
    (
        VECTORS,
        compared(tn.L1PenaltyNode("l1", tn.L2PenaltyNode("l2", dense(), l2_weight=2), l1_weight=3)),
    ),
    (VECTORS, compared(tn.SequentialNode("s", [dense(), tn.AuxiliaryCostNode("extra")]))),
    (VECTORS, tn.SequentialNode("node", [dense(), tn.CallNode("again", target="dense")])),
    (VECTORS, tn.ContainerNode("node", [dense(), tn.StepCounterNode("step")])),
    (VECTORS, tn.SequentialNode("node", [tn.GaussianNoiseNode("noise", num_units=2), dense()])),
]
