"""The leading principal axes of a stack Y in a few passes over it, each a block Krylov step.

For a large study the steps are on C = Y.T @ Y, from one pass that merges truncated PCAs of the chunks (MIGP,
Smith et al. 2014), and only (few N, V) matrices are held. With far fewer rows than voxels they are on
C = Y @ Y.T, whose vectors are so short that all the time goes into the passes, which the workers share.
The state stays with dask, so on a cluster it never visits the client.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from groupica.compute.graphs import compute, persist, task, tree_reduce
from groupica.linalg import RANK_TOLERANCE, Array, column_blocks, inner, mix, principal_axes, reciprocal
from groupica.stages.concatenate import Stack
from groupica.stages.long_runs import SAMPLED_VOXELS, leading_span

RESIDUAL = 0.01  # eigenvalues are then good to about its square
SETTLED = RESIDUAL / 10  # a vector this good needs no more search
MAX_PASSES = 40
FEW_ROWS = 6000  # with more, a chunk of whole columns is read in too many small pieces
VOXELS_A_ROW = 8  # the fewest, for rows to count as few
TOLERANCE = RANK_TOLERANCE[np.dtype("float32")]


@dataclass(frozen=True)
class _Sketch:
    rows: Array  # orthogonal rows whose own C is close to that of the data behind them
    energies: Array  # their squared lengths
    total: float  # the data's sum of squares


@dataclass(frozen=True)
class _State:
    basis: Array  # orthonormal Ritz vectors, best first
    images: Array  # basis @ C
    values: Array
    search: Array  # the orthonormal block to multiply next
    residual: float


@dataclass(frozen=True)
class Leading:
    """What a solver finds, in the stack's own units."""

    maps: Array  # (k, V), orthogonal
    values: Array  # eigenvalues of C; at least k
    total: float  # its trace
    passes: int
    residual: float
    products: Array | None  # (rows, k): Y @ maps.T, where that comes free


Record = TypeVar("Record", _Sketch, _State)


def _aligned(record: Record) -> Record:
    """Arrays from another worker may start at any byte, and numpy would round their products differently."""
    parts: dict[str, Any] = dict(vars(record))
    for name, part in parts.items():
        if isinstance(part, np.ndarray):
            parts[name] = np.require(part, requirements="A")
    return replace(record, **parts)


def block_size(n_components: int) -> int:
    return n_components + max(n_components, 20)


def has_few_rows(shape: tuple[int, int]) -> bool:
    return shape[0] <= min(FEW_ROWS, shape[1] / VOXELS_A_ROW)


def among_voxels(stack: Stack, n_components: int, spare: int) -> Leading:
    """Up to `spare` further maps follow the N, but are not iterated until they converge."""
    size = block_size(n_components)
    sketches = stack.map_chunks(lambda chunk: _sketch(chunk, size))
    sketch = tree_reduce(lambda a, b: _merge(a, b, size), sketches)
    state, total = persist(task(_start)(sketch.rows), sketch.total)
    state, passes, residual = _iterate(partial(stack.map_chunks, _multiply), state, n_components, 2 * size)
    (maps, values), total = compute(task(_finish)(state, n_components, spare), total)
    return Leading(maps, values, total, 1 + passes, residual, None)


@dataclass(frozen=True)
class Glimpse:
    """The leading axes of the rows, going by some of the voxels."""

    axes: Array  # (block, rows)
    gap: float  # the Nth eigenvalue over the block's last; the nearer to 1, the more passes it will take
    total: float


def glimpse(stack: Stack, n_components: int) -> Glimpse:
    step = max(1, stack.shape[1] // SAMPLED_VOXELS)
    samples, totals = zip(*compute(*stack.map_chunks(partial(_sample, step), axis=1)), strict=True)
    sample = np.hstack(samples)
    axes = leading_span(sample, block_size(n_components)).astype(np.float32)
    within = axes @ sample
    values = np.linalg.eigvalsh(inner(within, within))[::-1]
    gap = values[min(n_components, len(values)) - 1] * reciprocal(values[-1])
    return Glimpse(axes, float(gap), sum(totals))


def among_rows(stack: Stack, start: Glimpse, n_components: int, spare: int) -> Leading:
    size, state = block_size(n_components), task(_start, start.axes)()
    multiply = partial(stack.map_chunks, lambda chunk, search: _multiply(chunk.T, search), axis=1)
    state, passes, residual = _iterate(multiply, state, n_components, 6 * size)
    (state,), count = compute(state), n_components + spare
    maps = compute(*stack.map_chunks(partial(mix, state.basis[:count].copy()), axis=1))
    return Leading(np.hstack(maps), state.values, start.total, 2 + passes, residual, state.images[:count].T)


def _sample(step: int, chunk: Array) -> tuple[Array, float]:
    return chunk[:, ::step].copy(), float(np.vecdot(chunk, chunk).sum(dtype=np.float64))


def _iterate(
    multiply: Callable[[Any], list[Any]], state: Any, n_components: int, keep: int
) -> tuple[Any, int, float]:
    """`multiply` gives each chunk's part of a block times C. The basis keeps up to `keep` vectors."""
    passes, residual = 0, np.inf
    while residual > RESIDUAL and passes < MAX_PASSES:
        product = tree_reduce(np.add, multiply(state.search))
        (state,) = persist(task(_extend)(state, product, n_components, keep))
        passes, residual = passes + 1, compute(state.residual)[0]
    return state, passes, residual


def _sketch(chunk: Array, size: int) -> _Sketch:
    gram = inner(chunk, chunk)
    values, vectors = principal_axes(gram, TOLERANCE)
    return _Sketch(mix(vectors[:, :size].T, chunk), values[:size], float(gram.trace()))


def _merge(a: _Sketch, b: _Sketch, size: int) -> _Sketch:
    a, b = _aligned(a), _aligned(b)
    cross = inner(a.rows, b.rows)
    gram = np.block([[np.diag(a.energies), cross], [cross.T, np.diag(b.energies)]])
    values, vectors = principal_axes(gram, TOLERANCE)
    return _Sketch(_mix_stacked(vectors[:, :size].T, a.rows, b.rows), values[:size], a.total + b.total)


def _mix_stacked(weights: Array, top: Array, bottom: Array) -> Array:
    """weights @ [top; bottom] without a whole copy of the two."""
    out = np.empty((len(weights), top.shape[1]), np.float32)
    weights = weights.astype(np.float32)
    for block in column_blocks(top):
        np.matmul(weights, np.concatenate([top[:, block], bottom[:, block]]), out=out[:, block])
    return out


def _start(rows: Array) -> _State:
    empty = rows[:0].copy()
    return _State(empty, empty, np.empty(0), _orthonormal(np.require(rows, requirements="A"), empty), np.inf)


def _multiply(chunk: Array, search: Array) -> Array:
    return np.require(search, requirements="A") @ chunk.T @ chunk


def _extend(state: _State, product: Array, n_components: int, keep: int) -> _State:
    """Rayleigh-Ritz on the basis and the new block; the residuals are the next block."""
    size = block_size(n_components)
    state, product = _aligned(state), np.require(product, requirements="A")
    cross = inner(state.basis, product)
    projected = np.block([[np.diag(state.values), cross], [cross.T, inner(state.search, product)]])
    values, vectors = principal_axes(projected, TOLERANCE)
    values, weights = values[:keep], vectors[:, :keep].T
    basis = _mix_stacked(weights, state.basis, state.search)
    images = _mix_stacked(weights, state.images, product)
    residuals = basis[:size] * -values[:size, None].astype(np.float32)
    residuals += images[:size]
    errors = np.sqrt(np.vecdot(residuals, residuals)) / values[:size]
    worst = float(errors[:n_components].max())
    search = _orthonormal(residuals[errors > SETTLED], basis) if worst > RESIDUAL else basis[:0]
    return _State(basis, images, values, search, worst)


def _orthonormal(rows: Array, against: Array) -> Array:
    for _ in range(2):  # once is not enough in float32
        rows = rows - mix(inner(rows, against), against)
        gram = inner(rows, rows)
        scale = reciprocal(np.sqrt(np.diag(gram)))
        values, vectors = principal_axes(gram * np.outer(scale, scale), 10 * TOLERANCE)
        rows = mix((vectors / np.sqrt(values)).T * scale, rows)
    return rows


def _finish(state: _State, n_components: int, spare: int) -> tuple[Array, Array]:
    """The Nyström estimate, which gains half a step from the products already made."""
    state = _aligned(state)
    scale = 1 / np.sqrt(state.values)
    values, vectors = principal_axes(inner(state.images, state.images) * np.outer(scale, scale), TOLERANCE)
    return mix(vectors[:, : n_components + spare].T * scale, state.images), values
