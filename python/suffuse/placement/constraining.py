"""`suffuse.constrain`, and the op that it leaves in an exported graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from suffuse.tracing.emitting import is_exporting


@torch.library.custom_op("suffuse::constrain", mutates_args=())
def _constrain(x: Tensor, layout: str) -> Tensor:
    # A custom op may not return its argument.
    return x.clone()


_constrain.register_fake(lambda x, _: torch.empty_like(x))
_constrain.register_autograd(lambda _, gradient: (gradient, None))

CONSTRAIN = torch.ops.suffuse.constrain.default


def constrain(x: Tensor, layout: Sequence[str | Sequence[str] | None]) -> Tensor:
    """Returns `x`, which a compiled program holds in `layout` here.

    Each dimension has None, an axis name or a tuple of them. Outside `torch.export`, and in a
    program without a mesh, this does nothing.
    """
    if not is_exporting():
        return x
    # The importer checks the layout, since only it knows the mesh.
    pinned: Tensor = _constrain(x, repr(layout))
    return pinned
