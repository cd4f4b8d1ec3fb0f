"""Loads and reduces each run, once, into the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from groupica.config import Config
from groupica.errors import GroupICAError, Problems
from groupica.io.cache import Entry
from groupica.io.disk_matrix import DiskMatrix
from groupica.io.runs import Run
from groupica.io.space import Space
from groupica.linalg import Array
from groupica.progress import log, stage
from groupica.scheduling import each
from groupica.stages.back_reconstruct import METHODS
from groupica.stages.order import estimate_order
from groupica.stages.preprocess import Baseline
from groupica.stages.subject_pca import Axes, Reduced, subject_pca, temporal_axes
from groupica.steps.job import Job
from groupica.steps.load import Loader
from groupica.steps.masking import group_mask
from groupica.steps.study import Member, Study
from groupica.steps.survey import require_rank


@dataclass(frozen=True)
class Reduction:
    """A handle on one run's stored reduction."""

    member: Member
    entry: Entry
    size: int = 0  # L

    @property
    def run(self) -> Run:
        return self.member.run

    @property
    def key(self) -> tuple[str, int]:
        return self.entry.key, self.size

    @property
    def data(self) -> DiskMatrix:
        return self.entry.matrix("data", self.size)

    def value(self, name: str) -> Array:
        return self.entry.load(name)[name]

    def basis(self) -> Array:
        return self.value("basis")[:, : self.size]

    def reduced(self) -> Reduced:
        return Reduced(self.data[...], self.basis())

    def axes(self) -> Axes:
        return Axes(**self.entry.load("eigenvalues", "vectors", "fluctuation"))

    def baseline(self) -> Baseline:
        mean, sd, gain = self.entry.matrix("baseline")[...]
        return Baseline(mean, sd, gain, self.value("global_signal"))


@dataclass(frozen=True)
class ReducedStudy:
    study: Study
    space: Space
    runs: list[Reduction]
    order: int  # N

    @property
    def key(self) -> list[tuple[str, int]]:
        return [run.key for run in self.runs]


def reduce_study(
    job: Job, study: Study, order: int | None = None, subjects: Sequence[str] = ()
) -> ReducedStudy:
    """`order` overrides the config's N. With `subjects`, only they are reduced, under everyone's mask."""
    problems = Problems()
    while True:
        with stage("Mask"):
            space, bad = group_mask(study, job.config.input.mask, job.cache)
        if space:
            members = [member for member in study.members if not subjects or member.run.subject in subjects]
            with stage("Load and subject PCA"):
                runs, n_components, bad = _reduce_all(job, space, members, order, settle=not subjects)
        study = study.without(bad, job.config.input.on_bad_run, problems)
        problems.raise_any()
        for run, reason in bad.items():
            log.warning("Excluded %s: %s", run.name, reason)
        # An excluded run must have no say in the mask, so the mask is made again without it.
        if space and (not bad or subjects):
            return ReducedStudy(study, space, runs, n_components)


def _reduce_all(
    job: Job, space: Space, members: list[Member], order: int | None, settle: bool
) -> tuple[list[Reduction], int, dict[Run, str]]:
    config, rule = job.config, job.config.group_pca.n_components
    order = order or (rule if isinstance(rule, int) else None)
    runs, bad = reduce_runs(job, space, members, order)
    if order is None and not bad and settle:
        # N is known only now. Most runs already hold enough components; the others are read again.
        spectra = [run.value("eigenvalues") for run in runs]
        order = round(float(np.median([_estimate(values, space.size, rule, config) for values in spectra])))
        log.info("The median of the runs' orders by the rule %s is N = %d.", rule, order)
        size = config.subject_pca.n_components
        if isinstance(size, int) and size < order:
            raise GroupICAError(f"The estimated N is {order}, but `subject_pca.n_components` is only {size}.")
        sizes = [max(_size(values, space.size, order, config), order) for values in spectra]
        enough = {run.run: replace(run, size=n) for run, n in zip(runs, sizes, strict=True) if n <= run.size}
        again, bad = reduce_runs(
            job, space, [member for member in members if member.run not in enough], order
        )
        enough.update({run.run: run for run in again})
        runs = [enough[member.run] for member in members if member.run in enough]
    return runs, order or 0, bad


def reduce_runs(
    job: Job, space: Space, members: Sequence[Member], order: int | None
) -> tuple[list[Reduction], dict[Run, str]]:
    config = job.config
    settings = config.preprocess.model_dump(exclude={"drop_volumes", "confounds", "fd_threshold"})
    key = (space.identity, settings, config.subject_pca.whiten, _sizing(config, order))
    runs = [Reduction(member, job.cache.entry("reduced", member.name, member.key, key)) for member in members]
    missing = [run for run in runs if not run.entry.exists()]
    if len(missing) < len(runs):
        log.info(
            "%d of %d runs are already reduced with these inputs and settings.",
            len(runs) - len(missing),
            len(runs),
        )
    failures = each(partial(_reduce, job.loader(space), config, order), missing)
    bad = {run.run: reason for run, reason in zip(missing, failures, strict=True) if reason}
    good = []
    for run in (run for run in runs if run.run not in bad):
        try:
            needed = 1 if order is None or not _uses_reduced(config) else order
            require_rank(
                len(run.value("eigenvalues")), len(run.member.frames), needed, config.subject_pca.n_components
            )
            if config.back_reconstruction.scaling == "percent":
                run.baseline().require_mean("`back_reconstruction.scaling: percent`")
            good.append(replace(run, size=run.entry.matrix("data").shape[0]))
        except GroupICAError as error:
            bad[run.run] = str(error)
    return good, bad


def _reduce(loader: Loader, config: Config, order: int | None, run: Reduction) -> str | None:
    """Returns what is wrong with a bad run, so that the others still finish."""
    try:
        with loader.series(run.member) as (series, rank):
            axes = temporal_axes(series, rank)
            if not len(axes.eigenvalues):
                raise GroupICAError("nothing is left of it after cleaning.")
            size = _size(axes.eigenvalues, loader.space.size, order, config)
            reduced = subject_pca(series, axes, size, config.subject_pca.whiten)
    except GroupICAError as error:
        return str(error)
    baseline = series.baseline
    matrices = {"data": reduced.data, "baseline": np.array([baseline.mean, baseline.sd, baseline.gain])}
    run.entry.save(matrices, basis=reduced.basis, global_signal=baseline.global_signal, **vars(axes))
    return None


def _sizing(config: Config, order: int | None) -> object:
    """L where the settings alone fix it, up to the rank; otherwise the settings that it follows from."""
    rule = config.subject_pca.n_components
    if not _uses_reduced(config):
        return 0
    if rule == "auto" and order:
        return order if config.model == "joint" else 2 * order
    return (
        rule
        if isinstance(rule, int)
        else (rule, order or config.group_pca.n_components, config.model == "joint")
    )


def _size(eigenvalues: Array, voxels: int, order: int | None, config: Config) -> int:
    """L. While N is unknown it is allowed for generously, from the run's own estimate."""
    order = order or int(1.25 * _estimate(eigenvalues, voxels, config.group_pca.n_components, config)) + 2
    size = _sizing(config, order)
    if not isinstance(size, int):
        size = max(_estimate(eigenvalues, voxels, config.subject_pca.n_components, config), order)
    return min(size, len(eigenvalues))


def _estimate(eigenvalues: Array, voxels: int, rule: str | float, config: Config) -> int:
    # The mean image is not a component.
    return estimate_order(eigenvalues[config.preprocess.normalize == "timepoint_mean" :], voxels, rule)


def _uses_reduced(config: Config) -> bool:
    return config.model != "template" or not METHODS[str(config.method)].reads_images
