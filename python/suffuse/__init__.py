"""Compiles a PyTorch module into one program for each rank of a mesh."""

# PyTorch goes first, so that the runtime shares its OpenMP library instead of replacing it.
import torch  # noqa: F401

from suffuse._native import version as __version__
from suffuse.compiling import compile
from suffuse.constraining import constrain
from suffuse.errors import Error
from suffuse.program import Program, load

__all__ = ["Error", "Program", "__version__", "compile", "constrain", "load"]
