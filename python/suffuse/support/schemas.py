"""What the schema of one of PyTorch's ops says of a call."""

from collections.abc import Iterator, Mapping, Sequence

from torch._ops import OpOverload


def find_written(
    op: OpOverload, args: Sequence[object], kwargs: Mapping[str, object]
) -> Iterator[object]:
    """The arguments that it changes in place."""
    for i, formal in enumerate(op._schema.arguments):
        if formal.alias_info and formal.alias_info.is_write:
            yield args[i] if i < len(args) else kwargs.get(formal.name)
