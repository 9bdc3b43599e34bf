"""How results are held to their references."""

import numpy as np


def assert_near(got, want, tolerance, scale=None, context=""):
    """Requires every error to be within `tolerance` times `scale`, by default the largest value."""
    want = np.asarray(want)
    assert got.shape == want.shape, context
    assert np.isfinite(want).all(), "the reference is at fault"
    bound = tolerance * (np.abs(want).max() if scale is None else scale)
    np.testing.assert_allclose(got, want, rtol=0, atol=bound, err_msg=context)
