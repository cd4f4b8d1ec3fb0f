"""Group PCA of the stacked runs: exact where that is cheaper, else iterative in bounded memory."""

from dataclasses import dataclass

import dask
import numpy as np

from groupica.errors import GroupICAError
from groupica.linalg import RANK_TOLERANCE, Array, inner, mix, principal_axes, skew_signs
from groupica.stages import krylov
from groupica.stages.concatenate import Stack
from groupica.stages.fold import map_chunks, tree_reduce

NEGLIGIBLE_COST = 3e10
MAX_EXACT_SIDE = 2500  # the Gram matrix and its eigenvectors then take about 200 MB


@dataclass(frozen=True)
class GroupSpace:
    white: Array  # (N, V): the principal maps, with unit variance
    eigenvalues: Array  # descending; at least N, and more where they come free
    total_variance: float
    passes: int
    residual: float  # the largest of |C z - lambda z| / lambda; 0 when exact


def group_pca(stack: Stack, n_components: int, exact: bool | None = None) -> GroupSpace:
    """The leading principal maps of a stack whose rows have zero mean. The method is chosen by cost."""
    if exact is None:
        exact = exact_is_cheaper(stack.shape, n_components)
    if exact:
        maps, values, total = _exact(stack, n_components)
        passes, residual = 2, 0.0
    else:
        maps, values, total, passes, residual = krylov.leading_axes(stack, n_components)
    if len(values) < n_components:
        raise GroupICAError(
            f"`group_pca.n_components` is {n_components}, but the stacked runs have rank {len(values)}."
        )
    degrees = stack.shape[1] - 1
    # Rounding leaves the maps slightly off white, and the solvers rely on their being white.
    white = mix(np.linalg.inv(np.linalg.cholesky(inner(maps, maps) / degrees)), maps)
    white *= skew_signs(white)[:, None].astype(np.float32)
    return GroupSpace(white, values / degrees, total / degrees, passes, residual)


def exact_is_cheaper(shape: tuple[int, int], n_components: int) -> bool:
    """Costs are in float32 operations; the float64 eigensolver takes about 12 n^3 of them."""
    short, long = sorted(shape)
    block = krylov.block_size(n_components)
    exact, iterative = short * short * (long + 12 * short), 30 * block * short * long
    fits = short <= max(MAX_EXACT_SIDE, 12 * block)  # with many components, iterating needs as much memory
    return short <= 4 * block or (fits and exact <= max(iterative, NEGLIGIBLE_COST))


def _exact(stack: Stack, n_components: int) -> tuple[Array, Array, float]:
    """Through the Gram matrix of the stack's shorter side."""
    wide = stack.shape[0] <= stack.shape[1]
    lazy = stack.as_dask(1) if wide else stack.as_dask(0).T
    gram = tree_reduce(np.add, map_chunks(lambda chunk: inner(chunk, chunk), lazy))
    axes = dask.delayed(principal_axes)(gram, RANK_TOLERANCE[stack.dtype])
    values, vectors, total = dask.compute(axes[0], axes[1][:, :n_components], gram.trace())
    if not wide:
        return vectors.T.astype(np.float32), values, total
    parts = map_chunks(lambda chunk: mix(vectors.T, chunk), lazy)
    return np.concatenate(dask.compute(*parts), axis=1), values, total
