"""Every check that can be made before computing. `groupica check` prints them, and `run` makes them first."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from groupica.config import Config
from groupica.errors import GroupICAError, Problems
from groupica.io import names
from groupica.io.anatomy import read_surfaces
from groupica.io.atlases import read_atlas
from groupica.io.events import read_events
from groupica.io.output import Output
from groupica.io.space import Space
from groupica.stages.back_reconstruct import shrinks
from groupica.steps import index
from groupica.steps.analyse import check_analyses
from groupica.steps.budget import GUESSED_ORDER, Plan, in_units, make_plan
from groupica.steps.choices import read_choices
from groupica.steps.masking import expected_voxels
from groupica.steps.study import Study
from groupica.steps.survey import find_runs, survey
from groupica.steps.write_maps import run_files


@dataclass
class Checked:
    """`study` and `plan` are None where a problem kept them from being made."""

    problems: Problems
    study: Study | None = None
    plan: Plan | None = None
    template_size: int | None = None


def preflight(config: Config, client: Any = None) -> Checked:
    checked = Checked(problems := Problems())
    with problems.collect():
        _check_output(config)
    with problems.collect():
        read_choices(config.output / names.CHOICES)
    with problems.collect():
        checked.study = survey(config, find_runs(config.input), problems)
    if (study := checked.study) is None:
        return checked
    with problems.collect():
        _check_files(config, study)
    with problems.collect():
        check_model(config, study)
    with problems.collect():
        read_surfaces(config.input.surfaces, study.grid)
    check_analyses(config, study, problems)
    # A few points are enough to show that an atlas can be read and overlaps the runs.
    sparse = Space(study.grid, np.arange(study.grid.size) % (1 + study.grid.size // 20_000) == 0)
    with problems.collect():
        if config.ica.template:
            checked.template_size = len(read_atlas(config.ica.template, sparse).maps)
    with problems.collect():
        if config.analysis.labels:
            read_atlas(config.analysis.labels, sparse, config.analysis.label_names)
    if client and problems.messages:  # planning may wait in a cluster's queue
        return checked
    with problems.collect():
        rule = config.group_pca.n_components
        order = checked.template_size or (rule if isinstance(rule, int) else GUESSED_ORDER)
        checked.plan = make_plan(config, study, expected_voxels(study, config.input.mask), order, client)
        _check_disk(config.output, checked.plan.disk)
    return checked


def check_model(config: Config, study: Study) -> None:
    first, runs = study.members[0], len(study.members)
    if shrinks(config.method) and runs < 3:
        raise GroupICAError(
            f"`back_reconstruction.method: {config.method}` learns from the group, and needs at least 3 runs."
        )
    if config.model == "joint" and runs < 2:
        raise GroupICAError("`ica.algorithm: iva` fits runs jointly, and needs at least 2.")
    for member in study.members if config.model == "shared_time" else ():
        if member.run.events and first.run.events and member.run.events != first.run.events:
            own, common = (
                np.sort(read_events(m.run.events).timing[0]) for m in (member, first) if m.run.events
            )
            if own.shape != common.shape or np.abs(own - common).max(initial=0) > (member.tr or 1):
                raise GroupICAError(
                    "`group_pca.concatenation: spatial` needs one task sequence, but the onsets of "
                    f"{member.name} differ from those of {first.name}."
                )
        if member.tr != first.tr or not np.array_equal(member.frames, first.frames):
            raise GroupICAError(
                "`group_pca.concatenation: spatial` needs the same volumes and TR in every run, but "
                f"{member.name} differs from {first.name}. Set `preprocess.drop_volumes` to a count, and "
                "do not censor."
            )


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.lexists(folder))


def _check_output(config: Config) -> None:
    output, nearest = config.output.resolve(), _existing(config.output)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise GroupICAError(f"`output`: {nearest} is not a folder that you can write to.")
    for key, folder in (("bids", config.input.bids), ("raw", config.input.raw)):
        root = folder and folder.resolve()
        if root and output.is_relative_to(root) and root / "derivatives" not in output.parents:
            raise GroupICAError(
                f"`output`: {config.output} is inside `input.{key}`, and groupica does not write into its "
                f"input. Choose a folder elsewhere, or {folder}/derivatives/groupica."
            )
    Output(config.output).refuse_foreign([*index.FILES, names.LOG, *[names.REPORT] * config.report])


def _check_files(config: Config, study: Study) -> None:
    root, suffix = config.output.resolve(), study.grid.suffix
    for folder in {member.run.images[0].parent for member in study.members}:
        if folder.resolve().is_relative_to(root):
            raise GroupICAError(
                f"`output`: {config.output} holds the input {folder}. Choose a folder of its own."
            )
    output = Output(config.output)
    for key, path in (
        ("input.mask", config.input.mask),
        ("ica.template", config.ica.template),
        ("analysis.labels", config.analysis.labels),
    ):
        if path and Path(path).resolve().is_relative_to(root / "group"):
            raise GroupICAError(
                f"`{key}`: {path} is one of the results that this run would replace. Choose another `output`."
            )
    output.refuse_foreign(name + suffix for name in names.GROUP_IMAGES.values())
    output.refuse_foreign(
        name for m in study.members for name in run_files(m.run, suffix, config.method).values()
    )


def _check_disk(output: Path, needed: float) -> None:
    free = shutil.disk_usage(_existing(output)).free
    if needed > free and needed > free + sum(path.lstat().st_size for path in output.rglob("*")):
        raise GroupICAError(
            f"`output`: the results and the cache need {in_units(needed)}; {in_units(free)} is free there."
        )
