"""Strict mode's rules for RMS and layer norms, against the golden layouts and refusals."""

import itertools
import json
import re
from pathlib import Path

import pytest

from harness.tools import attempt

CASES = json.loads((Path(__file__).parents[1] / "golden" / "norm_layouts.json").read_text())[
    "cases"
]
EXTENT = 64
KINDS = {"rms_norm": "rms", "layer_norm": "layer"}
REDUCTIONS = {"sum": "sum", "avg": "mean", "max": "max", "min": "min"}


def tensor(shape, element="f32"):
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def declare(name, mesh):
    sizes = zip(mesh["axes"], mesh["shape"], strict=True)
    axes = ", ".join(f'"{axis}" = {size}' for axis, size in sizes)
    return f"dist.mesh @{name} = <[{axes}], ranks = {mesh['ranks']}>"


class Source:
    """A function in the making."""

    def __init__(self, mesh):
        self.meshes, self.arguments, self.body = [declare("mesh", mesh)], [], []

    def add_operand(self, name, operand):
        """A partial one is reduced from an argument with a split dimension for each such axis."""
        mesh = "other" if "mesh" in operand else "mesh"
        if "mesh" in operand:
            self.meshes.append(declare(mesh, operand["mesh"]))
        dims = operand["dims"] + [[axis] for axis in operand["partial"]]
        splits = ", ".join("{" + ", ".join(map(json.dumps, axes)) + "}" for axes in dims)
        value, rank = f"%{name}", len(dims)
        layout = f"#dist.layout<@{mesh}, [{splits}]>"
        self.arguments.append(f"{value}: {tensor([EXTENT] * rank)} {{dist.layout = {layout}}}")
        for reduction in reversed(operand["partial"].values()):
            rank -= 1
            self.body.append(
                f"{value}_ = graph.reduce {REDUCTIONS[reduction]} {value} dims [{rank}] : "
                f"{tensor([EXTENT] * (rank + 1))} -> {tensor([EXTENT] * rank)}"
            )
            value += "_"
        return value, tensor([EXTENT] * rank)

    def infer(self, path, result, type_, options):
        signature = f"func.func @main({', '.join(self.arguments)}) -> {type_} {{"
        lines = [*self.meshes, signature, *self.body, f"return {result} : {type_}", "}"]
        path.write_text("\n".join(lines))
        pipeline = f"--suffuse-pipeline=until=infer {options}"
        return attempt("suffuse-opt", path, pipeline, "--mlir-print-local-scope")


def count_normalised(case):
    if case["kind"] == "rms_norm":
        return len(case["inputs"]["gamma"]["dims"])
    shape = case["params"]["normalized_shape"]
    return 1 if isinstance(shape, int) else len(shape or [])


def infer_norm(case, path):
    source = Source(case["params"]["mesh"])
    values, types = zip(
        *(source.add_operand(*each) for each in case["inputs"].items()), strict=True
    )
    source.body.append(
        f"%y = graph.norm {KINDS[case['kind']]} {count_normalised(case)} {' weight '.join(values)} "
        f"eps 1.0e-6 : ({', '.join(types)}) -> {types[0]}"
    )
    return source.infer(path, "%y", types[0], "strict")


def infer_reciprocal_rms(case, path):
    """`graph.norm` keeps this statistic to itself, so it is written out.

    Its mean is partial over a unit axis, which strict mode would want a constraint for. But only
    strict mode leaves a function whole in which nothing is split.
    """
    source = Source(case["params"]["mesh"])
    x, whole = source.add_operand("x", case["inputs"]["x"])
    rank, count = len(case["inputs"]["x"]["dims"]), count_normalised(case)
    leading = [EXTENT] * (rank - count)
    rows, kept = tensor(leading), tensor(leading + [1] * count)
    source.body += [
        f"%squares = arith.mulf {x}, {x} : {whole}",
        f"%mean = graph.reduce mean %squares dims {list(range(rank))[-count:]} : {whole} -> {rows}",
        f"%reciprocal = math.rsqrt %mean : {rows}",
        f"%y = graph.reshape %reciprocal : {rows} -> {kept}",
    ]
    mesh, split = case["params"]["mesh"], itertools.chain(*case["inputs"]["x"]["dims"])
    is_split = any(mesh["shape"][mesh["axes"].index(axis)] > 1 for axis in split)
    return source.infer(path, "%y", kept, "" if is_split else "strict")


def read_layout(process):
    """That of the function's result."""
    assert process.returncode == 0, process.stderr
    result = re.search(r"return .*#dist.layout<@mesh, \[(.*)\](.*)>>", process.stdout)
    owed = re.fullmatch(r"(?:, partial = (\w+) \{(.*)\})?", result[2])
    return {
        "dims": [json.loads(f"[{axes}]") for axes in re.findall(r"\{(.*?)\}", result[1])],
        "partial": dict.fromkeys(json.loads(f"[{owed[2] or ''}]"), owed[1]),
        "ranks": json.loads(re.search(r"dist.mesh @mesh.*ranks = (.*)>", process.stdout)[1]),
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_golden(case, tmp_path):
    process = infer_norm(case, tmp_path / "norm.mlir")
    if process.returncode != 0:
        line = len((tmp_path / "norm.mlir").read_text().splitlines()) - 2
        errors = re.findall(r"norm.mlir:(\d+):\d+: error: .*?(?:\[(\w+)\])?$", process.stderr, re.M)
        assert errors == [(str(line), case["expected"].get("refusal"))], process.stderr
        return
    assert "dist.reshard" not in process.stdout
    layouts = [read_layout(process)]
    if case["kind"] == "rms_norm":
        layouts.append(read_layout(infer_reciprocal_rms(case, tmp_path / "statistic.mlir")))
    assert {"layouts": layouts} == case["expected"]
