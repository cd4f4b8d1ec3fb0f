"""Every check that can be made before computing. `groupica check` prints them, and `run` makes them first."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from groupica.analyses import plan_analyses
from groupica.components.choices import check_choices
from groupica.components.judge import check_labelling
from groupica.compute.memory import (
    FORMULAS,
    LIBRARIES,
    MOST_KEPT,
    PLOTTING,
    SCIPY,
    Need,
    Plan,
    Sizes,
    in_units,
)
from groupica.config import Config
from groupica.errors import GroupICAError, Problems
from groupica.files.disk import nearest_existing
from groupica.images.headers import open_scan
from groupica.inference.norms.reference import Reference
from groupica.inference.settings import models_of
from groupica.inference.study_model import join_of
from groupica.inputs.join import Join
from groupica.inputs.references.atlases import atlas_memory, volume_memory
from groupica.inputs.study import Study
from groupica.measures.analysis import Analysis
from groupica.method.back_reconstruct import run_files
from groupica.method.budget import make_plan, study_sizes
from groupica.method.copies import with_copies
from groupica.method.models.model import Model
from groupica.method.recipe import Recipe
from groupica.store import names
from groupica.store.cache import Cache
from groupica.store.ledger import Ledger, read_ledger
from groupica.store.output import refuse_foreign

# Linear algebra comes first, since a worker may ask for it while the others are being imported.
ANALYSIS_IMPORTS = ("scipy.linalg", "scipy.optimize", "scipy.signal")
REPORT_IMPORTS = ("pandas", "groupica.report.page", "matplotlib.backends.backend_svg")


@dataclass
class Checked:
    """What `groupica.check` found.

    Attributes
    ----------
    problems : Problems
        `problems.messages` lists everything that stands in the way of a run.
    study, plan : optional
        The runs, with `study.notes` on how they were read; the workers, memory and disk. Each is None where a
        problem kept it from being made.
    join : Join, optional
        Each run's scan, subject, session and covariates. Print it, or read `join.rows`.
    """

    problems: Problems
    study: Study | None = None
    plan: Plan | None = None
    join: Join | None = None


def preflight(config: Config, model: Model, client: Any = None, loads_again: bool = False) -> Checked:
    """Checks and plans a job. A command that loads the runs more often than `run` does sets `loads_again`."""
    problems = Problems()
    ledger = Ledger()
    study = None
    recipe = None
    with problems.collect():
        ledger = _check_output(config)
    with problems.collect():
        check_choices(config.output, ledger)
    with problems.collect():
        study = model.survey(problems)
    if study is None or not study.runs:
        return Checked(problems)

    sites = [config.analysis.harmonize.site] if config.analysis.harmonize else []
    checked = Checked(problems, study, join=join_of(study, models_of(config.analysis.statistics), sites))
    with problems.collect():
        recipe = model.recipe(study)
        _check_files(config, recipe, study, ledger)
        if config.analysis.norms and config.analysis.norms.reference:
            Reference.open(config.analysis.norms.reference).check_settings(
                config.model_dump(mode="json"), recipe
            )
    with problems.collect():
        check_labelling(config.analysis, study)
    analyses = plan_analyses(config.analysis, model.lacks)
    for check_study in (model.check_study, *(analysis.check for analysis in analyses)):
        with problems.collect():
            check_study(study)
    if recipe is None or (client and problems.messages):  # Planning may wait in a cluster's queue.
        return checked

    with problems.collect():
        sizes = study_sizes(study, recipe, model.expected_voxels(study))
        later = _later_needs(config, analyses, sizes, study, atlas_is_sound=not problems.messages)
        plan = make_plan(
            config.compute,
            recipe,
            sizes,
            before=_first_needs(config, sizes),
            model=model.memory(sizes),
            after=later,
            later_imports=_later_imports(config, model),
            client=client,
        )
        written = model.disk(sizes) + sum(analysis.disk(sizes) for analysis in analyses)
        checked.plan = replace(plan, disk=plan.disk + written)
        _check_disk(config.output, checked.plan.disk)
        cache = Cache(config.output / names.CACHE)
        loads_again = loads_again or recipe.loads_runs_again or any(need.holds_run for need in later)
        checked.plan = with_copies(checked.plan, config.compute, study, sizes.voxels, cache, loads_again)
    return checked


def _later_imports(config: Config, model: Model) -> tuple[str, ...]:
    for_analyses = () if "timecourses" in model.lacks else ANALYSIS_IMPORTS
    return for_analyses + (REPORT_IMPORTS if config.report else ())


def _later_needs(
    config: Config, analyses: list[Analysis], sizes: Sizes, study: Study, atlas_is_sound: bool
) -> list[Need]:
    """Returns the needs of naming the components, of the analyses and of the report."""
    needs = []
    if config.analysis.atlas and atlas_is_sound:
        needs.append(Need(atlas_memory(config.analysis.atlas, sizes), libraries=SCIPY, has_workers=False))
    needs += [need for analysis in analyses for need in analysis.memory(sizes)]
    if config.report:
        drawing = PLOTTING + 3 * sizes.maps + 4.0 * study.grid.size * sizes.order
        kept = min(max((need.shared / 2 for need in needs), default=0), MOST_KEPT)
        needs.append(Need(drawing + kept, libraries=LIBRARIES, has_workers=False))
    return needs


def _first_needs(config: Config, sizes: Sizes) -> list[Need]:
    """Of these checks, and of the images that are read before any run is."""
    needs, template = [], config.ica.template
    if config.analysis.statistics or config.analysis.norms:
        needs.append(Need(0, libraries=FORMULAS, has_workers=False))
    if config.input.mask != "auto":
        needs.append(Need(volume_memory(open_scan(config.input.mask)), has_workers=False))
    if template and not Path(template).is_dir():
        needs.append(Need(atlas_memory(template, sizes) + 2 * sizes.maps))
    return needs


def _check_output(config: Config) -> Ledger:
    output, nearest = config.output.resolve(), nearest_existing(config.output)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise GroupICAError(f"`output`: {nearest} is not a folder that you can write to.")
    for key, folder in (("bids", config.input.bids), ("raw", config.input.raw)):
        root = folder and folder.resolve()
        if root and output.is_relative_to(root) and root / "derivatives" not in output.parents:
            raise GroupICAError(
                f"`output`: {config.output} is inside `input.{key}`, and groupica does not write into its "
                f"input. Choose a folder elsewhere, or {folder}/derivatives/groupica."
            )
    for folder in config.input.result_folders:
        if output.is_relative_to(folder.resolve()):
            raise GroupICAError(
                f"`output`: {config.output} is inside `input.results`, and groupica does not write into its "
                "input. Choose a folder elsewhere."
            )
    ledger = read_ledger(config.output)
    refuse_foreign(
        config.output, ledger, [*names.INDEX, names.LOG, *(names.REPORT_FILES if config.report else ())]
    )
    return ledger


def _check_files(config: Config, recipe: Recipe, study: Study, ledger: Ledger) -> None:
    root, suffix = config.output.resolve(), study.grid.suffix
    for folder in {run.files.images[0].parent for run in study.runs}:
        if folder.resolve().is_relative_to(root):
            raise GroupICAError(
                f"`output`: {config.output} holds the input {folder}. Choose a folder of its own."
            )
    for key, path in (
        ("input.mask", config.input.mask),
        ("ica.template", config.ica.template),
        ("analysis.labels", config.analysis.atlas),
    ):
        if path and Path(path).resolve().is_relative_to(root / "group"):
            raise GroupICAError(
                f"`{key}`: {path} is one of the results that this run would replace. Choose another `output`."
            )
    files = [name + suffix for name in names.GROUP_IMAGES.values()]
    files += [name for run in study.runs for name in run_files(run, suffix, recipe).values()]
    refuse_foreign(config.output, ledger, files)


def _check_disk(output: Path, needed: float) -> None:
    free = shutil.disk_usage(nearest_existing(output)).free
    if needed > free and needed > free + sum(path.lstat().st_size for path in output.rglob("*")):
        raise GroupICAError(
            f"`output`: the results and the cache need {in_units(needed)}; {in_units(free)} is free there."
        )
