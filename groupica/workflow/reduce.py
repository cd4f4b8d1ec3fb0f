"""Subject PCA: loads and reduces each run, once, into the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from groupica.compute.graphs import each
from groupica.compute.memory import Need, Sizes
from groupica.compute.progress import log, stage
from groupica.errors import GroupICAError
from groupica.images.space import Space
from groupica.inputs.runs import Run
from groupica.inputs.study import StudyMember
from groupica.stages.clean import LONGEST_MATRIX
from groupica.stages.concatenate import Stack
from groupica.stages.long_runs import OVERSAMPLING, is_long
from groupica.stages.noise_weights import weigh_by_noise
from groupica.stages.preprocess import Series
from groupica.stages.subject_pca import first_share, subject_pca, temporal_axes
from groupica.store.cache import Entry
from groupica.workflow.estimates import Estimates
from groupica.workflow.job import Job
from groupica.workflow.loading.group_mask import LoadedStudy, exclude, load_study
from groupica.workflow.loading.load import DENSE, Loader, loading_memory
from groupica.workflow.model import Model
from groupica.workflow.records import NO_RULES, Decomposition, ReducedRun, ReducedStudy
from groupica.workflow.sizing import Sizing

BadRuns = dict[Run, str]


def reduce_study(job: Job, model: Model, loaded: LoadedStudy, subjects: Sequence[str] = ()) -> ReducedStudy:
    """With `subjects`, only they are reduced, under everyone's mask."""
    study, space = loaded.study, loaded.space
    members = [member for member in study.members if not subjects or member.run.subject in subjects]
    sizing, given = Sizing(model, space.size, model.order(study)), model.given_components(job, space)
    if given:  # each run is fitted as it is read, so its rank has to be foreseen
        ranks = map(sizing.foreseen_rank, study.members)  # lazily, as few settings need them
        given = replace(given, common_rank=model.common_rank(sizing.order or 0, ranks))
    with stage("Load and template fit" if given else "Load and subject PCA"):
        runs, bad = reduce_runs(job, space, members, sizing, given)
        if sizing.order is None and not (bad or subjects):
            sizing = sizing.settled(runs)
            runs, bad = _resized(job, space, runs, sizing)
    study = exclude(study, bad)
    if bad and not subjects:  # the mask is made again without them
        return reduce_study(job, model, load_study(job, study))
    model.check_study(study)
    return ReducedStudy(study, space, runs, sizing.order or 0, given, model.whitening, model.runs_keep)


def concatenate(reduced: ReducedStudy) -> Stack:
    """The reduced runs one below another. They stay on disk, and dask tasks read them a chunk at a time."""
    return Stack([run.data for run in reduced.runs])


def reduction_memory(model: Model, sizes: Sizes) -> Need:
    settings, size = model.settings, sizes.subject_components
    order = sizes.order if model.maps_are_given or isinstance(settings.group_pca.n_components, int) else None
    needs_all_axes = Sizing(model, sizes.voxels, order).has_rule

    def solving(volumes: int) -> float:
        if is_long(volumes, size) and not needs_all_axes:
            return (size + OVERSAMPLING) * sizes.row
        if volumes > LONGEST_MATRIX:  # loading has allowed for a smaller one
            return DENSE * volumes**2
        return 0

    needed = loading_memory(sizes) + size * sizes.row + max(map(solving, sizes.lengths))
    return Need(0, needed, holds_run=True)


def reduce_runs(
    job: Job, space: Space, members: Sequence[StudyMember], sizing: Sizing, known: Decomposition | None = None
) -> tuple[list[ReducedRun], BadRuns]:
    """Where the group's maps are `known` already, each run is also fitted to them while it is in memory."""
    loader, model = Loader.of(job, space), sizing.model
    key = (loader.key, loader.settings.normalize, model.whitening, sizing.weighs_voxels, sizing.key)
    if loader.copies:
        loader.copies.make_room(members, loader.key)
    entries = [job.cache.entry("reduced", m.name, m.image_key, m.cleaning_key, key) for m in members]
    whole = each(Entry.is_whole, entries)
    if any(whole):
        log.info("%d of %d runs are already reduced with these inputs and settings.", sum(whole), len(whole))
    missing = [
        _RunToReduce(member, entry, job.cache.entry("checksums", member.name, member.image_key))
        for member, entry, done in zip(members, entries, whole, strict=True)
        if not done
    ]
    estimates = Estimates.of(job, space, known) if known else None
    failures = each(partial(_reduce, loader, sizing, estimates), missing)
    bad = {item.member.run: why for item, why in zip(missing, failures, strict=True) if why}
    runs = []
    for member, entry in zip(members, entries, strict=True):
        if member.run in bad:
            continue
        try:
            runs.append(_usable(ReducedRun.open(member, replace(entry)), sizing))
        except GroupICAError as error:
            bad[member.run] = str(error)
    return runs, bad


@dataclass(frozen=True)
class _RunToReduce:
    member: StudyMember
    entry: Entry
    checksum_entry: Entry

    def checksum(self) -> str:
        """Of the image. It is kept, since without gzip it takes a read of the whole file."""
        self.checksum_entry.ensure(lambda entry: entry.save(checksum=self.member.scan.content_key()))
        return self.checksum_entry.load()["checksum"]


def _reduce(loader: Loader, sizing: Sizing, estimates: Estimates | None, item: _RunToReduce) -> str | None:
    """Returns what is wrong with a bad run, so that the others still finish."""
    member, entry = item.member, item.entry
    try:
        with loader.series(member) as (series, rank):
            _save_components(sizing, item, series, rank)
            if estimates and estimates.reads_images and not sizing.weighs_voxels:  # weighing overwrites it
                estimates.store(_usable(ReducedRun.open(member, entry), sizing), series)
    except GroupICAError as error:
        return str(error)
    return None


def _save_components(sizing: Sizing, item: _RunToReduce, series: Series, rank: int | None) -> None:
    if rank == 0 or series.fluctuation <= 0:
        raise GroupICAError("nothing is left of it after cleaning.")
    baseline, share = series.baseline, first_share(series)
    axes, own_orders, weights = None, NO_RULES, None
    if sizing.has_rule:
        axes = temporal_axes(series, rank)
        own_orders = sizing.own_orders(item.member, axes)
    size = sizing.size(own_orders)
    if sizing.weighs_voxels:
        series, weights = weigh_by_noise(series, rank)
    if axes is None or sizing.weighs_voxels:
        axes = temporal_axes(series, rank, max(size, sizing.order or 1))
    components = replace(subject_pca(series, axes, size, sizing.model.whitening), weights=weights)
    ReducedRun.save(item.entry, components, axes, baseline, item.checksum(), own_orders, share)


def _usable(run: ReducedRun, sizing: Sizing) -> ReducedRun:
    sizing.require_rank(run.rank, len(run.member.frames))
    if sizing.settings.back_reconstruction.scaling == "percent":
        run.baseline().require_mean("`back_reconstruction.scaling: percent`")
    return run


def _resized(
    job: Job, space: Space, runs: Sequence[ReducedRun], sizing: Sizing
) -> tuple[list[ReducedRun], BadRuns]:
    """Once a rule has chosen N: most runs already hold enough components, and the others are read again."""
    sizes = {run: max(min(sizing.size(run.own_orders), run.rank), sizing.order or 0) for run in runs}
    again, bad = reduce_runs(job, space, [run.member for run in runs if sizes[run] > run.size], sizing)
    fresh = {run.run: run for run in again}
    return [fresh.get(run.run) or replace(run, size=sizes[run]) for run in runs if run.run not in bad], bad
