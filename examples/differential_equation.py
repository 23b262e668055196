"""A net solves u'' = -u with u(0) = 0 and u'(0) = 1: its loss holds its own derivatives."""

import numpy as np

import treeopt
import treeopt.nodes as tn


class ResidualOfEquationNode(treeopt.NodeImpl):
    def compute_output(self, network, in_vw):
        x = network["x"].get_vw().variable
        u = x + x**2 * in_vw.variable  # meets both conditions, whatever the net gives
        network.create_vw("u", variable=u)
        slope = treeopt.grad(u.sum(), x)
        return treeopt.grad(slope.sum(), x) + u


def main() -> float:
    """Returns the largest distance from the true solution, sin(x)."""
    layers = [
        tn.InputNode("x", shape=(None, 1)),
        tn.DenseNode("hidden", num_units=32),
        tn.TanhNode("tanh"),
        tn.DenseNode("correction", num_units=1),
        ResidualOfEquationNode("equation"),
    ]
    rate = treeopt.schedules.CosineDecay(0.01, steps=5000)
    network = treeopt.supervised(layers, treeopt.losses.squared_error, learning_rate=rate).network()
    x = np.linspace(0, 3, 100)
    treeopt.fit(network, {"x": x, "y": 0 * x}, steps_per_epoch=5000)
    return float(abs(treeopt.predict(network, {"x": x}, ("equation", "u"))[:, 0] - np.sin(x)).max())


if __name__ == "__main__":
    print(f"largest error: {main():.4f}")
