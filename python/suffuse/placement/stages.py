"""`suffuse.Stages`, which cuts a module into a pipeline, and the checks of its boundaries."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn

from suffuse.calling.structure import Place, name_place, open_container
from suffuse.errors import Error
from suffuse.support.checks import check_depth, check_integer
from suffuse.support.tensors import TensorType, name_dtype

PLACEMENTS = ("round_robin", "v")


class PipelineShapeError(Error):
    """A stage is given other tensors than it expects."""

    __module__ = "suffuse"


@dataclass(frozen=True)
class Stages:
    """Cuts a module into stages, which take the positions along the mesh's `axis`.

    Stage 0 begins with the module, and one more with each submodule that `cuts` names. `placement`
    deals them out: "round_robin" is 0 1 2 0 1 2, and "v" is 0 1 2 2 1 0. With `micro_batch`, the
    batch streams through them so many examples at a time, but for the arguments that `unmapped`
    names. `expects` may give, for a cut, tensors like those that its submodule must be called with.
    """

    cuts: Sequence[str]
    axis: str = "pp"
    placement: Literal["round_robin", "v"] = "round_robin"
    micro_batch: int | None = None
    expects: Mapping[str, Any] = field(default_factory=dict)
    unmapped: Sequence[str] = ()


def _check_cuts(cuts: object, module: nn.Module) -> None:
    if not isinstance(cuts, list | tuple) or not all(isinstance(cut, str) for cut in cuts):
        raise Error(f"stages: cuts: expected a list of module names, given {reprlib.repr(cuts)}")
    names = [name for name, _ in module.named_modules(remove_duplicate=False) if name]
    for cut in cuts:
        if cut not in names:
            near = get_close_matches(cut, names, cutoff=0)
            raise Error(
                f"stages: the cut {cut!r} names no submodule; "
                + (f"the nearest names are {near}" if near else "the module has none")
            )
        if cuts.count(cut) > 1:
            raise Error(f"stages: the cut {cut!r} is listed twice")


def check_stages(stages: object, module: nn.Module, mesh: Mapping[str, int]) -> Stages | None:
    if stages is None:
        return None
    if not isinstance(stages, Stages):
        raise Error(f"stages: expected a suffuse.Stages, given {reprlib.repr(stages)}")
    _check_cuts(stages.cuts, module)
    if not isinstance(stages.axis, str) or stages.axis not in mesh:
        known = f"its axes are {list(mesh)}" if mesh else "there is none"
        raise Error(f"stages: the mesh needs the axis {reprlib.repr(stages.axis)}, but {known}")
    if stages.placement not in PLACEMENTS:
        given = reprlib.repr(stages.placement)
        raise Error(f"stages: placement: expected 'round_robin' or 'v', given {given}")
    if stages.micro_batch is not None:
        check_integer("stages: micro_batch", stages.micro_batch, 1, 2**32)
    if not isinstance(stages.expects, Mapping) or not set(stages.expects) <= set(stages.cuts):
        given = reprlib.repr(stages.expects)
        raise Error(f"stages: expects: expected a dict by the names in cuts, given {given}")
    return stages


def _find_tensors(value: object, place: Place) -> Iterator[tuple[Place, TensorType]]:
    """Depth first, and dictionaries by sorted key."""
    if isinstance(value, Tensor):
        yield place, TensorType.of(value)
    elif opened := open_container(value):
        check_depth(f"stages: {name_place(place[:2])}", len(place) - 1)
        kind, items = opened
        by_key = sorted(items, key=lambda key: (isinstance(key, str), key))
        for key in by_key if kind == "dict" else items:
            yield from _find_tensors(items[key], (*place, key))


def _compare(label: str, expected: object, args: object, kwargs: object) -> str | None:
    """The first difference: in the number of tensors, then in each one's shape and dtype."""
    wanted = [each for _, each in _find_tensors(expected, ("expects",))]
    given = [*_find_tensors(args, ("args",)), *_find_tensors(kwargs, ("kwargs",))]
    if len(wanted) != len(given):
        return f"{label}: the number of tensors: expected {len(wanted)}, given {len(given)}"
    for index, (want, (place, got)) in enumerate(zip(wanted, given, strict=True)):
        subject = f"{label}: tensor {index}, {name_place(place)}"
        if want.shape != got.shape:
            return f"{subject}: expected the shape {want.shape}, given {got.shape}"
        if want.dtype != got.dtype:
            return f"{subject}: expected {name_dtype(want.dtype)}, given {name_dtype(got.dtype)}"
    return None


@contextmanager
def checking_boundaries(stages: Stages | None, module: nn.Module) -> Iterator[None]:
    """Holds the calls that are made within to what `stages` expects."""
    faults: list[str | None] = []
    unseen = dict(stages.expects) if stages else {}

    def watch(cut: str, label: str, expected: object, _: nn.Module, *call: object) -> None:
        unseen.pop(cut, None)
        faults.append(_compare(label, expected, *call))

    with ExitStack() as hooks:
        for stage, cut in enumerate(stages.cuts if stages else (), 1):
            if cut in unseen:
                hook = partial(watch, cut, f"stage {stage} ({cut!r})", unseen[cut])
                submodule = module.get_submodule(cut)
                hooks.enter_context(submodule.register_forward_pre_hook(hook, with_kwargs=True))
        try:
            yield
        finally:
            # A mismatch explains more than the failure that it may have caused further on.
            for fault in filter(None, faults):
                raise PipelineShapeError(fault) from None
    for cut in unseen:
        raise Error(f"stages: expects: {cut!r} is never called, so it has no arguments to check")
