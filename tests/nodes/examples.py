"""An example of every registered node, as layers that follow an input "x" of that shape."""

import treeopt
import treeopt.nodes as tn

VECTORS, SEQUENCES, IMAGES = (None, 4), (None, None, 4), (None, 2, 5, 6)


def dense(name="dense", units=4):
    return tn.DenseNode(name, num_units=units)


def compared(pred=None, **options):
    children = {"pred": pred or dense(), "target": tn.ReferenceNode("target", reference="x")}
    return tn.TotalCostNode("node", children, cost_function=treeopt.losses.squared_error, **options)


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
    (
        VECTORS,
        compared(tn.L1PenaltyNode("l1", tn.L2PenaltyNode("l2", dense(), l2_weight=2), l1_weight=3)),
    ),
    (VECTORS, compared(tn.SequentialNode("s", [dense(), tn.AuxiliaryCostNode("extra")]))),
    (VECTORS, tn.SequentialNode("node", [dense(), tn.CallNode("again", target="dense")])),
    (VECTORS, tn.ContainerNode("node", [dense(), tn.StepCounterNode("step")])),
    (VECTORS, tn.SequentialNode("node", [tn.GaussianNoiseNode("noise", num_units=2), dense()])),
]
