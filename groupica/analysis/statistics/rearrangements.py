"""The shuffles and sign flips that make up a null distribution. They are drawn a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import exp, lgamma, log

import numpy as np

from groupica.linalg import Array, spans

BATCH = 125
STREAMED_VALUES = 250_000


@dataclass(frozen=True)
class Rearrangements:
    orders: Array | None = None  # (count, subjects): the row of the design that each subject gets
    signs: Array | None = None  # (count, subjects)

    @classmethod
    def none(cls, subjects: int) -> "Rearrangements":
        return cls(signs=np.ones((1, subjects), np.int8))

    def __len__(self) -> int:
        moves = self.signs if self.orders is None else self.orders
        assert moves is not None
        return len(moves)

    def apply(self, rows: Array, span: slice) -> Array:
        """From (k, subjects) to (k, rearrangements, subjects)."""
        if self.orders is not None:
            return rows[:, self.orders[span]]
        assert self.signs is not None
        return rows[:, None] * self.signs[span]


@dataclass(frozen=True)
class Scheme:
    """One way of rearranging. Where there are few ways in all, each is taken once."""

    shuffles: bool
    groups: Array  # (subjects,) the strata to shuffle within, or the clusters to flip
    kinds: Array  # (subjects,) the same for subjects with the same row of the design
    wanted: int
    seed: int
    may_enumerate: bool = True

    @property
    def distinct(self) -> float:
        """How many different results there can be. Flipping every sign gives the same two-sided one."""
        if not self.shuffles:
            return exp(min((len(np.unique(self.groups)) - 1) * log(2), 600))
        cells = np.unique(np.c_[self.groups, self.kinds], axis=0, return_counts=True)[1]
        ways = sum(lgamma(size + 1) for size in np.bincount(self.groups)) - sum(
            lgamma(size + 1) for size in cells
        )
        return exp(min(ways, 600))

    @property
    def is_exhaustive(self) -> bool:
        stratified = self.shuffles and self.groups.any()
        return self.may_enumerate and not stratified and round(self.distinct) <= self.wanted + 1

    def batches(self) -> list[slice]:
        """The unchanged arrangement is not among them."""
        return spans(round(self.distinct) - 1 if self.is_exhaustive else self.wanted, BATCH)

    def draw(self, batch: slice, present: Array | slice = slice(None)) -> Rearrangements:
        """For the subjects who are `present`, from random numbers that all features share."""
        if self.is_exhaustive:
            return self._enumerate(batch)
        return self._random(self._generator(batch.start), batch.stop - batch.start, present)

    def stream(self) -> Iterator[Rearrangements]:
        """All the wanted ones, at random, as many at a time as take little memory."""
        rng = self._generator(0)
        for span in spans(self.wanted, STREAMED_VALUES // len(self.groups)):
            yield self._random(rng, span.stop - span.start, slice(None))

    def _generator(self, start: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.shuffles, start])

    def _random(self, rng: np.random.Generator, count: int, present: Array | slice) -> Rearrangements:
        keys, groups = rng.random((count, len(self.groups))), self.groups[present]
        if not self.shuffles:
            clusters = np.unique(self.groups, return_inverse=True)[1][present]
            return Rearrangements(signs=np.where(keys[:, clusters] < 0.5, -1, 1).astype(np.int8))
        orders = np.empty((len(keys), len(groups)), np.intp)
        np.put_along_axis(
            orders, np.argsort(groups + keys[:, present]), np.argsort(groups, kind="stable")[None], 1
        )
        return Rearrangements(orders)

    def _enumerate(self, batch: slice) -> Rearrangements:
        if not self.shuffles:
            clusters = np.unique(self.groups, return_inverse=True)[1]
            bits = (np.arange(batch.start, batch.stop)[:, None] + 1) >> clusters & 1
            return Rearrangements(signs=(1 - 2 * bits).astype(np.int8))
        examples = np.unique(self.kinds, return_index=True)[1]
        others = [own for own in _assignments(np.bincount(self.kinds)) if not np.array_equal(own, self.kinds)]
        return Rearrangements(examples[np.array(others[batch])])


def _assignments(sizes: Array) -> Iterator[Array]:
    """Every way to deal subjects into groups of these sizes."""
    total = int(sizes.sum())
    if len(sizes) == 1:
        yield np.zeros(total, int)
        return
    for rest in _assignments(sizes[:-1]):
        for last in combinations(range(total), sizes[-1]):
            kinds = np.full(total, len(sizes) - 1)
            kinds[np.delete(np.arange(total), last)] = rest
            yield kinds
