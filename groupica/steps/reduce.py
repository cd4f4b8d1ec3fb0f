"""Loads and reduces each run, once, into the cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from groupica.errors import GroupICAError, Problems
from groupica.graphs import each
from groupica.io.cache import Entry
from groupica.io.runs import Run
from groupica.io.space import Space
from groupica.progress import log, stage
from groupica.stages.subject_pca import subject_pca, temporal_axes
from groupica.steps.decomposition import Decomposition
from groupica.steps.estimates import Estimates
from groupica.steps.job import Job
from groupica.steps.load import Loader
from groupica.steps.masking import group_mask
from groupica.steps.reduced import ReducedStudy, Reduction
from groupica.steps.sizing import Sizing
from groupica.steps.study import Member, Study
from groupica.steps.template import from_template

BadRuns = dict[Run, str]


def reduce_study(
    job: Job, study: Study, order: int | None = None, subjects: Sequence[str] = ()
) -> ReducedStudy:
    """`order` overrides the config's N. With `subjects`, only they are reduced, under everyone's mask."""
    config = job.config
    while True:
        with stage("Mask"):
            space, bad = group_mask(study, config.input.mask, job.cache)
        if space:
            members = [member for member in study.members if not subjects or member.run.subject in subjects]
            sizing = Sizing.of(config, space.size, order)
            template = from_template(job, space) if config.model == "template" else None
            with stage("Load and template fit" if template else "Load and subject PCA"):
                runs, bad = reduce_runs(job, space, members, sizing, template)
                if sizing.order is None and not (bad or subjects):
                    sizing = sizing.settled([run.eigenvalues for run in runs])
                    runs, bad = _resized(job, space, runs, sizing)
        study = _without(study, bad, config.input.on_bad_run)
        # An excluded run must have no say in the mask, so the mask is made again without it.
        if space and (not bad or subjects):
            return ReducedStudy(study, space, runs, sizing.order or 0, template)


def reduce_runs(
    job: Job, space: Space, members: Sequence[Member], sizing: Sizing, known: Decomposition | None = None
) -> tuple[list[Reduction], BadRuns]:
    """Where the group's maps are `known` already, each run is also fitted to them while it is in memory."""
    config, loader = job.config, job.loader(space)
    settings = config.preprocess.model_dump(exclude={"drop_volumes", "confounds", "fd_threshold"})
    key = (space.identity, settings, config.subject_pca.whiten, sizing.key)
    entries = {member: job.cache.entry("reduced", member.name, member.key, key) for member in members}
    missing = [(member, entry) for member, entry in entries.items() if not entry.exists()]
    if done := len(members) - len(missing):
        log.info("%d of %d runs are already reduced with these inputs and settings.", done, len(members))
    estimates = Estimates.of(job, space, known) if known else None
    failures = each(partial(_reduce, loader, sizing, estimates), missing)
    runs, bad = [], {member.run: why for (member, _), why in zip(missing, failures, strict=True) if why}
    for member in (member for member in members if member.run not in bad):
        try:
            runs.append(_usable(Reduction.open(member, entries[member]), sizing))
        except GroupICAError as error:
            bad[member.run] = str(error)
    return runs, bad


def _reduce(
    loader: Loader, sizing: Sizing, estimates: Estimates | None, item: tuple[Member, Entry]
) -> str | None:
    """Returns what is wrong with a bad run, so that the others still finish."""
    member, entry = item
    try:
        with loader.series(member) as (series, rank):
            axes = temporal_axes(series, rank)
            if not len(axes.eigenvalues):
                raise GroupICAError("nothing is left of it after cleaning.")
            size, whiten = sizing.size(axes.eigenvalues), sizing.config.subject_pca.whiten
            Reduction.save(entry, subject_pca(series, axes, size, whiten), axes, series.baseline)
            if estimates and estimates.reads_images:
                estimates.store(_usable(Reduction.open(member, entry), sizing), series)
    except GroupICAError as error:
        return str(error)
    return None


def _usable(run: Reduction, sizing: Sizing) -> Reduction:
    sizing.require_rank(len(run.eigenvalues), len(run.member.frames))
    if sizing.config.back_reconstruction.scaling == "percent":
        run.baseline().require_mean("`back_reconstruction.scaling: percent`")
    return run


def _resized(
    job: Job, space: Space, runs: Sequence[Reduction], sizing: Sizing
) -> tuple[list[Reduction], BadRuns]:
    """Once a rule has chosen N: most runs already hold enough components, and the others are read again."""
    sizes = {run: max(sizing.size(run.eigenvalues), sizing.order or 0) for run in runs}
    again, bad = reduce_runs(job, space, [run.member for run in runs if sizes[run] > run.size], sizing)
    fresh = {run.run: run for run in again}
    return [fresh.get(run.run) or replace(run, size=sizes[run]) for run in runs if run.run not in bad], bad


def _without(study: Study, bad: BadRuns, on_bad_run: str) -> Study:
    remaining = study.without(bad, on_bad_run, problems := Problems())
    problems.raise_any()
    for run, reason in bad.items():
        log.warning("Excluded %s: %s", run.name, reason)
    return remaining
