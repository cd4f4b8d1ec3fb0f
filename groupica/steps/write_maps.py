"""Back-reconstructs every run into the output folder, and summarises the subjects on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from groupica.graphs import batches, each, fold
from groupica.io import names
from groupica.io.cache import Entry, key_of
from groupica.io.headers import open_scan
from groupica.io.output import Output, PathOf
from groupica.io.runs import Run
from groupica.io.space import Space
from groupica.io.tsv import write_matrix, write_table
from groupica.linalg import Array, zscore
from groupica.stages.back_reconstruct import shrinks
from groupica.stages.back_reconstruct.records import Group
from groupica.stages.group_pca import scree_length
from groupica.stages.summarize import Moments, average_runs
from groupica.steps.decomposition import Decomposition
from groupica.steps.job import Job
from groupica.steps.reconstruct import Reconstructor
from groupica.steps.reduced import ReducedStudy, Reduction
from groupica.steps.study import by_subject

PRODUCT = "maps"
MIN_SEEN = 0.5


def maps_key(job: Job, reduced: ReducedStudy, decomposition: Decomposition) -> str:
    return key_of(
        reduced.key, decomposition.identity, job.config.method, job.config.back_reconstruction.scaling
    )


def run_files(run: Run, suffix: str, method: str | None) -> dict[str, str]:
    kinds = names.RUN_IMAGES if shrinks(method) else ["maps"]
    endings = {kind: names.RUN_IMAGES[kind] + suffix for kind in kinds} | {"timecourses": names.TIMECOURSES}
    return {kind: names.run_file(run.entities, run.name, ending) for kind, ending in endings.items()}


def unshrunk_maps(root: Path, files: dict[str, str], space: Space) -> Array:
    """Summaries and tests use these: shrinking makes subjects look more alike than they are."""
    return space.read(open_scan(root / files.get("unshrunk", files["maps"])))


@dataclass(frozen=True)
class _Item:
    reduction: Reduction
    files: dict[str, str]
    record: Entry

    @property
    def run(self) -> Run:
        return self.reduction.run


def write_maps(job: Job, output: Output, reduced: ReducedStudy, decomposition: Decomposition) -> None:
    key, space = maps_key(job, reduced, decomposition), reduced.space
    reconstructor, method = Reconstructor.of(job, reduced, decomposition), job.config.method
    items = [
        _Item(run, run_files(run.run, space.grid.suffix, method), job.cache.entry("fits", run.run.name, key))
        for run in reduced.runs_under(decomposition)
    ]
    with output.writing(PRODUCT, key) as path_of:
        output.claim(PRODUCT, *(name for item in items for name in item.files.values()))
        subjects, write = by_subject(items), partial(_write_subjects, reconstructor, output.root)
        if len(subjects) < min(job.plan.workers, len(items)):  # too few to keep the workers busy
            each(lambda item: write([[item]]) is None, items)
        moments = fold(Moments.merge, write, batches(subjects))
        _write_group(output, path_of, reduced, decomposition, moments, job.config.model == "template")
        _remember(output, items, reduced.order)


def _write_group(
    output: Output,
    path_of: PathOf,
    reduced: ReducedStudy,
    decomposition: Decomposition,
    moments: Moments,
    guided: bool,
) -> None:
    space, labels = reduced.space, names.component_names(reduced.order)
    maps = zscore(moments.mean) if guided else decomposition.maps()
    images = {
        "components": maps,
        "mean": moments.mean,
        "mask": np.ones(space.size),
        "coverage": moments.count,
    }
    if moments.count.max() > 1:
        images |= {"std": moments.std, "t": moments.t}
    paths = output.claim(PRODUCT, *(names.GROUP_IMAGES[name] + space.grid.suffix for name in images))
    writes = zip(
        paths, images.values(), (labels if rows.ndim > 1 else () for rows in images.values()), strict=True
    )
    each(lambda write: space.write(*write), writes)
    if decomposition.timecourses is not None:
        write_matrix(path_of(names.TABLES["shared_timecourses"]), decomposition.timecourses, labels)
    if decomposition.eigenvalues is not None:
        write_table(path_of(names.TABLES["scree"]), _scree(decomposition, reduced.order))


def _remember(output: Output, items: Sequence[_Item], order: int) -> None:
    """What later steps need to know of the fits, even once the cache is cleared."""
    records, labels = (
        {item.run.name: item.record.load() for item in items},
        np.array(names.component_names(order)),
    )
    unseen = {name: labels[record["seen"] < MIN_SEEN].tolist() for name, record in records.items()}
    output.remembered["images"] = {item.run.name: item.reduction.member.image_key for item in items}
    output.remembered["fit"] = {
        "explained": np.mean([record["explained"] for record in records.values()], axis=0).tolist(),
        "unseen": {name: components for name, components in unseen.items() if components},
        "unconverged_runs": [name for name, record in records.items() if not record["converged"]],
    }


def _write_subjects(reconstructor: Reconstructor, root: Path, subjects: Sequence[Sequence[_Item]]) -> Moments:
    group = reconstructor.group()
    return Moments.of(
        average_runs(_write_run(reconstructor, root, item, group) for item in runs)
        if len(runs) > 1
        else _write_run(reconstructor, root, runs[0], group)
        for runs in subjects
    )


def _write_run(reconstructor: Reconstructor, root: Path, item: _Item, group: Group) -> Array:
    """Returns the unshrunk maps. A run that an interrupted job already wrote is only read."""
    space = reconstructor.estimates.loader.space
    if item.record.exists() and all((root / name).exists() for name in item.files.values()):
        return unshrunk_maps(root, item.files, space)
    fit = reconstructor(item.reduction, group)
    labels = names.component_names(len(group.maps))
    for kind, values in fit.images.items():
        space.write(root / item.files[kind], values, labels)
    write_matrix(root / item.files["timecourses"], fit.timecourses, labels)
    item.record.save(explained=fit.explained, converged=fit.converged, seen=fit.seen)
    return fit.images.get("unshrunk", fit.images["maps"])


def _scree(decomposition: Decomposition, order: int) -> list[dict[str, Any]]:
    assert decomposition.eigenvalues is not None and decomposition.total_variance
    return [
        {"rank": k + 1, "eigenvalue": value, "share": value / decomposition.total_variance, "kept": k < order}
        for k, value in enumerate(decomposition.eigenvalues[: scree_length(order)])
    ]
