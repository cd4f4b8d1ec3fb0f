"""What every solver takes and returns."""

from dataclasses import dataclass

from groupica.linalg import Array


@dataclass(frozen=True)
class Options:
    """Solver settings. Each solver reads those that apply to it; None means its own default."""

    optimizer: str = "lbfgs"
    contrast: str = "logcosh"
    mode: str = "parallel"
    max_iter: int = 1000
    tolerance: float | None = None


@dataclass(frozen=True)
class Solution:
    """`unmixing` applies to the white data: (N, N), or (datasets, N, N) from a joint solver."""

    unmixing: Array
    converged: bool
    n_iter: int
