"""Each run's maps and time courses, from the group's components."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from groupica.io.cache import Entry
from groupica.io.runs import Run
from groupica.linalg import Array
from groupica.scheduling import each, task
from groupica.stages.back_reconstruct import METHODS
from groupica.stages.back_reconstruct.bayes import fit_prior, shrink
from groupica.stages.back_reconstruct.gica import unmix_run
from groupica.stages.back_reconstruct.records import Estimate, Group, Prior
from groupica.stages.fold import batches, tree_reduce
from groupica.stages.preprocess import Series
from groupica.stages.scale import map_units, scale_timecourses
from groupica.stages.subject_pca import Axes, Reduced
from groupica.stages.summarize import Moments
from groupica.steps.decompose import Decomposition
from groupica.steps.job import Job
from groupica.steps.load import Loader, mask_smoother, operator_of
from groupica.steps.reduce import ReducedStudy, Reduction

PRIOR_SMOOTHING = 2.5  # FWHM in voxels


@dataclass(frozen=True)
class RunFit:
    images: dict[str, Array]  # maps and, where they are shrunk, `unshrunk` and `sd`
    timecourses: Array
    explained: Array
    converged: bool
    seen: Array  # the share of each group map's energy that lies where the run has data


@dataclass(frozen=True)
class Assignment:
    """A run, with what the model holds for it alone."""

    reduction: Reduction
    unmixing: Array | None
    unshrunk: Entry  # where a first pass leaves its estimate

    @property
    def run(self) -> Run:
        return self.reduction.run


@dataclass(frozen=True)
class Reconstructor:
    loader: Loader
    decomposition: Decomposition
    method: str | None
    scaling: str
    prior: Entry | None = None

    def __call__(self, assignment: Assignment, group: Group) -> RunFit:
        run = assignment.reduction
        estimate = (
            _stored(assignment.unshrunk) if assignment.unshrunk.exists() else self.estimate(assignment, group)
        )
        if self.prior:
            estimate = shrink(
                estimate, Prior(self.prior.matrix("mean")[...], self.prior.matrix("variance")[...])
            )
        maps, courses, baseline = estimate.maps, estimate.timecourses, run.baseline()
        units = map_units(maps, courses, baseline, self.scaling)
        images = {"maps": units.apply(maps)}
        if estimate.unshrunk is not None and estimate.variance is not None:
            images["unshrunk"] = map_units(estimate.unshrunk, courses, baseline, self.scaling).apply(
                estimate.unshrunk
            )
            images["sd"] = np.sqrt(estimate.variance) * units.factor
        explained = (
            courses.var(axis=0)
            * len(courses)
            * np.vecdot(maps, maps)
            / maps.shape[1]
            / run.value("fluctuation")
        )
        missing = group.maps[:, ~baseline.covered]
        seen = 1 - np.vecdot(missing, missing) / maps.shape[1]
        return RunFit(images, scale_timecourses(courses, self.scaling), explained, estimate.converged, seen)

    def estimate(self, assignment: Assignment, group: Group) -> Estimate:
        run, shared = assignment.reduction, self.decomposition.timecourses
        if self.method is None:
            assert assignment.unmixing is not None
            estimate = unmix_run(run.reduced(), assignment.unmixing[:, : run.size])
            return estimate if shared is None else replace(estimate, timecourses=shared)
        with ExitStack() as stack:
            return METHODS[self.method].estimate(_StoredRun(run, self.loader, stack), group)


def prepare(
    job: Job, reduced: ReducedStudy, decomposition: Decomposition, prior: Prior | None = None
) -> tuple[Reconstructor, list[Assignment]]:
    """A method that shrinks learns its prior in a first pass over the runs, unless it is given one."""
    reconstructor, assignments = _unshrunk(job, reduced, decomposition)
    if not (job.config.method and METHODS[job.config.method].shrinks):
        return reconstructor, assignments
    entry = job.cache.entry("unshrunk", "prior", reduced.key, decomposition.identity)
    entry.save(vars(prior or fit_shrinkage(job, reduced, decomposition)))
    return replace(reconstructor, prior=entry), assignments


def fit_shrinkage(job: Job, reduced: ReducedStudy, decomposition: Decomposition) -> Prior:
    reconstructor, assignments = _unshrunk(job, reduced, decomposition)
    each(
        partial(_store, reconstructor),
        [assignment for assignment in assignments if not assignment.unshrunk.exists()],
    )
    entries = [assignment.unshrunk for assignment in assignments]
    maps, variances = (_moments(entries, name) for name in ("maps", "variance"))
    return fit_prior(maps, variances, mask_smoother(reduced.space, PRIOR_SMOOTHING))


def _unshrunk(
    job: Job, reduced: ReducedStudy, decomposition: Decomposition
) -> tuple[Reconstructor, list[Assignment]]:
    config, own = job.config, decomposition.run_unmixing
    shared = replace(decomposition, run_unmixing=None)
    return Reconstructor(
        job.loader(reduced.space), shared, config.method, config.back_reconstruction.scaling
    ), [
        Assignment(
            run,
            None if own is None else own[i],
            job.cache.entry("unshrunk", run.member.name, run.key, decomposition.identity, config.method),
        )
        for i, run in enumerate(reduced.runs)
    ]


def _store(reconstructor: Reconstructor, assignment: Assignment) -> None:
    estimate = reconstructor.estimate(assignment, reconstructor.decomposition.group())
    assert estimate.variance is not None
    assignment.unshrunk.save(
        {"maps": estimate.maps, "variance": estimate.variance}, timecourses=estimate.timecourses
    )


def _stored(entry: Entry) -> Estimate:
    return Estimate(entry.matrix("maps")[...], entry.load()["timecourses"], entry.matrix("variance")[...])


def _moments(entries: Sequence[Entry], name: str) -> Moments:
    def of(batch: Sequence[Entry]) -> Moments:
        return Moments.of(entry.matrix(name)[...] for entry in batch)

    return tree_reduce(Moments.merge, [task(of, batch) for batch in batches(entries)]).compute()


@dataclass
class _StoredRun:
    reduction: Reduction
    loader: Loader
    cleanup: ExitStack

    @cached_property
    def axes(self) -> Axes:
        return self.reduction.axes()

    @property
    def frames(self) -> Array:
        return self.reduction.member.frames

    def reduced(self) -> Reduced:
        return self.reduction.reduced()

    def series(self) -> Series:
        return self.cleanup.enter_context(self.loader.series(self.reduction.member))[0]

    def operator(self) -> Array:
        member, settings = self.reduction.member, self.loader.settings
        return operator_of(member.with_regressors(settings), settings, member.tr)
