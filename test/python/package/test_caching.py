"""The cache on disk."""

import os
import pty
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from samples import Mlp, assert_right, assert_same, refused, run_python
from torch import nn

import suffuse
from suffuse import caching, toolchain
from suffuse.calling import progress

X = torch.linspace(-1, 2, 24).reshape(6, 4)
SHIFT = 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SUFFUSE_CACHE_DIR", str(tmp_path / "my cäche"))
    monkeypatch.delenv("SUFFUSE_CACHE_SIZE")
    return tmp_path / "my cäche"


@pytest.fixture
def work(monkeypatch):
    """Gives how often tracing and compiling have run since it was last called."""
    toolchain.compile(toolchain._PROBE, toolchain.Options("cpu", False, False, None, []))
    spies = mock.Mock(wraps=torch.export.export), mock.Mock(wraps=toolchain._call)
    monkeypatch.setattr(torch.export, "export", spies[0])
    monkeypatch.setattr(toolchain, "_call", spies[1])

    def take():
        counts = spies[0].call_count, sum(x.args[0] == "compile" for x in spies[1].call_args_list)
        for spy in spies:
            spy.reset_mock()
        return counts

    return take


@torch.no_grad()
def find_shift():
    return SHIFT


class Net(nn.Module):
    def __init__(self, gain=2.0):
        super().__init__()
        self.mlp, self.gain, self.table = Mlp(4), gain, torch.arange(4.0)

    def forward(self, x):
        return self.mlp(x) * self.gain + self.table * torch.tensor([1.0, 2, 3, 4]) + find_shift()


def by_compile(model, **options):
    return suffuse.compile(model, (X,), **{"mesh": {"x": 2}} | options)


def by_parallelize(model, **options):
    return suffuse.parallelize(model, **{"mesh": {"x": 2}} | options)


both_ways = pytest.mark.parametrize("make", [by_compile, by_parallelize])


@torch.no_grad()
def check(make, model=None, **options):
    model = model or Net()
    assert_right(make(model, **options), model, X)


@both_ways
def test_other_weights_find_the_program(make, work):
    check(make)
    assert work() == (1, 1)
    check(make)
    assert work() == (0, 0)


@both_ways
def test_the_key_covers_what_the_program_depends_on(make, work, monkeypatch):
    check(make)
    check(make, Net(3.0))
    check(make, mesh={"x": 3})
    monkeypatch.setattr(sys.modules[__name__], "SHIFT", 2)
    check(make)
    monkeypatch.setattr(find_shift.__wrapped__, "__code__", (lambda: 7).__code__)
    check(make)
    monkeypatch.setattr(Mlp, "forward", lambda self, x: self.down(self.up(x)))
    check(make)
    assert work() == (6, 6)
    check(make, memory_limit="1 GB")
    assert work() == (0, 1)
    (model := Net()).table.neg_()
    check(make, model)
    assert work() == (1, 0)
    monkeypatch.setattr(caching, "_describe_installation", lambda: "another version")
    check(make)
    assert work() == (1, 1)


def test_guards_come_back_with_their_programs(work):
    for _ in range(2):
        work()
        model = by_parallelize(Masked())
        for mask in X[:, 0] > 0, X[:, 0] > 1:
            assert_same(model(X, mask).detach(), model.layer.forward(X[mask]))
    assert work() == (0, 0)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, mask):
        return self.layer(x[mask])


DAMAGES = {
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "changed": lambda file: file.write_bytes(file.read_bytes()[:-9] + b"123456789"),
    "open_to_others": lambda file: file.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_made_again(damage, folder, work):
    check(by_parallelize)
    for file in folder.iterdir():
        DAMAGES[damage](file)
    work()
    check(by_parallelize)
    assert work() == (1, 1)
    check(by_parallelize)
    assert work() == (0, 0)


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setenv("SUFFUSE_CACHE_SIZE", "3500 B")
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(9000))
    for age, key in enumerate("abc"):
        caching.store(key, bytes(1000))
        os.utime(caching._find_file(key), (age, age))
    caching.load("a")
    caching.store("d", bytes(1000))
    caching.store("too large", bytes(4000))
    assert [key for key in [*"abcd", "too large"] if caching.load(key)] == [*"acd"]
    assert (folder / "notes.txt").exists()


def test_it_works_without_a_folder(folder, monkeypatch):
    folder.write_text("a file is in the way")
    check(by_parallelize)
    monkeypatch.setenv("SUFFUSE_CACHE_SIZE", "much")
    with refused("SUFFUSE_CACHE_SIZE"):
        check(by_compile)


SCRIPT = """
import sys, torch, suffuse
from unittest import mock
from samples import Mlp, assert_right
with mock.patch.object(torch.export, "export", wraps=torch.export.export) as export:
    model = suffuse.parallelize(Mlp(4).requires_grad_(False), mesh={"x": 2})
    for rows in 6, 5:
        assert_right(model, model, torch.randn(rows, 4))
print(export.call_count)
"""


def test_processes_share_it():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_python, [SCRIPT] * 2))
    assert run_python(SCRIPT) == "0\n"


def test_a_terminal_shows_what_is_compiled(monkeypatch, capfd):
    check(by_parallelize)
    assert capfd.readouterr() == ("", "")
    reader, writer = pty.openpty()
    with open(writer, "w") as terminal, open(reader, "rb", 0) as screen:  # noqa: PTH123
        monkeypatch.setattr(progress.sys, "stderr", terminal)
        check(by_parallelize, Net(5.0))
        assert b"suffuse: compiling Net for 6 x 4 ..." in screen.read(1000)
