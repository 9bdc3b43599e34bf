"""Complex numbers."""

import functools
from collections.abc import Callable

import torch

from suffuse.importer.detaching import detach
from suffuse.importer.ir.pair import Pair, pack, unpack
from suffuse.importer.ir.value import Operand, Value, apply, broadcast, cast, equal, full, where
from suffuse.importer.ops.functions import atan2, exp, hypot
from suffuse.importer.ops.padding import pad_with_number
from suffuse.importer.ops.products import matmul
from suffuse.importer.table import COMPLEX_TABLE, Expected, lowers

Complex = Pair | Operand | complex
lowers_complex = functools.partial(lowers, table=COMPLEX_TABLE)


def _pair(out: Expected, z: Complex) -> Pair:
    dtype = out.dtype.to_real()
    if isinstance(z, Value):
        return Pair(cast(z, dtype), full(z.shape, 0, dtype))
    return Pair(cast(z.real, dtype), cast(z.imag, dtype))


def _is_real(z: Complex) -> bool:
    return not isinstance(z, Pair | complex)


@lowers_complex("view_as_complex")
def view_as_complex(out: Expected, x: Value) -> Pair:
    return unpack(x)


@lowers_complex("view_as_real")
def view_as_real(out: Expected, z: Pair) -> Value:
    return pack(z)


@lowers_complex("complex")
def join(out: Expected, real: Value, imag: Value) -> Pair:
    return Pair(broadcast(real, out.shape), broadcast(imag, out.shape))


@lowers_complex("polar")
def polar(out: Expected, radius: Value, angle: Value) -> Pair:
    return Pair(radius * apply("math.cos", angle), radius * apply("math.sin", angle))


@lowers_complex("real")
def real_part(out: Expected, z: Pair) -> Value:
    return z.real


@lowers_complex("imag")
def imaginary_part(out: Expected, z: Pair) -> Value:
    return z.imag


@lowers_complex("_conj conj_physical")
def conjugate(out: Expected, z: Pair) -> Pair:
    return Pair(z.real, -z.imag)


@lowers_complex("neg")
def negate(out: Expected, z: Pair) -> Pair:
    return Pair(-z.real, -z.imag)


def _detach_zeros(z: Pair) -> Pair:
    """There PyTorch gives a magnitude and an angle the gradient 0."""
    is_zero = equal(z.real, 0) & equal(z.imag, 0)
    return Pair(*(where(is_zero, detach(part), part) for part in (z.real, z.imag)))


@lowers_complex("abs")
def magnitude(out: Expected, z: Pair) -> Value:
    z = _detach_zeros(z)
    return hypot(z.real, z.imag)


@lowers_complex("angle")
def angle(out: Expected, z: Pair) -> Value:
    z = _detach_zeros(z)
    return atan2(z.imag, z.real)


@lowers_complex("exp")
def exponential(out: Expected, z: Pair) -> Pair:
    return polar(out, exp(z.real), z.imag)


@lowers_complex("mul.Tensor,Scalar")
def multiply(out: Expected, a: Complex, b: Complex) -> Pair:
    x, y = (_pair(out, z) for z in ((b, a) if _is_real(a) else (a, b)))
    if _is_real(a) or _is_real(b):
        return Pair(x.real * y.real, x.imag * y.real)
    return Pair(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


@lowers_complex("div.Tensor,Scalar")
def divide(out: Expected, a: Complex, b: Complex) -> Pair:
    x, y = _pair(out, a), _pair(out, b)
    if _is_real(b):
        return Pair(x.real / y.real, x.imag / y.real)
    # Dividing by the magnitude twice avoids its square, which might overflow.
    size = hypot(y.real, y.imag)
    turned = multiply(out, x, Pair(y.real / size, -y.imag / size))
    return Pair(turned.real / size, turned.imag / size)


def _enter_sum(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @lowers_complex(f"{name}.Tensor,Scalar")
    def lower(out: Expected, a: Complex, b: Complex, alpha: complex) -> Pair:
        x, y = _pair(out, a), _pair(out, b) if alpha == 1 else multiply(out, b, alpha)
        return Pair(combine(x.real, y.real), combine(x.imag, y.imag))


_enter_sum("add", Value.__add__)
_enter_sum("sub", Value.__sub__)


@lowers_complex("where.self")
def choose(out: Expected, condition: Value, a: Complex, b: Complex) -> Pair:
    x, y = _pair(out, a), _pair(out, b)
    return Pair(where(condition, x.real, y.real), where(condition, x.imag, y.imag))


@lowers_complex("_to_copy to.dtype,dtype_layout,device,other type_as prims::convert_element_type")
def convert(out: Expected, z: Pair | Value, *_: object, **__: object) -> Pair | Value:
    if out.dtype.is_complex or isinstance(z, Value):
        return _pair(out, z)
    if out.dtype == torch.bool:
        return cast(z.real, torch.bool) | cast(z.imag, torch.bool)
    return z.real


@lowers_complex("copy fill.Scalar,Tensor full full_like new_full scalar_tensor")
def filled(out: Expected, *arguments: Complex, **_: object) -> Pair | Value:
    z = _pair(out, arguments[-1])
    z = join(out, z.real, z.imag)
    return z if out.dtype.is_complex else z.real


@lowers_complex("zeros zeros_like new_zeros")
def zeros(out: Expected, *_: object, **__: object) -> Pair | Value:
    return filled(out, 0)


@lowers_complex("constant_pad_nd")
def pad(out: Expected, z: Pair, amounts: list[int], number: complex) -> Pair:
    part = Expected(out.shape, z.real.dtype)
    return Pair(
        pad_with_number(part, z.real, amounts, number.real),
        pad_with_number(part, z.imag, amounts, number.imag),
    )


@lowers_complex("mm bmm")
def multiply_matrices(out: Expected, a: Pair, b: Pair) -> Pair:
    times = functools.partial(matmul, Expected(out.shape, a.real.dtype))
    return Pair(
        times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real)
    )
