"""The numbers that the PyTorch model and the IR writer must agree on."""

# Channels at full and at half resolution. The fine level is thin because it has most of the pixels.
FINE = 16
COARSE = 32
# One residual block at half resolution for each. They give the network its reach.
DILATIONS = (1, 2, 4, 8, 1, 4, 2, 1)
EMBEDDING = 32
GROUPS = 4
NORM_EPS = 1e-5

SIGMA_DATA = 0.5
SIGMA_MIN = 0.005
SIGMA_MAX = 40.0
RHO = 7.0
STEPS = 15
