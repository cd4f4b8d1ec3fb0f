"""Family-wise p values, from the largest score of each rearrangement."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from groupica.analysis.statistics.family import Family
from groupica.analysis.statistics.rearrangements import Scheme
from groupica.compute.graphs import each
from groupica.linalg import Array

TIE = 1e-4  # scores this close, relatively, are the same but for rounding
FITTED_BEYOND = 5  # the tail is fitted where fewer rearrangements than this reach a score

Scoring = Callable[[Array], Array]  # from (rearrangements, features) statistics to scores of that shape


@dataclass(frozen=True)
class Region:
    """Features that are scored together, such as one map's voxels."""

    span: slice
    scoring: Scoring = np.abs


def familywise_p(family: Family, regions: Sequence[Region], permutations: int) -> tuple[Array, Array]:
    """Each feature's score, and its p corrected across all the regions."""
    return familywise_ways(family, [regions], permutations)[0]


def familywise_ways(
    family: Family, ways: Sequence[Sequence[Region]], permutations: int
) -> list[tuple[Array, Array]]:
    """`familywise_p` for several ways of scoring the same spans, which share the rearranged statistics.

    Each span and batch is a dask task that returns only its maxima, so memory does not grow with either.
    """
    places = list(zip(*ways, strict=True))
    observed = np.hstack([np.vstack(list(_scores(family, None, place, slice(0, 1)))) for place in places])
    p = np.zeros(observed.shape)
    for scheme in family.schemes(permutations):
        maxima = each(partial(_maxima, family, scheme), product(places, scheme.batches()))
        nulls = np.hstack([np.empty((len(ways), 0)), *maxima]).reshape(len(ways), len(places), -1).max(axis=1)
        p = np.maximum(p, [null_p(own, null, scheme) for own, null in zip(observed, nulls, strict=True)])
    return list(zip(observed, p, strict=True))


def _scores(family: Family, scheme: Scheme | None, place: Sequence[Region], batch: slice) -> Iterator[Array]:
    statistics = family.statistics(place[0].span, scheme, batch)
    return (region.scoring(statistics) for region in place)


def _maxima(family: Family, scheme: Scheme, work: tuple[Sequence[Region], slice]) -> Array:
    return np.array([scores.max(axis=1) for scores in _scores(family, scheme, *work)])


def null_p(scores: Array, null: Array, scheme: Scheme) -> Array:
    """The share of the rearrangements, the unchanged one included, that reach each score."""
    null = np.sort(null)
    reaching = len(null) - np.searchsorted(null, scores * (1 - TIE))
    p = (reaching + 1) / (len(null) + 1)
    if scheme.is_exhaustive or len(null) < 99:
        return p
    anchor, beyond = null[-FITTED_BEYOND], reaching < FITTED_BEYOND
    survival = _pareto_tail(null)
    if survival and beyond.any():
        p[beyond] = (FITTED_BEYOND + 1) / (len(null) + 1) * survival(scores[beyond]) / survival(anchor)
    return np.maximum(p, min(2 / scheme.distinct if scheme.shuffles else 1 / scheme.distinct, 1))


def _pareto_tail(null: Array) -> Callable[[Array], Array] | None:
    """A generalised Pareto fit to the largest values, by moments (Winkler et al. 2016).

    Its tail is never lighter than an exponential one, as a lighter tail ends and would give a p of 0.
    """
    from scipy.stats import genpareto

    count = max(len(null) // 10, 25)
    start = null[-count - 1]
    excess = null[-count:] - start
    if len(np.unique(excess)) < 0.8 * count:  # too many ties for a smooth curve
        return None
    shape = max((1 - excess.mean() ** 2 / excess.var(ddof=1)) / 2, 0)
    return partial(genpareto.sf, c=shape, loc=start, scale=excess.mean() * (1 - shape))
