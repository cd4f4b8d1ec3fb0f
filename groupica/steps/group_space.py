"""Concatenates the reduced runs and finds the group's principal maps."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from groupica.io.cache import Cache, Entry
from groupica.io.disk_matrix import DiskMatrix
from groupica.linalg import Array
from groupica.progress import log
from groupica.scheduling import task
from groupica.stages import krylov
from groupica.stages.concatenate import Stack
from groupica.stages.fold import batches, tree_reduce
from groupica.stages.group_pca import group_pca
from groupica.stages.models import group_timecourses
from groupica.steps.reduce import Reduction


def principal_maps(cache: Cache, slot: str, runs: Sequence[Reduction], order: int) -> Entry:
    entry = cache.entry("group_pca", slot, [run.key for run in runs], order)
    if not entry.exists():
        found = group_pca(Stack([run.data for run in runs]), order)
        if found.residual:
            log.info("Group PCA took %d passes to reach a residual of %.2g.", found.passes, found.residual)
        entry.save(
            {"white": found.white},
            eigenvalues=found.eigenvalues,
            total=found.total_variance,
            converged=found.residual <= krylov.RESIDUAL,
        )
    return entry


def run_timecourses(white: DiskMatrix, runs: Sequence[Reduction]) -> list[Array]:
    maps = white[...]
    return [group_timecourses(run.reduced(), maps, float(run.value("fluctuation"))) for run in runs]


def timecourse_covariance(cache: Cache, principal: Entry, runs: Sequence[Reduction]) -> Array:
    """Of the principal maps' time courses, as a share of the average run's variance."""
    entry = cache.entry("group_pca", "covariance", principal.key)
    if not entry.exists():
        parts = [task(partial(_covariance, principal.matrix("white")), batch) for batch in batches(runs)]
        entry.save(covariance=tree_reduce(np.add, parts).compute() / len(runs))
    return entry.load()["covariance"]


def _covariance(white: DiskMatrix, runs: Sequence[Reduction]) -> Array:
    return np.sum([courses.T @ courses for courses in run_timecourses(white, runs)], axis=0)
