"""Fits runs that a script passes in: for `Results.transform`, and for the estimator."""

import glob
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groupica.compute.graphs import each
from groupica.compute.progress import logging_to
from groupica.compute.scheduling import scheduled
from groupica.errors import GroupICAError, Problems
from groupica.files.disk import TemporaryFolder
from groupica.inputs.finding.given import given_runs
from groupica.inputs.finding.listed import find_listed_runs
from groupica.inputs.runs import Run, RunListing
from groupica.inputs.study import Study
from groupica.inputs.survey import survey
from groupica.sections.scans import Reading
from groupica.sections.stages import Stages
from groupica.sections.validation import validate
from groupica.stages.back_reconstruct import METHODS, shrinks
from groupica.store.cache import Cache
from groupica.store.names import component_names
from groupica.store.stored_results import StoredResults
from groupica.workflow.budget import make_plan, study_sizes
from groupica.workflow.estimates import Estimates
from groupica.workflow.job import Job
from groupica.workflow.loading.copies import with_copies
from groupica.workflow.loading.group_mask import load_study
from groupica.workflow.model import Model
from groupica.workflow.models import MODELS, model_of
from groupica.workflow.reduce import reduce_study
from groupica.workflow.run_components import finished_timecourses
from groupica.workflow.sorting.earlier import EarlierStudy

if TYPE_CHECKING:
    from pandas import DataFrame


def transform_runs(results: StoredResults, images: Any, confounds: Any = None) -> list["DataFrame"]:
    """Each image's (volumes used, components) time courses, as the study's own runs got theirs.

    A confounds table, which is a path, a DataFrame or the one beside the image, gives the columns that the
    study took. An array is regressed out whole.
    """
    import pandas as pd

    if not MODELS[results.record.model].reads_scans:
        raise GroupICAError(
            "These results were not fitted to scans here, so it is unknown how to treat new runs alike. "
            "To fit runs to their maps, use them as `ica.template`."
        )
    earlier = EarlierStudy.at(str(results.path))
    assert earlier
    settings = earlier.settings
    reading = settings.pop("input") | {key: results.config["input"].get(key) for key in ("tr", "space")}
    del settings["analysis"]
    if shrinks(earlier.method):  # shrinking needs a group, and changes only the maps
        settings["back_reconstruction"]["method"] = "dual_regression"
    model = model_of(validate(Stages, settings | {"ica": {"template": results.path}}, Path.cwd(), ""))
    folder = TemporaryFolder(None)
    with folder, logging_to(None, logging.WARNING):
        runs = _with_companions(images, confounds, folder.path)
        needed = earlier.procedure.confounds
        for run in runs:
            if needed and run.confounds is None:
                raise GroupICAError(
                    f"{run.source} has no confounds beside it, and this study regressed out "
                    f"{', '.join(needed)}. Pass a table for each image as `confounds`."
                )
        study = survey_given(model, RunListing(runs), reading)
        with job_for(model, study, Cache(folder.path)) as job:
            reduced = reduce_study(job, model, load_study(job, study))
            found = model.ica(job, reduced, None)
            estimates, group = Estimates.of(job, reduced.space, found), found.group()
            courses = each(lambda run: estimates.get(run, group).timecourses, reduced.runs)
    finishing, columns = model.settings.back_reconstruction, component_names(reduced.order)
    return [
        pd.DataFrame(finished_timecourses(own, run, finishing), columns=columns)
        for own, run in zip(courses, reduced.runs, strict=True)
    ]


def survey_given(model: Model, listing: RunListing, reading: Mapping[str, Any]) -> Study:
    problems = Problems()
    study = survey(validate(Reading, reading, Path.cwd(), ""), model.settings.preprocess, listing, problems)
    problems.raise_any()
    assert study
    return study


@contextmanager
def job_for(model: Model, study: Study, cache: Cache) -> Iterator[Job]:
    sizes = study_sizes(model, study)
    plan = make_plan(model, sizes)
    if METHODS[str(model.method)].reads_images and not model.maps_are_given:  # or one read is all it takes
        plan = with_copies(plan, model.settings.compute, study, sizes.voxels, cache)
    with scheduled("threads", plan.workers):
        yield Job(model.settings, model.method, cache, plan)


def _with_companions(images: Any, confounds: Any, scratch: Path) -> list[Run]:
    """Files bring the sidecars and confounds that lie beside them."""
    runs = given_runs(images, None)
    if confounds is None:
        confounds = [None] * len(runs)
    elif not isinstance(confounds, list | tuple) or (len(runs) == 1 and len(confounds) > 1):
        confounds = [confounds]
    if len(confounds) != len(runs):
        raise GroupICAError(f"Got {len(runs)} images and {len(confounds)} sets of confounds; each needs one.")
    completed = []
    for run, own in zip(runs, confounds, strict=True):
        image = run.images[0]
        if isinstance(image, Path) and image.exists():
            beside = find_listed_runs([glob.escape(str(image.absolute()))], {}).runs[0]
            run = replace(run, confounds=beside.confounds, censored=beside.censored, sidecars=beside.sidecars)
        if hasattr(own, "to_csv"):
            table = scratch / f"{run.subject}_confounds.tsv"
            table.parent.mkdir(parents=True, exist_ok=True)
            own.to_csv(table, sep="\t", index=False, na_rep="n/a")
            run = replace(run, confounds=table)
        elif isinstance(own, str | os.PathLike):
            run = replace(run, confounds=Path(own))
        elif own is not None:
            run = replace(run, confounds=given_runs([image], [own])[0].confounds)
        completed.append(run)
    return completed
