"""Weights for groups whose variances differ, as they do when one group's runs are shorter or noisier."""

import numpy as np

from groupica.analysis.statistics import Hypothesis
from groupica.linalg import Array, Matrix, column_basis, present_mean, reciprocal, spans
from groupica.stages.clean import remove_span

MAX_INFLATION = 1.2  # of the mean F under the null; a 5% test then rejects about 7% of the time
EVIDENCE = 0.001  # the p at which the groups' variances are taken to differ
SAMPLED_BLOCKS, BLOCK = 40, 256  # of features


def group_weights(features: Matrix, hypothesis: Hypothesis, groups: Array) -> Array | None:
    """Each row's inverse variance, its group's, pooled over the features. `groups` numbers them from 0.

    None where plain least squares will do: it is too liberal only if the smaller group varies more.
    """
    values = _sample(features)
    present = np.flatnonzero(~np.isnan(values).all(axis=1))
    hypothesis, own = hypothesis.on_rows(present), groups[present]
    sizes = np.bincount(own, minlength=groups.max() + 1)
    if sizes.min() < 3 or not (spreads := _spreads(values[present], hypothesis)).all():
        return None
    variances = np.bincount(own, spreads) / sizes / spreads.mean()
    tested = column_basis(remove_span(hypothesis.tested, hypothesis.nuisance))
    if not tested.size or np.average(variances[own], weights=np.vecdot(tested, tested)) < MAX_INFLATION:
        return None
    from scipy.stats import f_oneway

    differ = f_oneway(*(np.log(spreads[own == k]) for k in range(len(sizes)))).pvalue < EVIDENCE
    return 1 / variances[groups] if differ else None


def _spreads(values: Array, hypothesis: Hypothesis) -> Array:
    """Each row's mean squared residual, in units of each feature's own. It is 0 for a row with no freedom."""
    design, missing = column_basis(np.c_[hypothesis.nuisance, hypothesis.tested]), np.isnan(values)
    filled = np.where(missing, present_mean(values), values)
    freedom = np.round(1 - np.vecdot(design, design), 6)
    squares = np.square(filled - design @ (design.T @ filled)) * reciprocal(freedom)[:, None] * ~missing
    return squares @ reciprocal(squares.sum(axis=0) / (~missing).sum(axis=0)) / (~missing).sum(axis=1)


def _sample(features: Matrix) -> Array:
    """Evenly spaced features that vary."""
    blocks = spans(features.shape[1], BLOCK)
    values = np.hstack([features[:, span] for span in blocks[:: -(-len(blocks) // SAMPLED_BLOCKS)]])
    return values[:, np.fmax.reduce(values) > np.fmin.reduce(values)].astype(np.float64)
