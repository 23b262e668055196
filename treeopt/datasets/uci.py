"""The 8x8 handwritten digits that ship with the package; see CREDITS.md."""

from importlib.resources import files

import numpy as np

from treeopt.datasets.split import Split, as_split


def digits(flat: bool = True) -> tuple[Split, Split]:
    """The UCI digits of Alpaydin and Kaynak: 1,437 images to train on, and 360 held out.

    Every fifth image is held out. Rows have 64 pixels or, if not `flat`, the shape (1, 8, 8).
    """
    with (files("treeopt.datasets") / "digits.npz").open("rb") as file, np.load(file) as stored:
        images, labels = stored["pixels"].reshape(-1, 8, 8), stored["labels"]
    held_out = np.arange(len(labels)) % 5 == 0
    train, test = (as_split(images[rows], labels[rows], 16, flat) for rows in (~held_out, held_out))
    return train, test
