"""The leading time courses of a long run, by block Krylov iteration.

It costs in proportion to the run's length, where the Gram matrix costs its square and solving that its cube.
"""

import numpy as np

from groupica.linalg import RANK_TOLERANCE, Array, mix, principal_axes
from groupica.stages.preprocess import Series

LONG = 1000  # volumes
SAMPLED_VOXELS = 6000  # enough to find the stronger time courses
SAMPLE_STEPS = 3
OVERSAMPLING = 10
MAX_PASSES = 8
STANDS_OUT = 1.2  # times the last eigenvalue, at the least
SETTLED = 0.15  # radians, which is 2% of a component's variance
NEGLIGIBLE = 1e-4  # of a volume's variance


def is_long(volumes: int, wanted: int) -> bool:
    """Whether finding only the wanted components saves enough to be worth its small error."""
    return volumes > max(LONG, MAX_PASSES * (wanted + OVERSAMPLING))


def sample_axes(values: Array, wanted: int, rank: int | None = None) -> tuple[Array, Array]:
    """Eigenvalues and (T, k) time courses of (T, some voxels): all, or in a long run the wanted ones."""
    if is_long(len(values), wanted):
        return iterated_axes(values, wanted, rank)
    return principal_axes(values @ values.T, RANK_TOLERANCE[values.dtype], rank)


def iterated_axes(values: Array, count: int, rank: int | None = None) -> tuple[Array, Array]:
    span = leading_span(values, count)
    within = mix(span, values)
    eigenvalues, vectors = principal_axes(within @ within.T, RANK_TOLERANCE[values.dtype], rank)
    return eigenvalues, span.T @ vectors


def run_span(series: Series, wanted: int) -> Array:
    """Orthonormal rows that hold a run's leading time courses: found on some voxels, and refined on all.

    Strong sources settle in one pass. Any that stand only a little above the noise take a few more.
    """
    size, (volumes, voxels) = wanted + OVERSAMPLING, series.data.shape
    least = NEGLIGIBLE * series.fluctuation * voxels / volumes
    search = leading_span(_sample_by_variance(series), size)
    basis, images = search[:0], search[:0]
    for _ in range(MAX_PASSES):
        basis = np.vstack([basis, search])
        images = np.vstack([images, series.against(series.combine(search)[...]).T])
        values, vectors = np.linalg.eigh(basis @ images.T)
        values, weights = values[-size:], vectors[:, -size:].T
        products = weights @ images
        residuals = products - values[:, None] * (weights @ basis)
        if _error(values, residuals, max(values[0], least)) <= SETTLED:
            break
        search = _orthonormal(np.vstack([basis, residuals]))[len(basis) :]
    return _orthonormal(products[::-1])


def _sample_by_variance(series: Series) -> Array:
    """Voxels drawn the more often the more they vary, so that no strong source is too small to be among them.

    Each is weighted by how seldom it is drawn, which keeps the sample's covariance that of the run.
    """
    baseline = series.baseline
    variance = np.square(baseline.sd * baseline.gain, dtype=np.float64)
    chances = variance / variance.sum() + baseline.covered / baseline.covered.sum()
    chances = np.minimum(chances * SAMPLED_VOXELS / 2, 1)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances)), prepend=0))
    sample = series.columns(chosen)
    sample *= (chances[chosen] ** -0.5).astype(np.float32)
    return sample


def _error(values: Array, residuals: Array, noise: float) -> float:
    """The largest angle by which the next product may miss a component that stands above the noise."""
    lengths = np.linalg.norm(residuals, axis=1)
    # The weakest are noise, whose eigenvalues reach about twice a residual above the value of any mixture.
    above = values > max(noise + 2 * lengths[:OVERSAMPLING].mean(), STANDS_OUT * noise)
    angles = lengths[above] / (values[above] - noise)
    return float(np.max(angles * noise / values[above], initial=0))


def leading_span(values: Array, count: int) -> Array:
    """(count, T): orthonormal rows that nearly span the leading time courses of (T, voxels) values."""
    span = np.random.default_rng(0).standard_normal((count, len(values)))
    for _ in range(SAMPLE_STEPS):
        span = _orthonormal(mix(span, values) @ values.T)
    return span


def _orthonormal(rows: Array) -> Array:
    return np.linalg.qr(rows.T.astype(np.float64))[0].T
