"""The lowerings, one module for each family of ops. Importing them fills the table."""

from suffuse.importer.ops import (
    activations,
    arithmetic,
    attention,
    complex_numbers,
    convolution,
    creation,
    emitted,  # noqa: F401
    fourier,
    functions,
    indexing,
    noise,
    norms,
    ordering,
    padding,
    pooling,
    products,
    reductions,
    resampling,
    shapes,
)

FAMILIES = (
    arithmetic,
    functions,
    activations,
    creation,
    noise,
    shapes,
    padding,
    indexing,
    reductions,
    ordering,
    norms,
    products,
    convolution,
    attention,
    pooling,
    resampling,
    complex_numbers,
    fourier,
)
