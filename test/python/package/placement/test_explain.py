"""`explain()`: the table of collectives and the pictures."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from samples import short_line_of, wrap

import suffuse


def read_table(program):
    rows = [line.split() for line in program.explain().partition("\n\n")[0].splitlines()[2:]]
    return [(int(row[0].replace(",", "")), int(row[1]), *row[2:]) for row in rows]


def blur(x):
    for _ in range(3):
        x = F.avg_pool1d(x, 3, 1, 1).sin()
    return suffuse.constrain(x, (None, None, None))


def test_the_table_groups_a_line_and_puts_the_largest_first(tmp_path):
    x = torch.randn(1, 1, 40_000)
    program = suffuse.compile(wrap(blur), (x,), mesh={"h": 4}, layouts=[(None, None, "h")])
    gather, halos = read_table(program)
    assert gather[:4] == (3 * x.nbytes, 1, "all_gather", "h")
    assert " ".join(gather[4:]) == f"the program pins this layout {short_line_of(blur, 3)}1"
    # An element crosses each of three cuts in both directions, three times.
    assert halos[:4] == (4 * 3 * 2 * 3, 3, "halo_exchange", "h")
    assert halos[-1] == f"{short_line_of(blur, 2)}1"
    assert program.explain().startswith("4 collectives in one call")
    assert f"{3 * 40_000 + 4 * 2 * 3:,} bytes" in program.explain()

    program.save(tmp_path / "blur.sfb")
    assert suffuse.load(tmp_path / "blur.sfb").explain() == program.explain()


def test_a_long_table_sums_up_the_rest():
    scope = {"pool": F.avg_pool1d}
    lines = "    x = pool(x, 3, 1, 1).sin()\n" * 23
    exec(compile(f"def forward(x):\n{lines}    return x", "long.py", "exec"), scope)
    module, x = wrap(scope["forward"]), torch.randn(1, 1, 4000)
    table = read_table(suffuse.compile(module, (x,), mesh={"h": 2}, layouts=[(None, None, "h")]))
    assert [row[-1] for row in table[:-1]] == [f"long.py:{line}:1" for line in range(2, 22)]
    assert table[-1] == (3 * 2 * 4, 3, "others")


def draw(shape, layout, mesh, **options):
    x = torch.empty(shape, device="meta")
    program = suffuse.compile(wrap(lambda x: -x), (x,), mesh=mesh, layouts=[layout], **options)
    return program.explain().partition("\n\n")[2].partition("output")[0]


def test_uneven_and_empty_shards():
    assert draw((2, 5), (None, "h"), {"h": 4}, ranks=[3, 1, 0, 2]) == (
        "input x f32[2, 5]: dimension 1 over h\n"
        "  0:2   rank 3\n"
        "  2:4   rank 1\n"
        "  4:5   rank 0\n"
        "  none  rank 2\n"
    )


def test_a_grid_with_replicas():
    assert draw((6, 4), ("w", "h"), {"d": 2, "h": 2, "w": 3}) == (
        "input x f32[6, 4]: dimension 0 over w; dimension 1 over h; replicated over d\n"
        "       0:2        2:4\n"
        "  0:2  ranks 0,6  ranks 3,9\n"
        "  2:4  ranks 1,7  ranks 4,10\n"
        "  4:6  ranks 2,8  ranks 5,11\n"
    )


def test_three_split_dimensions():
    lines = draw((2, 4, 6), ("a", "b", "c"), {"a": 2, "b": 2, "c": 2}).splitlines()
    assert lines[1].split("  ")[-3:] == ["dimension 0", "dimension 1", "dimension 2"]
    assert lines[2 + 5].split() == ["rank", "5", "1:2", "0:2", "3:6"]


def test_many_ranks_are_abbreviated():
    lines = draw((64, 64), ("h", "w"), {"h": 32, "w": 32}).splitlines()
    assert len(lines) == 10
    assert lines[1].split() == ["0:2", "2:4", "4:6", "...", "62:64"]
    assert lines[-1].split()[:3] + lines[-1].split()[-1:] == ["62:64", "rank", "992", "1023"]


def test_it_names_the_submodules_that_share_a_line():
    def make_block():
        return torch.nn.Sequential(OrderedDict(blur=torch.nn.Conv2d(1, 1, 3, padding=1)))

    blocks = torch.nn.Sequential(*(make_block() for _ in range(3)))
    model = torch.nn.Sequential(OrderedDict(blocks=blocks, last=make_block()))
    x, rows = torch.randn(1, 1, 12, 8), (None, None, "h", None)
    program = suffuse.compile(model, (x,), mesh={"h": 2}, layouts=[rows])
    header, *lines = (line.split() for line in program.explain().splitlines()[1:4])
    assert header[-1] == "module"
    assert [(line[1], line[-1]) for line in lines] == [("3", "blocks.*.blur"), ("1", "last.blur")]
    modules = [each["module"] for each in program.report()["collectives"]]
    assert modules == ["blocks.0.blur", "blocks.1.blur", "blocks.2.blur", "last.blur"]
