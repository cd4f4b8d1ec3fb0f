"""Weights for groups whose variances differ, as they do when one group's runs are shorter or noisier."""

import numpy as np

from groupica.analysis.statistics import Hypothesis
from groupica.linalg import Array, Matrix, column_basis, reciprocal, spans

MAX_INFLATION = 1.2  # of the mean F under the null; a 5% test then rejects about 7% of the time
EVIDENCE = 0.001  # the p at which the groups' variances are taken to differ
SAMPLED_BLOCKS, BLOCK = 40, 256  # of features


def group_weights(features: Matrix, hypothesis: Hypothesis, groups: Array) -> Array | None:
    """Each row's inverse variance, its group's, pooled over the features. `groups` numbers them from 0.

    None where plain least squares will do: it is too liberal only if the smaller group varies more.
    """
    design = column_basis(np.c_[hypothesis.nuisance, hypothesis.tested])
    freedom, sizes = 1 - np.vecdot(design, design), np.bincount(groups)
    if sizes.min() < 3 or freedom.min() < 1e-6:
        return None
    values = _sample(features)
    squares = np.square(values - design @ (design.T @ values)) / freedom[:, None]
    spreads = squares @ reciprocal(squares.sum(axis=0))
    if not spreads.all():
        return None
    variances = (np.bincount(groups, spreads) / sizes)[groups] / spreads.mean()
    nuisance = column_basis(hypothesis.nuisance)
    tested = column_basis(hypothesis.tested - nuisance @ (nuisance.T @ hypothesis.tested))
    if np.average(variances, weights=np.vecdot(tested, tested)) < MAX_INFLATION:
        return None
    from scipy.stats import f_oneway

    differ = f_oneway(*(np.log(spreads[groups == k]) for k in range(len(sizes)))).pvalue < EVIDENCE
    return 1 / variances if differ else None


def _sample(features: Matrix) -> Array:
    """Evenly spaced features that every row has, and that vary."""
    blocks = spans(features.shape[1], BLOCK)
    values = np.hstack([features[:, span] for span in blocks[:: -(-len(blocks) // SAMPLED_BLOCKS)]])
    return values[:, np.ptp(values, axis=0) > 0].astype(np.float64)
