"""Decides whether a term's tests can trust the model's own standard errors.

Those are the most powerful, but they assume that people vary alike. One feature says too little about that,
so the evidence is pooled over the features. No random seed changes a decision.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from groupica.analysis.statistics.fitted import Fitted, Sample
from groupica.analysis.statistics.model import Hypothesis, stratum
from groupica.analysis.statistics.sandwich import Sandwich
from groupica.linalg import Array, column_basis, reciprocal, spans

EXAMINED_VALUES = 2**19
MOST_EXAMINED = 1000  # The decision rests on at most this many features, from all along the matrix.
SHUFFLES = 399
SPREAD_P = 0.035
# With few features the test sees less and the sandwich costs less, so it is used sooner.
SPREAD_P_OF_ONE = 0.25
SKEW_P = 0.03
FLIPS = 199
FLIPPED_VALUES = 2**15
TRIMMED = 0.1
COVERED = 0.9  # The sandwich is used only if it sees this share of the variance.
AS_MANY = 0.9  # The sandwich is taken as free if it has this share of the model's degrees of freedom.


@dataclass(frozen=True)
class Examined:
    """Some of a sample's features, and their (rows, features) residuals."""

    columns: Array
    residuals: Array


@dataclass(frozen=True)
class Method:
    """How a term is tested. Without a reason for the sandwich, the model's own standard errors are used."""

    reason: str = ""
    skew: bool = False

    @property
    def has_long_tails(self) -> bool:
        """Whether very small p values come more often than they should."""
        return self.skew or self.reason == "spread"

    def for_hypothesis(self, sample: Sample, hypothesis: Hypothesis) -> "Method":
        """Returns the model's own method where the sandwich cannot work, as with a group of one."""
        return (
            self
            if self.reason and sample.sandwich(hypothesis).coverage >= COVERED
            else Method(skew=self.skew)
        )


def choose_method(fitted: Fitted, hypotheses: Sequence[Hypothesis]) -> Method:
    """Returns the method for the hypotheses of one term."""
    variances = hypotheses[0].variances
    widest = max(hypotheses, key=lambda own: len(own.weights))
    examined = examined_residuals(fitted, widest) if variances != "equal" else {}
    if not examined:
        return Method()
    sample = max(examined, key=lambda own: examined[own].residuals.size)
    reason = next((own.distrust for own in hypotheses if own.distrust), "")
    if variances == "unequal":
        reason = "asked"
    if not reason and _sandwich_is_free(sample, widest):
        reason = "balanced"
    # Contrasts that the term's F test does not hold, such as a part within subjects, are examined too.
    leading = _spanning(sample, hypotheses)
    if not reason and any(_spread_goes_with(fitted, own, examined, len(leading)) for own in leading):
        reason = "spread"
    skew = any(_is_skewed(own, examined) for own in leading)
    # Permuting independent rows is right for errors of any shape, but flipping signs is not.
    if not reason and not fitted.model.random:
        return Method(skew=skew)
    return Method(reason or ("skew" if skew else ""), skew)


def holds_constant(sandwich: Sandwich) -> bool:
    """Says whether the hypothesis is about the mean, which no permutation would change."""
    return bool(np.abs(sandwich.kernels.sum(axis=0)).max() > 1e-6)


def examined_residuals(fitted: Fitted, hypothesis: Hypothesis) -> dict[Sample, Examined]:
    """Returns the residuals of evenly spaced features, by their samples."""
    tested = np.flatnonzero(fitted.tested(hypothesis))
    most = min(MOST_EXAMINED, max(EXAMINED_VALUES // fitted.residuals.shape[0], 100))
    picked = tested[:: -(-len(tested) // most) or 1]
    found: dict[Sample, list[tuple[Array, Array]]] = {}
    for strip in fitted.strips():
        for sample, columns, residuals in fitted.parts(strip):
            wanted = np.isin(columns, picked)
            if wanted.any():
                found.setdefault(sample, []).append((columns[wanted], residuals[:, wanted].astype(float)))
    return {sample: Examined(*map(np.hstack, zip(*parts, strict=True))) for sample, parts in found.items()}


def _spanning(sample: Sample, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Returns the hypotheses that are not contained in a larger one."""
    kept: list[Hypothesis] = []
    span = np.empty((sample.structure.basis.shape[1], 0))
    for own in sorted(filter(sample.sums.__contains__, hypotheses), key=lambda own: -len(own.weights)):
        sums = sample.sums[own]
        if np.linalg.norm(sums - span @ (span.T @ sums)) > 1e-6 * np.linalg.norm(sums):
            kept.append(own)
            span = column_basis(np.c_[span, sums], 1e-7)
    return kept


def _sandwich_is_free(sample: Sample, hypothesis: Hypothesis) -> bool:
    """Says whether the clusters count so evenly that the sandwich gives the classical test."""
    sandwich = sample.sandwich(hypothesis)
    structure = sample.structure
    if not structure.model.random:
        leverages = sandwich.leverages
        return holds_constant(sandwich) and AS_MANY * np.square(leverages).sum() * len(leverages) <= 1
    if structure.wide:
        return False
    typical = sample.typical
    gradient = typical.gradients(sandwich.direction).sum(axis=1)
    df = sandwich.size**2 / (gradient @ np.linalg.pinv(typical.information) @ gradient)
    return bool(sandwich.df >= AS_MANY * df)


def _spread_goes_with(
    fitted: Fitted, hypothesis: Hypothesis, examined: dict[Sample, Examined], tests: int
) -> bool:
    """Levene's test, by permutation, of whether the size of a cluster's residuals goes with its weight.

    One statistic looks for a pattern that all the features share, and another for patterns in some of them.
    Skewed errors mislead the test of the model's residuals, and a true effect misleads that of the residuals
    under the hypothesis, so both have to agree.
    """
    keys = np.random.default_rng(0).random((SHUFFLES + 1, len(hypothesis.model.subjects)))
    shared, separate = np.zeros((2, 2, len(keys)))
    count = 0
    for sample, own in examined.items():
        if hypothesis not in sample.sums:
            continue
        sandwich = sample.sandwich(hypothesis)
        totals = sandwich.blocks.totals
        used = (sandwich.leverages > 1e-9) & (totals @ np.square(sandwich.adjusted).sum(axis=1) > 1e-9)
        predictors = _describing_columns(sandwich, used)
        if not predictors.size:
            continue
        restricted = own.residuals + sandwich.kernels @ fitted.results[hypothesis].scores[:, own.columns]
        squares = [
            sum(np.square(totals @ (column[:, None] * residuals)) for column in kernels.T)
            for kernels, residuals in ((sandwich.adjusted, own.residuals), (sandwich.kernels, restricted))
        ]
        sizes = np.sqrt(np.array(squares)[:, used] / sandwich.leverages[used, None])
        sizes -= sizes.mean(axis=1, keepdims=True)
        sizes *= reciprocal(np.linalg.norm(sizes, axis=1, keepdims=True))
        first_rows = np.unique(sandwich.blocks.clusters, return_index=True)[1][used]
        orders = np.argsort(keys[:, np.flatnonzero(sample.present)[first_rows]], axis=1)
        orders[0] = np.arange(len(predictors))
        for column in predictors.T:
            correlations = column[orders] @ sizes
            shared += np.square(correlations.sum(axis=2))
            separate += np.square(np.square(correlations)).sum(axis=2)
        count += len(own.columns)
    if not count:
        return False
    p = np.min([np.mean(own >= own[:, :1] * (1 - 1e-9), axis=1) for own in (shared, separate)], axis=0)
    return bool(p.max() <= max(SPREAD_P, SPREAD_P_OF_ONE / np.sqrt(count)) / tests)


def _describing_columns(sandwich: Sandwich, used: Array) -> Array:
    """Returns orthonormal, centred columns that say how each cluster enters the test."""
    rows = np.arange(len(sandwich.kernels))
    last_rows = np.zeros(sandwich.blocks.count, int)
    last_rows[sandwich.blocks.clusters] = rows
    columns = np.sqrt(sandwich.leverages)[:, None]
    # A factor with many levels is described by their sizes alone, which are what can bias its tests.
    if sandwich.size**2 <= len(columns):
        columns = np.c_[columns, sandwich.kernels[last_rows]]
    columns = columns[used]
    if len(columns) < 4:
        return columns[:0]
    centred = columns - columns.mean(axis=0)
    varies = np.linalg.norm(centred, axis=0) > 1e-6 * np.linalg.norm(columns, axis=0)
    return column_basis(centred * varies, 1e-6)


def _is_skewed(hypothesis: Hypothesis, examined: dict[Sample, Examined]) -> bool:
    """Tests, by flipping the signs of the residuals, whether what the hypothesis compares is symmetric.

    The skew may be shared by all the features, differ in sign, or be in a few of them. The residuals are
    flipped about their trimmed mean, since heavy tails would pass for skew about the mean itself.
    """
    from scipy.stats import trim_mean

    signs = np.random.default_rng(0).choice(
        np.array([-1, 1], np.float32), (FLIPS + 1, len(hypothesis.model.subjects))
    )
    signs[0] = 1
    # Skew matters less in a large study, so fewer of its features are examined.
    step = -(-sum(own.residuals.size for own in examined.values()) // FLIPPED_VALUES)
    parts = []
    for sample, own in examined.items():
        if hypothesis not in sample.sums:
            continue
        turn, rows = stratum(sample.structure.model.subjects, sample.sandwich(hypothesis).kernels)
        if len(rows) > 3:
            values = turn @ own.residuals[:, ::step]
            values -= trim_mean(values, TRIMMED)
            values = (values * reciprocal(np.abs(values).max(axis=0))).T.astype(np.float32, order="C")
            flips = signs[:, None, np.flatnonzero(sample.present)[rows]]
            parts.append(np.vstack([_l_skewness(flips[span] * values) for span in spans(len(flips), 16)]))
    if not parts:
        return False
    skews = np.hstack(parts)
    squares = np.square(skews)
    statistics = np.array([skews.sum(axis=1) ** 2, squares.sum(axis=1), (squares**3).sum(axis=1)])
    return bool(np.mean(statistics >= statistics[:, :1] * (1 - 1e-5), axis=1).min() <= SKEW_P)


def _l_skewness(values: Array) -> Array:
    """Returns the L-skewness along the last axis (Hosking 1990), which outliers sway little."""
    # `scipy.stats.lmoment` gives the same values, but needs SciPy 1.15 and takes ten times as long.
    count = values.shape[-1]
    ranks = np.arange(count)
    first = ranks / (count - 1)
    second = first * (ranks - 1) / (count - 2)
    weights = np.c_[2 * first - 1, 6 * second - 6 * first + 1].astype(values.dtype)
    moments = (np.sort(values) @ weights).astype(float)
    return moments[..., 1] * reciprocal(np.round(moments[..., 0], 5))
