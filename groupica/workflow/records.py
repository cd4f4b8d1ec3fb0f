"""What each stage hands to the next. The matrices stay in the cache until a worker reads them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from groupica.files.disk_matrix import DiskMatrix
from groupica.files.keys import key_of
from groupica.images.space import Space
from groupica.inputs.runs import Run
from groupica.inputs.study import Study, StudyMember
from groupica.linalg import Array
from groupica.stages.back_reconstruct.records import Group
from groupica.stages.preprocess import Baseline
from groupica.stages.subject_pca import Axes, PrincipalComponents
from groupica.store.cache import Entry


class OwnOrders(NamedTuple):
    """What the rules give for one run. Each is 0 where the setting is no rule."""

    order: int  # N
    size: int  # L


NO_RULES = OwnOrders(0, 0)


@dataclass(frozen=True, eq=False)
class ReducedRun:
    member: StudyMember
    entry: Entry
    size: int  # L
    rank: int
    first_share: float  # of the variance, by which runs line up whatever they are called
    fluctuation: float
    global_signal: Array
    checksum: str  # of the image
    own_orders: OwnOrders
    unmixing: Array | None = None  # (N, L), where the model itself gives each run's maps

    @staticmethod
    def save(
        entry: Entry,
        reduced: PrincipalComponents,
        axes: Axes,
        baseline: Baseline,
        checksum: str,
        own_orders: OwnOrders = NO_RULES,
        first_share: float = 1,
    ) -> None:
        matrices = {"data": reduced.data, "baseline": np.array([baseline.mean, baseline.sd, baseline.gain])}
        if reduced.weights is not None:
            matrices["weights"] = reduced.weights[None]
        entry.save(
            matrices,
            basis=reduced.basis,
            global_signal=baseline.global_signal,
            checksum=checksum,
            rank=axes.rank,
            first_share=first_share,
            fluctuation=axes.fluctuation,
            own_orders=np.array(own_orders),
        )

    @classmethod
    def open(cls, member: StudyMember, entry: Entry) -> "ReducedRun":
        facts = entry.load("rank", "first_share", "fluctuation", "global_signal", "checksum", "own_orders")
        facts["own_orders"] = OwnOrders(*facts["own_orders"].tolist())
        return cls(member, entry, entry.matrix("data").shape[0], **facts)

    @property
    def run(self) -> Run:
        return self.member.run

    @property
    def key(self) -> tuple[str, int]:
        return self.entry.digest, self.size

    @property
    def data(self) -> DiskMatrix:
        """(L, V) as the group decomposition takes it, with any weights on the voxels."""
        return self.entry.matrix("data", self.size)

    def basis(self) -> Array:
        return self.entry.load("basis")["basis"][:, : self.size]

    def weights(self) -> Array | None:
        if "weights" not in self.entry.shapes:
            return None
        return self.entry.matrix("weights")[...][0]

    def weighted(self) -> PrincipalComponents:
        return PrincipalComponents(self.data[...], self.basis(), self.weights())

    def reduced(self) -> PrincipalComponents:
        """In the data's own units."""
        return self.weighted().in_data_units()

    def baseline(self) -> Baseline:
        mean, sd, gain = self.entry.matrix("baseline")[...]
        return Baseline(mean, sd, gain, self.global_signal)


Fields = dict[str, Any]


@dataclass(frozen=True)
class Decomposition:
    entry: Entry  # holds the maps and their filters, for the workers to read
    identity: str  # of the content, so that results are tied to these very maps
    explained: Array | None = None
    stability: Array | None = None
    stability_over: str | None = None  # what the fits differed in: subjects, volumes or starts
    averaged: bool = False  # over the fits to resamples
    converged: bool = True
    n_iter: int = 0
    unconverged_restarts: int = 0
    pca_converged: bool = True
    eigenvalues: Array | None = None
    total_variance: float | None = None
    mixing_gram: Array | None = None
    run_unmixing: Array | None = None  # (runs, N, L), where the model itself gives each run's maps
    timecourses: Array | None = None  # (T, N), where all runs share them
    labels: Array | None = None
    domains: Array | None = None
    template: str | None = None  # the key of the template, where the maps are one's
    inherited: bool = False  # that template is an earlier study
    common_rank: int | None = None  # at which `gig_ica` fits every run

    @staticmethod
    def save(entry: Entry, maps: Array, fields: Fields) -> None:
        entry.save({"maps": maps, "filters": Group.of(maps).filters}, identity=key_of(maps), **fields)

    @classmethod
    def open(cls, entry: Entry) -> "Decomposition":
        return cls(entry, **entry.load())

    @property
    def key(self) -> object:
        """Of all that a run's maps and time courses take from the group."""
        return self.identity, self.common_rank

    def maps(self) -> Array:
        return self.entry.matrix("maps")[...]

    def group(self) -> Group:
        return Group(self.maps(), self.entry.matrix("filters")[...], self.mixing_gram, self.common_rank)


@dataclass(frozen=True)
class ReducedStudy:
    study: Study
    space: Space
    runs: list[ReducedRun]
    order: int  # N
    template: Decomposition | None = None  # the components, where they were known before the runs were read
    whitening: bool | str = True
    runs_keep: int = 2  # the automatic L, as a multiple of N

    @property
    def key(self) -> list[tuple[str, int]]:
        return [run.key for run in self.runs]

    def runs_under(self, decomposition: Decomposition) -> list[ReducedRun]:
        """The runs, each with what the model holds for it alone."""
        own = decomposition.run_unmixing
        if own is None:
            return self.runs
        return [replace(run, unmixing=w[:, : run.size]) for run, w in zip(self.runs, own, strict=True)]
