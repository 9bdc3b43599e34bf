"""Prints docs/ops.md from the table: `python -m suffuse.importer.catalogue > docs/ops.md`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from types import ModuleType

from suffuse.importer.ops import FAMILIES
from suffuse.importer.table import COMPLEX_TABLE, TABLE

_INTRODUCTION = """\
# Supported PyTorch ops

The ops listed here are imported directly. Any other op goes through PyTorch's own decompositions,
and works if it ends in these; `einsum`, `pixel_shuffle`, `grid_sample` and `normalize` do, for
example. Whatever is left is reported in one `suffuse.Error`, each op with its file, line and
module. In-place ops work on a module's own intermediates and [its state](state.md). `torch.cond`
[runs one side](state.md#branches).
[`parallelize`](parallelize.md#what-runs-in-pytorch) takes more, and refuses none of this.

This page is generated from the importer's table by `python -m suffuse.importer.catalogue >
docs/ops.md`.

## What is refused

| refused | instead |
|---|---|
| floats other than f64, f32, bf16 and f16, and unsigned integers wider than a byte | cast |
| computing in fp8; a weight may be stored in it, and widened | `precision="fp8"` |
| int16, int8 and uint8 as inputs, weights or results; they work in between | int32 |
| changing an input or a weight in place | clone it first, or keep it as [state](state.md) |
| running statistics in training mode | call `.eval()`, or use `parallelize` |
| shapes that depend on data, as from `nonzero` or `x[mask]` | `torch.where` |
| `.item()`, except in elementwise arithmetic, as a filler or as an index | keep it as a tensor |
| `as_strided`, which depends on how a tensor is stored | views such as `unfold` |
| a `torch.Generator` | the call's `generator=` or `seed=` |
| an input with no elements | pass `None` |

## Where results differ from PyTorch's

- Noise and dropout have the same distribution, but other values: see [numerics.md](numerics.md).
- `empty` gives zeros.
- Sorting is always stable, and so ties in `topk`, `kthvalue` and `median` go by index.
- Where several updates replace one element, the last stays. PyTorch leaves that open.
"""


def _names(overloads: Iterable[str]) -> str:
    names = {overload.removeprefix("aten.").rpartition(".")[0] for overload in overloads}
    return ", ".join(f"`{name}`" for name in sorted(names, key=lambda n: (n.strip("_"), n)))


def _section(family: ModuleType) -> list[str]:
    by_limits: dict[str, list[str]] = defaultdict(list)
    for overload, entry in [*TABLE.items(), *COMPLEX_TABLE.items()]:
        if entry.lower.__module__ == family.__name__:
            by_limits[entry.limits].append(overload)
    return [
        f"## {str(family.__doc__).rstrip('.')}",
        *(
            _names(overloads) + (f": {limits}." if limits else "")
            for limits, overloads in sorted(by_limits.items())
        ),
    ]


def write_catalogue() -> str:
    paragraphs = [paragraph for family in FAMILIES for paragraph in _section(family)]
    by_parts = _names(overload for overload, entry in TABLE.items() if entry.by_parts)
    paragraphs.append(f"These also take complex tensors, one part at a time: {by_parts}")
    return "\n".join([_INTRODUCTION, *(textwrap.fill(each, 100) + "\n" for each in paragraphs)])


if __name__ == "__main__":
    print(write_catalogue(), end="")
