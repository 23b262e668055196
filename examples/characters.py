"""An LSTM learns a text character by character, then writes it on at one step a character."""

import numpy as np

import treeopt
import treeopt.nodes as tn

TEXT = (
    "a tree of named nodes holds the model, its cost and its optimizer. settings flow from the "
    "root to the leaves, and gradients flow back. "
)
ALPHABET = sorted(set(TEXT))
UNITS, WINDOW = 64, 40


def encode(text: str) -> np.ndarray:
    return np.array([ALPHABET.index(character) for character in text])


def main(prompt: str = "a tree of", length: int = 80) -> str:
    windows = np.lib.stride_tricks.sliding_window_view(encode(TEXT * 2), WINDOW + 1)[:160]
    layers = [
        tn.InputNode("x", shape=(None, None), dtype="int32"),
        tn.EmbeddingNode("embed", input_size=len(ALPHABET), output_size=16),
        tn.LSTMNode("lstm", num_units=UNITS),
        tn.LinearMappingNode("logits", output_dim=len(ALPHABET)),
    ]
    network = treeopt.supervised(
        layers, treeopt.losses.softmax_cross_entropy, learning_rate=0.01
    ).network()
    treeopt.fit(network, {"x": windows[:, :-1], "y": windows[:, 1:]}, epochs=40, batch_size=32)

    advance = network.function(
        ["x", ("lstm", "initial_state")], ["logits", ("lstm", "final_state")]
    )
    text, unread, state = prompt, prompt, np.zeros((1, 2 * UNITS))
    while len(text) < length:
        logits, state = advance(encode(unread)[None], state)
        unread = ALPHABET[logits[0, -1].argmax()]
        text += unread
    return text


if __name__ == "__main__":
    print(main())
