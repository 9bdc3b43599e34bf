"""Turns a program from `torch.export` into IR text."""

from suffuse.importer.interface import ConstantOutput, Imported, InputSpec, ResultOutput

__all__ = ["ConstantOutput", "Imported", "InputSpec", "ResultOutput"]
