"""The noise of docs/numerics.md in NumPy, sharing nothing with the compiler."""

import math

import numpy as np

WORD = 0xFFFFFFFF


def philox(counter, key):
    """Philox4x32-10 of four counter words, which may be arrays, and two key words."""
    c0, c1, c2, c3 = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    k0, k1 = key
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & WORD, (p0 >> 32) ^ c3 ^ k1, p0 & WORD
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return np.stack([c0, c1, c2, c3], axis=-1)


def _blocks(shape, seed, step, stream):
    """Returns the words [sample, block, 4] that cover a tensor of shape [batch, ...]."""
    blocks = np.arange(math.ceil(math.prod(shape[1:]) / 4))
    samples = np.arange(shape[0])[:, None]
    return philox((blocks, samples, step, stream), (seed & WORD, (seed >> 32) & WORD))


def _trim(draws, shape):
    return draws.reshape(shape[0], -1)[:, : math.prod(shape[1:])].reshape(shape)


def uniform(shape, seed, step=0, stream=0):
    return _trim((_blocks(shape, seed, step, stream) >> 8) * 2.0**-24, shape)


def normal(shape, seed, step=0, stream=0):
    words = _blocks(shape, seed, step, stream)
    u = (words[..., 0::2].astype(np.float32) + np.float32(0.5)).astype(np.float64) * 2.0**-32
    radius = np.sqrt(-2 * np.log(u))
    angle = 2 * np.pi * words[..., 1::2] * 2.0**-32
    return _trim(np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1), shape)
