"""IVA-GL (Anderson, Adalı and Li 2012): a multivariate Gaussian fit, refined by a Laplacian one.

The data is (datasets, N, samples). Source n of every dataset forms one vector, dependent within
itself and independent of the other vectors.

The data and its covariance are only ever sliced, so either may be on disk.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from groupica.ica.lbfgs import Preconditioner, minimize, pairwise_preconditioner
from groupica.ica.samples import Samples
from groupica.ica.solution import Options, Solution, Solver
from groupica.linalg import Array, Matrix, orthogonalize, spans

GAUSSIAN_STEPS = 60  # it only has to line the datasets up
RIDGE = 1e-6  # two datasets may be the same
TILE = 512  # rows of the covariance that are computed together
MOST_DENSE = 1500  # rows of a covariance that is decomposed whole


@dataclass(frozen=True)
class Datasets:
    """White data with what every start needs of it. It slices as the data does."""

    white: Matrix
    covariance: Matrix  # of every dataset's signals with every other's: (datasets * N, datasets * N)
    aligned: Array  # rotations that take every dataset toward the datasets' common axes

    @classmethod
    def of(cls, samples: Samples, covariance: Matrix) -> "Datasets":
        """It fills `covariance`."""
        k, n, _ = samples.data.shape
        _fill_covariance(samples, covariance)
        return cls(samples.data, covariance, orthogonalize(_leading_axes(covariance, n).reshape(k, n, n).mT))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.white.shape

    def __getitem__(self, index: Any) -> Array:
        return self.white[index]


def iva(samples: Samples, options: Options, rng: np.random.Generator) -> Solution:
    k, n, _ = samples.data.shape
    datasets: Any = samples.data
    if not isinstance(datasets, Datasets):
        datasets = Datasets.of(samples, np.empty((k * n, k * n), np.float32))
    start = orthogonalize(rng.standard_normal((n, n))) @ datasets.aligned
    gaussian, _, first = minimize(_Gaussian(datasets.covariance), start, 1e-4, GAUSSIAN_STEPS)
    gaussian *= np.sqrt(k) / np.linalg.norm(gaussian, axis=-1, keepdims=True)
    unmixing, converged, second = minimize(
        _Laplacian(samples), gaussian, options.tolerance or 1e-4, options.max_iter
    )
    # Each dataset's sign is free: take the one that agrees with the others.
    vectors = _vector_covariances(datasets.covariance, unmixing)
    leading = np.array([np.linalg.eigh(vector)[1][:, -1].copy() for vector in vectors])
    return Solution(unmixing * np.where(leading < 0, -1, 1).T[..., None], converged, first + second)


def _fill_covariance(samples: Samples, covariance: Matrix) -> None:
    k, n, _ = samples.data.shape

    def fill(pair: tuple[slice, ...]) -> None:
        rows, columns = (slice(n * group.start, n * group.stop) for group in pair)
        total = np.zeros((rows.stop - rows.start, columns.stop - columns.start))
        for span in samples.spans:
            first = second = samples.data[pair[0], :, span].reshape(len(total), -1)
            if rows != columns:
                second = samples.data[pair[1], :, span].reshape(-1, first.shape[1])
            total += first @ second.T
        total /= samples.n_samples
        covariance[rows, columns] = total
        covariance[columns, rows] = total.T

    pairs = combinations_with_replacement(spans(k, TILE // n), 2)
    list(samples.pool.map(fill, pairs) if samples.pool else map(fill, pairs))


def _leading_axes(covariance: Matrix, count: int) -> Array:
    size = covariance.shape[0]
    if size <= max(MOST_DENSE, count):
        return np.linalg.eigh(covariance[...].astype(np.float64))[1][:, -count:]
    from scipy.sparse.linalg import LinearOperator, eigsh

    def product(vector: Array) -> Array:
        return np.concatenate([rows @ vector.astype(np.float32) for rows in _rows(covariance, count)])

    operator = LinearOperator((size, size), product, dtype=np.float64)
    return eigsh(operator, count, which="LA", v0=np.random.default_rng(0).standard_normal(size), tol=1e-4)[1]


def _rows(covariance: Matrix, n: int) -> Iterator[Array]:
    """For each dataset, the covariance of its n signals with those of all."""
    for span in spans(covariance.shape[0], n):
        yield covariance[span]


def _vector_covariances(covariance: Matrix, unmixing: Array) -> Array:
    """[i, k, l]: the covariance of source i of dataset k with source i of dataset l."""
    k, n, _ = unmixing.shape
    vectors, by_source = np.empty((n, k, k)), unmixing.swapaxes(0, 1).copy()
    for dataset, rows in enumerate(_rows(covariance, n)):
        vectors[:, dataset] = np.vecdot((unmixing[dataset] @ rows).reshape(n, k, n), by_source)
    return vectors


class _Joint:
    def move(self, point: Array, step: Array) -> Array:
        return point + step @ point


@dataclass(frozen=True)
class _Gaussian(_Joint):
    covariance: Matrix

    def evaluate(self, point: Array, curvature: bool) -> tuple[float, Array, Preconditioner | None]:
        k, n, _ = point.shape
        matrices = _vector_covariances(self.covariance, point)
        variances = np.einsum("ikk->ki", matrices) + RIDGE
        loss = -np.linalg.slogdet(point)[1].sum()
        for matrix in matrices:  # each becomes its inverse in place, as they grow with the datasets squared
            matrix += RIDGE * np.eye(k)
            loss += np.linalg.slogdet(matrix)[1] / 2
            matrix[...] = np.linalg.inv(matrix)
        moments, by_source = np.empty_like(point), point.swapaxes(0, 1).copy()
        for dataset, rows in enumerate(_rows(self.covariance, n)):
            moments[dataset] = (matrices[:, dataset, :, None] * by_source).reshape(n, -1) @ rows.T
        second = np.einsum("ikk,kj->kij", matrices, variances)
        return loss, moments @ point.mT - np.eye(n), pairwise_preconditioner(second)


@dataclass(frozen=True)
class _Laplacian(_Joint):
    samples: Samples

    def evaluate(self, point: Array, curvature: bool) -> tuple[float, Array, Preconditioner | None]:
        weights = point.astype(np.float32)

        def kernel(block: Array) -> list[Array]:
            sources = weights @ block
            # The small constant rounds off the density's cusp at the origin.
            lengths = np.sqrt(np.einsum("kij,kij->ij", sources, sources) + 1e-2)
            score = sources / lengths
            sums = [lengths.sum(dtype=np.float64), score @ sources.mT]
            if curvature:
                slope = np.square(score, out=score)
                np.subtract(1, slope, out=slope)
                slope /= lengths
                sums.append(slope @ np.square(sources, out=sources).mT)
            return sums

        length, moments, *second = self.samples.mean(kernel)
        loss = float(length - np.linalg.slogdet(point)[1].sum())
        precondition = None
        if curvature:
            precondition = pairwise_preconditioner(*second)
        return loss, moments - np.eye(point.shape[-1]), precondition


IVA = Solver(iva, "independent vector analysis, IVA-GL (Anderson et al., 2012)", joint=True)
