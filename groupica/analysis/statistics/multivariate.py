"""One test of all a feature's values together, as in the first step of GIFT's MANCOVAN."""

from dataclasses import dataclass, replace

import numpy as np

from groupica.analysis.statistics.family import BLOCK_VALUES, schemes_of
from groupica.analysis.statistics.familywise import null_p
from groupica.analysis.statistics.linear import Hypothesis, LinearTest
from groupica.analysis.statistics.rearrangements import Rearrangements
from groupica.linalg import Array, Matrix, column_basis, reciprocal, spans

STRIP = 256  # rows of the subjects' inner products that are added to at once
MOST_DIMENSIONS = 10
DF_A_DIMENSION = 3
UNEVEN_P = 0.05  # of the test that the subjects' noise goes with the design
QUIETEST = 0.25  # of the median variance, so that no subject's weight is huge


@dataclass(frozen=True)
class Multivariate:
    n: int
    dimensions: int
    pillai: float
    f: float
    df1: int
    df2: float
    p: float


def multivariate_test(
    features: Matrix, hypothesis: Hypothesis, permutations: int = 1000, seed: int = 0
) -> Multivariate | None:
    """Pillai's trace on the leading principal components of the standardised features.

    The components are found without the tested columns, which keeps the test exact. Features that a subject
    lacks are left out. Where subjects do not count alike, p is from rearranging the robust statistic.
    A noisier group would own the components, so subjects are then first weighted to the same spread.
    """
    from scipy.special import fdtrc

    test = LinearTest(replace(hypothesis, responses=1))
    gram = _gram(features, test)
    if not gram.any():
        return None
    if not hypothesis.equal_variances and _noise_follows_design(gram, test):
        weights = _evening_weights(gram, test)
        hypothesis = replace(hypothesis, tested=hypothesis.tested * weights, nuisance=test.nuisance * weights)
        test = LinearTest(replace(hypothesis, responses=1))
        gram *= weights
        gram *= weights.T
    scores = _leading_scores(gram, test, min(MOST_DIMENSIONS, max(test.df // DF_A_DIMENSION, 1)))
    dimensions = scores.shape[1]
    pillai, least = float(np.square(test.tested.T @ scores).sum()), min(dimensions, test.q)
    df1, df2 = dimensions * test.q, least * (test.n - test.basis.shape[1] - dimensions + least)
    f = df2 / df1 * pillai / max(least - pillai, 1e-12)
    p = float(fdtrc(df1, df2, f))
    if test.related or not test.is_classical:
        joint, values = LinearTest(replace(hypothesis, responses=dimensions)), scores.T[..., None]
        observed, p = np.abs(joint.statistics(values, Rearrangements.none(test.n))[0]), 0.0
        for scheme in schemes_of(joint, permutations or 1000, seed):
            null = [np.abs(joint.statistics(values, scheme.draw(batch)))[:, 0] for batch in scheme.batches()]
            p = max(p, float(null_p(observed, np.concatenate([np.empty(0), *null]), scheme)[0]))
    return Multivariate(test.n, dimensions, pillai, f, df1, df2, p)


def _gram(features: Matrix, test: LinearTest) -> Array:
    """The subjects' inner products, over the standardised residuals. It is the only matrix of that size."""
    gram, strips = np.zeros((test.n, test.n)), spans(test.n, STRIP)
    for span in spans(features.shape[1], max(STRIP, BLOCK_VALUES // features.shape[0])):
        values = np.hstack(
            list(np.asarray(features[:, span], float).reshape(-1, test.n, span.stop - span.start))
        )
        values = values[:, ~np.isnan(values).any(axis=0)]
        residuals = test.residuals(values)
        lengths = np.linalg.norm(residuals, axis=0)
        residuals *= reciprocal(lengths * (lengths > 1e-6 * np.linalg.norm(values, axis=0)))
        for rows in strips:
            gram[rows, rows.start :] += residuals[rows] @ residuals[rows.start :].T
    for rows in strips:
        gram[rows.stop :, rows] = gram[rows, rows.stop :].T
    return gram


def _leading_scores(gram: Array, test: LinearTest, most: int) -> Array:
    """Up to `most` eigenvectors of what the nuisance leaves of the matrix, by Lanczos's method."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    # Convergence is judged relatively, which an eigenvalue of 0 would never pass.
    shift = gram.trace() / test.n

    def product(vector: Array) -> Array:
        return test.residuals(gram @ test.residuals(vector)) + shift * vector

    start = np.random.default_rng(0).standard_normal(test.n)
    values, vectors = eigsh(
        LinearOperator(gram.shape, product, dtype=float), most, which="LA", v0=start, tol=1e-11
    )
    return vectors[:, values - shift > 1e-9 * (values.max() - shift)][:, ::-1]


def _spreads(gram: Array, basis: Array) -> Array:
    """Each subject's variance about the fit of these columns, summed over the features."""
    products = gram @ basis
    spreads = gram.diagonal() - np.vecdot(2 * products - basis @ (basis.T @ products), basis)
    spreads = spreads * reciprocal(np.round(1 - np.vecdot(basis, basis), 9))
    typical = max(np.median(spreads), 1e-12)
    return np.where(spreads > 1e-9 * typical, spreads, typical)  # one who is fitted exactly shows none


def _noise_follows_design(gram: Array, test: LinearTest) -> bool:
    from scipy.special import fdtrc

    logs = np.log(_spreads(gram, test.basis))
    logs -= logs.mean()
    columns = column_basis(np.c_[np.ones(test.n), test.tested], 1e-7)
    count, explained = columns.shape[1] - 1, np.square(columns.T @ logs).sum()
    left = test.n - count - 1
    if not count or not left:
        return False
    return bool(fdtrc(count, left, explained / count * left / max(logs @ logs - explained, 1e-12)) < UNEVEN_P)


def _evening_weights(gram: Array, test: LinearTest) -> Array:
    """(subjects, 1). They do not know the tested columns, which would bias the test."""
    spreads = _spreads(gram, test.nuisance)
    return np.maximum(spreads / np.median(spreads), QUIETEST)[:, None] ** -0.5
