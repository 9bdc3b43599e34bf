"""Compiles a PyTorch module into one program for each rank of a mesh."""

# PyTorch goes first, so that the runtime shares its OpenMP library instead of replacing it.
import torch  # noqa: F401

from suffuse import job
from suffuse._runtime import version as __version__
from suffuse.compiling import compile
from suffuse.errors import Error, FallbackWarning, JobError
from suffuse.parallel.models import parallelize, programs, step_caches, unparallelize
from suffuse.placement.constraining import constrain
from suffuse.placement.stages import PipelineShapeError, Stages
from suffuse.program import Program, load
from suffuse.sampling.diffusers_schedulers import DiffusersScheduler
from suffuse.sampling.domain_parallel import DomainParallel
from suffuse.sampling.flow import sde_step_with_logprob
from suffuse.sampling.guidance import guide
from suffuse.sampling.loop import sample
from suffuse.sampling.mapping import map, map_axes
from suffuse.sampling.rollout import Rollout
from suffuse.sampling.sampler import Sampler
from suffuse.sampling.schedulers import Scheduler
from suffuse.sampling.solvers import Solver
from suffuse.sampling.steps import Step, current_step
from suffuse.tracing.step_caches import StepCache

__all__ = [
    "DiffusersScheduler",
    "DomainParallel",
    "Error",
    "FallbackWarning",
    "JobError",
    "PipelineShapeError",
    "Program",
    "Rollout",
    "Sampler",
    "Scheduler",
    "Solver",
    "Stages",
    "Step",
    "StepCache",
    "__version__",
    "compile",
    "constrain",
    "current_step",
    "guide",
    "job",
    "load",
    "map",
    "map_axes",
    "parallelize",
    "programs",
    "sample",
    "sde_step_with_logprob",
    "step_caches",
    "unparallelize",
]
