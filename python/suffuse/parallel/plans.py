"""A recipe with its programs, ready to run."""

from typing import Any

import torch
from torch import Tensor, nn

from suffuse.calling.gradients import refuse_gradient
from suffuse.distributed.dtensors import copy_into
from suffuse.importer.parts import EagerPart, ProgramPart, Read
from suffuse.parallel.arguments import Arguments
from suffuse.parallel.eager_calls import UnevenError
from suffuse.parallel.programs import ModuleProgram
from suffuse.parallel.recipes import Recipe
from suffuse.parallel.registers import NUMBERS, Registers
from suffuse.parallel.snapshots import Snapshot
from suffuse.parallel.stand_ins import find_original
from suffuse.support.tensors import DTYPE_NAMES, as_whole, find_memory
from suffuse.tracing.calls import autocasting
from suffuse.tracing.eager_calls import CALL_EAGERLY
from suffuse.tracing.trees import Leaf, join, refill
from suffuse.weights.locating import resolve

_NO_GRADIENTS = "no gradient passes between the stages of a pipeline; train it without `stages`"


def _as_input(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in DTYPE_NAMES or tensor.is_complex() else tensor.int()


class Plan:
    def __init__(
        self, recipe: Recipe, programs: dict[int, ModuleProgram], borrowed_bytes: int = 0
    ) -> None:
        """`programs` are by the index of their part. They read `borrowed_bytes` in place."""
        self.recipe, self.programs, self.borrowed_bytes = recipe, programs, borrowed_bytes
        self._is_differentiable = bool(recipe.tracked and not recipe.tracked.is_empty)
        last_reads = {at: i for i, part in enumerate(recipe.parts) for at in part.list_reads()}
        reads = [*recipe.outputs, *recipe.updates.values()]
        kept = {each.register for each in reads if isinstance(each, Read)}
        kept |= {*recipe.inputs, NUMBERS}
        # For each part, the registers that no later one needs.
        self._spent: list[list[str]] = [[] for _ in recipe.parts]
        for register, index in last_reads.items():
            if register not in kept:
                self._spent[index].append(register)

    def accept(self, arguments: Arguments, snapshot: Snapshot) -> Registers | None:
        """The registers to start from, if it serves this call."""
        recipe, values = self.recipe, snapshot.fingerprint.values
        if recipe.aliases not in (None, arguments.aliases):
            return None
        if recipe.tracked and recipe.tracked.is_enabled != torch.is_grad_enabled():
            return None
        for at, fixed in recipe.fixed.items():
            if repr(values[at] if isinstance(at, str) else arguments.numbers[at]) != fixed:
                return None
        registers = Registers(arguments.leaves, snapshot.state.slots)
        registers.load_inputs(recipe.inputs, recipe.numbers)
        return registers if all(guard.holds(registers) for guard in recipe.guards) else None

    def follow(self, snapshot: Snapshot) -> None:
        for index, program in self.programs.items():
            program.follow(self.recipe.parts[index].weights, snapshot)  # type: ignore[union-attr]

    def can_overwrite(self, arguments: Arguments) -> bool:
        """Tracing has taken what the call changes to be dense, and no part of another argument."""
        outcome, tensors = self.recipe.outcome, arguments.tensors
        if not all(tensors[index].is_contiguous() for index in outcome.overwrites):
            return False
        containers = list(map(id, arguments.containers)) if outcome.refills else []
        memories = list(map(find_memory, tensors.values())) if outcome.overwrites else []
        changed = filter(None, (find_memory(tensors[index]) for index in outcome.overwrites))
        return all(containers.count(containers[index]) == 1 for index in outcome.refills) and all(
            memories.count(memory) == 1 for memory in changed
        )

    def run(
        self,
        module: nn.Module,
        arguments: Arguments,
        snapshot: Snapshot,
        registers: Registers,
        device: torch.device,
    ) -> Any:
        """Raises `UnevenError` before it has changed any argument."""
        for index, part in enumerate(self.recipe.parts):
            if isinstance(part, ProgramPart):
                registers.update(
                    zip(
                        part.results,
                        self._run_program(index, part, snapshot, registers, device),
                        strict=True,
                    )
                )
            elif part.target is CALL_EAGERLY:
                self._call_eagerly(part, module, snapshot, registers)
            else:
                with torch.set_grad_enabled(self._is_differentiable), autocasting({}):
                    registers.run(part)
            for register in self._spent[index]:
                del registers[register]
        return self._finish(arguments, snapshot, registers, device)

    def _run_program(
        self,
        index: int,
        part: ProgramPart,
        snapshot: Snapshot,
        registers: Registers,
        device: torch.device,
    ) -> list[Tensor]:
        if device.type == "meta":
            return [
                torch.empty(x.shape, dtype=x.dtype, device=device) for x in part.results.values()
            ]
        program = self.programs[index]
        program.follow(part.weights, snapshot)
        names = part.backward.wanted.weights if part.backward else ()
        trained = resolve({name: part.weights[name] for name in names}, snapshot.state).values()
        inputs = {port: _as_input(registers[at]) for port, (at, _) in part.inputs.items()}
        return program.run(inputs, device, list(map(find_original, trained)))

    def _call_eagerly(
        self, part: EagerPart, module: nn.Module, snapshot: Snapshot, registers: Registers
    ) -> None:
        (_, reads, number, _), _ = part.call
        call = self.recipe.eager_calls[number]
        operands = [registers.read(each) if isinstance(each, Read) else each for each in reads]
        result, tensors = call.run(module, operands, registers.__getitem__)
        if result != call.result or snapshot.is_written():
            raise UnevenError
        registers.update(zip(part.results, tensors, strict=True))

    def _finish(
        self, arguments: Arguments, snapshot: Snapshot, registers: Registers, device: torch.device
    ) -> Any:
        is_refused = torch.is_grad_enabled() and not self._is_differentiable
        given = [*arguments.tensors.values(), *snapshot.witness.trained] if is_refused else []
        tracked = [find_original(tensor) for tensor in given if tensor.requires_grad]
        if device.type != "meta":
            with torch.no_grad():
                for path, read in self.recipe.updates.items():
                    registers[path].copy_(registers.read(read))
        outputs, taken = [], set(self.recipe.inputs)
        for each in self.recipe.outputs:
            output = registers.read(each, keeps_shards=True) if isinstance(each, Read) else each
            # Two tensors of the module's may be one value of a program.
            is_shared = not isinstance(each, Read) or each.register in taken
            if is_shared and not self._is_differentiable:
                output = output.detach()
            outputs.append(output.to(device, copy=True) if is_shared else output)
            taken.add(getattr(each, "register", ""))
            if tracked and (output.is_floating_point() or output.is_complex()):
                outputs[-1] = refuse_gradient(outputs[-1], tracked, _NO_GRADIENTS)

        def get(leaf: Leaf) -> Any:
            kind, name = leaf.name
            if kind == "view":
                index, shape, strides, offset = name
                base = as_whole(arguments.tensors[index]).contiguous()
                return base.as_strided(shape, strides, base.storage_offset() + offset)
            return {"output": outputs, "container": arguments.containers}.get(kind, registers)[name]

        outcome = self.recipe.outcome
        for index, tensor in outcome.overwrites.items():
            copy_into(arguments.tensors[index], join(tensor, get))
        for index, contents in outcome.refills.items():
            refill(arguments.containers[index], join(contents, get))
        return join(outcome.result, get)
