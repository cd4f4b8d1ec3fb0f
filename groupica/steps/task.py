"""Writes each component's fit to the task."""

from dataclasses import dataclass

import numpy as np

from groupica.analysis.task import (
    RESPONSE,
    drift_regressors,
    fit_task,
    observed,
    parse_contrast,
    task_regressors,
)
from groupica.config.schema import Task
from groupica.errors import GroupICAError
from groupica.io import names
from groupica.io.events import Events, read_events
from groupica.io.output import PathOf
from groupica.io.tables import column_key, require_one_spelling
from groupica.io.tsv import write_table
from groupica.linalg import Array
from groupica.stages.clean import operator_rank
from groupica.steps.fitted import Fitted, mean_of_subjects, write_levels
from groupica.steps.load import operator_of
from groupica.steps.study import Member
from groupica.steps.survey import require_tr

MAX_CONDITIONS = 200


@dataclass(frozen=True)
class TaskPlan:
    events: dict[Member, Events]
    conditions: list[str]
    contrasts: dict[str, Array]


def plan_task(members: list[Member], settings: Task) -> TaskPlan | None:
    """None for a study without events."""
    paths = {member: member.run.events for member in members if member.run.events}
    read = {path: read_events(path, column_key(settings.column)) for path in set(paths.values())}
    events = {member: read[path] for member, path in paths.items() if read[path].conditions}
    if not events:
        if settings.required:
            raise GroupICAError(
                "`analysis.task`: no run has events. If they are in the raw dataset, set `input.raw`."
            )
        return None
    require_tr(list(events), "`analysis.task`")
    for member, own in events.items():
        if np.median(own.timing[0]) > member.start + (member.frames[-1] + 1) * (member.tr or 0) * 2:
            raise GroupICAError(
                f"Most onsets in {paths[member]} come after the run's end. They should be in seconds."
            )
    conditions = sorted({condition for own in events.values() for condition in own.conditions})
    if len(conditions) > MAX_CONDITIONS:
        raise GroupICAError(
            f"`analysis.task.column`: '{settings.column}' has more than {MAX_CONDITIONS} conditions."
        )
    require_one_spelling(conditions, f"Column '{settings.column}' of the events")
    contrasts = dict(zip(conditions, np.eye(len(conditions)), strict=True))
    for name, expression in settings.contrasts.items():
        if name in contrasts:
            raise GroupICAError(f"`analysis.task.contrasts`: '{name}' is already the name of a condition.")
        contrasts[name] = parse_contrast(expression, conditions)
        needed = {conditions[i] for i in np.flatnonzero(contrasts[name])}
        if not any(needed <= set(own.conditions) for own in events.values()):
            raise GroupICAError(
                f"`analysis.task.contrasts`: '{name}' is fitted within runs, and none has all its conditions."
            )
    return TaskPlan(events, conditions, contrasts)


def write_task(fitted: Fitted, chosen: list[int], plan: TaskPlan, settings: Task, path_of: PathOf) -> None:
    members, cleaning = fitted.study.members, fitted.config.preprocess
    components = [fitted.components[k] for k in chosen]
    summaries = {}

    def effects(member: Member) -> Array:
        if member not in plan.events or not member.tr:
            return np.full(len(plan.contrasts) * len(chosen), np.nan)
        events, frames = plan.events[member], member.frames
        times = member.start + member.tr * np.arange(frames[-1] + 1 + RESPONSE / member.tr)
        regressors = observed(
            task_regressors(events.timing, events.conditions, plan.conditions, times, settings.hrf), frames
        )
        # The design goes through the same cleaning as the data, or the effects would be biased.
        operator = operator_of(member.with_regressors(cleaning), cleaning, member.tr)
        drifts = np.c_[np.ones(len(frames)), operator @ drift_regressors(frames, member.tr)[:, 1:]]
        fit = fit_task(
            fitted.timecourses(member)[:, chosen],
            operator @ regressors[frames],
            operator @ np.gradient(regressors, axis=0)[frames],
            drifts[:, np.linalg.norm(drifts, axis=0) > 0.1 * np.sqrt(len(frames) / 2)],
            np.array(list(plan.contrasts.values())),
            lost=len(frames) - 1 - operator_rank(operator),
        )
        unseen = fitted.unseen(member)[chosen]
        summaries[member] = np.where(unseen, np.nan, np.r_[[fit.r2], fit.t])
        return np.where(unseen, np.nan, fit.effects).ravel()

    labels = [(component, name) for name in plan.contrasts for component in components]
    write_levels(path_of, "task", members, ("component", "condition", "beta"), labels, effects)
    r2, *t = mean_of_subjects(summaries)
    write_table(
        path_of(names.TABLES["task_fit"]),
        [
            {"component": components[k], "rank": rank, "r2": r2[k]}
            | {f"t_{name}": values[k] for name, values in zip(plan.contrasts, t, strict=True)}
            for rank, k in enumerate(np.argsort(-r2, kind="stable"), 1)
        ],
    )
