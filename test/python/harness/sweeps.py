"""Which cases of a sweep run in CI. The others wait for `pytest -m slow`."""

import pytest


def sweep_case(*values, is_quick, name=None):
    return pytest.param(*values, id=name, marks=[] if is_quick else pytest.mark.slow)


def slow_case(*values):
    return sweep_case(*values, is_quick=False)


def with_quick_share(values, step):
    return [sweep_case(value, is_quick=i % step == 0) for i, value in enumerate(values)]


quick_on_cpu_only = pytest.mark.parametrize("target", ["cpu", slow_case("cuda")], indirect=True)
