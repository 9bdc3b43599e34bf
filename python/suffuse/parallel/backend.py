"""`torch.compile(module, backend="suffuse")`, which PyTorch finds by the package's entry point.

Dynamo passes weights to its graphs as inputs. Here they become the parameters of a module again,
and that module is parallelized.
"""

import functools
import re
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.traceback import preserve_node_meta

from suffuse.calling.structure import name_port
from suffuse.errors import Error
from suffuse.parallel.models import GRAPHS, read_options
from suffuse.parallel.shared import Shared
from suffuse.parallel.stand_ins import find_original, standing_in
from suffuse.parallel.units import Unit
from suffuse.support.tensors import list_addresses

_NAME = "the graph"


def _split_source(source: str) -> list[str]:
    """The user's names in a source such as L['self']._parameters['weight']."""
    keys = re.findall(r"\w+", source)[1:]
    keys = [key for key in keys if key not in ("__dict__", "_modules", "_parameters", "_buffers")]
    return keys[keys[:1] in (["self"], ["fn"], ["kwargs"]) :] or keys


def _list_keys(node: Node) -> list[str]:
    source = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", "")
    return _split_source(source() if callable(source) else source) or [node.name]


def _rename_modules(graph: GraphModule) -> None:
    for node in graph.graph.nodes:
        calls = node.meta.get("nn_module_stack") or {}
        renamed = {key: (".".join(_split_source(path)), cls) for key, (path, cls) in calls.items()}
        node.meta["nn_module_stack"] = renamed


def _put_weight(root: nn.Module, keys: Sequence[str], weight: Tensor) -> list[str]:
    """Gives its path, which is the one in the user's module if that is free."""
    owner, (*path, name) = root, keys
    for index, key in enumerate(path):
        while hasattr(owner, key) and key not in owner._modules:
            key = path[index] = f"{key}_"
        owner = owner._modules.setdefault(key, nn.Module())  # type: ignore[assignment]
    while hasattr(owner, name):
        name += "_"
    # Only an alias, so that the user's weight can go, and this module with it.
    owner._parameters[name] = nn.Parameter(weight.detach(), weight.requires_grad)
    return [*path, name]


class _Graph:
    def __init__(
        self, graph: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        settings, pins = read_options(options)
        if not isinstance(pins.layouts, Mapping | None):
            raise Error(
                "layouts: torch.compile reorders the arguments, so give a dict by their names"
            )
        self._graph, placeholders = graph, graph.graph.find_nodes(op="placeholder")
        self._keys = list(map(_list_keys, placeholders))
        self._weights = [i for i, each in enumerate(inputs) if type(each) is nn.Parameter]
        self._names: dict[int, str] = {}
        for index, keys in enumerate(self._keys):
            if index not in self._weights:
                is_plain = isinstance(inputs[index], Tensor)
                name = "_".join(keys) if is_plain else placeholders[index].name
                self._names[index] = name_port((name,), self._names.values())
        # After a graph break, a graph has only some of the arguments.
        layouts = {k: v for k, v in (pins.layouts or {}).items() if k in self._names.values()}
        if pins.layouts and not layouts:
            inputs_here = ", ".join(self._names.values())
            warnings.warn(f"layouts: it names no input of a graph ({inputs_here})", stacklevel=1)
        _rename_modules(graph)
        self._pins = replace(pins, layouts=layouts or None)
        self._shared = Shared(settings, shows_code=False)
        # Dynamo uses one graph for all modules that are alike. They go by their first weight.
        self._units: dict[int, tuple[Unit, list[Tensor]]] = {}

    def _make_unit(self, weights: Sequence[Tensor]) -> tuple[Unit, list[Tensor]]:
        root, interpreter, names = nn.Module(), Interpreter(self._graph), self._names
        paths = {
            i: _put_weight(root, self._keys[i], x)
            for i, x in zip(self._weights, weights, strict=True)
        }

        def forward(**given: Any) -> Any:
            values = {i: given[name] for i, name in names.items()}
            values |= {
                i: find_original(root.get_parameter(".".join(path))) for i, path in paths.items()
            }
            with preserve_node_meta():
                return interpreter.run(*(values[i] for i in sorted(values)))

        root.forward = forward
        aliases = [functools.reduce(getattr, path, root) for path in paths.values()]
        shared = replace(self._shared, programs={_NAME: []})
        GRAPHS[shared] = set(map(id, weights))
        return Unit(shared, _NAME, "", root, self._pins), aliases  # type: ignore[return-value]

    def __call__(self, *inputs: Any) -> Any:
        weights = [inputs[index] for index in self._weights]
        key = id(weights[0]) if weights else 0
        if key not in self._units:
            self._units[key] = self._make_unit(weights)
            if weights:
                weakref.finalize(weights[0], self._units.pop, key, None)
        unit, aliases = self._units[key]
        if list_addresses(weights) != list_addresses(aliases):
            for alias, weight in zip(aliases, weights, strict=True):
                alias.data = weight.detach()
        with standing_in(aliases, weights):
            return unit(**{name: inputs[index] for index, name in self._names.items()})


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `suffuse.parallelize`."""
    if mode not in (None, "default"):
        raise Error(f"mode: Suffuse has no modes, given {mode!r}; pass options= instead")
    return _Graph(graph, example_inputs, options or {})
