import gzip
import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pytest

import treeopt
from treeopt.datasets import idx

IMAGES, LABELS = np.arange(24, dtype="uint8").reshape(2, 3, 4), np.array([7, 1], "uint8")


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    for name, array in zip(idx.FILES, [IMAGES, LABELS] * 2, strict=True):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(idx_bytes(array)))
    return tmp_path


def test_digits(digits):
    train, test = digits
    assert (train["x"].shape, test["x"].shape) == ((1437, 64), (360, 64))
    assert (train["x"].max(), set(test["y"])) == (1, set(range(10)))


def test_a_folder_of_packed_and_unpacked_files(folder):
    (folder / "t10k-labels-idx1-ubyte.gz").unlink()
    (folder / "t10k-labels.idx1-ubyte").write_bytes(idx_bytes(LABELS))
    _, test = treeopt.datasets.fashion_mnist(folder, flat=False)
    np.testing.assert_allclose(test["x"] * 255, IMAGES[:, None], rtol=1e-6)
    assert test["y"].tolist() == [7, 1]


@pytest.mark.parametrize(
    "content",
    [
        b"<html>",
        gzip.compress(idx_bytes(IMAGES))[:-12],
        gzip.compress(idx_bytes(IMAGES)[:-1]),
        gzip.compress(idx_bytes(IMAGES[:1])),
        gzip.compress(idx_bytes(LABELS)),
        gzip.compress(bytes([0, 0, 8, 3]) + b"\xff" * 12),
    ],
    ids=["foreign", "cut", "short", "fewer rows", "labels", "huge"],
)
def test_a_damaged_file_is_named(folder, content):
    (folder / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(treeopt.DataError, match="train-images"):
        treeopt.datasets.mnist(folder)


def test_downloads_are_checked_and_cached(folder, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: folder / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sums = tuple(hashlib.sha256((folder / f"{f}.gz").read_bytes()).hexdigest() for f in idx.FILES)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(idx, "MNIST", idx.Source("mnist", url, sums[::-1]))
        with pytest.raises(treeopt.DataError, match="does not match"):
            treeopt.datasets.mnist()
        monkeypatch.setattr(idx, "MNIST", idx.Source("mnist", url, sums))
        treeopt.datasets.mnist()
        server.shutdown()
    assert treeopt.datasets.mnist()[0]["y"].tolist() == [7, 1]
