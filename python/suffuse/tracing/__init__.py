"""From a module to an exported graph.

`exporting` runs `torch.export`, and `emitting` lets ops of the IR pass through it, such as the map
that `batching` writes and `mixing` checks.

`state` records the Python state that a function can reach, by the names that `bytecode` finds. So
tracing can leave it as it was, `repeats` can refuse a function whose calls differ, and `guards` can
tell when a program no longer matches its module. `calls` watches the calls of PyTorch.
"""
