import warnings

import pytest
import torch

import suffuse


@pytest.fixture(autouse=True)
def _without_gradients_or_unexpected_fallbacks():
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", suffuse.FallbackWarning)
        yield
