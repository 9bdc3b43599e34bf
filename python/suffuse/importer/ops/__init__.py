"""The lowerings, one module for each family of ops. Importing them fills the table."""

import importlib

from suffuse.importer.ops import emitted  # noqa: F401

# In the order of docs/ops.md.
_NAMES = (
    *("arithmetic", "functions", "activations", "creation", "noise", "shapes", "padding"),
    *("indexing", "reductions", "ordering", "norms", "products", "convolution", "attention"),
    *("pooling", "resampling", "complex_numbers", "fourier"),
)
FAMILIES = [importlib.import_module(f"{__name__}.{name}") for name in _NAMES]
