"""Digests, which stand for what they are made from in a key."""

import hashlib

from torch import Tensor

from suffuse.support.tensors import as_bytes


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def digest_values(tensor: Tensor) -> str:
    # NumPy gets a copy, since PyTorch could not tell any more when the tensor is written.
    return hashlib.sha256(as_bytes(tensor).to("cpu", copy=True).numpy().data).hexdigest()
