import warnings

import pytest

import suffuse


@pytest.fixture(autouse=True)
def _without_unexpected_fallbacks():
    with warnings.catch_warnings():
        warnings.simplefilter("error", suffuse.FallbackWarning)
        yield
