"""Static functional network connectivity (FNC)."""

import warnings

import numpy as np

from groupica.linalg import Array, correlate, zscore
from groupica.stages.clean import cleaning_operator, remove_span, trend

SPIKE = 4.0  # robust standard deviations
LARGEST_R = 1 - 1e-7


def clean_timecourses(
    timecourses: Array,
    frames: Array | None = None,
    *,
    tr: float | None = None,
    spikes: bool = False,
    high_pass: float | None = None,
    low_pass: float | None = None,
) -> Array:
    """Detrends, then despikes and filters if asked. `frames` says which volumes the rows are."""
    frames = np.arange(len(timecourses)) if frames is None else frames
    cleaned = remove_span(timecourses, trend(frames))
    if spikes:
        cleaned = despike(cleaned)
    if high_pass or low_pass:
        cleaned = cleaning_operator(frames, high_pass=high_pass, low_pass=low_pass, tr=tr) @ cleaned
    return cleaned


def despike(timecourses: Array) -> Array:
    """Replaces points that lie far from the median of their neighbours with that median."""
    padded = np.pad(timecourses, ((2, 2), (0, 0)), mode="reflect")
    neighbours = np.lib.stride_tricks.sliding_window_view(padded, 5, axis=0)[..., [0, 1, 3, 4]]
    expected = np.median(neighbours, axis=-1)
    error = np.abs(timecourses - expected)
    return np.where(error > SPIKE * 1.4826 * np.median(error, axis=0), expected, timecourses)


def fnc(timecourses: Array, kind: str = "full") -> Array:
    """(N, N) Fisher z with 0 on the diagonal. `partial` inverts a Ledoit-Wolf covariance."""
    if kind == "partial":
        from sklearn.covariance import ledoit_wolf

        with warnings.catch_warnings(action="ignore"):
            precision = np.linalg.pinv(ledoit_wolf(zscore(timecourses, axis=0))[0], hermitian=True)
        scale = np.sqrt(np.diag(precision))
        r = -precision / np.outer(scale, scale)
    else:
        r = correlate(timecourses.T, timecourses.T)
    np.fill_diagonal(r, 0)
    return fisher_z(r)


def fisher_z(r: Array) -> Array:
    return np.arctanh(np.clip(r, -LARGEST_R, LARGEST_R))
