"""How a program is called: the parameters of `forward`, its arguments and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from inspect import Parameter, Signature
from typing import Any

from torch import Tensor

from suffuse.calling import structure
from suffuse.calling.controls import Controls
from suffuse.calling.structure import Container, Node, Slot
from suffuse.errors import Error
from suffuse.support.tensors import TensorType


@dataclass(frozen=True)
class Convention:
    # The names that arguments take by position. Those of `*args` are "args[0]" and so on.
    positional: list[str]
    # What each argument must be, by name. It includes the defaults that compiling left alone.
    arguments: dict[str, Node]
    # The arguments that a call may leave out, since their defaults are what was compiled.
    optional: list[str]
    result: Node
    # Those that `forward` takes as `**kwargs`, if their order matters.
    ordered_keywords: list[str] = field(default_factory=list)
    # For each output, the inputs that would get gradients from it. None if that is not known.
    sources: list[list[str]] | None = None
    # These give the inputs that are no arguments.
    controls: Controls = field(default_factory=Controls)

    @staticmethod
    def of_ports(inputs: Mapping[str, TensorType], outputs: Sequence[TensorType]) -> "Convention":
        """For a bundle that came from IR: tensors in, and one or a tuple of them out."""
        slots: dict[int, Node] = {i: Slot(i, output) for i, output in enumerate(outputs)}
        arguments: dict[str, Node] = {name: Slot(name, type_) for name, type_ in inputs.items()}
        result = slots[0] if len(slots) == 1 else Container("tuple", slots)
        return Convention(list(inputs), arguments, [], result)

    def hand_to(self, controls: Controls) -> "Convention":
        """Without the keywords that `controls` give from now on."""
        taken = controls.list_inputs()
        return replace(
            self,
            arguments={name: x for name, x in self.arguments.items() if name not in taken},
            ordered_keywords=[name for name in self.ordered_keywords if name not in taken],
            controls=controls,
        )

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[Any, Tensor]:
        """The tensors of a call, by the names of the program's inputs."""
        required = [name for name in self.arguments if name not in self.optional]

        def refuse(problem: str) -> Error:
            count = f"{len(required)} argument{'' if len(required) == 1 else 's'}"
            given = len(args) + len(kwargs)
            return Error(f"{problem}: expected {count} ({', '.join(required)}), given {given}")

        if len(args) > len(self.positional):
            raise refuse("too many positional arguments")
        values = dict(zip(self.positional, args, strict=False))
        for name in kwargs:
            if name in values:
                raise refuse(f"argument '{name}' is given twice")
            if name not in self.arguments:
                raise refuse(f"argument '{name}' is unknown")
        values |= kwargs
        for name in required:
            if name not in values:
                expected = structure.describe_node(self.arguments[name])
                raise refuse(f"argument '{name}' ({expected}) is missing")
        keywords = [name for name in kwargs if name in self.ordered_keywords]
        structure.check_order("the keywords", self.ordered_keywords, keywords)
        return {
            slot.port: tensor
            for name, value in values.items()
            for slot, tensor in structure.match(self.arguments[name], value, (name,))
        }

    def encode(self) -> dict[str, Any]:
        return {
            "positional": self.positional,
            "arguments": {name: structure.encode(node) for name, node in self.arguments.items()},
            "optional": self.optional,
            "result": structure.encode(self.result),
            "ordered_keywords": self.ordered_keywords,
            "sources": self.sources,
            "controls": asdict(self.controls),
        }

    @staticmethod
    def decode(data: dict[str, Any]) -> "Convention":
        arguments = {name: structure.decode(node) for name, node in data["arguments"].items()}
        positional = [name for name in data["positional"] if name in arguments]
        result = structure.decode(data["result"])
        keywords, sources = list(data.get("ordered_keywords", [])), data.get("sources")
        controls = Controls.decode(data["controls"]) if "controls" in data else Controls()
        optional = list(data["optional"])
        return Convention(positional, arguments, optional, result, keywords, sources, controls)


def name_positions(signature: Signature, count: int) -> list[str]:
    """The name of each position, when `forward` is given `count` positional arguments."""
    names: list[str] = []
    for parameter in signature.parameters.values():
        if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
        elif parameter.kind == Parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}[{i}]" for i in range(count - len(names))]
    return names


def capture_defaults(signature: Signature) -> dict[str, Node]:
    """The defaults that hold only constants. Others cannot be compared with an argument."""

    def refuse_tensor(tensor: Tensor, place: structure.Place) -> Slot:
        raise Error("a tensor is no constant")

    defaults: dict[str, Node] = {}
    for name, parameter in signature.parameters.items():
        try:
            defaults[name] = structure.capture(parameter.default, (name,), refuse_tensor)
        except Error:
            continue
    return defaults
