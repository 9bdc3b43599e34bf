"""Where the inputs and outputs of a program lie on all of its ranks.

All processes find the same here, so they choose alike how each tensor is passed.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from suffuse.calling.handover import Call
from suffuse.calling.shards import Shard, find_shards
from suffuse.distributed.dtensors import Split, cut_in_turn
from suffuse.importer import Backward
from suffuse.placement.layouts import Cuts, Layout


class Fit(NamedTuple):
    """The DTensor that is most like a port."""

    split: Split
    # Whether each process's local tensor is what its rank holds.
    is_exact: bool


class Port(NamedTuple):
    shape: tuple[int, ...]
    # By rank.
    shards: list[Shard]
    # Whether its gradient or its cotangent lies as it does, or it has none.
    is_mirrored: bool

    def find_fit(self, sizes: Sequence[int], ndim: int) -> Fit:
        """On a `DeviceMesh` of these sizes. A complex tensor has one dimension fewer."""
        first, split = self.shards[0], []
        for axis, size in enumerate(sizes):
            neighbour = self.shards[math.prod(sizes[axis + 1 :])] if size > 1 else first
            differing = (x for x in range(ndim) if neighbour.ranges[x] != first.ranges[x])
            split.append(next(differing, None))
        return Fit(tuple(split), self.is_mirrored and self.shards == self._cut(sizes, split))

    def _cut(self, sizes: Sequence[int], split: Sequence[int | None]) -> list[Shard]:
        axes = [[a for a, x in enumerate(split) if x == dim] for dim in range(len(self.shape))]
        cuts = [
            cut_in_turn(n, [sizes[a] for a in x]) for n, x in zip(self.shape, axes, strict=True)
        ]
        shards = []
        for position in itertools.product(*map(range, sizes)):
            own = [cut[_flatten(position, x, sizes)] for cut, x in zip(cuts, axes, strict=True)]
            shards.append(Shard(tuple((x,) if x else () for x in own), tuple(map(len, own))))
        return shards

    def find_layout(self, mesh: Mapping[str, int], ranks: Sequence[int]) -> Layout:
        """One that pins just these cuts. `ranks` are as in a `Placement`."""
        names, sizes = list(mesh), list(mesh.values())
        positions = itertools.product(*map(range, sizes))
        held = dict(
            zip(positions, (self.shards[x] for x in ranks or range(len(self.shards))), strict=True)
        )
        layout: list[tuple[str, ...]] = []
        for dim in range(len(self.shape)):
            axes = [
                axis
                for axis in range(len(sizes))
                if any(
                    shard.ranges[dim] != held[(*at[:axis], 0, *at[axis + 1 :])].ranges[dim]
                    for at, shard in held.items()
                )
            ]
            cuts = {_flatten(at, axes, sizes): shard.ranges[dim] for at, shard in held.items()}
            shards = [cuts[index] for index in range(len(cuts))]
            layout.append(Cuts.of([names[axis] for axis in axes], shards, self.shape[dim]))
        return tuple(layout)


def _flatten(position: Sequence[int], axes: Sequence[int], sizes: Sequence[int]) -> int:
    index = 0
    for axis in axes:
        index = index * sizes[axis] + position[axis]
    return index


class Ports(NamedTuple):
    inputs: dict[str, Port]
    outputs: list[Port]

    @staticmethod
    def of(bundle: bytes, rank_count: int, backward: Backward | None) -> "Ports":
        (whole, _), *ranks = find_shards(bundle, [None, *range(rank_count)])
        wanted, results = (backward.wanted.inputs, backward.results) if backward else ((), ())
        inputs, outputs = {}, []
        for name, each in whole.inputs.items():
            shards = [forward.inputs[name] for forward, _ in ranks]
            mirror = [x.outputs[wanted.index(name)] for _, x in ranks] if name in wanted else shards
            inputs[name] = Port(each.shape, shards, mirror == shards)
        for index, each in enumerate(whole.outputs):
            shards = [forward.outputs[index] for forward, _ in ranks]
            mirror = shards
            if index in results:
                mirror = [list(x.inputs.values())[results.index(index)] for _, x in ranks]
            outputs.append(Port(each.shape, shards, mirror == shards))
        return Ports(inputs, outputs)

    def serves(self, call: Call, plain: "Ports") -> bool:
        """Whether both passes take the shards of a call that was made for `plain`."""
        holdings = call.list_holdings(len(self.outputs))
        pairs = [
            *((call.settings.inputs.get(k), x, plain.inputs[k]) for k, x in self.inputs.items()),
            *zip(holdings, self.outputs, plain.outputs, strict=True),
        ]
        return all(
            a.is_mirrored and a.shards == b.shards for held, a, b in pairs if held == "shard"
        )
