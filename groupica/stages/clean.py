"""Temporal cleaning. Every step is linear, so together they are one (T, T) operator."""

from functools import lru_cache

import numpy as np

from groupica.linalg import Array, column_basis

FILTER_ORDER = 5
LONGEST_SPLINE = 6  # censored volumes in a row
MIN_GAIN = 0.1  # a direction that a filter weakens more than this no longer counts toward the rank


def cleaning_operator(
    frames: Array,
    *,
    confounds: Array | None = None,
    detrend: bool = False,
    high_pass: float | None = None,
    low_pass: float | None = None,
    tr: float | None = None,
) -> Array:
    """The matrix that cleans and demeans the volumes acquired at `frames`, in nilearn's order.

    Censored volumes are those missing from `frames`. A filter interpolates across them, and the
    confounds, one row a frame, are detrended and filtered like the data before they are regressed out.
    """
    offsets = np.asarray(frames) - frames[0]
    operator = np.eye(len(offsets)) - 1 / len(offsets)
    if high_pass or low_pass:
        assert tr, "a filter needs the repetition time"
        filled = _interpolation(offsets) @ operator
        if detrend:
            filled = remove_span(filled, trend(np.arange(len(filled))))
        operator = butterworth_matrix(len(filled), tr, high_pass, low_pass)[offsets] @ filled
        operator -= operator.mean(axis=0)
    elif detrend:
        operator = remove_span(operator, trend(offsets))
    if confounds is not None and confounds.size:
        cleaned = operator @ confounds
        # A constant column, or one that is already gone, leaves only rounding error to regress.
        real = np.linalg.norm(cleaned, axis=0) > 1e-10 * np.linalg.norm(confounds, axis=0)
        operator = remove_span(operator, cleaned[:, real])
    return operator


def operator_rank(operator: Array) -> int:
    return int((np.linalg.eigvalsh(operator @ operator.T) > MIN_GAIN**2).sum())


def trend(times: Array) -> Array:
    return np.c_[np.ones(len(times)), times - times.mean()]


def remove_span(values: Array, regressors: Array) -> Array:
    basis = column_basis(regressors)
    return values - basis @ (basis.T @ values)


def _interpolation(offsets: Array) -> Array:
    """From the kept volumes to all volumes between the first and the last, by cubic splines."""
    if offsets[-1] + 1 == len(offsets):
        return np.eye(len(offsets))
    from scipy.interpolate import CubicSpline, make_interp_spline

    every, identity = np.arange(offsets[-1] + 1), np.eye(len(offsets))
    in_long_gap = np.r_[0, np.diff(offsets) - 1][np.searchsorted(offsets, every)] > LONGEST_SPLINE
    # Across a long gap a spline overshoots by many times the noise, and a filter would spread that.
    straight = make_interp_spline(offsets, identity, k=1)(every)
    return np.where(in_long_gap[:, None], straight, CubicSpline(offsets, identity)(every))


@lru_cache(maxsize=2)
def butterworth_matrix(length: int, tr: float, high_pass: float | None, low_pass: float | None) -> Array:
    """A zero-phase, fifth-order Butterworth filter with odd padding."""
    from scipy.signal import butter, sosfiltfilt

    edges = [edge for edge in (high_pass, low_pass) if edge]
    kind = "bandpass" if len(edges) == 2 else "highpass" if high_pass else "lowpass"
    sections = butter(FILTER_ORDER, np.squeeze(edges), kind, output="sos", fs=1 / tr)
    padding = min(3 * (FILTER_ORDER * len(edges) + 1), length - 1)
    return np.ascontiguousarray(sosfiltfilt(sections, np.eye(length), padlen=padding).T)
