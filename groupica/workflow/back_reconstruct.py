"""Back-reconstructs every run into the output folder, and summarises the subjects on the way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from math import log2
from pathlib import Path
from typing import Any

import numpy as np

from groupica import __version__
from groupica.analysis.mixture import network_probability
from groupica.compute.graphs import batches, each, fold
from groupica.compute.memory import Need, Sizes
from groupica.compute.progress import log, stage
from groupica.errors import listing
from groupica.files.disk import read_json, write_json
from groupica.files.keys import key_of
from groupica.files.table_writer import write_matrix, write_table
from groupica.images.headers import open_scan
from groupica.images.space import Space
from groupica.inputs.runs import Run
from groupica.inputs.study import Study, StudyMember, by_subject
from groupica.linalg import Array, zscore
from groupica.stages.back_reconstruct import METHODS, shrinks
from groupica.stages.back_reconstruct.records import Group
from groupica.stages.group_pca import scree_length
from groupica.stages.summarize import Moments, average_runs
from groupica.store import names
from groupica.store.cache import Entry
from groupica.store.output import Output
from groupica.workflow.job import Job
from groupica.workflow.loading.load import DENSE, loading_memory
from groupica.workflow.procedure import procedure_of, write_procedure
from groupica.workflow.records import Decomposition, ReducedRun, ReducedStudy
from groupica.workflow.run_components import Reconstructor, RunSource

MIN_SEEN = 0.5
REGRESSION = f"desc-regression_{names.TIMECOURSES}"


@dataclass(frozen=True)
class RunFits:
    """What later steps need to know of the runs' fits, even once the cache is cleared."""

    explained: list[float]  # by component
    unseen: dict[str, list[str]]  # by run, the components that lie mostly outside its data
    unconverged: list[str]  # runs


@dataclass(frozen=True)
class FittedStudy:
    """A study whose runs all have their maps and time courses, in `folder`."""

    job: Job
    reduced: ReducedStudy
    decomposition: Decomposition
    folder: Path
    key: str
    fits: RunFits

    @property
    def study(self) -> Study:
        return self.reduced.study

    @property
    def space(self) -> Space:
        return self.reduced.space

    @property
    def components(self) -> list[str]:
        return names.component_names(self.reduced.order)

    def group_maps(self) -> Array:
        """With a template these are the study's own, not the template's."""
        if self.decomposition.template is None:
            return self.decomposition.maps()
        return self.space.read(
            open_scan(self.folder / (names.GROUP_IMAGES["components"] + self.space.grid.suffix))
        )

    def files(self, member: StudyMember) -> dict[str, str]:
        return run_files(member.run, self.space.grid.suffix, self.job.method)

    def unseen(self, member: StudyMember) -> Array:
        """The components whose time courses mean nothing in this run."""
        return np.isin(self.components, self.fits.unseen.get(member.name, []))


def back_reconstruct(
    job: Job,
    output: Output,
    reduced: ReducedStudy,
    decomposition: Decomposition,
    given: RunSource | None = None,
) -> FittedStudy:
    """`given` has each run's components already, and takes the method's place."""
    runs = [(run.run.name, run.key) for run in reduced.runs]
    scaling, procedure = (
        job.settings.back_reconstruction.model_dump(exclude={"method"}),
        procedure_of(reduced, decomposition),
    )
    key = key_of(__version__, runs, decomposition.identity, job.method, scaling, asdict(procedure))
    product = output.product("maps", key).ensure(partial(_write, job, reduced, decomposition, given, key))
    fits = RunFits(**read_json(product.folder / names.RUN_FITS))
    if fits.unconverged:
        log.warning("Back-reconstruction did not converge for %s.", listing(fits.unconverged, 3))
    for name, unseen in fits.unseen.items():
        log.warning("%s has no data over most of %s, which its analyses leave as n/a.", name, listing(unseen))
    return FittedStudy(job, reduced, decomposition, product.folder, key, fits)


def back_reconstruction_memory(method_name: str | None, sizes: Sizes) -> Need:
    method = METHODS[method_name or "gica"]
    run = loading_memory(sizes) if method.reads_images else sizes.subject_components * sizes.row
    if method.spans_time:
        run += DENSE * sizes.volumes**2
    held_maps, summaries = (13, 4) if method.shrinks else (8, 2)
    shared = (3 + summaries * log2(2 + sizes.runs / 4)) * sizes.maps
    return Need(shared, run + held_maps * sizes.maps, holds_run=method.reads_images)


def run_files(run: Run, suffix: str, method: str | None) -> dict[str, str]:
    kinds = names.RUN_IMAGES if shrinks(method) else ["maps"]
    endings = {kind: names.RUN_IMAGES[kind] + suffix for kind in kinds}
    endings |= {"timecourses": names.TIMECOURSES, "regression": REGRESSION}
    return {kind: names.run_file(run.entities, run.name, ending) for kind, ending in endings.items()}


def unshrunk_maps(folder: Path, files: dict[str, str], space: Space) -> Array:
    """Summaries use these: shrinking makes subjects look more alike than they are."""
    return space.read(open_scan(folder / files.get("unshrunk", files["maps"])))


@dataclass(frozen=True)
class _RunToWrite:
    reduced: ReducedRun
    files: dict[str, str]
    facts: Entry

    @property
    def run(self) -> Run:
        return self.reduced.run


def _write(
    job: Job,
    reduced: ReducedStudy,
    decomposition: Decomposition,
    given: RunSource | None,
    key: str,
    folder: Path,
) -> None:
    suffix = reduced.space.grid.suffix
    items = [
        _RunToWrite(run, run_files(run.run, suffix, job.method), job.cache.entry("fits", run.run.name, key))
        for run in reduced.runs_under(decomposition)
    ]
    with stage("Back-reconstruction"):
        reconstructor, subjects = given or Reconstructor.of(job, reduced, decomposition), by_subject(items)
        if len(subjects) < min(job.plan.workers, len(items)):  # too few to keep the workers busy
            each(partial(_write_alone, reconstructor, folder), items)
        moments = fold(Moments.merge, partial(_write_subjects, reconstructor, folder), batches(subjects))
        _write_group(folder, reduced, decomposition, moments)
        write_procedure(folder, reduced, decomposition)
        write_json(folder / names.RUN_FITS, asdict(_run_fits(items, reduced.order)))


def _write_group(folder: Path, reduced: ReducedStudy, decomposition: Decomposition, moments: Moments) -> None:
    space, labels = reduced.space, names.component_names(reduced.order)
    maps = zscore(moments.mean) if decomposition.template else decomposition.maps()
    images = {
        "components": maps,
        "probability": np.concatenate(each(network_probability, maps[:, None])),
        "mean": moments.mean,
        "mask": np.ones(space.size),
        "coverage": moments.count,
    }
    if moments.count.max() > 1:
        images |= {"std": moments.std, "t": moments.t}

    def write(image: tuple[str, Array]) -> None:
        name, rows = image
        space.write(
            folder / (names.GROUP_IMAGES[name] + space.grid.suffix), rows, labels if rows.ndim > 1 else ()
        )

    each(write, images.items())
    if decomposition.timecourses is not None:
        write_matrix(folder / names.TABLES["shared_timecourses"], decomposition.timecourses, labels)
    if decomposition.eigenvalues is not None:
        write_table(folder / names.TABLES["scree"], scree_rows(decomposition, reduced.order))


def _run_fits(items: Sequence[_RunToWrite], order: int) -> RunFits:
    facts = {item.run.name: item.facts.load() for item in items}
    labels = np.array(names.component_names(order))
    unseen = {name: labels[own["seen"] < MIN_SEEN].tolist() for name, own in facts.items()}
    return RunFits(
        np.mean([own["explained"] for own in facts.values()], axis=0).tolist(),
        {name: components for name, components in unseen.items() if components},
        [name for name, own in facts.items() if not own["converged"]],
    )


def _write_subjects(
    reconstructor: RunSource, folder: Path, subjects: Sequence[Sequence[_RunToWrite]]
) -> Moments:
    write = partial(_write_run, reconstructor, folder, reconstructor.group())
    return Moments.of(
        average_runs(map(write, runs)) if len(runs) > 1 else write(runs[0]) for runs in subjects
    )


def _write_alone(reconstructor: RunSource, folder: Path, item: _RunToWrite) -> None:
    _write_run(reconstructor, folder, reconstructor.group(), item)


def _write_run(reconstructor: RunSource, folder: Path, group: Group, item: _RunToWrite) -> Array:
    """Returns the unshrunk maps. A run that an interrupted job already wrote is only read."""
    space = reconstructor.space
    if all((folder / name).exists() for name in item.files.values()) and item.facts.is_whole():
        return unshrunk_maps(folder, item.files, space)
    fit = reconstructor(item.reduced, group)
    labels = names.component_names(len(group.maps))
    for kind, values in fit.images.items():
        space.write(folder / item.files[kind], values, labels)
    write_matrix(folder / item.files["timecourses"], fit.timecourses, labels)
    write_matrix(folder / item.files["regression"], fit.regression, labels)
    item.facts.save(explained=fit.explained, converged=fit.converged, seen=fit.seen)
    return fit.images.get("unshrunk", fit.images["maps"])


def scree_rows(decomposition: Decomposition, order: int) -> list[dict[str, Any]]:
    assert decomposition.eigenvalues is not None and decomposition.total_variance
    return [
        {"rank": k + 1, "eigenvalue": value, "share": value / decomposition.total_variance, "kept": k < order}
        for k, value in enumerate(decomposition.eigenvalues[: scree_length(order)])
    ]
