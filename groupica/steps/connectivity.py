"""Writes static and dynamic connectivity."""

from collections.abc import Collection
from itertools import combinations, product

import numpy as np

from groupica.analysis.connectivity import clean_timecourses, fnc
from groupica.analysis.dynamics import state_measures, window_starts, windowed_fnc
from groupica.analysis.states import distances, fit_states, score_states
from groupica.config.schema import Connectivity, Dynamics
from groupica.errors import GroupICAError, listing
from groupica.io import names
from groupica.io.files import atomic
from groupica.io.output import PathOf
from groupica.io.tsv import format_cells, format_rows, write_table
from groupica.linalg import Array
from groupica.progress import log
from groupica.steps.fitted import Fitted, write_levels
from groupica.steps.study import Member
from groupica.steps.survey import require_tr

MIN_WINDOW = 8  # volumes
SAMPLE_BYTES = 48e6  # of windows that the states are fitted on
CANDIDATE_STATES = range(2, 9)


def _cleaned(fitted: Fitted, member: Member, chosen: list[int]) -> Array:
    settings = fitted.config.analysis.connectivity or Connectivity()
    return clean_timecourses(
        fitted.timecourses(member)[:, chosen],
        member.frames,
        tr=member.tr,
        spikes=settings.despike,
        high_pass=settings.high_pass,
        low_pass=settings.low_pass,
    )


def _pairs(fitted: Fitted, chosen: list[int]) -> list[tuple[str, str]]:
    return list(combinations((fitted.components[k] for k in chosen), 2))


def write_connectivity(fitted: Fitted, chosen: list[int], settings: Connectivity, path_of: PathOf) -> None:
    def values(member: Member) -> Array:
        seen, matrix = ~fitted.unseen(member)[chosen], np.full((len(chosen),) * 2, np.nan)
        if seen.any():
            matrix[np.ix_(seen, seen)] = fnc(_cleaned(fitted, member, chosen)[:, seen], settings.kind)
        return matrix[np.triu_indices(len(chosen), 1)]

    columns = ("component_a", "component_b", "z")
    write_levels(path_of, "fnc", fitted.study.members, columns, _pairs(fitted, chosen), values)


def plan_windows(
    members: list[Member], settings: Dynamics, unusable: Collection[Member] = ()
) -> dict[Member, tuple[Array, int]]:
    """Each run's window starts, and its window's length in volumes."""
    require_tr(members, "`analysis.dynamics`")
    plan = {}
    for member in members:
        length = round(settings.window / (member.tr or 1))
        if length < MIN_WINDOW:
            raise GroupICAError(
                f"`analysis.dynamics.window` is {settings.window:g} s, only {length} volumes of "
                f"{member.name}; a correlation needs at least {MIN_WINDOW}."
            )
        plan[member] = (
            window_starts(member.frames[: 0 if member in unusable else None], length, settings.step),
            length,
        )
    needed = max(CANDIDATE_STATES) if settings.states == "auto" else int(settings.states)
    if (total := sum(len(starts) for starts, _ in plan.values())) < 4 * needed:
        raise GroupICAError(
            f"`analysis.dynamics.window`: only {total} windows of {settings.window:g} s fit in the runs."
        )
    return plan


def write_dynamics(fitted: Fitted, chosen: list[int], settings: Dynamics, path_of: PathOf) -> None:
    members, pairs, seed = fitted.study.members, _pairs(fitted, chosen), fitted.config.seed
    plan = plan_windows(members, settings, [m for m in members if fitted.unseen(m)[chosen].any()])
    if empty := [member.name for member in members if not len(plan[member][0])]:
        log.warning("%s have no usable window, so their state measures are n/a.", listing(empty, 3))

    # Neighbouring windows are nearly the same, so the states are fitted on evenly spaced ones.
    offsets = np.cumsum([0, *(len(plan[member][0]) for member in members)])
    stride = int(np.ceil(max(offsets[-1] * len(pairs) * 4 / SAMPLE_BYTES, min(offsets[-1] / 1500, 4))))
    sample = np.concatenate(
        [
            windowed_fnc(
                _cleaned(fitted, member, chosen), plan[member][0][-offset % stride :: stride], plan[member][1]
            )
            for member, offset in zip(members, offsets, strict=False)
        ]
    )
    few = sample[:: -(-len(sample) // 800)]
    trials = {k: score_states(few, k, settings.distance, seed) for k in CANDIDATE_STATES if 4 * k <= len(few)}
    k = max(trials, key=lambda k: trials[k].silhouette) if settings.states == "auto" else int(settings.states)
    write_table(
        path_of(names.TABLES["choice_of_k"]),
        [
            {"states": n, "dispersion": t.dispersion, "silhouette": t.silhouette, "used": n == k}
            for n, t in trials.items()
        ],
    )
    centroids = fit_states(sample, k, settings.distance, seed)
    with atomic(path_of(names.TABLES["centroids"])) as table:
        table.write(b"state\tcomponent_a\tcomponent_b\tz\n")
        for state, centroid in enumerate(centroids, 1):
            table.write(format_rows(f"{state}\t", [f"{a}\t{b}\t" for a, b in pairs], centroid))

    states = range(1, k + 1)
    labels = [(measure, state, None) for measure in ("occupancy", "dwell_time") for state in states]
    labels += [("transition_rate", *move) for move in product(states, states) if move[0] != move[1]]  # type: ignore[misc]
    with atomic(path_of(names.TABLES["windows"])) as table:
        table.write(b"name\tsub\ttime\tstate\n")

        def measures(member: Member) -> Array:
            starts, length = plan[member]
            if not len(starts) or not member.tr:
                return np.full(len(labels) + 1, np.nan)
            windows = windowed_fnc(_cleaned(fitted, member, chosen), starts, length)
            visited = distances(windows, centroids, settings.distance).argmin(axis=1)
            times = member.start + (member.frames[starts] + (length - 1) / 2) * member.tr
            start = format_cells([member.name, member.run.subject])
            table.write(format_rows(start, [f"{time:g}\t" for time in times], visited + 1))
            found = state_measures(visited, member.frames[starts], k, settings.step)
            seconds = settings.step * member.tr
            rates = (
                found.transitions[~np.eye(k, dtype=bool)] * 60 / (max(found.transitions.sum(), 1) * seconds)
            )
            return np.r_[found.occupancy, found.dwell * seconds, rates, rates.sum()]

        every = [*labels, ("transitions", None, None)]
        write_levels(path_of, "states", members, ("measure", "state", "to_state", "value"), every, measures)
