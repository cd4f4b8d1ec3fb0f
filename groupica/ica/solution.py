"""What every solver takes and returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from groupica.ica.samples import Samples
from groupica.linalg import Array

MAX_ITER = 1000


@dataclass(frozen=True)
class Option:
    """One of some `choices` or, without any, a positive number."""

    default: str | float
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Options:
    max_iter: int = MAX_ITER
    tolerance: float | None = None  # None means the solver's own
    own: Mapping[str, Any] = field(default_factory=dict)  # by the names in `Solver.options`
    rough: bool = False  # for a resample, which the last few steps would move far less than chance did


@dataclass(frozen=True)
class Solution:
    """`unmixing` applies to the white data: (N, N), or (datasets, N, N) from a joint solver."""

    unmixing: Array
    converged: bool
    n_iter: int


@dataclass(frozen=True)
class Solver:
    fit: Callable[[Samples, Options, np.random.Generator], Solution]
    description: str  # for the methods paragraph
    options: Mapping[str, Option] = field(default_factory=dict)  # each becomes a key under `ica`
    joint: bool = False  # fits (datasets, N, samples) rather than (N, samples)
