"""Concatenates the reduced runs and finds the group's principal maps."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

import numpy as np

from groupica.graphs import batches, each, fold
from groupica.io.cache import Cache, Entry
from groupica.linalg import Array, inner
from groupica.progress import log
from groupica.stages import krylov
from groupica.stages.concatenate import Stack
from groupica.stages.group_pca import group_pca
from groupica.stages.models import relative
from groupica.steps.reduced import Reduction

Placed = Sequence[tuple[Reduction, int]]  # runs, each with its first row in the stack


def principal_maps(cache: Cache, slot: str, runs: Sequence[Reduction], order: int) -> Entry:
    entry = cache.entry("group_pca", slot, [run.key for run in runs], order)
    if not entry.exists():
        found = group_pca(Stack([run.data for run in runs]), order)
        if found.residual:
            log.info("Group PCA took %d passes to reach a residual of %.2g.", found.passes, found.residual)
        entry.save(
            {"white": found.white} | ({} if found.loadings is None else {"loadings": found.loadings}),
            eigenvalues=found.eigenvalues,
            total=found.total_variance,
            converged=found.residual <= krylov.RESIDUAL,
        )
    return entry


def principal_timecourses(principal: Entry, runs: Sequence[Reduction]) -> list[Array]:
    """Each run's (T, N) time courses, scaled so that their squares are shares of its variance."""
    return list(chain(*each(lambda batch: list(_timecourses(principal, batch)), _placed(runs))))


def timecourse_covariance(cache: Cache, principal: Entry, runs: Sequence[Reduction]) -> Array:
    """Of the principal maps' time courses, as a share of the average run's variance."""

    def covariance(batch: Placed) -> Array:
        return np.sum([courses.T @ courses for courses in _timecourses(principal, batch)], axis=0)

    entry = cache.entry("group_pca", "covariance", principal.key)
    if not entry.exists():
        entry.save(covariance=fold(np.add, covariance, _placed(runs)) / len(runs))
    return entry.load()["covariance"]


def _placed(runs: Sequence[Reduction]) -> list[Placed]:
    return batches(list(zip(runs, accumulate((run.size for run in runs), initial=0), strict=False)))


def _timecourses(principal: Entry, batch: Placed) -> Iterator[Array]:
    white = None if "loadings" in principal.shapes else principal.matrix("white")[...]
    for run, top in batch:
        if white is None:
            loadings = principal.matrix("loadings")[top : top + run.size]
        else:
            loadings = inner(run.data[...], white) / (white.shape[1] - 1)
        yield relative(run.basis(), run.fluctuation) @ loadings
