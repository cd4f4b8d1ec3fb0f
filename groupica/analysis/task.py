"""How well each time course follows the task."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupica.errors import GroupICAError, listing
from groupica.linalg import Array, column_basis, reciprocal
from groupica.stages.clean import remove_span

OVERSAMPLING = 50
RESPONSE = 20.0  # seconds that hold most of one
DRIFT_CUTOFF = 1 / 128  # Hz


@dataclass(frozen=True)
class TaskFit:
    effects: Array  # (contrasts, N); NaN for one that the run cannot estimate
    t: Array
    r2: Array  # (N,) the share of the variance, drift aside, that the task explains, adjusted for its size


def task_regressors(
    events: Array, conditions: Sequence[str], names: Sequence[str], times: Array, hrf: str = "spm"
) -> Array:
    """A column for each of `names`, at evenly spaced `times`.

    The rows of `events` are onsets, durations and amplitudes.
    An event with no duration counts as much as one of a second, at any TR.
    """
    from nilearn.glm.first_level import compute_regressor

    design, events = np.zeros((len(times), len(names))), events.copy()
    tick = (times[1] - times[0]) / OVERSAMPLING  # how long nilearn takes an impulse to be
    events[2, events[1] == 0] /= tick
    for column, name in enumerate(names):
        own = events[:, (np.asarray(conditions) == name) & (events[0] < times[-1])]
        if own.size:
            earliest = np.clip(own[0].min() - times[0] - 1, -3600, -24)
            with warnings.catch_warnings(action="ignore"):  # about impulses, which are meant
                design[:, column] = compute_regressor(
                    own, hrf, times, oversampling=OVERSAMPLING, min_onset=earliest
                )[0][:, 0]
    return design


def observed(regressors: Array, frames: Array) -> Array:
    """Zeroes the conditions whose responses fall after the run or in its gaps: they cannot be fitted."""
    return regressors * (np.abs(regressors[frames]).max(axis=0) > 0.5 * np.abs(regressors).max(axis=0))


def drift_regressors(frames: Array, tr: float) -> Array:
    """A constant and the cosines slower than 128 s."""
    length = frames[-1] - frames[0] + 1
    orders = np.arange(int(2 * length * tr * DRIFT_CUTOFF) + 1)
    return np.cos(np.pi / length * np.outer(frames - frames[0] + 0.5, orders))


def fit_task(
    timecourses: Array, regressors: Array, slopes: Array, drifts: Array, contrasts: Array, lost: int = 0
) -> TaskFit:
    """A GLM with AR(1) errors. `lost` counts the degrees of freedom that cleaning took from the run.

    The effects are those of the `regressors` alone. R-squared also credits their `slopes` in time, so that a
    response a few seconds early or late still counts, and it is taken after whitening, so that slow noise
    does not.
    """
    drifts = column_basis(drifts)
    effects, t = np.full((2, len(contrasts), timecourses.shape[1]), np.nan)
    r2 = np.full(timecourses.shape[1], np.nan)
    for columns, fit, to_basis, free in _fits(timecourses, regressors, drifts, lost):
        weights = contrasts @ to_basis
        # A contrast can be estimated only if it lies in the span of the design's rows.
        estimable = np.isclose(weights @ np.linalg.pinv(to_basis), contrasts, atol=1e-6).all(axis=1)
        cells, weights = np.ix_(estimable, columns), weights[estimable]
        variance = np.outer(np.vecdot(weights @ fit.cov, weights), fit.SSE / free)
        effects[cells] = weights @ fit.theta
        t[cells] = effects[cells] * reciprocal(np.sqrt(variance))
    for columns, fit, to_basis, free in _fits(timecourses, np.c_[regressors, slopes], drifts, lost):
        size = to_basis.shape[1] - drifts.shape[1]
        explained = (fit.theta[:size] * np.linalg.solve(fit.cov[:size, :size], fit.theta[:size])).sum(axis=0)
        r2[columns] = 1 - fit.SSE * reciprocal(fit.SSE + explained) * (free + size) / free
    return TaskFit(effects, t, r2)


def _fits(
    timecourses: Array, regressors: Array, drifts: Array, lost: int
) -> Iterator[tuple[Array, Any, Array, int]]:
    """nilearn's fits, each for the columns that share an autocorrelation, with their degrees of freedom.

    They are on an orthogonal basis, which also serves missing or collinear conditions; the third item takes
    a contrast of the regressors to that basis.
    """
    from nilearn.glm.first_level import run_glm

    left, singular, right = np.linalg.svd(remove_span(regressors, drifts), full_matrices=False)
    rank = int((singular > 1e-6 * max(singular[0], 1e-3)).sum())
    free = len(timecourses) - drifts.shape[1] - rank - lost
    if rank and free >= 3:
        to_basis = np.pad(right[:rank].T / singular[:rank], ((0, 0), (0, drifts.shape[1])))
        groups, fits = run_glm(timecourses, np.c_[left[:, :rank], drifts], noise_model="ar1")
        yield from ((groups == group, fit, to_basis, free) for group, fit in fits.items())


def parse_contrast(expression: str, conditions: Sequence[str]) -> Array:
    """Weights from text such as "face - 0.5 * house - 0.5 * chair"."""
    names = "|".join(map(re.escape, sorted(conditions, key=len, reverse=True)))
    term = re.compile(rf"\s*([-+]?)\s*(?:(\d*\.?\d+)\s*\*\s*)?({names})\s*(?=[-+]|$)")
    weights, position = np.zeros(len(conditions)), 0
    while position < len(expression) and (match := term.match(expression, position)):
        weights[conditions.index(match[3])] += float(match[1] + (match[2] or "1"))
        position = match.end()
    if position < len(expression) or not weights.any():
        raise GroupICAError(
            f"`analysis.task.contrasts`: cannot read '{expression}'. Write a weighted sum, such as "
            f"a - 0.5 * b, of the conditions: {listing(conditions, 20)}."
        )
    return weights
