"""Voxelwise mean, standard deviation and t across subjects, accumulated in any grouping."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from groupica.linalg import Array, reciprocal


@dataclass
class Moments:
    count: Array  # (V,): a subject counts only where it has data
    mean: Array  # (N, V)
    squares: Array  # (N, V): summed squared deviations

    @classmethod
    def of(cls, subjects: Iterable[Array]) -> "Moments":
        """Welford's update. A voxel that is 0 in all of a subject's maps is one that it does not cover."""
        total = None
        for maps in subjects:
            covered: Array = np.asarray(maps.any(axis=0))
            if total is None:
                total = cls(covered.astype(np.float32), maps.copy(), np.zeros_like(maps))
                continue
            total.count += covered
            weight = covered * reciprocal(total.count)
            for row, mean, squares in zip(maps, total.mean, total.squares, strict=True):
                gap = row - mean
                step = gap * weight
                mean += step
                squares += gap * step * (total.count - 1)
        assert total, "there is at least one subject"
        return total

    def merge(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        gap = other.mean - self.mean
        step = gap * (other.count * reciprocal(count))
        gap *= step
        gap *= self.count
        gap += self.squares
        gap += other.squares
        step += self.mean
        return Moments(count, step, gap)

    @property
    def variance(self) -> Array:
        return self.squares * reciprocal(self.count - 1)

    @property
    def std(self) -> Array:
        return np.sqrt(self.variance)

    @property
    def t(self) -> Array:
        """The one-sample t, and 0 where fewer than two subjects have data."""
        return self.mean * np.sqrt(self.count) * reciprocal(self.std)


def average_runs(runs: Iterable[Array]) -> Array:
    """A subject's maps: at each voxel, the mean of the runs that cover it."""
    return Moments.of(runs).mean
