"""Source densities for maximum-likelihood ICA. Each works on a (sources, samples) block."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from groupica.ica.samples import row_sums
from groupica.linalg import Array


class Density(Protocol):
    @property
    def spread(self) -> float:
        """About the standard deviation that a fitted source takes."""

    def score(self, u: Array) -> Array:
        """The derivative of -log p."""

    def loss(self, u: Array, score: Array) -> float:
        """-log p summed over the block, up to a constant."""

    def slope(self, u: Array, score: Array) -> Array:
        """The second derivative of -log p."""


def log_cosh_sums(x: Array, tanh: Array, scale: float = 1) -> Array:
    """Each row's sum of log cosh(scale * x), by cosh y = exp|y| / (1 + |tanh y|), which cannot overflow."""
    scratch = np.abs(x)
    total = scale * row_sums(scratch).astype(np.float64)
    np.abs(tanh, out=scratch)
    scratch += 1
    # Factors lie in [1, 2], so one logarithm can serve a product of many.
    whole = x.shape[1] // 8 * 8
    products = scratch[:, :whole].reshape(len(x), 8, -1).prod(axis=1)
    return total - row_sums(np.log(products)) - row_sums(np.log(scratch[:, whole:]))


class Logistic:
    """Bell and Sejnowski's super-Gaussian density: -log p = 2 log cosh(u / 2)."""

    spread = 2.2

    def score(self, u: Array) -> Array:
        half = u * 0.5
        return np.tanh(half, out=half)

    def loss(self, u: Array, score: Array) -> float:
        return 2 * log_cosh_sums(u, score, 0.5).sum()

    def slope(self, u: Array, score: Array) -> Array:
        return 0.5 - 0.5 * score * score


@dataclass(frozen=True)
class Switching:
    """Extended Infomax (Lee et al. 1999): -log p = u^2 / 2 + sign * log cosh u; -1 is sub-Gaussian."""

    signs: Array
    spread = 1.0

    def score(self, u: Array) -> Array:
        return u + self.signs[:, None].astype(u.dtype) * np.tanh(u)

    def loss(self, u: Array, score: Array) -> float:
        return self.signs @ log_cosh_sums(u, score - u) + np.vecdot(u, u).sum(dtype=np.float64) / 2

    def slope(self, u: Array, score: Array) -> Array:
        return 1 + self.signs[:, None].astype(u.dtype) * (1 - np.square(score - u))
