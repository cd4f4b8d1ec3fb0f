"""Fits the study and resamples of it, for the stability index and for maps that are averaged over them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from groupica.compute.graphs import each, fold
from groupica.files.disk_matrix import DiskMatrix
from groupica.ica.solution import Solution
from groupica.ica.stability import match_with_first, matched_index
from groupica.inputs.study import by_subject
from groupica.linalg import Array, mix, principal_axes
from groupica.sections.stages import Stages
from groupica.stages import resample
from groupica.stages.group_pca import spare_maps
from groupica.store.cache import Entry
from groupica.workflow.job import Job
from groupica.workflow.models.group_space import Placed, placed, run_loadings
from groupica.workflow.models.restarts import BestRestart, fit_once
from groupica.workflow.records import ReducedRun

FEWEST_SUBJECTS = 3  # of two, half of the draws would be the study itself


def from_resamples(
    job: Job, runs: Sequence[ReducedRun], principal: Entry, order: int, whitening: bool | str
) -> tuple[BestRestart, Array]:
    """The fit to everyone with its stability, and the averaged maps as combinations of the principal ones."""
    settings, pool = job.settings, principal.matrix("white", order + spare_maps(order))
    size = pool.shape[0]
    if len(by_subject(runs)) >= FEWEST_SUBJECTS:
        varied, covariances = "subjects", partial(_of_subjects, principal, size, _draws(settings, runs))
    else:
        varied, covariances = "volumes", partial(_of_volumes, principal, size, settings, whitening)
    # A resample may have a lower rank than N. The small ridge then fills it up with the group's own maps.
    resampled = [
        own + 1e-6 * own.trace() * np.diag(np.linspace(1, 0.5, size))
        for own in fold(np.add, covariances, placed(runs))
    ]
    axes = [np.eye(size)[:order], *(principal_axes(own, 0, order)[1].T for own in resampled)]
    threads = max(1, job.plan.workers // len(axes))
    fits = each(partial(_fit, settings, pool, threads), enumerate(axes))

    matched = match_with_first(np.array([fit.unmixing for fit in fits]))
    own = replace(fits[0], unmixing=fits[0].unmixing[:, :order])
    unconverged = sum(not fit.converged for fit in fits)
    return BestRestart(own, matched_index(matched), unconverged, varied), resample.average_matched(matched)


def _draws(settings: Stages, runs: Sequence[ReducedRun]) -> dict[str, Array]:
    """How often each subject comes up in each resample."""
    # Subjects line up by their data, so that renaming or reordering them changes nothing.
    subjects = sorted(by_subject(runs), key=lambda own: sum(run.first_share for run in own))
    rng = np.random.default_rng(settings.seed)
    counts = np.array([resample.drawn_counts(rng, len(subjects)) for _ in range(settings.ica.restarts - 1)])
    return {own[0].run.subject: column for own, column in zip(subjects, counts.T, strict=True)}


def _of_subjects(principal: Entry, size: int, draws: dict[str, Array], batch: Placed) -> Array:
    total = np.zeros(())
    for run, loadings in run_loadings(principal, batch, size):
        total = total + np.multiply.outer(draws[run.run.subject], loadings.T @ loadings)
    return total


def _of_volumes(principal: Entry, size: int, settings: Stages, whitening: bool | str, batch: Placed) -> Array:
    total = np.zeros((settings.ica.restarts - 1, size, size))
    for (run, loadings), (_, top) in zip(run_loadings(principal, batch, size), batch, strict=True):
        rng, data = np.random.default_rng([settings.seed, top]), run.data[...]
        spreads = np.sqrt(np.vecdot(data, data) / (data.shape[1] - 1))
        courses, loadings = run.basis() * spreads, loadings / spreads[:, None]
        for covariance in total:
            counts = resample.block_counts(rng, len(courses))
            covariance += resample.resampled_covariance(courses, loadings, counts, whitening)
    return total


def _fit(settings: Stages, pool: DiskMatrix, threads: int, item: tuple[int, Array]) -> Solution:
    """The unmixing that it returns applies to the whole pool of principal maps."""
    restart, axes = item
    fit = fit_once(settings, mix(axes, pool[...]), threads, restart, rough=restart > 0)
    return replace(fit, unmixing=fit.unmixing @ axes)
