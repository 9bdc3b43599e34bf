"""Each process samples its part of an ensemble, and writes it to one Zarr store, for xarray.

torchrun --standalone --nproc-per-node 4 examples/sampling/ensemble_to_zarr.py ensemble.zarr
python -c "import xarray; print(xarray.open_zarr('ensemble.zarr', chunks=None).field.std('member'))"

No process ever holds the whole ensemble. On several hosts, all must see the store's folder.
"""

import argparse
import itertools
import math
import warnings
from pathlib import Path

import numpy as np
import torch
import zarr
from ensemble import Forecaster

import suffuse

VARIABLES = ("temperature", "wind_east", "wind_north")
DIMENSIONS = ("member", "variable", "latitude", "longitude")


def create_store(path: Path, shape: tuple[int, ...], rows_in_shard: int) -> None:
    """A chunk is one member's rows on one rank, so no two processes ever write the same chunk."""
    members, variables, rows, columns = shape
    group = zarr.open_group(path, mode="w-")
    coordinates = (
        np.arange(members),
        np.array(VARIABLES, dtype=np.dtypes.StringDType()),
        np.linspace(90, -90, rows),
        np.linspace(0, 360, columns, endpoint=False),
    )
    for name, values in zip(DIMENSIONS, coordinates, strict=True):
        group.create_array(name, data=values, dimension_names=[name])
    chunks = 1, variables, rows_in_shard, columns
    group.create_array(
        "field",
        shape=shape,
        chunks=chunks,
        dtype="float32",
        fill_value=np.nan,
        dimension_names=DIMENSIONS,
    )
    # xarray looks for this summary first. Zarr warns that its standard does not have it yet.
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--members", type=int, default=10)
    parser.add_argument("--grid", type=int, nargs=2, default=(180, 360))
    parser.add_argument("--rows", type=int, help="processes that share a member; by default 2 or 1")
    parser.add_argument("--steps", type=int, default=18)
    options = parser.parse_args(arguments)
    processes = suffuse.job.size()
    rows = math.gcd(processes, 2) if options.rows is None else options.rows
    if rows < 1 or processes % rows:
        parser.error(f"--rows must divide the number of processes, {processes}")
    shape = options.members, len(VARIABLES), *options.grid
    # The others begin to write only once they have sampled, which takes rank 0 too.
    if suffuse.job.rank() == 0:
        create_store(options.store, shape, math.ceil(options.grid[0] / rows))

    torch.manual_seed(0)
    model, last = Forecaster(len(VARIABLES)).eval(), torch.randn(1, *shape[1:])
    sampler = suffuse.Sampler(
        model,
        suffuse.Scheduler("edm"),
        suffuse.Solver("edm_stochastic_heun", S_churn=3),
        shape=shape,
        steps=options.steps,
        cond={"last": last},
        mesh={"members": processes // rows, "rows": rows},
        layout=(None, None, "rows", None),
        out_layouts=("members", None, "rows", None),
        batch_axis="members",
    )
    part = sampler.using(outputs="shard")(seed=1)

    (shard,) = sampler.program.shards().outputs
    field = zarr.open_array(options.store / "field", mode="r+")
    # A pinned layout gives each dimension one range, or none to a rank that has nothing.
    for box in itertools.product(*shard.ranges):
        field[tuple(slice(each.start, each.stop) for each in box)] = part.numpy()


if __name__ == "__main__":
    main()
