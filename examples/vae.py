"""A variational autoencoder of the 8×8 digits."""

import treeopt
import treeopt.nodes as tn


def main() -> dict[str, float]:
    """Returns the held-out negative lower bound, "cost", and its part "kl", in nats an image."""
    train, test = treeopt.datasets.digits()
    latent = {"mean": tn.DenseNode("mean"), "log_variance": tn.DenseNode("log_variance")}
    model = tn.SequentialNode(
        "model",
        [
            tn.InputNode("x", shape=(None, 64)),
            tn.DenseNode("encode"),
            tn.TanhNode("tanh1"),
            tn.GaussianSampleNode("z", latent, num_units=8),
            tn.DenseNode("decode"),
            tn.TanhNode("tanh2"),
            tn.DenseNode("logits", num_units=64),
        ],
    )
    divergence = [
        tn.ReferenceNode("terms", reference="z", reference_key="kl"),
        tn.AuxiliaryCostNode("kl"),
    ]
    tree = treeopt.supervised(
        tn.ContainerNode("vae", [model, tn.SequentialNode("prior", divergence)]),
        treeopt.losses.sigmoid_cross_entropy,
        target=tn.ReferenceNode("pixels", reference="x"),
        reduction="sum_per_example",
        num_units=128,
        learning_rate=3e-3,
    )
    network = tree.network()
    treeopt.fit(network, train, epochs=150)
    return treeopt.evaluate(network, test, seed=0)


if __name__ == "__main__":
    print(main())
