"""The table of solvers. A new one is a file beside this and an entry here."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from groupica.ica.fastica import fastica
from groupica.ica.infomax import extended_infomax, infomax
from groupica.ica.iva import iva
from groupica.ica.kurtosis import kurtosis
from groupica.ica.samples import Samples
from groupica.ica.solution import Options, Solution
from groupica.linalg import Matrix


@dataclass(frozen=True)
class Solver:
    fit: Callable[[Samples, Options, np.random.Generator], Solution]
    description: str  # for the methods paragraph
    options: tuple[str, ...] = ()  # the settings that it reads, beyond max_iter and tolerance
    joint: bool = False  # fits (datasets, N, samples) rather than (N, samples)


SOLVERS = {
    "infomax": Solver(infomax, "Infomax (Bell and Sejnowski, 1995)", ("optimizer",)),
    "extended_infomax": Solver(extended_infomax, "extended Infomax (Lee et al., 1999)", ("optimizer",)),
    "fastica": Solver(fastica, "FastICA (Hyvärinen, 1999)", ("contrast", "mode")),
    "kurtosis": Solver(kurtosis, "gradient ascent on kurtosis"),
    "iva": Solver(iva, "independent vector analysis, IVA-GL (Anderson et al., 2012)", joint=True),
}


def solve(white: Matrix, algorithm: str, options: Options, seed: int | list[int], threads: int) -> Solution:
    """Unmixes white float32 data into unit-variance sources. The result is the same on any threads."""
    with ThreadPoolExecutor(threads) as pool:
        samples = Samples(white, pool if threads > 1 else None)
        fit = SOLVERS[algorithm].fit(samples, options, np.random.default_rng(seed))
    return replace(fit, unmixing=fit.unmixing / np.linalg.norm(fit.unmixing, axis=-1, keepdims=True))
