"""A weight that stays in its file, and is read whenever PyTorch computes with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from suffuse.errors import Error

_DATA: Any = Tensor.data


def _refuse_change() -> NoReturn:
    raise Error(
        "this weight stays in its checkpoint, and cannot change; leave a LoRA unfused, assign a "
        "new parameter, or load the model without checkpoint="
    )


@dataclass(frozen=True, eq=False)
class Origin:
    read: Callable[[], Tensor]
    # What the ranks can read their parts from, if it has these values once it is rounded.
    stored: Any = None
    # The type that holds those exactly.
    dtype: torch.dtype | None = None


class Deferred(Tensor):
    """It has a type and a device, but no memory."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    origin: Origin

    @staticmethod
    def make(like: Tensor, device: torch.device, origin: Origin) -> "Deferred":
        made: Deferred = Tensor._make_wrapper_subclass(
            Deferred, like.shape, like.stride(), dtype=like.dtype, device=device
        )
        made.origin = origin
        return made

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        """As `Module.to` does."""
        if not isinstance(value, Deferred):
            _refuse_change()
        _DATA.__set__(self, value)
        self.origin = value.origin

    def data_ptr(self) -> NoReturn:
        raise Error(
            "this weight stays in its checkpoint, and has no memory to save or to hand over; use "
            "that checkpoint, or the weight's clone()"
        )

    storage = data_ptr

    def tolist(self) -> Any:
        return self.origin.read().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.origin.read().numpy(force=force)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Deferred(size={(*self.shape,)}, dtype={self.dtype}, device='{self.device}')"

    def __reduce_ex__(self, protocol: Any) -> Any:
        values: Any = self._keep_kind(self.origin.read())
        return values.__reduce_ex__(protocol)

    def __deepcopy__(self, _: Any) -> Tensor:
        return self._keep_kind(self.detach())

    def _keep_kind(self, values: Tensor) -> Tensor:
        return nn.Parameter(values, False) if isinstance(self, nn.Parameter) else values

    def _as_meta(self) -> Tensor:
        return torch.empty_strided(self.shape, self.stride(), dtype=self.dtype, device="meta")

    def _convert(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        old, like = self.origin, self._as_meta().to(dtype)
        if device.type == "meta":
            return like
        stored = old.stored if dtype == self.dtype or self._holds(old.dtype) else None
        return self.make(
            like, device, Origin(lambda: old.read().to(device, dtype), stored, old.dtype)
        )

    def _holds(self, dtype: torch.dtype | None) -> bool:
        return dtype is not None and (dtype == self.dtype or dtype.itemsize < self.itemsize)

    def _view(self, op: Any, args: Any, kwargs: Any) -> Any:
        """A plain view would lose what is written to it."""
        read = self.origin.read

        def make(index: int, like: Tensor) -> Tensor:
            origin = Origin(lambda: tree_leaves(op(read(), *args, **kwargs))[index])
            return self.make(like, self.device, origin)

        views, tree = tree_flatten(op(self._as_meta(), *args, **kwargs))
        return tree_unflatten([make(*each) for each in enumerate(views)], tree)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, first = kwargs or {}, args[0] if args else None
        for index, formal in enumerate(op._schema.arguments):
            actual = args[index] if index < len(args) else kwargs.get(formal.name)
            is_written = formal.alias_info and formal.alias_info.is_write
            if is_written and any(isinstance(each, Deferred) for each in tree_leaves(actual)):
                _refuse_change()
        if isinstance(first, Deferred):
            if op in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
                return cls.make(first, first.device, first.origin)
            if op is torch.ops.aten._to_copy.default and isinstance(first, nn.Parameter):
                dtype, device = kwargs.get("dtype"), kwargs.get("device")
                return first._convert(dtype or first.dtype, device or first.device)
            if op.is_view:
                return first._view(op, args[1:], kwargs)
        args, kwargs = tree_map_only(Deferred, lambda x: x.origin.read(), (args, kwargs))
        return op(*args, **kwargs)
