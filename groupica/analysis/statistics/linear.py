"""One linear hypothesis between subjects, with a statistic that allows for their unequal variances.

The statistic is the explained sum of squares over a sandwich estimate of its expected value. For one column
that is the square of the HC2 t, which is Welch's for two groups; for several it is Brown and Forsythe's F,
and for several responses Hotelling's T squared. In a balanced design each is the classical statistic.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from groupica.analysis.statistics.rearrangements import Rearrangements
from groupica.linalg import Array, column_basis, reciprocal, spans

EVEN = 0.95  # the effective share of the subjects above which all count about alike
OF_THE_MEAN = 0.1  # the share of the constant that a test must explain to be one of the mean
SMALL = 12  # subjects: with so few, statistics can be huge and tie, which needs double precision


@dataclass(frozen=True)
class Hypothesis:
    """That the coefficients of the `tested` columns are 0, given the `nuisance` columns.

    Parameters
    ----------
    tested : array of shape (subjects, q)
    nuisance : array of shape (subjects, p)
        It includes the constant, unless that is what is tested.
    blocks : array of shape (subjects,), optional
        Subjects with the same number are not independent of one another.
    responses : int, default 1
        The values that each subject has for a feature. They are tested together.
    equal_variances : bool, default False
        Use ordinary least squares.
    compares_levels : bool, default False
        The effect is a difference between means, so that it has a Cohen's d.
    """

    tested: Array
    nuisance: Array
    blocks: Array | None = None
    responses: int = 1
    equal_variances: bool = False
    compares_levels: bool = False

    def among(self, subjects: Array) -> "Hypothesis":
        blocks = None if self.blocks is None else self.blocks[subjects]
        return replace(self, tested=self.tested[subjects], nuisance=self.nuisance[subjects], blocks=blocks)


class LinearTest:
    """What the design alone fixes. Values are (responses, subjects, features)."""

    def __init__(self, hypothesis: Hypothesis) -> None:
        self.hypothesis, (self.n, self.q) = hypothesis, hypothesis.tested.shape
        self.strata, self.clusters = _grouping(hypothesis)
        nuisance = hypothesis.nuisance
        if self.strata.any():
            nuisance = np.c_[nuisance, self.strata[:, None] == np.unique(self.strata)]
        self.nuisance = column_basis(nuisance, 1e-8)
        self.unique = self.residuals(hypothesis.tested)
        real = np.linalg.norm(self.unique, axis=0) > 1e-7 * np.linalg.norm(hypothesis.tested, axis=0)
        self.tested = column_basis(self.unique * real, 1e-7)
        self.basis = np.c_[self.tested, self.nuisance]
        self.related = len(np.unique(self.clusters)) < self.n
        self.df = self._degrees_of_freedom()
        self.collinear = self.tested.shape[1] < self.q and self.nuisance.shape[1] < self.n
        self.usable = self.tested.shape[1] == self.q and self.df >= hypothesis.responses
        if self.usable:
            self._prepare()

    @property
    def is_signed(self) -> bool:
        return self.q == self.hypothesis.responses == 1

    @property
    def is_classical(self) -> bool:
        """Whether the F distribution with `df` holds, as it does where all subjects count about alike."""
        shares = np.bincount(self.clusters, np.vecdot(self.tested, self.tested))
        even = shares.sum() ** 2 / np.square(shares).sum() >= EVEN * np.count_nonzero(
            np.bincount(self.clusters)
        )
        return bool(even) or (self.hypothesis.equal_variances and not self.related)

    @property
    def is_exact(self) -> bool:
        """Whether it holds even if groups differ in variance, which a test of several groups cannot bear."""
        return self.is_classical and (self.q == 1 or self.hypothesis.equal_variances)

    @property
    def can_permute(self) -> bool:
        """Shuffling leaves a mean as it was, and would part relatives."""
        return not self.related and np.allclose(self.residuals(np.ones((self.n, 1))), 0, atol=1e-6)

    def residuals(self, values: Array) -> Array:
        return values - self.nuisance @ (self.nuisance.T @ values)

    def statistics(self, residuals: Array, moves: Rearrangements, exact: bool = False) -> Array:
        """(rearrangements, features): t, or the root of its analogue for several columns or responses.

        Rearranging the design's rows is the same as rearranging the residuals, and costs less. Every sum
        over subjects is then one matrix product.
        """
        dtype = np.float64 if exact or self.n <= SMALL else np.float32
        unit = (residuals * reciprocal(np.sqrt(np.square(residuals).sum(axis=(0, 1))))).astype(dtype)
        pairs = [(a, b) for a in range(len(unit)) for b in range(a + 1)]
        if moves.orders is None:
            squares = {
                (a, b): np.sum(unit[a] * (self.weights @ unit[b]), axis=0).astype(dtype) for a, b in pairs
            }
        else:
            squares = {(a, b): unit[a] * unit[b] for a, b in pairs}
        kernels = self.kernels
        if moves.orders is not None and (self.strata[moves.orders] == self.strata).all():
            kernels = self.shuffled_kernels
        kernels = kernels.astype(dtype)
        out = np.empty((len(moves), unit.shape[2]), dtype)
        for span in spans(len(moves), 400_000 // (len(kernels) * len(unit) * max(unit.shape[2], self.n))):
            moved = moves.apply(kernels, span)
            sums = (moved.reshape(-1, self.n) @ unit).reshape(len(unit), len(kernels), -1, unit.shape[2])
            fitted, cross = np.split(sums, 2, axis=1)
            errors = {}
            for a, b in pairs:
                total = squares[a, b]
                if moves.orders is not None:
                    total = self.weights.diagonal().astype(dtype)[moves.orders[span]] @ total
                removed = np.einsum("kpf,kpf->pf", fitted[a], cross[b])
                if a != b:
                    removed = (removed + np.einsum("kpf,kpf->pf", fitted[b], cross[a])) / 2
                errors[a, b] = total - removed
            floor = 100 * np.finfo(dtype).eps / self.n
            whitened = _whiten(list(fitted[:, : self.q]), errors, floor)
            out[span] = whitened[0][0] if self.is_signed else np.sqrt(np.square(whitened).sum(axis=(0, 1)))
        return out

    def as_f(self, statistics: Any, df: float) -> tuple[Any, int, float]:
        """The F value and its degrees of freedom, after Pillai and Samson for several responses."""
        responses = self.hypothesis.responses
        least = min(self.q, responses)
        denominator = max(least * (df - responses - 1) + 2, 1)
        return np.square(statistics) * denominator / (df * least * responses), self.q * responses, denominator

    def p_values(self, statistics: Any, df: float) -> Any:
        from scipy.special import fdtrc

        f, *freedom = self.as_f(statistics, df)
        return fdtrc(*freedom, f)

    def critical(self, p: float, df: float) -> float:
        """The statistic that has this p."""
        from scipy.special import fdtri

        per_unit, *freedom = self.as_f(1.0, df)
        return float(np.sqrt(fdtri(*freedom, 1 - p) / per_unit))

    def _degrees_of_freedom(self) -> int:
        free = self.n - self.basis.shape[1]
        if not self.related:
            return free
        totals = np.zeros((self.clusters.max() + 1, self.basis.shape[1]))
        np.add.at(totals, self.clusters, self.basis)
        return min(free, len(np.unique(self.clusters)) - max(int(np.linalg.matrix_rank(totals, 1e-6)), 1))

    def _prepare(self) -> None:
        """With e the residuals of the whole model, e' `weights` e estimates the explained sum of squares."""
        from scipy import sparse
        from scipy.linalg import null_space

        if self.related:
            weights = _cluster_weights(self.tested, self.basis, self.clusters)
        elif self.hypothesis.equal_variances:
            weights = sparse.csr_array((self.n, self.n))
        else:
            freedom = np.round(1 - np.vecdot(self.basis, self.basis), 9)
            weights = sparse.diags_array(np.vecdot(self.tested, self.tested) * reciprocal(freedom)).tocsr()
        # What that leaves out, such as a group of one, takes the variance of everyone.
        covered = weights.diagonal().sum() - np.vdot(self.basis, weights @ self.basis)
        self.weights = weights + sparse.eye_array(self.n) * (
            (self.q - covered) / (self.n - self.basis.shape[1])
        )
        weighted = self.weights @ self.basis
        cross = 2 * weighted - self.basis @ (self.basis.T @ weighted)
        kernels = np.array([self.basis.T, cross.T])
        if self.q == 1:
            kernels[:, 0] *= np.sign(self.tested[:, 0] @ self.unique[:, 0])
        self.kernels = self.shuffled_kernels = kernels.reshape(-1, self.n)
        if self.can_permute:
            # Shuffling leaves each stratum's mean as it is, and in residuals that is 0.
            varying = null_space((np.unique(self.strata)[:, None] == self.strata) @ self.nuisance)
            needed = np.concatenate([kernels[:, : self.q], varying.T @ kernels[:, self.q :]], axis=1)
            self.shuffled_kernels = needed.reshape(-1, self.n)


def _grouping(hypothesis: Hypothesis) -> tuple[Array, Array]:
    """The strata that subjects are shuffled within, and the clusters that move as one.

    A few large blocks, such as sites, are strata if what is tested varies in them. Families are clusters.
    A test of everyone's mean, such as a paired one, is of these sites together and needs neither.
    """
    count, blocks = len(hypothesis.tested), hypothesis.blocks
    if blocks is None:
        return np.zeros(count, int), np.arange(count)
    labels, first, numbers = np.unique(blocks, return_index=True, return_inverse=True)
    inside = hypothesis.tested - hypothesis.tested[first][numbers]
    if len(labels) ** 2 <= count:
        others = column_basis(hypothesis.nuisance, 1e-8)
        own = column_basis(hypothesis.tested - others @ (others.T @ hypothesis.tested), 1e-7)
        if np.square(own.sum(axis=0)).sum() > OF_THE_MEAN * count:
            return np.zeros(count, int), np.arange(count)
        if np.linalg.matrix_rank(inside, 1e-8) == inside.shape[1]:
            return numbers, np.arange(count)
    return np.zeros(count, int), blocks


def _cluster_weights(tested: Array, basis: Array, clusters: Array) -> Any:
    """Bell and McCaffrey's correction, which is HC2's for whole clusters."""
    from scipy import sparse

    order = np.argsort(clusters, kind="stable")
    parts = []
    for members in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
        values, vectors = np.linalg.eigh(np.eye(len(members)) - basis[members] @ basis[members].T)
        adjusted = vectors * np.sqrt(reciprocal(np.round(values, 9))) @ vectors.T @ tested[members]
        parts.append(adjusted @ adjusted.T)
    back = np.argsort(order)
    return sparse.csr_array(sparse.block_diag(parts))[back][:, back]


def _whiten(explained: list[Array], errors: dict[tuple[int, int], Array], floor: float) -> list[Array]:
    """Divides by the Cholesky factor of each feature's error matrix, an element at a time for all at once."""
    for a in range(len(explained)):
        scale = 1 / np.sqrt(np.maximum(errors[a, a], floor))
        explained[a] = explained[a] * scale
        for b in range(a + 1, len(explained)):
            errors[b, a] = errors[b, a] * scale
            explained[b] = explained[b] - errors[b, a] * explained[a]
            for c in range(a + 1, b + 1):
                errors[b, c] = errors[b, c] - errors[b, a] * errors[c, a]
    return explained
