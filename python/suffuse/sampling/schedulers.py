"""What all schedulers have, and the linear-Gaussian ones."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.attributes import Named
from suffuse.sampling.running import check_tensor, run
from suffuse.support.checks import check_integer, check_name, check_steps
from suffuse.support.syntax import Attribute, Segments, Syntax, enum
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.emitting import HANDLE, emit

NAMES = ("edm", "edm_log_uniform", "student_t_edm", "ve", "vp", "iddpm", "rectified_flow", "custom")

Part = Literal["timesteps", "sigmas", "init_noise_sigma"]
Predictor = Callable[[Tensor, Tensor], Tensor]


Device = torch.device | str | int | None


def _widen(dtype: torch.dtype | None) -> torch.dtype:
    return torch.promote_types(dtype or torch.float32, torch.float32)


def find_time(t: Tensor | None, time: Tensor | None) -> Tensor:
    if t is not None and time is not None:
        raise Error("expected either t or time, given both")
    return check_tensor("t", time if t is None else t)


class Schedule:
    """What all schedulers have. Inside a compiled module, methods become part of its program."""

    def spell(self) -> Syntax:
        raise NotImplementedError

    def _emit(
        self,
        op: str,
        operands: Sequence[Tensor],
        result: Tensor | TensorType,
        **attributes: Attribute,
    ) -> Tensor:
        return emit(op, operands, [result], scheduler=self.spell(), **attributes)[0]

    def emit_times(self, steps: int, sigmas: Tensor | None = None) -> Tensor:
        given = [] if sigmas is None else [sigmas]
        return self._emit("sampler.timesteps", given, HANDLE, steps=steps)

    def emit_part(self, part: Part, times: Tensor, *shape: int, dtype: torch.dtype) -> Tensor:
        which = enum("sampler.schedule_part", part)
        return self._emit("sampler.schedule", [times], TensorType(dtype, shape), part=which)

    def _read(
        self, part: Part, steps: int, *shape: int, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        def read() -> Tensor:
            return self.emit_part(part, self.emit_times(steps), *shape, dtype=dtype)

        result: Tensor = run((self, part, steps, dtype), read, [])
        return result

    def sigmas(self, steps: int) -> Tensor:
        """The noise level before each step, and after the last."""
        return self._read("sigmas", check_steps(steps), steps + 1)

    def init_noise_sigma(self, steps: int) -> Tensor:
        """The deviation of the latents before the first step."""
        return self._read("init_noise_sigma", check_steps(steps))


class Scheduler(Schedule):
    """A forward process x = alpha(t) * x0 + sigma(t) * noise, such as `Scheduler("edm", rho=5)`.

    "custom" takes functions of a tensor: alpha, sigma, alpha_dot, sigma_dot and sigma_inv, and as
    far as they are used timesteps, sample_time and loss_weight. A time has one entry for each
    sample. Outside a compiled module, a draw takes its seed from `generator`, or from PyTorch's.
    """

    def __init__(self, name: str, **parameters: Any) -> None:
        self._named = Named(check_name("scheduler", name, NAMES), parameters)
        self._options: dict[str, Any] = {}

    def __repr__(self) -> str:
        return repr(self._named).replace("Named", "Scheduler", 1)

    def spell(self) -> Syntax:
        return self._named.spell()

    def place(self, latents: Tensor) -> Tensor:
        return latents

    def _run(
        self,
        key: Hashable,
        function: Callable[..., Tensor],
        tensors: Mapping[str, object],
        generator: torch.Generator | None = None,
    ) -> Tensor:
        checked = [check_tensor(name, value) for name, value in tensors.items()]
        for name, tensor in zip(tensors, checked, strict=True):
            if not tensor.is_floating_point() or (name == "t" and tensor.ndim != 1):
                wanted = "a float for each sample" if name == "t" else "floats"
                raise Error(f"{name}: expected {wanted}, given {describe(tensor)}")
        result: Tensor = run((self, key), function, checked, generator, self._options)
        return result

    def timesteps(
        self, steps: int, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        """The time at which each step starts, and then 0."""
        times = self._read("timesteps", check_steps(steps), steps + 1, dtype=_widen(dtype))
        return times.to(device=device, dtype=dtype)

    def _apply(self, name: str, argument: Tensor) -> Tensor:
        def apply(x: Tensor) -> Tensor:
            flat, kind = x.reshape(-1), enum("sampler.coefficient", name)
            return self._emit("sampler.coefficient", [flat], flat, kind=kind).reshape(x.shape)

        return self._run(name, apply, {name: argument})

    def alpha(self, t: Tensor) -> Tensor:
        return self._apply("alpha", t)

    def sigma(self, t: Tensor) -> Tensor:
        return self._apply("sigma", t)

    def alpha_dot(self, t: Tensor) -> Tensor:
        return self._apply("alpha_dot", t)

    def sigma_dot(self, t: Tensor) -> Tensor:
        return self._apply("sigma_dot", t)

    def sigma_inv(self, level: Tensor) -> Tensor:
        return self._apply("sigma_inv", level)

    def sample_time(
        self,
        batch: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Draws a training time for each of `batch` samples."""
        result = TensorType(_widen(dtype), (check_integer("batch", batch, 1, 2**32),))

        def draw() -> Tensor:
            return self._emit("sampler.sample_time", [], result)

        return self._run(("sample_time", result), draw, {}, generator).to(
            device=device, dtype=dtype
        )

    def loss_weight(self, t: Tensor) -> Tensor:
        """[batch], or [batch, channels] if `sigma_data` is a list."""
        channels = torch.Size(
            getattr(data := self._named.parameters.get("sigma_data"), "shape", ())
        )
        if isinstance(data, list | tuple):
            channels = torch.Size([len(data)])

        def weigh(t: Tensor) -> Tensor:
            result = TensorType(t.dtype, (*t.shape, *channels))
            return self._emit("sampler.loss_weight", [t], result)

        return self._run("loss_weight", weigh, {"t": t})

    def emit_latents(self, result: TensorType, t: Tensor, seeds: Tensor | None = None) -> Tensor:
        return self._emit("sampler.init_latents", Segments(t, None, None, seeds), result)

    def init_latents(
        self,
        shape: Sequence[int],
        t: Tensor,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """sigma(t) * noise, of shape [batch, *shape]."""
        if not isinstance(shape, tuple | list):
            raise Error(f"shape: expected the extents of one sample, given {describe(shape)}")
        extents = tuple(check_integer("shape", extent, 1, 2**40) for extent in shape)

        def draw(t: Tensor) -> Tensor:
            return self.place(self.emit_latents(TensorType(t.dtype, (*t.shape, *extents)), t))

        t = check_tensor("t", t).to(device=device)
        t = t if dtype is None else t.to(torch.promote_types(t.dtype, dtype))
        return self._run(("init_latents", extents), draw, {"t": t}, generator).to(dtype=dtype)

    def add_noise(
        self,
        x0: Tensor,
        t: Tensor | None = None,
        *,
        time: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """alpha(t) * x0 + sigma(t) * noise. `time` is PhysicsNeMo's name for `t`."""

        def draw(x0: Tensor, t: Tensor) -> Tensor:
            return self._emit("sampler.add_noise", Segments(self.place(x0), t, None, None), x0)

        return self._run("add_noise", draw, {"x0": x0, "t": find_time(t, time)}, generator)

    def get_denoiser(
        self,
        *,
        x0_predictor: Predictor | None = None,
        epsilon_predictor: Predictor | None = None,
        score_predictor: Predictor | None = None,
        flow_predictor: Predictor | None = None,
        denoising_type: str = "ode",
    ) -> Predictor:
        """dx/dt as a function of x and t, from exactly one predictor. It draws no noise."""
        check_name("denoising_type", denoising_type, ("ode", "sde"))
        named = {
            "x0": x0_predictor,
            "epsilon": epsilon_predictor,
            "score": score_predictor,
            "flow": flow_predictor,
        }
        given = {kind: predictor for kind, predictor in named.items() if predictor is not None}
        if len(given) != 1:
            raise Error(f"expected exactly one predictor, given {list(given) or 'none'}")
        ((kind, predictor),) = given.items()

        def convert(x: Tensor, t: Tensor, m: Tensor) -> Tensor:
            return self._emit(
                "sampler.denoiser",
                [x, t, m.to(x.dtype)],
                x,
                prediction=enum("sampler.prediction", kind),
                denoising_type=enum("sampler.denoising_type", denoising_type),
            )

        return lambda x, t: self._run(
            (kind, denoising_type), convert, {"x": x, "t": t, kind: predictor(x, t)}
        )
