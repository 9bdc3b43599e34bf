"""A Python number that is an input of the program, as the traced code sees it.

It passes for an `int` or a `float`. Sums, products and quotients are traced, and comparing it is a
guard. Any other use makes its value a guard, and so is right too.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

# The calls that the importer lets a number into, without their underscores.
_TAKE_ITEMS = {
    *("add", "sub", "mul", "div", "truediv", "radd", "rsub", "rmul", "rtruediv", "rdiv"),
    *("iadd", "isub", "imul", "itruediv", "idiv", "lerp", "addcmul", "clamp", "clip", "where"),
    *("full", "full_like", "new_full", "fill", "masked_fill", "tensor", "scalar_tensor"),
    *("lt", "le", "gt", "ge", "setitem"),
}
# PyTorch's derivatives of these compute with the number, and round otherwise than ours would.
_DIFFERENTIATE_ITEMS = {"lerp", "addcmul"}


def can_be_input(value: Any) -> bool:
    """Whether it is a number that computes as an f64 does."""
    return type(value) in (float, np.float64) or (type(value) is int and abs(value) < 2**53)


class Reader(Protocol):
    def read(self, tensor: Tensor) -> Any:
        """The value of a tensor of one element, which becomes a guard."""

    def follow(self, tensor: Tensor) -> Any:
        """The same as a symbol, which stays open."""


class Number:
    # NumPy then leaves arithmetic with one of its numbers to this class.
    __array_priority__ = 1000
    __slots__ = ("_make", "_reader", "_tensor", "examples", "register")

    def __init__(
        self, reader: Reader, make: Callable[[], Tensor], examples: tuple[Any, Any]
    ) -> None:
        """`examples` are its value now, and one that it would have with other inputs."""
        self._reader, self._make, self.examples = reader, make, examples
        self._tensor: Tensor | None = None
        # Where a call has it, unless it is computed from others.
        self.register: object = None

    @property
    def tensor(self) -> Tensor:
        """In f64, and traced only when it is needed."""
        if self._tensor is None:
            self._tensor = self._make()
        return self._tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.examples[0])

    def fix(self) -> Any:
        self._reader.read(self.tensor)
        return self.examples[0]

    def follow(self) -> Any:
        return self._reader.follow(self.tensor.long() if isinstance(self, int) else self.tensor)

    def _compute(self, op: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        if not all(isinstance(each, int | float) for each in (a, b)):
            return op(
                *(_pass(each, isinstance(a, Tensor) or isinstance(b, Tensor)) for each in (a, b))
            )
        if op is operator.truediv and not b:
            raise ZeroDivisionError("division by zero")
        (a_now, a_other), (b_now, b_other) = (
            each.examples if type(each) is Number else (each, each) for each in (a, b)
        )
        other = math.nan if op is operator.truediv and not b_other else op(a_other, b_other)

        def make() -> Tensor:
            like = self.tensor
            return op(*(x.tensor if type(x) is Number else like.new_full((), x) for x in (a, b)))  # type: ignore[no-any-return]

        result = Number(self._reader, make, (op(a_now, b_now), other))
        return self._reader.read(make()) if isinstance(result, bool | np.bool_) else result

    def __neg__(self) -> Any:
        return self._compute(operator.mul, self, -1)

    def __bool__(self) -> bool:
        return bool(self._reader.read(self.tensor != 0))

    def __getattr__(self, name: str) -> Any:
        getattr(self.examples[0], name)
        return getattr(self.fix(), name)

    def __deepcopy__(self, _: object) -> "Number":
        return self

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = pass_numbers(func, args, kwargs or {})
        return func(*args, **kwargs)


def _pass(value: Any, may_follow: bool) -> Any:
    if type(value) is slice:
        return slice(*(_pass(each, False) for each in (value.start, value.stop, value.step)))
    if type(value) is not Number:
        return value
    return value.follow() if may_follow else value.fix()


def pass_numbers(func: Any, args: Any, kwargs: Any) -> Any:
    """The arguments of a call of PyTorch, with what it can take in the place of each `Number`."""
    name = getattr(func, "__name__", "").strip("_")
    if name in ("full", "new_full", "setitem") and len(args) > 1:
        # The shape or the index comes before the filler.
        *others, filler = args
        args = (*tree_map(lambda each: _pass(each, False), others), filler)

    takes_items = name in _TAKE_ITEMS and not (
        name in _DIFFERENTIATE_ITEMS
        and any(isinstance(x, Tensor) and x.requires_grad for x in tree_leaves((args, kwargs)))
    )

    def pass_one(value: Any) -> Any:
        # A tensor that is made from NumPy's number takes its type.
        is_typed = name == "tensor" and type(value) is Number and isinstance(value, np.generic)
        return _pass(value, takes_items and not is_typed)

    return tree_map(pass_one, (args, kwargs))


def _define_operators() -> None:
    def traced(op: Any, is_reflected: bool = False) -> Callable[[Number, Any], Any]:
        return lambda x, y: x._compute(op, *((y, x) if is_reflected else (x, y)))

    def fixed(function: Any, is_reflected: bool = False) -> Callable[..., Any]:
        return lambda *xs: function(*(_pass(x, False) for x in (xs[::-1] if is_reflected else xs)))

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
        make: Any = traced if name in ("add", "sub", "mul", "truediv") else fixed
        setattr(Number, f"__{name}__", make(getattr(operator, f"__{name}__")))
        setattr(Number, f"__r{name}__", make(getattr(operator, f"__{name}__"), True))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        setattr(Number, f"__{name}__", traced(getattr(operator, name)))
    others = (float, int, complex, hash, repr, str, format, round, abs, divmod)
    for function in (*others, operator.index, operator.pos, math.floor, math.ceil, math.trunc):
        setattr(Number, f"__{function.__name__}__", fixed(function))


_define_operators()
