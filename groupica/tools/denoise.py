"""`groupica denoise`: each run without the chosen components."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from groupica.analysis.denoise import remove_components
from groupica.config import read_config
from groupica.config.fields import split
from groupica.config.schema import Preprocess
from groupica.errors import GroupICAError, Problems, listing
from groupica.graphs import each
from groupica.io import names
from groupica.io.cache import Cache, key_of
from groupica.io.disk_matrix import scratch_matrix
from groupica.io.files import write_json
from groupica.io.output import Output, locked
from groupica.io.space import Space
from groupica.io.tsv import read_matrix
from groupica.linalg import Array
from groupica.progress import log, stage
from groupica.results import Results
from groupica.scheduling import scheduled
from groupica.stages.back_reconstruct.records import Group
from groupica.steps.budget import INTERPRETER, resources
from groupica.steps.choices import component_name, current_choices
from groupica.steps.load import Loader, cleans_in_time
from groupica.steps.study import Member
from groupica.steps.survey import find_runs, survey

PRODUCT = "denoised"


def denoise(
    results: str | os.PathLike, components: Sequence[str | int] = (), aggressive: bool = False
) -> list[Path]:
    """Writes the images and returns their paths. By default it removes what is not marked as a network."""
    found = Results(results)
    config = read_config(found.config)
    with locked(found.path) as output:
        removed = _chosen(found, output, components)
        members = _unchanged_members(found, output)
        budget, cores = resources(config.compute)
        files = {m: names.run_file(m.run.entities, m.name, "desc-denoised_bold") for m in members}
        images = {m: files[m] + m.scan.grid.suffix.replace("dscalar", "dtseries") for m in members}
        write = partial(_write, found, removed, aggressive, (budget - 2 * INTERPRETER) / cores / 2)
        with (
            output.writing(PRODUCT, key_of(output.key("maps"), removed, aggressive)),
            scheduled("threads", cores),
            stage("Denoising"),
        ):
            output.claim(PRODUCT, *images.values(), *(f"{stem}.json" for stem in files.values()))
            each(lambda m: write(m, found.path / images[m], found.path / f"{files[m]}.json"), members)
    log.info("Removed %s from %d runs, in %s", listing(removed, 20), len(members), found.path)
    return [found.path / name for name in images.values()]


def _chosen(results: Results, output: Output, given: Sequence[str | int]) -> list[str]:
    known = list(results.components["component"])
    chosen = {component_name(str(component)) for component in split(given)}
    if unknown := sorted(chosen - set(known)):
        raise GroupICAError(f"--components: there is no {unknown[0]}; they are ic001 to {known[-1]}.")
    if not chosen:
        choices = current_choices(output, output.remembered["maps"], known)
        suggestions = zip(known, results.components["suggestion"] == "network", strict=True)
        chosen = {name for name, network in suggestions if not choices.get(name, {}).get("network", network)}
    if not chosen:
        raise GroupICAError(
            f"No component is marked as an artefact. Mark some in {names.CHOICES}, or give --components."
        )
    return sorted(chosen)


def _unchanged_members(results: Results, output: Output) -> list[Member]:
    config = read_config(results.config | {"input": results.config["input"] | {"on_bad_run": "exclude"}})
    problems = Problems()
    study = survey(config, find_runs(config.input), problems)
    problems.raise_any()
    present = {member.name: member for member in (study.members if study else [])}
    recorded = output.remembered["images"]
    if changed := [
        name for name, key in recorded.items() if name not in present or present[name].image_key != key
    ]:
        raise GroupICAError(
            f"The images of {listing(changed, 3)} are gone or have changed. Use `groupica run` again first."
        )
    return [present[name] for name in recorded]


def _write(
    results: Results,
    removed: list[str],
    aggressive: bool,
    memory: float,
    member: Member,
    image: Path,
    sidecar: Path,
) -> None:
    row = results.runs.set_index("name").loc[member.name]
    used = read_matrix(results.path / row["volume_table"])[:, 0].astype(int)
    courses = _timecourses(results, member, row["timecourses"], memory)
    noise = np.isin(names.component_names(courses.shape[1]), removed)
    scan, whole = member.scan, Space.whole(member.scan.grid)
    with scratch_matrix(
        (scan.n_volumes, whole.size), Cache(results.path / names.CACHE).scratch, memory
    ) as data:
        scan.read(np.arange(scan.n_volumes), whole.sampler(scan.grid), data)
        remove_components(data, courses, noise, used, aggressive)
        whole.write(image, data, tr=member.tr or (None if image.suffix == ".gz" else 1.0))
    untouched = np.setdiff1d(np.arange(scan.n_volumes), used).tolist()
    facts = {
        "Sources": [member.run.source],
        "RemovedComponents": removed,
        "Aggressive": aggressive,
        "UnchangedVolumes": untouched,
    }
    write_json(
        sidecar, ({"RepetitionTime": member.tr, "StartTime": member.start} if member.tr else {}) | facts
    )


def _timecourses(results: Results, member: Member, stored: str, memory: float) -> Array:
    """After temporal cleaning the stored ones lack part of each component, so the maps are fitted afresh."""
    settings = read_config(results.config).preprocess
    if not cleans_in_time(settings):
        return read_matrix(results.path / stored)
    plain = Preprocess(**settings.model_dump(include={"drop_volumes", "fd_threshold", "smoothing_fwhm"}))
    loader = Loader(results.space, plain, Cache(results.path / names.CACHE).scratch, memory)
    with loader.series(member) as (series, _):
        return series.against(Group.of(results.group_matrix("components")).filters)
