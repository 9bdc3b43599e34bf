"""Schedulers, solvers, guidance, rollouts and the batch map.

No formula is here: each function writes ops of the `sampler` dialect into the module being traced.
This layer calls the rest of the package, and nothing there imports it.
"""
