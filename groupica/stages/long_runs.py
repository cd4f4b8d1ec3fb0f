"""The leading time courses of a long run, by subspace iteration (Halko et al. 2011).

It costs in proportion to the run's length, where the Gram matrix costs its square and solving that its cube.
"""

import numpy as np

from groupica.linalg import RANK_TOLERANCE, Array, mix, principal_axes
from groupica.stages.preprocess import Series

LONG = 1000  # volumes
SAMPLED_VOXELS = 6000  # enough to find the stronger time courses
SAMPLE_STEPS = 3
OVERSAMPLING = 10


def is_long(volumes: int, wanted: int) -> bool:
    """Whether finding only the wanted components saves enough to be worth its small error."""
    return volumes > max(LONG, 8 * (wanted + OVERSAMPLING))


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
    """Orthonormal rows near a run's leading time courses: found on some voxels, refined on all."""
    span = leading_span(series.sample(SAMPLED_VOXELS), wanted + OVERSAMPLING)
    return _orthonormal(series.against(series.combine(span)[...]).T)


def leading_span(values: Array, count: int) -> Array:
    """(count, T): orthonormal rows that nearly span the leading time courses of (T, voxels) values."""
    span = np.random.default_rng(0).standard_normal((count, len(values)))
    for _ in range(SAMPLE_STEPS):
        span = _orthonormal(mix(span, values) @ values.T)
    return span


def _orthonormal(rows: Array) -> Array:
    return np.linalg.qr(rows.T.astype(np.float64))[0].T
