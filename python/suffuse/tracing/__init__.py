"""What a traced function reads and writes besides its arguments and results.

`state` records the Python state that a function can reach, by the names that `bytecode` finds. So
tracing can leave it as it was, `repeats` can refuse a function whose calls differ, and `guards` can
tell when a program no longer matches its module. `calls` watches the calls of PyTorch.
"""
