"""How well each component follows the task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from groupica.analysis.task import (
    DRIFT_CUTOFF,
    OVERSAMPLING,
    RESPONSE,
    drift_regressors,
    fit_task,
    observed,
    parse_contrast,
    task_regressors,
)
from groupica.compute.memory import LIBRARIES, Need, Sizes
from groupica.errors import GroupICAError, listing
from groupica.files.table_reader import column_key, require_one_spelling
from groupica.files.table_writer import write_table
from groupica.inputs.events import Events, missing_events_remedy, read_events
from groupica.inputs.study import Study, StudyMember, mean_of_subjects
from groupica.inputs.survey import require_tr
from groupica.linalg import Array
from groupica.sections.fields import Section, one_of, switch
from groupica.sections.scans import Preprocess
from groupica.stages.clean import LONGEST_MATRIX
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Drawing, Measure, Part
from groupica.workflow.analyses.levels import (
    NAME,
    Labels,
    write_and_keep,
)
from groupica.workflow.analyses.regression import intensity_factors
from groupica.workflow.analyses.runs import FittedRun
from groupica.workflow.loading.load import operator_of

MAX_CONDITIONS = 200


class TaskSettings(Section):
    required: bool = True
    column: str = "trial_type"
    hrf: Annotated[str, one_of(("spm", "glover"))] = "spm"
    contrasts: dict[str, str] = {}


@dataclass(frozen=True)
class TaskPlan:
    events: dict[StudyMember, Events]
    conditions: list[str]
    contrasts: dict[str, Array]


class Task(Analysis):
    name = "task"
    section = (
        Annotated[TaskSettings | Literal[False], switch(auto={"required": False})],
        TaskSettings(required=False),
    )
    measures = {"task": Measure("task", "task effects")}
    tables = {"task_fit": "task/fit.tsv", "task_model": "task/model.tsv"}
    _contrasts: Sequence[str] = ()  # as `check` found them

    @property
    def libraries(self) -> float:
        return LIBRARIES

    def check(self, study: Study) -> None:
        plan = self._plan(study, study.notes)
        if plan:
            self._contrasts = list(plan.contrasts)

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        if not self._contrasts:
            return {}
        characters = NAME + 1 + sum(map(len, self._contrasts)) / len(self._contrasts)
        return {"task": Labels(len(self._contrasts) * sizes.order, characters)}

    def memory(self, sizes: Sizes, study: Study) -> list[Need]:
        if not self._contrasts:
            return []
        (need,), count = super().memory(sizes, study), len(self._contrasts)
        seconds = max(len(member.frames) * (member.tr or 0) for member in study.members)
        design = 100.0 * sizes.volumes * (2 * count + 2 * seconds * DRIFT_CUTOFF + OVERSAMPLING)
        cleaning = self.model.settings.preprocess
        if cleaning.high_pass or cleaning.low_pass:  # to find the rank that the filter leaves
            design += 50 * min(sizes.volumes, LONGEST_MATRIX) ** 2
        summaries = 32.0 * sizes.runs * (count + 1) * sizes.order
        return [replace(need, shared=need.shared + summaries, per_worker=need.per_worker + design)]

    def parts(self, job: AnalysisJob) -> Iterator[Part]:
        plan = self._plan(job.fitted.study, [])
        if plan:
            events = [(member.name, vars(own)) for member, own in plan.events.items()]
            write = partial(write_task, job, plan, self.settings)
            yield Part(self.name, (self.settings, events), write, self.tables)

    def _plan(self, study: Study, notes: list[str]) -> TaskPlan | None:
        settings = self.settings
        if self.is_tested:
            settings = settings.model_copy(update={"required": True})
        try:
            plan = plan_task(study.members, settings)
        except GroupICAError as error:
            if settings.required:
                raise
            notes.append(f"The task analysis is skipped. {error}")
            return None
        if plan:
            notes.extend(note for own in plan.events.values() for note in own.notes)
        lacking = [member.name for member in study.members if plan and member not in plan.events]
        if lacking:
            notes.append(f"No events for {listing(lacking, 3)}; they have no task effects.")
        return plan

    @staticmethod
    def figures() -> dict[str, Drawing]:
        from groupica.figures.analyses.task import FIGURES

        return FIGURES

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if results.has("task_fit"):
            courses = "Unscaled time courses" if results.has("task_model") else "Time courses"
            hrf = results.config["analysis"]["task"]["hrf"]
            yield (
                f"{courses} were regressed on the task, convolved with the {hrf} response "
                "function, with AR(1) errors, as in nilearn (Abraham et al., 2014)."
            )


def plan_task(members: list[StudyMember], settings: TaskSettings) -> TaskPlan | None:
    """None for a study without events."""
    paths = {member: member.run.events for member in members if member.run.events}
    read = {path: read_events(path, column_key(settings.column)) for path in set(paths.values())}
    events = {member: read[path] for member, path in paths.items() if read[path].conditions}
    if not events:
        if settings.required:
            raise GroupICAError(f"`analysis.task`: no run has events. {missing_events_remedy(members)}")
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


@dataclass(frozen=True)
class _RunModel:
    conditions: list[str]
    contrasts: Array
    hrf: str
    cleaning: Preprocess

    def regressors(self, member: StudyMember, events: Events) -> tuple[Array, Array]:
        """Every volume's time, and its regressors. They go on until the last response is over."""
        assert member.tr
        times = member.start + member.tr * np.arange(member.frames[-1] + 1 + RESPONSE / member.tr)
        found = task_regressors(events.timing, events.conditions, self.conditions, times, self.hrf)
        return times, observed(found, member.frames)

    def fit(self, run: FittedRun, events: Events | None, factor: float) -> tuple[Array, Array | None]:
        """The effects; and R squared above each contrast's t."""
        member, frames = run.member, run.member.frames
        if events is None or not member.tr:
            return np.full(len(self.contrasts) * len(run.chosen), np.nan), None
        regressors = self.regressors(member, events)[1]
        # The design goes through the same cleaning as the data, or the effects would be biased.
        operator = operator_of(member.with_regressors(self.cleaning), self.cleaning, member.tr)
        drifts = np.c_[np.ones(len(frames)), operator @ drift_regressors(frames, member.tr)[:, 1:]]
        fit = fit_task(
            factor * run.regression_timecourses()[:, run.chosen],
            operator @ regressors[frames],
            operator @ np.gradient(regressors, axis=0)[frames],
            drifts[:, np.linalg.norm(drifts, axis=0) > 0.1 * np.sqrt(len(frames) / 2)],
            self.contrasts,
            lost=len(frames) - 1 - operator.rank(),
        )
        unseen = run.unseen[run.chosen]
        return np.where(unseen, np.nan, fit.effects).ravel(), np.where(unseen, np.nan, np.r_[[fit.r2], fit.t])


def write_task(job: AnalysisJob, plan: TaskPlan, settings: TaskSettings, folder: Path) -> None:
    components, members = job.chosen_names, job.fitted.study.members
    contrasts = np.array(list(plan.contrasts.values()))
    model = _RunModel(plan.conditions, contrasts, settings.hrf, job.fitted.job.settings.preprocess)
    _write_first_model(folder / Task.tables["task_model"], model, *next(iter(plan.events.items())))
    summaries = write_and_keep(
        folder / "task",
        job.runs,
        ("component", "condition", "beta"),
        [(component, name) for name in plan.contrasts for component in components],
        model.fit,
        map(plan.events.get, members),
        intensity_factors(job),
    )
    r2, *t = mean_of_subjects({m: own for m, own in zip(members, summaries, strict=True) if own is not None})
    write_table(
        folder / Task.tables["task_fit"],
        [
            {"component": components[k], "rank": rank, "r2": r2[k]}
            | {f"t_{name}": values[k] for name, values in zip(plan.contrasts, t, strict=True)}
            for rank, k in enumerate(np.argsort(-r2, kind="stable"), 1)
        ],
    )


def _write_first_model(path: Path, model: _RunModel, member: StudyMember, events: Events) -> None:
    """For the figure."""
    times, regressors = model.regressors(member, events)
    rows = [
        {
            "name": member.name,
            "time": times[frame],
            **dict(zip(model.conditions, regressors[frame], strict=True)),
        }
        for frame in member.frames
    ]
    write_table(path, rows)
