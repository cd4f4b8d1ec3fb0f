"""Applies a fit to runs that a script passes in, for `Results.transform` and for the estimator."""

import glob
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groupica.compute.graphs import batches, each, fold
from groupica.compute.memory import Need, Sizes
from groupica.compute.progress import logging_to
from groupica.compute.scheduling import scheduled
from groupica.errors import GroupICAError, Problems
from groupica.files.disk import TemporaryFolder
from groupica.inputs.finding.given import given_runs
from groupica.inputs.finding.listed import find_listed_runs
from groupica.inputs.runs import RunFiles, RunListing
from groupica.inputs.study import Study
from groupica.inputs.survey import survey
from groupica.linalg import Array
from groupica.method.budget import make_plan, study_sizes
from groupica.method.copies import with_copies
from groupica.method.fit import Fit, RunComponents
from groupica.method.mask import censor_zeroed_volumes
from groupica.method.models import MODELS
from groupica.method.models.from_scans import ScanModel
from groupica.method.models.template import inherited_reading, require_space_of
from groupica.method.recipe import Recipe
from groupica.method.subject_pca import ReducedRun, reduce_runs
from groupica.settings.scans import Preprocess, Reading
from groupica.settings.stages import Compute
from groupica.settings.validation import validate
from groupica.stages.noise_weights import unweighted
from groupica.stages.scale import global_shares
from groupica.stages.summarize import Moments
from groupica.store.cache import Cache
from groupica.store.names import component_names
from groupica.store.steps import Workspace
from groupica.store.stored_results import StoredResults

if TYPE_CHECKING:
    from pandas import DataFrame

Pick = Callable[[RunComponents], Any]


def apply_to_study(fit: Fit, study: Study, pick: Pick, cache: Cache, compute: Compute) -> list[Any]:
    """Applies a fit to each run of a study, and returns what `pick` takes from the run's components."""
    fit = fit.for_new_runs()
    sizes = study_sizes(study, fit.recipe, fit.space.size)
    with local_workspace(study, fit.recipe, sizes, cache, compute) as workspace:
        study = censor_zeroed_volumes(study, workspace)
        runs, bad = reduce_runs(study.runs, fit.space, fit.recipe, workspace, fit.estimate_while_loaded)
        study.excluding(bad)
        return each(partial(_apply, fit, pick, workspace), runs)


def _apply(fit: Fit, pick: Pick, workspace: Workspace, run: ReducedRun) -> Array:
    return pick(fit.apply(run, workspace))


def typical_patterns(fit: Fit, runs: Sequence[ReducedRun], workspace: Workspace) -> Array:
    """Returns the (N, V) patterns such that the average run is its scaled time courses times these."""
    if fit.recipe.reads_images:
        # The estimates are kept, so that applying the fit need not load the runs again.
        workspace.ensure_all([fit.estimate(run) for run in runs])
    return fold(Moments.merge, partial(_patterns, fit, workspace), batches(runs)).mean


def _patterns(fit: Fit, workspace: Workspace, runs: Sequence[ReducedRun]) -> Moments:
    def pattern(run: ReducedRun) -> Array:
        estimate = fit.estimate(run).get(workspace)
        baseline = run.baseline()
        maps = estimate.maps if estimate.weights is None else unweighted(estimate.maps, estimate.weights)
        courses = estimate.timecourses - estimate.timecourses.mean(axis=0)
        maps = (maps + global_shares(courses, baseline)) * baseline.covered
        if fit.recipe.scaling != "none":
            maps *= courses.std(axis=0, ddof=1)[:, None]
        return maps

    return Moments.of(map(pattern, runs))


@contextmanager
def local_workspace(
    study: Study, recipe: Recipe, sizes: Sizes, cache: Cache, compute: Compute, needs: Sequence[Need] = ()
) -> Iterator[Workspace]:
    """Plans a job that writes no results, and runs it on this process's threads."""
    plan = make_plan(compute, recipe, sizes, model=needs)
    if recipe.loads_runs_again:
        plan = with_copies(plan, compute, study, sizes.voxels, cache, loads_again=True)
    with scheduled("threads", plan.workers):
        yield Workspace.planned(cache, plan)


def survey_given(runs: list[RunFiles], reading: Mapping[str, Any], preprocess: Preprocess) -> Study:
    problems = Problems()
    study = survey(validate(Reading, reading, Path.cwd(), ""), preprocess, RunListing(runs), problems)
    problems.raise_any()
    assert study
    return study


def transform_runs(results: StoredResults, images: Any, confounds: Any = None) -> list["DataFrame"]:
    """Gives each image its (volumes used, components) time courses, as the study's runs got theirs.

    A table of confounds gives the columns that the study took. It is a path, a DataFrame or the table beside
    the image. An array is regressed out whole.
    """
    import pandas as pd

    if not issubclass(MODELS[results.record.model], ScanModel):
        raise GroupICAError(
            "These results were not fitted to scans here, so it is unknown how to treat new runs alike. "
            "To fit runs to their maps, use them as `ica.template`."
        )
    fit = Fit.load(results)
    preprocess = fit.recipe.preprocess
    reading = inherited_reading(results) | {key: results.config["input"].get(key) for key in ("tr", "space")}
    folder = TemporaryFolder(None)
    with folder, logging_to(None, logging.WARNING):
        runs = _with_companions(images, confounds, folder.path)
        for run in runs:
            if preprocess.confounds and run.confounds is None:
                raise GroupICAError(
                    f"{run.source} has no confounds beside it, and this study regressed out "
                    f"{', '.join(preprocess.confounds)}. Pass a table for each image as `confounds`."
                )
        study = survey_given(runs, reading, preprocess)
        require_space_of(results, study)
        courses = apply_to_study(fit, study, lambda found: found.timecourses, Cache(folder.path), Compute())
    return [pd.DataFrame(values, columns=component_names(fit.order)) for values in courses]


def _with_companions(images: Any, confounds: Any, scratch: Path) -> list[RunFiles]:
    """An image that is a file brings the sidecars and the confounds that lie beside it."""
    runs = given_runs(images, None)
    if confounds is None:
        confounds = [None] * len(runs)
    elif not isinstance(confounds, list | tuple) or (len(runs) == 1 and len(confounds) > 1):
        confounds = [confounds]
    if len(confounds) != len(runs):
        raise GroupICAError(f"Got {len(runs)} images and {len(confounds)} sets of confounds; each needs one.")
    completed = []
    for run, given in zip(runs, confounds, strict=True):
        image = run.images[0]
        if isinstance(image, Path) and image.exists():
            beside = find_listed_runs([glob.escape(str(image.absolute()))], {}).runs[0]
            run = replace(run, confounds=beside.confounds, censored=beside.censored, sidecars=beside.sidecars)
        if hasattr(given, "to_csv"):
            table = scratch / f"{run.subject}_confounds.tsv"
            table.parent.mkdir(parents=True, exist_ok=True)
            given.to_csv(table, sep="\t", index=False, na_rep="n/a")
            run = replace(run, confounds=table)
        elif isinstance(given, str | os.PathLike):
            run = replace(run, confounds=Path(given))
        elif given is not None:
            run = replace(run, confounds=given_runs([image], [given])[0].confounds)
        completed.append(run)
    return completed
