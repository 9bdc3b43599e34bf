"""The EDM schedule and Heun's method in float64, as references."""

from itertools import pairwise

import numpy as np


def timesteps(steps, sigma_min=0.002, sigma_max=80.0, rho=7.0):
    roots = np.linspace(sigma_max ** (1 / rho), sigma_min ** (1 / rho), steps)
    return [*(roots**rho).tolist(), 0.0]


def heun(denoise, x, times):
    """Solves the probability-flow ODE of `denoise(x, t)`, which predicts the clean sample."""
    for t, following in pairwise(times):
        slope = (x - denoise(x, t)) / t
        if following > 0:
            guess = x + (following - t) * slope
            slope = (slope + (guess - denoise(guess, following)) / following) / 2
        x = x + (following - t) * slope
    return x
