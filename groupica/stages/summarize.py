"""This module accumulates the voxelwise mean, standard deviation and t across subjects, in any grouping."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from groupica.linalg import Array, reciprocal, row_blocks


@dataclass
class Moments:
    """These running totals summarise the maps of some subjects."""

    count: Array  # (V,) A subject counts only at the voxels where it has data.
    mean: Array  # The shape is (N, V).
    squares: Array  # (N, V) These are the summed squared deviations from the mean.

    @classmethod
    def of(cls, subjects: Iterable[Array]) -> "Moments":
        """Returns the moments of the subjects' maps, by Welford's update.

        A subject does not cover a voxel that is 0 in all of its maps.
        """
        total = None
        for maps in subjects:
            covered: Array = np.asarray(maps.any(axis=0))
            if total is None:
                total = cls(covered.astype(np.float32), maps.copy(), np.zeros_like(maps))
                continue
            total.count += covered
            weight = covered * reciprocal(total.count)
            for rows in row_blocks(maps):
                gap = maps[rows] - total.mean[rows]
                step = gap * weight
                total.mean[rows] += step
                gap *= step
                gap *= total.count - 1
                total.squares[rows] += gap
        assert total, "there is at least one subject"
        return total

    def merge(self, other: "Moments") -> "Moments":
        """Returns the moments of the two groups of subjects taken together."""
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
        """Returns the one-sample t, which is 0 where fewer than two subjects have data."""
        return self.mean * np.sqrt(self.count) * reciprocal(self.std)


def average_runs(runs: Iterable[Array]) -> Array:
    """Returns a subject's maps, which at each voxel are the mean of the runs that cover that voxel."""
    return Moments.of(runs).mean
