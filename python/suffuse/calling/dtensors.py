"""Passes DTensors to a program as shards, and makes DTensors of its outputs.

A tensor whose cuts are not those of its port is redistributed by PyTorch. Where no DTensor has the
port's cuts, it travels whole.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from suffuse.calling.handover import Call
from suffuse.calling.ports import Fit, Ports
from suffuse.calling.shards import Holding
from suffuse.distributed.dtensors import from_local, from_whole, take_local
from suffuse.errors import Error
from suffuse.support.tensors import as_whole, is_dtensor


@dataclass(frozen=True)
class Placer:
    """For the calls of one program with DTensors on one mesh."""

    mesh: DeviceMesh
    ports: Ports
    rank: int
    inputs: dict[tuple[str, int], Fit]
    outputs: Sequence[Fit]

    @staticmethod
    def of(mesh: DeviceMesh, ports: Ports, rank: int, are_complex: Collection[object]) -> "Placer":
        """`are_complex` are the indices of such outputs."""
        outputs = [
            port.find_fit(mesh.shape, len(port.shape) - (index in are_complex))
            for index, port in enumerate(ports.outputs)
        ]
        return Placer(mesh, ports, rank, {}, outputs)

    def _take(self, name: str, tensor: Tensor) -> tuple[Tensor, Holding]:
        port = self.ports.inputs[name]
        if (key := (name, tensor.ndim)) not in self.inputs:
            self.inputs[key] = port.find_fit(self.mesh.shape, tensor.ndim)
        if not self.inputs[key].is_exact:
            return as_whole(tensor), "whole"
        local = take_local(tensor, self.inputs[key].split)
        if local.shape != (wanted := port.shards[self.rank].shape[: tensor.ndim]):
            raise Error(
                f"argument '{name}': expected a local tensor of shape {wanted}, as torch.chunk "
                f"cuts {tuple(tensor.shape)}, given {tuple(local.shape)}; pass the whole tensor's "
                "shape and stride to DTensor.from_local"
            )
        return local, "shard"

    def take_apart(self, call: Call) -> Call:
        """The call on local tensors. Unless `using` says otherwise, its outputs fit `place`."""
        inputs, holdings = dict(call.inputs), dict(call.settings.inputs)
        given = [name for name, x in inputs.items() if is_dtensor(x) and name in self.ports.inputs]
        for name in given:
            inputs[name], holdings[name] = self._take(name, inputs[name])
        outputs: list[Holding] = ["shard" if fit.is_exact else "whole" for fit in self.outputs]
        return replace(
            call,
            inputs=inputs,
            ignored=call.ignored - set(given),
            settings=replace(call.settings, inputs=holdings),
            outputs=outputs if call.settings.outputs == "whole" else (),
        )

    def place(self, index: int, output: Tensor) -> Tensor:
        split, is_exact = self.outputs[index]
        if not is_exact:
            return from_whole(output, self.mesh, split)
        return from_local(output, self.mesh, split, self.ports.outputs[index].shape[: output.ndim])
