"""How results are held to their references."""

import numpy as np

# As shares of a result's largest value. A narrow float may be rounded once, by up to half of this.
TOLERANCES = {"f32": 1e-5, "f64": 1e-13, "bf16": 2.0**-7, "f16": 2.0**-10}


def assert_near(got, want, tolerance, scale=None, context=""):
    """Requires every error to be within `tolerance` times `scale`, by default the largest value."""
    want = np.asarray(want)
    assert got.shape == want.shape, context
    assert np.isfinite(want).all(), "the reference is at fault"
    bound = tolerance * (np.abs(want).max() if scale is None else scale)
    np.testing.assert_allclose(got, want, rtol=0, atol=bound, err_msg=context)


def assert_same_bits(got, want, context=""):
    """A NaN's sign and payload do not count, but a zero's sign does."""

    def get_bits(values):
        values = np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)
        return np.where(np.isnan(values), np.nan, values.astype(np.float64)).view(np.int64)

    np.testing.assert_array_equal(get_bits(got), get_bits(want), context, strict=True)
