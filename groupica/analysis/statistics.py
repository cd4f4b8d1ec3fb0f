"""Mass-univariate linear models: t and F tests, effect sizes, FDR and permutation FWE."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from threading import Lock

import numpy as np

from groupica.linalg import Array, Matrix, column_basis, reciprocal, spans

ALPHA = 0.05
BLOCK_FEATURES = 2048


@dataclass(frozen=True)
class Hypothesis:
    """That the coefficients of the `tested` columns are 0, given the `nuisance` columns.

    With `subjects`, rows are repeated measures: each subject has its own intercept, and rows are
    exchanged only within a subject. With `weights`, the rows' inverse variances, least squares is weighted.
    """

    tested: Array  # (rows, q)
    nuisance: Array  # (rows, p)
    subjects: Array | None = None
    weights: Array | None = None  # only without `subjects`

    def exchangeable(self, values: Array) -> Array:
        """Without the subjects' own means, or with equal variances."""
        if self.subjects is None:
            return values if self.weights is None else values * np.sqrt(self.weights)[:, None]
        _, index, counts = np.unique(self.subjects, return_inverse=True, return_counts=True)
        sums = np.zeros((len(counts), values.shape[1]))
        np.add.at(sums, index, values)
        return values - (sums / counts[:, None])[index]

    def on_rows(self, rows: Array) -> "Hypothesis":
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if part is not None})


@dataclass(frozen=True)
class Outcome:
    """One value a feature. `effect`, `t` and `cohens_d` are NaN when several columns are tested together."""

    effect: Array
    t: Array
    f: Array
    df: Array
    cohens_d: Array
    partial_eta2: Array
    p: Array
    q: Array
    p_fwe: Array


def fit_features(
    features: Matrix, hypothesis: Hypothesis, permutations: int = 0, seed: int = 0, threads: int = 1
) -> Outcome:
    """Tests each column of (rows, features), on the rows where it is not NaN.

    q is Benjamini and Hochberg's. p_fwe compares each p with the smallest in each of `permutations`
    Freedman-Lane permutations, or sign flips where the mean itself is tested.
    """
    from scipy import special, stats

    out = Outcome(*np.full((9, features.shape[1]), np.nan))
    models: dict[bytes, _Model] = {}

    def fit_block(span: slice) -> None:
        block = features[:, span].astype(np.float64)
        present = ~np.isnan(block)
        patterns, kinds = (
            (present[:, :1], 0) if present.all() else np.unique(present, axis=1, return_inverse=True)
        )
        for kind, rows in enumerate(patterns.T):
            key = rows.tobytes()
            model = models.get(key) or models.setdefault(
                key, _Model(hypothesis.on_rows(rows), permutations, seed)
            )
            columns = np.flatnonzero(np.broadcast_to(kinds == kind, block.shape[1]))
            model.fit(block[np.ix_(rows, columns)], out, span.start + columns)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fit_block, spans(features.shape[1], BLOCK_FEATURES)))

    size, tested = hypothesis.tested.shape[1], ~np.isnan(out.f)
    out.p[:] = special.fdtrc(size, out.df, out.f)
    if tested.any():
        out.q[tested] = stats.false_discovery_control(out.p[tested])
    if permutations and tested.any():
        null = np.sort(
            np.min([special.fdtrc(size, m.df, m.largest) for m in models.values() if m.usable], axis=0)
        )
        as_extreme = np.searchsorted(null, out.p[tested] * (1 + 1e-4), "right")
        out.p_fwe[tested] = (as_extreme + 1) / (permutations + 1)
    return out


class _Model:
    """The hypothesis on one set of rows, with the largest F of each permutation so far."""

    def __init__(self, hypothesis: Hypothesis, permutations: int, seed: int) -> None:
        self.hypothesis, self.largest, self.lock = hypothesis, np.zeros(permutations), Lock()
        rows, self.size = hypothesis.tested.shape
        self.usable = False
        if rows <= self.size:
            return
        self.nuisance = column_basis(
            _significant(hypothesis.exchangeable(hypothesis.nuisance), hypothesis.nuisance)
        )
        self.unique = _significant(self._residuals(hypothesis.tested), hypothesis.tested)
        self.tested = column_basis(self.unique)
        intercepts = 0 if hypothesis.subjects is None else len(set(hypothesis.subjects.tolist()))
        self.df = rows - intercepts - self.nuisance.shape[1] - self.size
        self.usable = self.df > 0 and self.tested.shape[1] == self.size
        rng, subjects = np.random.default_rng(seed), hypothesis.subjects
        self.signs = (
            None
            if np.ptp(hypothesis.tested)
            else rng.choice(np.array([-1, 1], np.int8), (permutations, rows))
        )
        groups = np.zeros(rows) if subjects is None else np.unique(subjects, return_inverse=True)[1]
        self.orders = np.empty((permutations, rows), np.int32)
        self.orders[:, np.argsort(groups, kind="stable")] = np.argsort(
            groups + rng.random((permutations, rows))
        )
        moving = self.nuisance
        if (
            self.signs is None
            and hypothesis.weights is None
            and np.allclose(self._residuals(np.ones((rows, 1))), 0)
        ):
            # No permutation gives the residuals a mean, so the constant needs no fitting again.
            moving = column_basis(_significant(moving - moving.mean(axis=0), moving))
        self.basis = np.c_[self.tested, moving].T.astype(np.float32)

    def _residuals(self, values: Array) -> Array:
        values = self.hypothesis.exchangeable(values)
        return values - self.nuisance @ (self.nuisance.T @ values)

    def fit(self, values: Array, out: Outcome, columns: Array) -> None:
        if not self.usable:
            return
        residuals = self._residuals(values)
        total = np.einsum("rf,rf->f", residuals, residuals)
        explained = np.square(self.tested.T @ residuals).sum(axis=0)
        # A feature with no variance left cannot be tested.
        varies = total - explained > 1e-13 * np.einsum("rf,rf->f", values, values)
        residuals, total, explained, columns = (
            residuals[:, varies],
            total[varies],
            explained[varies],
            columns[varies],
        )
        noise = (total - explained) / self.df
        out.f[columns], out.df[columns] = explained / self.size / noise, self.df
        out.partial_eta2[columns] = explained / total
        if self.size == 1:
            effect = out.effect[columns] = self.unique[:, 0] @ residuals / np.square(self.unique).sum()
            out.t[columns] = np.sign(effect) * np.sqrt(out.f[columns])
            # A paired effect is in units of the differences' spread.
            spread = np.sqrt(noise * (1 if self.hypothesis.subjects is None else 2))
            out.cohens_d[columns] = (
                effect / spread if np.isin(self.hypothesis.tested, (0, 1)).all() else np.nan
            )
        if len(columns):
            self._permute((residuals * reciprocal(np.sqrt(total))).astype(np.float32))

    def _permute(self, unit: Array) -> None:
        """`unit` holds residuals of length 1. F rises with the partial R-squared, which costs less."""
        largest = np.empty_like(self.largest)
        for span in spans(len(largest), 400_000 // (len(self.basis) * unit.shape[1])):
            moved = (
                self.basis[:, self.orders[span]]
                if self.signs is None
                else self.basis[:, None] * self.signs[span]
            )
            squares = (moved.reshape(-1, len(unit)) @ unit).reshape(len(self.basis), -1, unit.shape[1])
            np.square(squares, out=squares)
            explained, removed = (
                reduce(iadd, part) if len(part) else 0 for part in np.split(squares, [self.size])
            )
            largest[span] = np.max(explained / (1 + 1e-6 - removed), axis=1)
        with self.lock:
            self.largest = np.maximum(
                self.largest, largest / np.maximum(1 - largest, 1e-9) * self.df / self.size
            )


def _significant(residuals: Array, original: Array) -> Array:
    """Zeroes the columns of which only rounding error is left."""
    return residuals * (np.linalg.norm(residuals, axis=0) > 1e-9 * np.linalg.norm(original, axis=0))
