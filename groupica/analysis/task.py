"""How well each time course follows the task."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np

from groupica.errors import GroupICAError, listing
from groupica.linalg import Array, column_basis, reciprocal
from groupica.stages.clean import remove_span

OVERSAMPLING = 50
RESPONSE = 20.0  # seconds that hold most of one
DRIFT_CUTOFF = 1 / 128  # Hz
AR_STEP = 0.01  # the autocorrelation is cut to a multiple of this, as nilearn's is
_WARNING_FILTERS = Lock()  # they are the whole process's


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
            with (
                _WARNING_FILTERS,
                warnings.catch_warnings(action="ignore"),
            ):  # about impulses, which are meant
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
    fit = _fit(timecourses, regressors, drifts, lost)
    if fit:
        weights = contrasts @ fit.to_basis
        # A contrast can be estimated only if it lies in the span of the design's rows.
        estimable = np.isclose(weights @ np.linalg.pinv(fit.to_basis), contrasts, atol=1e-6).all(axis=1)
        weights = weights[estimable]
        variance = np.vecdot(weights @ fit.covariances, weights).T * fit.errors / fit.free
        effects[estimable] = weights @ fit.coefficients.T
        t[estimable] = effects[estimable] * reciprocal(np.sqrt(variance))
    fit = _fit(timecourses, np.c_[regressors, slopes], drifts, lost)
    if fit:
        size = fit.to_basis.shape[1]
        explained = np.vecdot(fit.coefficients, _solve(fit.covariances, fit.coefficients))
        r2 = 1 - fit.errors * reciprocal(fit.errors + explained) * (fit.free + size) / fit.free
    return TaskFit(effects, t, r2)


@dataclass(frozen=True)
class _Fit:
    """On an orthogonal basis of k columns, which also serves missing or collinear conditions."""

    to_basis: Array  # (regressors, k) takes a contrast to that basis
    coefficients: Array  # (N, k)
    covariances: Array  # (N, k, k) of the coefficients, for noise of unit variance
    errors: Array  # (N,) the whitened sum of squares
    free: int


def _fit(timecourses: Array, regressors: Array, drifts: Array, lost: int) -> _Fit | None:
    """The model of nilearn's `run_glm`, which would decompose the whole design again for each time course.

    Whitening takes rho times each volume from the next, so every whitened product is a quadratic in rho.
    """
    left, singular, right = np.linalg.svd(remove_span(regressors, drifts), full_matrices=False)
    rank, volumes = int((singular > 1e-6 * max(singular[0], 1e-3)).sum()), len(timecourses)
    free = volumes - drifts.shape[1] - rank - lost
    if not rank or free < 3:
        return None
    design = np.c_[left[:, :rank], drifts]
    residuals = timecourses - design @ (design.T @ timecourses)
    lagged = (residuals[1:] * residuals[:-1]).sum(axis=0) * volumes / (volumes - 1)
    rho = AR_STEP * np.trunc(lagged * reciprocal(np.square(residuals).sum(axis=0)) / AR_STEP)

    def whitened(columns: Array) -> Array:
        return np.r_[columns[:1], columns[1:] - rho * columns[:-1]]

    data, shifted = whitened(timecourses), design[1:].T @ design[:-1]
    products = data.T @ design - rho[:, None] * (data[1:].T @ design[:-1])
    terms = design.T @ design, -(shifted + shifted.T), design[:-1].T @ design[:-1]
    coefficients, covariances = np.empty_like(products), np.empty((len(rho), rank, rank))
    for value in np.unique(rho):
        same, normal = rho == value, terms[0] + value * terms[1] + value**2 * terms[2]
        solved = np.linalg.solve(normal, np.c_[np.eye(len(normal), rank), products[same].T])
        covariances[same], coefficients[same] = solved[:rank, :rank], solved[:, rank:].T
    errors = np.square(whitened(timecourses - design @ coefficients.T)).sum(axis=0)
    return _Fit(right[:rank].T / singular[:rank], coefficients[:, :rank], covariances, errors, free)


def _solve(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def parse_contrast(expression: str, conditions: Sequence[str]) -> Array:
    """Weights from text such as "face - 0.5 * house - 0.5 * chair"."""
    names = "|".join(map(re.escape, sorted(conditions, key=len, reverse=True)))
    term = re.compile(rf"\s*([-+]?)\s*(?:(\d*\.?\d+)\s*\*\s*)?({names})\s*(?=[-+]|$)")
    weights, position = np.zeros(len(conditions)), 0
    while position < len(expression):
        match = term.match(expression, position)
        if not match:
            break
        weights[conditions.index(match[3])] += float(match[1] + (match[2] or "1"))
        position = match.end()
    if position < len(expression) or not weights.any():
        raise GroupICAError(
            f"`analysis.task.contrasts`: cannot read '{expression}'. Write a weighted sum, such as "
            f"a - 0.5 * b, of the conditions: {listing(conditions, 20)}."
        )
    return weights
