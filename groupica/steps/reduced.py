"""Handles on the reduced runs. The matrices stay in the cache until a worker reads them."""

from dataclasses import dataclass, replace

import numpy as np

from groupica.io.cache import Entry
from groupica.io.disk_matrix import DiskMatrix
from groupica.io.runs import Run
from groupica.io.space import Space
from groupica.linalg import Array
from groupica.stages.preprocess import Baseline
from groupica.stages.subject_pca import Axes, Reduced
from groupica.steps.decomposition import Decomposition
from groupica.steps.study import Member, Study


@dataclass(frozen=True, eq=False)
class Reduction:
    member: Member
    entry: Entry
    size: int  # L
    eigenvalues: Array  # as many as the run's rank
    fluctuation: float
    global_signal: Array
    unmixing: Array | None = None  # (N, L), where the model itself gives each run's maps

    @staticmethod
    def save(entry: Entry, reduced: Reduced, axes: Axes, baseline: Baseline) -> None:
        matrices = {"data": reduced.data, "baseline": np.array([baseline.mean, baseline.sd, baseline.gain])}
        entry.save(matrices, basis=reduced.basis, global_signal=baseline.global_signal, **vars(axes))

    @classmethod
    def open(cls, member: Member, entry: Entry) -> "Reduction":
        facts = entry.load("eigenvalues", "fluctuation", "global_signal")
        return cls(member, entry, entry.matrix("data").shape[0], **facts)

    @property
    def run(self) -> Run:
        return self.member.run

    @property
    def key(self) -> tuple[str, int]:
        return self.entry.key, self.size

    @property
    def data(self) -> DiskMatrix:
        return self.entry.matrix("data", self.size)

    def basis(self) -> Array:
        return self.entry.load("basis")["basis"][:, : self.size]

    def reduced(self) -> Reduced:
        return Reduced(self.data[...], self.basis())

    def axes(self) -> Axes:
        return Axes(self.eigenvalues, self.entry.load("vectors")["vectors"], self.fluctuation)

    def baseline(self) -> Baseline:
        mean, sd, gain = self.entry.matrix("baseline")[...]
        return Baseline(mean, sd, gain, self.global_signal)


@dataclass(frozen=True)
class ReducedStudy:
    study: Study
    space: Space
    runs: list[Reduction]
    order: int  # N
    template: Decomposition | None = None  # the components, where they were known before the runs were read

    @property
    def key(self) -> list[tuple[str, int]]:
        return [run.key for run in self.runs]

    def runs_under(self, decomposition: Decomposition) -> list[Reduction]:
        """The runs, each with what the model holds for it alone."""
        if (own := decomposition.run_unmixing) is None:
            return self.runs
        return [replace(run, unmixing=w[:, : run.size]) for run, w in zip(self.runs, own, strict=True)]
