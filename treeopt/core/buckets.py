"""Pads masked sequences to one of a few lengths, so that each length does not compile anew."""

from collections.abc import Sequence

import numpy as np

from treeopt.core.inputs import Input


def bucket(length: int) -> int:
    """The next of 8, 16, 24, 32, 48, 64, 96, 128 and so on."""
    step = max(8, 1 << max(0, (length - 1).bit_length() - 2))
    return -(-length // step) * step


def can_pad(inputs: Sequence[Input]) -> bool:
    """Whether every axis of unknown length, but the batch, is the time axis of a mask."""
    masks = {
        m.mask for wanted in inputs for m in wanted.maskings if m.mask.type.shape[1:] == (None,)
    }
    for wanted in inputs:
        timed = wanted.variable in masks or any(
            m.mask in masks and m.axes[-1:] == (1,) for m in wanted.maskings
        )
        unknown = [
            axis
            for axis, n in enumerate(wanted.shape)
            if n is None and (axis or not wanted.batched)
        ]
        if unknown != [1] * timed:
            return False
    return bool(masks)


def padded(inputs: Sequence[Input], arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    result = []
    for wanted, array in zip(inputs, arrays, strict=True):
        if wanted.shape[1:2] == (None,) and (extra := bucket(array.shape[1]) - array.shape[1]):
            array = np.pad(array, [(0, extra * (axis == 1)) for axis in range(array.ndim)])
        result.append(array)
    return result
