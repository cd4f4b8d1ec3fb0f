"""Runs the analyses that the config asks for, each only if its inputs or its own settings changed."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from groupica.config import Config
from groupica.errors import GroupICAError, Problems, listing
from groupica.io.cache import key_of
from groupica.io.output import PathOf
from groupica.progress import collecting_warnings, log, stage
from groupica.steps.connectivity import plan_windows, write_connectivity, write_dynamics
from groupica.steps.covariates import Model, build_model
from groupica.steps.fitted import Fitted
from groupica.steps.statistics import write_statistics
from groupica.steps.study import Study
from groupica.steps.survey import check_band
from groupica.steps.task import TaskPlan, plan_task, write_task

ANALYSES = ("connectivity", "dynamics", "task", "statistics")
MEASURED_LATER = ("coverage", "tsnr", "alignment")


def check_analyses(config: Config, study: Study, problems: Problems) -> None:
    settings = config.analysis
    if settings.connectivity:
        with problems.collect():
            check_band(settings.connectivity, "analysis.connectivity", study.members)
    if settings.dynamics:
        with problems.collect():
            plan_windows(study.members, settings.dynamics)
    with problems.collect():
        _task_plan(config, study, study.notes.append)
    if settings.statistics:
        # Measures that need the images get stand-ins, so that the rest of the model can be checked now.
        rng = np.random.default_rng(0)
        quality = [
            {**m.facts, "volumes": len(m.frames), **{name: rng.random() for name in MEASURED_LATER}}
            for m in study.members
        ]
        with problems.collect():
            model = build_model(study, quality, settings.statistics)
            study.notes.extend([f"In the statistics, {model.description}."] * bool(model.description))
            study.notes.extend([_left_out(model)] * bool(model.left_out))


def _left_out(model: Model) -> str:
    return (
        f"Left out of the statistics: {listing(f'{name} ({why})' for name, why in model.left_out.items())}."
    )


def _task_plan(config: Config, study: Study, note: Callable[[str], object]) -> TaskPlan | None:
    settings, statistics = config.analysis.task, config.analysis.statistics
    if not settings:
        return None
    if statistics and "task" in statistics.features:
        settings = settings.model_copy(update={"required": True})
    try:
        plan = plan_task(study.members, settings)
    except GroupICAError as error:
        if settings.required:
            raise
        note(f"The task analysis is skipped. {error}")
        return None
    if plan and (lacking := [member.name for member in study.members if member not in plan.events]):
        note(f"No events for {listing(lacking, 3)}; they have no task effects.")
    return plan


def analyse(fitted: Fitted, chosen: list[int], quality: Sequence[Mapping[str, Any]]) -> None:
    config, output, settings = fitted.config, fitted.output, fitted.config.analysis
    wanted: dict[str, tuple[Any, Callable[[PathOf], None]]] = {}
    if len(chosen) < 2 and (settings.connectivity or settings.dynamics):
        log.warning("Connectivity needs two components, and %d are chosen.", len(chosen))
    elif settings.connectivity:
        wanted["connectivity"] = (
            settings.connectivity,
            partial(write_connectivity, fitted, chosen, settings.connectivity),
        )
    if settings.dynamics and len(chosen) > 1:
        inputs = settings.dynamics, settings.connectivity, config.seed
        wanted["dynamics"] = inputs, partial(write_dynamics, fitted, chosen, settings.dynamics)
    if settings.task and chosen and (plan := _task_plan(config, fitted.study, lambda _: None)):
        events = [(member.name, vars(own)) for member, own in plan.events.items()]
        wanted["task"] = (settings.task, events), partial(write_task, fitted, chosen, plan, settings.task)
    if settings.statistics:
        if not chosen:
            raise GroupICAError("`analysis.statistics`: no component is left to analyse.")
        model = build_model(fitted.study, quality, settings.statistics)
        if model.left_out:
            log.warning(_left_out(model))
        contrasts = [(comparison.term, comparison.contrast) for comparison in model.design.comparisons]
        design = (
            model.design.matrix.to_dict("list"),
            model.design.cells,
            contrasts,
            model.used,
            model.left_out,
        )
        upstream = [key for key, _ in wanted.values()], settings.statistics, design, config.seed
        wanted["statistics"] = upstream, partial(write_statistics, fitted, chosen, model, settings.statistics)

    keys = {name: key_of(fitted.key, chosen, inputs) for name, (inputs, _) in wanted.items()}
    output.drop(*(name for name in ANALYSES if output.key(name) != keys.get(name)))
    for name, (_, write) in wanted.items():
        said = output.remembered.setdefault("warnings", {})
        if output.is_current(name, keys[name]):
            for warning in said.get(name, []):  # they are as true of the stored results
                log.warning("%s", warning)
            continue
        with (
            stage(name.capitalize()),
            output.writing(name, keys[name]) as path_of,
            collecting_warnings() as new,
        ):
            write(path_of)
            said[name] = new
