"""What every back-reconstruction takes and returns."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from groupica.linalg import Array, inner, mix
from groupica.stages.clean import Cleaning
from groupica.stages.preprocess import Series
from groupica.stages.subject_pca import PrincipalComponents


@dataclass(frozen=True)
class Group:
    maps: Array  # S, (N, V), zero-mean rows
    filters: Array  # the pseudo-inverse of S, transposed: data @ filters.T regresses data on the maps
    mixing_gram: Array | None = None  # M.T @ M for the whole stack's mixing matrix M
    common_rank: int | None = None  # at which `gig_ica` fits every run; None is each run's own

    @classmethod
    def of(cls, maps: Array) -> "Group":
        return cls(maps, mix(np.linalg.pinv(inner(maps, maps), 1e-7, True), maps))


@dataclass(frozen=True)
class Prior:
    mean: Array  # (N, V)
    variance: Array  # (N, V), of a run's true map about the true mean
    uncertainty: Array  # (N, V): the variance that is added by these two being estimates


class RunData(Protocol):
    """One run, in whichever form a method needs. `series` reads all of it again."""

    @property
    def rank(self) -> int: ...

    @property
    def frames(self) -> Array: ...

    def reduced(self) -> PrincipalComponents:
        """As the group decomposition took it, with any weights on the voxels."""

    def series(self) -> Series: ...

    def operator(self) -> Cleaning: ...


@dataclass(frozen=True)
class Estimate:
    maps: Array  # (N, V)
    timecourses: Array  # (T, N)
    variance: Array | None = None  # (N, V): the maps' uncertainty, where a method knows it
    unshrunk: Array | None = None  # the maps before a prior was applied
    converged: bool = True
    regression: Array | None = None  # (T, N): the run regressed on the group's maps, in the image's units
    weights: Array | None = None  # (V,), where the maps are of the run with its voxels weighted by these
