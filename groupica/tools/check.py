"""`groupica check` says what a job would use and need, and what stands in its way."""

from collections.abc import Iterator, Sequence

from groupica.compute.memory import in_units
from groupica.errors import counted
from groupica.inputs.study import Run
from groupica.preflight import Checked

MOST_LISTED = 40


def summary(checked: Checked) -> Iterator[str]:
    study = checked.study
    plan = checked.plan
    if study:
        yield from _runs(study.runs)
        for files, reason in study.excluded.items():
            yield f"{files.name}  unusable: {reason}"
        subjects = len({run.subject for run in study.runs})
        yield f"\n{len(study.runs)} runs of {subjects} subjects, on {study.grid}."
        yield from dict.fromkeys([*(checked.join.lines() if checked.join else ()), *study.notes])
    if plan:
        least = in_units(plan.least_memory)
        yield f"Memory: about {in_units(plan.memory)} with {plan.workers} workers; at least {least}."
        yield f"Disk: about {in_units(plan.disk)}, with the cache."
        if plan.copies:
            yield f"Of that, {in_units(plan.copies)} is copies of the cleaned runs (`compute.copies`)."
    if not checked.problems.messages:
        yield "No problems found."


def _runs(runs: Sequence[Run]) -> Iterator[str]:
    """Lists the runs of a small study. A large one gets a line for each TR, which names its shortest run."""
    if len(runs) <= MOST_LISTED:
        width = max(len(run.name) for run in runs)
        for run in runs:
            yield f"{run.name:{width}}  {len(run.frames):4} volumes  {_timing(run)}"
        return
    by_timing: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: len(run.frames)):
        by_timing.setdefault(_timing(run), []).append(run)
    for timing, alike in by_timing.items():
        fewest = len(alike[0].frames)
        most = len(alike[-1].frames)
        lengths = (
            f"{fewest} to {most} volumes; the shortest is" if fewest < most else f"{most} volumes, as in"
        )
        yield f"{counted(len(alike), 'run')} with {timing} and {lengths} {alike[0].name}."


def _timing(run: Run) -> str:
    return f"TR {run.tr:g} s" if run.tr else "TR unknown"
