"""Multitaper spectra, and the two summaries of them that tell networks from noise (Allen et al. 2011)."""

from functools import lru_cache

import numpy as np

from groupica.linalg import Array, reciprocal
from groupica.stages.clean import remove_span, trend

TAPERS, BANDWIDTH = 5, 3
LOW, HIGH = 0.10, 0.15  # Hz


def multitaper(timecourses: Array, tr: float, frames: Array | None = None) -> tuple[Array, Array]:
    """Frequencies in Hz, and (frequencies, N) power that sums to 1. `frames` says which volumes the rows are.

    Censored volumes are not made up. Each lag of the autocovariance comes from the pairs that exist, so the
    expected spectrum does not depend on how much was censored.
    """
    offsets = np.arange(len(timecourses)) if frames is None else frames - frames[0]
    length = int(offsets[-1]) + 1
    series, present = np.zeros((length, timecourses.shape[1])), np.zeros(length)
    series[offsets], present[offsets] = remove_span(timecourses, trend(offsets)), 1
    size = 1 << (length - 1).bit_length()
    transforms = np.fft.rfft(slepians(length)[:, :, None] * series, 2 * size, axis=1)
    covariance = np.fft.irfft((transforms.real**2 + transforms.imag**2).sum(axis=0), axis=0)[:length]
    pairs = np.correlate(present, present, "full")[length - 1 :]
    covariance *= (np.arange(length, 0, -1) * reciprocal(pairs))[:, None]
    power = np.maximum(2 * np.fft.rfft(covariance, size, axis=0).real - covariance[0], 0)
    return np.fft.rfftfreq(size, tr), power * reciprocal(power.sum(axis=0))


@lru_cache(maxsize=32)
def slepians(length: int) -> Array:
    """The tapers, by their tridiagonal eigenproblem: scipy.signal takes longer to import than this to run."""
    t = np.arange(length)
    diagonal = ((length - 1) / 2 - t) ** 2 * np.cos(2 * np.pi * BANDWIDTH / length)
    matrix = np.diag(diagonal) + np.diag(t[1:] * (length - t[1:]) / 2, -1)
    return np.linalg.eigh(matrix)[1][:, : -TAPERS - 1 : -1].T.copy()


def low_high_ratio(frequencies: Array, power: Array) -> Array:
    """Power below 0.10 Hz over power above 0.15 Hz, GIFT's "fALFF". NaN where the TR is too long for it."""
    low, high = frequencies < LOW, frequencies > HIGH
    if min(low.sum(), high.sum()) < 2:
        return np.full(power.shape[1:], np.nan)
    below, above = (np.trapezoid(power[band], frequencies[band], axis=0) for band in (low, high))
    return below * reciprocal(above)


def dynamic_range(power: Array) -> Array:
    """The peak, less the minimum at frequencies above it."""
    beyond = np.arange(len(power))[:, None] >= power.argmax(axis=0)
    return power.max(axis=0) - np.where(beyond, power, np.inf).min(axis=0)


def rebin(frequencies: Array, power: Array, edges: Array) -> Array:
    """The share of the power between each two edges, which lets runs of any length be compared."""
    half = (frequencies[1] - frequencies[0]) / 2
    bounds = np.clip(np.r_[frequencies - half, frequencies[-1] + half], 0, frequencies[-1])
    overlap = np.minimum(edges[1:, None], bounds[1:]) - np.maximum(edges[:-1, None], bounds[:-1])
    return np.maximum(overlap, 0) @ power * reciprocal(np.diff(bounds) @ power)
