"""Which cases of a sweep run in CI. The others wait for `pytest -m slow`."""

import pytest


def slow_case(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def with_quick_share(values, step):
    return [slow_case(value) if i % step else value for i, value in enumerate(values)]


quick_on_cpu_only = pytest.mark.parametrize("target", ["cpu", slow_case("cuda")], indirect=True)
