"""How well each time course follows the task."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from groupica.errors import GroupICAError, listing
from groupica.linalg import Array, column_basis, reciprocal
from groupica.stages.clean import remove_span

DRIFT_CUTOFF = 1 / 128  # Hz


@dataclass(frozen=True)
class TaskFit:
    effects: Array  # (contrasts, N); NaN for one that the run cannot estimate
    t: Array
    r2: Array  # (N,) the share of the variance, drift aside, that the task explains, adjusted for its size


def task_regressors(
    onsets: Array,
    durations: Array,
    conditions: Sequence[str],
    names: Sequence[str],
    times: Array,
    hrf: str = "spm",
) -> Array:
    """A column for each of `names`, at evenly spaced `times`; zeros for a condition that does not occur."""
    from nilearn.glm.first_level import compute_regressor

    design = np.zeros((len(times), len(names)))
    for column, name in enumerate(names):
        rows = (np.asarray(conditions) == name) & (onsets < times[-1])
        if rows.any():
            events = np.array([onsets[rows], durations[rows], np.ones(rows.sum())])
            earliest = min(-24.0, onsets[rows].min() - times[0] - 1)
            with warnings.catch_warnings(action="ignore"):  # about impulses, which are meant
                design[:, column] = compute_regressor(events, hrf, times, min_onset=max(earliest, -3600))[0][
                    :, 0
                ]
    return design


def drift_regressors(frames: Array, tr: float) -> Array:
    """A constant and the cosines slower than 128 s."""
    length = frames[-1] - frames[0] + 1
    orders = np.arange(int(2 * length * tr * DRIFT_CUTOFF) + 1)
    return np.cos(np.pi / length * np.outer(frames - frames[0] + 0.5, orders))


def fit_task(
    timecourses: Array, regressors: Array, drifts: Array, contrasts: Array, lost: int = 0
) -> TaskFit:
    """A GLM with AR(1) errors. `lost` counts the degrees of freedom that cleaning took from the run."""
    from nilearn.glm.first_level import run_glm

    drifts = column_basis(drifts)
    task = remove_span(regressors, drifts)
    left, singular, right = np.linalg.svd(task, full_matrices=False)
    rank = int((singular > 1e-6 * max(singular[0], 1e-3)).sum())
    free = len(task) - drifts.shape[1] - rank
    effects, t = np.full((2, len(contrasts), timecourses.shape[1]), np.nan)
    if rank == 0 or free - lost < 3:
        return TaskFit(effects, t, np.full(timecourses.shape[1], np.nan))

    # The fit is on an orthogonal basis, which also serves designs with missing or collinear conditions.
    within = contrasts @ right[:rank].T
    estimable = np.isclose(np.vecdot(within, within), np.vecdot(contrasts, contrasts), rtol=1e-6)
    weights = np.c_[within / singular[:rank], np.zeros((len(contrasts), drifts.shape[1]))][estimable]
    groups, fits = run_glm(timecourses, np.c_[left[:, :rank], drifts], noise_model="ar1")
    for group, fit in fits.items():
        cells = np.ix_(estimable, groups == group)
        variance = np.outer(np.vecdot(weights @ fit.cov, weights), fit.dispersion) * free / (free - lost)
        effects[cells] = weights @ fit.theta
        t[cells] = effects[cells] * reciprocal(np.sqrt(variance))

    signal = remove_span(timecourses, drifts)
    r2 = np.square(left[:, :rank].T @ signal).sum(axis=0) * reciprocal(np.square(signal).sum(axis=0))
    return TaskFit(effects, t, 1 - (1 - r2) * (free - lost + rank) / (free - lost))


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
