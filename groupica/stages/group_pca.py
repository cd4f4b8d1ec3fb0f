"""Group PCA of the stacked runs: exact where that is cheaper, else iterative in bounded memory."""

from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from groupica.compute.graphs import compute, task, tree_reduce
from groupica.compute.memory import Need
from groupica.errors import GroupICAError
from groupica.linalg import RANK_TOLERANCE, Array, inner, mix, principal_axes, skew_signs
from groupica.stages import krylov
from groupica.stages.concatenate import CHUNK_BYTES, MIN_CHUNKS, Stack
from groupica.stages.long_runs import SAMPLED_VOXELS

MAX_LOADINGS = 5e6  # values; a larger study works them out a run at a time, when it needs them
NEGLIGIBLE_COST = 3e10
WEAKEST_SPARE = 1e-4  # of the first eigenvalue; a weaker map is mostly rounding error
FLAT = 1.4  # a smaller gap means that N reaches into the noise, where iterating takes about ten passes
MAX_EXACT_SIDE = 2500  # the Gram matrix and its eigenvectors then take about 200 MB


@dataclass(frozen=True)
class GroupSpace:
    white: Array  # (N, V): the principal maps, with unit variance
    eigenvalues: Array  # descending; at least N, and more for the scree plot
    total_variance: float
    passes: int
    residual: float  # the largest of |C z - lambda z| / lambda; 0 when exact
    loadings: Array | None  # (rows, N + K): the stack regressed on `white` and `spare`, unless it is large
    spare: Array  # (K, V): the next principal maps


def group_pca(stack: Stack, n_components: int, exact: bool | None = None, spare: int = 0) -> GroupSpace:
    """Find the leading principal maps of stacked runs, in bounded memory.

    Parameters
    ----------
    stack : Stack of shape (rows, voxels)
        The reduced runs. Each row must have a mean of 0, as those from `subject_pca` do.
    n_components : int
        N, the number of maps.
    exact : bool, optional
        Whether to solve exactly rather than iterate. By default the cheaper way is taken.
    spare : int, default 0
        The most maps to give beyond the N, as `spare`. Where the solver iterates they are approximate.

    Returns
    -------
    GroupSpace
        With `white` (N, voxels), which are uncorrelated maps of unit variance, `eigenvalues`, largest first,
        and `total_variance`, of which they are parts.

    Examples
    --------
    >>> rows = np.random.default_rng(0).standard_normal((30, 500))
    >>> group_pca(Stack([rows - rows.mean(axis=1, keepdims=True)]), 5).white.shape
    (5, 500)
    """
    found = _leading(stack, n_components, exact, spare)
    maps, values = found.maps, found.values
    if len(values) < n_components:
        raise GroupICAError(
            f"`group_pca.n_components` is {n_components}, but the stacked runs have rank {len(values)}."
        )
    degrees = stack.shape[1] - 1
    maps = maps[: max(n_components, int((values > WEAKEST_SPARE * values[0]).sum()))]
    # Rounding leaves the maps slightly off white, and the solvers rely on their being white.
    whitener = np.linalg.inv(np.linalg.cholesky(inner(maps, maps) / degrees))
    white = mix(whitener, maps)
    signs = skew_signs(white)
    white *= signs[:, None].astype(np.float32)
    values = values / degrees
    loadings = None
    if found.products is not None:
        loadings = found.products[:, : len(white)] @ whitener.T * (signs / degrees)
    elif spare and stack.shape[0] * len(white) <= MAX_LOADINGS:
        loadings = np.concatenate(compute(*stack.map_chunks(inner, task(np.asarray, white)()))) / degrees
    if found.residual:
        values = values[: krylov.block_size(n_components)]
    return GroupSpace(
        white[:n_components],
        values,
        found.total / degrees,
        found.passes,
        found.residual,
        loadings,
        white[n_components:],
    )


def _leading(stack: Stack, n_components: int, exact: bool | None, spare: int) -> krylov.Leading:
    if exact or (exact is None and exact_is_cheaper(stack.shape, n_components)):
        return _exact(stack, n_components, spare)
    if not krylov.has_few_rows(stack.shape):
        return krylov.among_voxels(stack, n_components, spare)
    start = krylov.glimpse(stack, n_components)
    if exact is None and start.gap < FLAT and stack.shape[0] <= MAX_EXACT_SIDE:
        return _exact(stack, n_components, spare)
    return krylov.among_rows(stack, start, n_components, spare)


def spare_maps(n_components: int) -> int:
    """How many maps beyond the N leave a resample of the study room to find other components."""
    return min(max(2 * n_components, 20), 100)


def scree_length(n_components: int) -> int:
    return 3 * n_components + 20


def exact_is_cheaper(shape: tuple[int, int], n_components: int) -> bool:
    """Costs are in float32 operations; the float64 eigensolver takes about 12 n^3 of them."""
    short, long = sorted(shape)
    block = krylov.block_size(n_components)
    exact, iterative = short * short * (long + 12 * short), 30 * block * short * long
    fits = short <= max(MAX_EXACT_SIDE, 12 * block)  # with many components, iterating needs as much memory
    return short <= 4 * block or (fits and exact <= max(iterative, NEGLIGIBLE_COST))


def group_pca_memory(shape: tuple[int, int], n_components: int) -> Need:
    rows, voxels = shape
    chunk = min(CHUNK_BYTES, 4.0 * rows * voxels / MIN_CHUNKS)
    levels = ceil(log2(4.0 * rows * voxels / chunk))  # of the tree in which chunks' results are merged
    maps, gram = 4.0 * (n_components + spare_maps(n_components)) * voxels, 8.0 * min(shape) ** 2
    exact = Need(3 * maps + 3 * gram, chunk + (1 + levels / 2) * gram)
    if exact_is_cheaper(shape, n_components):
        return exact
    if krylov.has_few_rows(shape):
        basis = 4.0 * 7 * krylov.block_size(n_components) * rows
        sample = 4.0 * rows * min(voxels, 2 * SAMPLED_VOXELS)
        shared = max(2 * sample, 4 * maps) + 8 * basis
        if rows <= MAX_EXACT_SIDE:
            return Need(max(shared, exact.shared), exact.per_worker)
        return Need(shared, chunk)
    block = 4.0 * krylov.block_size(n_components) * voxels
    return Need((8 + levels) * block, chunk + 3 * block)


def _exact(stack: Stack, n_components: int, spare: int) -> krylov.Leading:
    """Through the Gram matrix of the stack's shorter side."""
    wide = stack.shape[0] <= stack.shape[1]
    if wide:
        grams = stack.map_chunks(lambda chunk: inner(chunk, chunk), axis=1)
    else:
        grams = stack.map_chunks(lambda chunk: inner(chunk.T, chunk.T), axis=0)
    values, vectors, total = compute(task(_solve)(tree_reduce(np.add, grams), n_components, spare))[0]
    if not wide:
        return krylov.Leading(vectors.T.astype(np.float32), values, total, 1, 0.0, None)
    parts = stack.map_chunks(lambda chunk: mix(vectors.T, chunk), axis=1)
    products = vectors * values[: vectors.shape[1]]
    return krylov.Leading(np.hstack(compute(*parts)), values, total, 2, 0.0, products)


def _solve(gram: Array, n_components: int, spare: int) -> tuple[Array, Array, float]:
    most = max(scree_length(n_components), n_components + spare)
    values, vectors = principal_axes(gram, RANK_TOLERANCE[Stack.dtype], most)
    return values, vectors[:, : n_components + spare].copy(), gram.trace()
