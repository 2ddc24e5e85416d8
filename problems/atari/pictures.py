"""Shrinks screens and takes their colour out."""

import functools

import numpy as np

# ALE's palette and TensorFlow use these weights.
_LUMINANCE = np.array([0.2989, 0.5870, 0.1140], dtype=np.float32)


def to_grey(colour: np.ndarray) -> np.ndarray:
    """Turns [..., 3] red, green and blue into [...] brightness, as floats."""
    return colour @ _LUMINANCE


def area_resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Gives each new pixel the mean of the area that it covers, as floats.

    `image` is [rows, columns, ...]. Pillow's box filter would not do: it counts a
    partly covered pixel whole or not at all, which shifts every edge.
    """
    return _resize_rows(_resize_rows(image, height).swapaxes(0, 1), width).swapaxes(0, 1)


def _resize_rows(image: np.ndarray, rows: int) -> np.ndarray:
    sources, weights = _coverage(len(image), rows)
    return np.einsum("rs,rs...->r...", weights, image[sources].astype(np.float32))


@functools.cache
def _coverage(old_rows: int, new_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns, as two [new_rows, span] arrays, the old rows under each new one and their shares."""
    edges = np.arange(new_rows + 1)[:, None] * old_rows / new_rows
    tops, bottoms = edges[:-1], edges[1:]
    span = int((np.ceil(bottoms) - np.floor(tops)).max())
    sources = tops.astype(int) + np.arange(span)
    overlaps = (np.minimum(sources + 1, bottoms) - np.maximum(sources, tops)).clip(min=0)
    return sources.clip(max=old_rows - 1), (overlaps * new_rows / old_rows).astype(np.float32)
