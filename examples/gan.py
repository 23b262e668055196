"""A small GAN learns a mixture of four Gaussians: two optimizers with two costs take turns."""

import numpy as np
import treeopt.tensor as at

import treeopt
import treeopt.nodes as tn

CENTRES = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


def mlp(name: str, outputs: int) -> list[treeopt.NodeImpl]:
    return [
        tn.DenseNode(f"{name}1"),
        tn.ReLUNode(f"{name}_relu1"),
        tn.DenseNode(f"{name}2"),
        tn.ReLUNode(f"{name}_relu2"),
        tn.DenseNode(f"{name}3", num_units=outputs),
    ]


def judged(name: str, logits: str, label: float) -> treeopt.NodeImpl:
    """The cross-entropy of the critic's logits against one label for all."""
    target = [
        tn.ReferenceNode(f"{name}_like", reference=logits),
        tn.ApplyNode(f"{name}_label", fn=lambda z: at.fill(z, label)),
    ]
    children = {
        "pred": tn.ReferenceNode(f"{name}_pred", reference=logits),
        "target": tn.SequentialNode(f"{name}_target", target),
    }
    return tn.TotalCostNode(name, children, cost_function=treeopt.losses.sigmoid_cross_entropy)


def main() -> np.ndarray:
    """Returns the share of generated points near each centre."""
    generator = tn.SequentialNode(
        "generator",
        [
            tn.ReferenceNode("batch", reference="x"),
            tn.GaussianNoiseNode("z", num_units=8),
            *mlp("g", 2),
        ],
    )
    critic = tn.SequentialNode("critic", [tn.InputNode("x", shape=(None, 2)), *mlp("d", 1)])
    on_fakes = tn.SequentialNode(
        "on_fakes",
        [
            tn.ReferenceNode("fakes", reference="generator"),
            tn.CallNode("verdict", target="critic"),
            tn.AuxiliaryCostNode(
                "spotting_fakes", cost_function=at.softplus, cost_reference="d_cost"
            ),
        ],
    )
    players = [
        tn.AdamNode("g", {"subtree": generator, "cost": judged("g_cost", "verdict", 1.0)}),
        tn.AdamNode("d", {"subtree": critic, "cost": judged("d_cost", "critic", 1.0)}),
        on_fakes,
    ]
    rate = treeopt.schedules.CosineDecay(2e-3, steps=12_000)
    network = tn.ContainerNode(
        "gan", players, num_units=64, beta1=0.5, learning_rate=rate
    ).network()

    rng = np.random.default_rng(0)
    data = {"x": rng.choice(CENTRES, 12_800) + rng.normal(0, 0.1, (12_800, 2))}
    treeopt.fit(network, data, epochs=120, optimizers=["d", "d", "g"])
    points = treeopt.predict(network, data, "generator", seed=0)
    return (np.linalg.norm(points[:, None] - CENTRES, axis=-1) < 0.3).mean(axis=0)


if __name__ == "__main__":
    print("share of samples within three deviations of each centre:", main())
