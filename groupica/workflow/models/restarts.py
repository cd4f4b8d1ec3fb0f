"""Runs the solver several times, and keeps the restart that is most typical."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from groupica.compute.graphs import each
from groupica.ica.solution import Solution
from groupica.ica.solvers import solve
from groupica.ica.stability import icasso, similarity_of
from groupica.linalg import Array, Matrix
from groupica.sections.stages import Stages
from groupica.workflow.job import Job


@dataclass(frozen=True)
class BestRestart:
    solution: Solution
    stability: Array | None
    unconverged: int  # restarts
    varied: str = "starts"  # what the restarts differed in


def fit_once(settings: Stages, white: Matrix, threads: int, restart: int, rough: bool = False) -> Solution:
    options = replace(settings.ica.options, rough=rough)
    return solve(white[...], settings.ica.algorithm, options, [settings.seed, restart], threads)


def from_random_starts(job: Job, white: Matrix) -> BestRestart:
    restarts = range(job.settings.ica.restarts)
    threads = max(1, job.plan.workers // len(restarts))
    return choose(each(partial(fit_once, job.settings, white, threads), restarts))


def choose(fits: Sequence[Solution]) -> BestRestart:
    unconverged = sum(not fit.converged for fit in fits)
    if len(fits) == 1:
        return BestRestart(fits[0], None, unconverged)
    # A joint solver's datasets lie side by side, so that its sources are compared across all of them.
    rows = np.array(
        [np.hstack(list(fit.unmixing)) if fit.unmixing.ndim == 3 else fit.unmixing for fit in fits]
    )
    stability = icasso(similarity_of(rows), rows.shape[1])
    # Restarts at one optimum differ by rounding alone, which must not decide between them.
    best = max(range(len(fits)), key=lambda i: (fits[i].converged, round(float(stability.scores[i]), 4)))
    return BestRestart(fits[best], stability.index[stability.clusters[best]], unconverged)
