"""Independent vector analysis: every run has its own unmixing matrix."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from groupica.compute.graphs import compute, each, task
from groupica.compute.memory import Need, Sizes
from groupica.errors import GroupICAError
from groupica.files.disk_matrix import scratch_matrix
from groupica.ica.iva import MOST_DENSE, TILE, Datasets
from groupica.ica.lbfgs import MEMORY
from groupica.ica.samples import BLOCK_ELEMENTS, LANES, Samples
from groupica.ica.solvers import SOLVERS, solve
from groupica.inputs.study import Study
from groupica.linalg import Array, Matrix
from groupica.sections.stages import Stages
from groupica.stages.variance import relative
from groupica.store.cache import Entry
from groupica.workflow.job import Job
from groupica.workflow.models.restarts import BestRestart, choose
from groupica.workflow.models.solved import SolvedModel, arranged, mean_maps
from groupica.workflow.records import Fields, ReducedStudy


class IVA(SolvedModel):
    name = "joint"
    chosen_by = "`ica.algorithm: iva`"
    default_method = None
    refused_methods = ("gica3",)
    applies_to_new_runs = False
    how = ", and all runs were decomposed jointly by {solver}."

    @classmethod
    def is_chosen(cls, settings: Stages) -> bool:
        return SOLVERS[settings.ica.algorithm].joint

    @property
    def runs_keep(self) -> int:
        return 1

    def check_settings(self) -> None:
        if self.settings.subject_pca.n_components != "auto" or self.whitening is not True:
            raise GroupICAError(
                "IVA reduces each run to N white components, so leave `subject_pca` at its defaults"
            )
        super().check_settings()

    def check_study(self, study: Study) -> None:
        super().check_study(study)
        if len(study.members) < 2:
            raise GroupICAError(f"{self.chosen_by} fits runs jointly, and needs at least 2.")

    def memory(self, sizes: Sizes) -> list[Need]:
        runs, order = sizes.runs, sizes.order
        blocks = 3 * 4 * max(BLOCK_ELEMENTS, 512 * runs * order)  # the data, the sources and their scores
        own_matrices = 8 * runs * order**2 * (2 * LANES + 2 * MEMORY + 16)
        between_runs = 8 * runs**2 * (order + 4)
        axes = 40 * min(runs * order, MOST_DENSE) ** 2
        solutions = 3 * 8 * self.settings.ica.restarts * runs * order**2
        return [
            *super().memory(sizes),
            Need(axes, 24 * TILE**2 + sizes.maps),
            Need(solutions, blocks + own_matrices + between_runs),
        ]

    def solve(self, job: Job, reduced: ReducedStudy, principal: Entry | None) -> tuple[Array, Fields]:
        runs = reduced.runs
        best = _fit(job, [run.data for run in runs])
        unmixing = list(best.solution.unmixing)
        courses = (
            relative(run.basis(), run.fluctuation) @ np.linalg.inv(own)
            for run, own in zip(runs, unmixing, strict=True)
        )
        explained = np.mean([np.square(own).sum(axis=0) for own in courses], axis=0)
        maps, transform, fields = arranged(mean_maps(runs, unmixing), explained, best)
        return maps, fields | {"run_unmixing": transform @ np.array(unmixing)}


@dataclass(frozen=True)
class Blocks:
    """(runs, N, voxels) in one row of a file, a block of voxels after another.

    Each step of the solver needs every run's values at a few voxels, which is then one read. It slices only
    by the spans of `Samples`.
    """

    file: Matrix
    shape: tuple[int, int, int]

    def __getitem__(self, index: Any) -> Array:
        runs = range(self.shape[0])
        if index[0] is not ...:
            runs = runs[index[0]]
        return self.file[:, self._place(runs, index[-1])].reshape(len(runs), self.shape[1], -1)

    def __setitem__(self, index: Any, values: Array) -> None:
        run, _, voxels = index
        self.file[:, self._place(range(run, run + 1), voxels)] = values.reshape(1, -1)

    def _place(self, runs: range, voxels: slice) -> slice:
        block, each_run = prod(self.shape[:2]) * voxels.start, self.shape[1] * (voxels.stop - voxels.start)
        return slice(block + runs.start * each_run, block + runs.stop * each_run)


def _fit(job: Job, runs: Sequence[Matrix]) -> BestRestart:
    """One task writes the two scratch files, and then each restart is a task that reads them."""
    ica, workers, (order, voxels) = job.settings.ica, job.plan.workers, runs[0].shape
    signals = len(runs) * order
    with (
        scratch_matrix((1, signals * voxels), job.cache.scratch, memory=0) as file,
        scratch_matrix((signals, signals), job.cache.scratch, memory=0) as covariance,
    ):
        blocks = Blocks(file, (len(runs), order, voxels))
        (datasets,) = compute(task(_prepare, runs, blocks, covariance, workers)())
        fit = partial(solve, datasets, ica.algorithm, ica.options, threads=max(1, workers // ica.restarts))
        return choose(each(fit, [[job.settings.seed, restart] for restart in range(ica.restarts)]))


def _prepare(runs: Sequence[Matrix], blocks: Blocks, covariance: Matrix, threads: int) -> Datasets:
    with ThreadPoolExecutor(threads) as pool:
        samples = Samples(blocks, pool)
        for position, run in enumerate(runs):
            values = run[...]
            for span in samples.spans:
                blocks[position, :, span] = values[:, span]
        return Datasets.of(samples, covariance)
