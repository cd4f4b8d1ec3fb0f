"""Picks the networks that did not change, so that a change in the others is not taken for a gain.

Some networks rising looks just like the others falling under a higher gain. As in the bias correction of
LinDA (Zhou et al. 2022), the gain's share of an effect is taken to be the mode of the effects on the log
amplitudes. The networks at that mode are the invariant set (Li and Wong 2001) by which runs are scaled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from groupica.linalg import Array, present_mean

# A contrast takes (runs, columns) values, and returns each column's effect and its standard error.
Contrast = Callable[[Array], tuple[Array, Array]]

# The networks' effects count as unequal below this p. It is lenient, as pooling unequal ones biases the rest.
UNEVEN_P = 0.25
IN_STEP = 2  # Two effects count as equal within this many standard errors.
LEAST_ERROR = 0.01  # However large the study, effects within a few hundredths of each other count as equal.
# All the networks together have one vote on the mode. A gain scales the noise too, and it often does not
# differ at all, so the noise and the runs' own units have these votes.
WITNESS_VOTES = np.array([0.45, 0.3])
# The choice is in doubt if a separate set has RIVAL_VOTES of the winner's votes, and either holds LARGE_SET
# of the networks. Where effects are graded, all sets are small, and it matters little which one wins.
LARGE_SET = 0.4
RIVAL_VOTES = 0.8


@dataclass(frozen=True)
class InvariantSet:
    members: Array  # These are the positions of the networks in the set.
    in_doubt: bool  # It is true if another set, which would give other findings, is about as likely.


def invariant_set(logs: Array, log_noise: Array, contrasts: Sequence[Contrast]) -> InvariantSet:
    """Returns the networks whose (runs, N) log amplitudes keep in step under each of the contrasts."""
    members = np.arange(logs.shape[1])
    fewest = max(2, len(members) // 5)
    in_doubt = False
    for contrast in contrasts:
        if len(members) > fewest:
            found = _in_step(logs[:, members], log_noise, contrast, fewest)
            members = members[found.members]
            in_doubt |= found.in_doubt
    return InvariantSet(members, in_doubt)


def strongest_pattern(logs: Array) -> list[Contrast]:
    """Returns a contrast for use without a model, or none if the runs differ only in gain and by chance.

    It is the slope on the first principal component of the log amplitudes, less each run's mean.
    """
    shapes = np.nan_to_num(logs - present_mean(logs.T)[:, None])
    shapes -= shapes.mean(axis=0)
    runs, networks = shapes.shape
    if runs < 3:
        return []
    left, singular, _ = np.linalg.svd(shapes, full_matrices=False)
    scatter = np.sqrt(np.square(singular[1:]).sum() / ((runs - 2) * (networks - 2)))
    # Independent scatter alone gives a first singular value of up to about this size.
    if singular[0] <= scatter * (np.sqrt(runs) + np.sqrt(networks)) + 1e-9:
        return []
    scores = left[:, 0] / (2 * left[:, 0].std())

    def slopes(values: Array) -> tuple[Array, Array]:
        centred = values - present_mean(values)
        centred = np.where(np.isnan(values).all(axis=0), np.nan, np.nan_to_num(centred))
        effects = scores @ centred / (scores @ scores)
        squares = np.square(centred - np.outer(scores, effects)).sum(axis=0)
        return effects, np.sqrt(squares / (runs - 2) / (scores @ scores))

    return [slopes]


def _in_step(logs: Array, log_noise: Array, contrast: Contrast, fewest: int) -> InvariantSet:
    """Returns the networks at the mode of one contrast's effects, or all of them if those are equal."""
    from scipy.special import chdtrc

    count = logs.shape[1]
    effects, errors = contrast(logs - present_mean(logs.T)[:, None])
    known = np.flatnonzero(~np.isnan(effects))
    if len(known) <= fewest:
        return InvariantSet(np.arange(count), False)
    effects = effects[known]
    errors = np.nan_to_num(errors[known])
    errors = np.maximum(errors, max(np.sqrt(np.square(errors).mean()), LEAST_ERROR))
    if chdtrc(len(known) - 1, np.square(effects / errors).sum()) > UNEVEN_P:
        return InvariantSet(np.arange(count), False)

    # Each network proposes the set of those that are in step with it.
    gaps = np.abs(effects[:, None] - effects) / errors
    sets = gaps <= np.maximum(IN_STEP, np.sort(gaps, axis=1)[:, [fewest - 1]])
    centres = sets @ effects / sets.sum(axis=1)
    votes = _agreement(centres[:, None] - effects, errors).mean(axis=1)
    levels = np.column_stack([present_mean(logs[:, known[chosen]].T) for chosen in sets])
    witnesses: list[Array] = [log_noise[:, None], np.zeros((len(logs), 1))]
    for vote, witness in zip(WITNESS_VOTES, witnesses, strict=True):
        if not np.isnan(witness).all():
            votes += vote * _agreement(*contrast(levels - witness))
    best = votes.argmax()
    large = sets.mean(axis=1) >= LARGE_SET
    rivals = ~(sets & sets[best]).any(axis=1) & (large | large[best])
    return InvariantSet(known[sets[best]], bool((votes[rivals] >= RIVAL_VOTES * votes[best]).any()))


def _agreement(gaps: Array, errors: Array) -> Array:
    """Returns 1 for no gap, falling to 0 for a gap of several standard errors or one that is unknown."""
    return np.nan_to_num(np.exp(-np.square(gaps / np.fmax(errors, LEAST_ERROR)) / 4))
