"""Dynamic connectivity: how each run moves among the group's states."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from groupica.analysis.dynamics import MetaStates, comparable_dwell, state_measures, stationary_surrogate
from groupica.compute.memory import Need, Sizes
from groupica.compute.progress import log
from groupica.errors import listing
from groupica.files.disk import atomic
from groupica.files.keys import key_of
from groupica.files.table_writer import LongRows, with_start, write_table
from groupica.inputs.study import Study, StudyMember, by_subject, mean_of_subjects
from groupica.linalg import Array, present_mean
from groupica.sections.fields import switch
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Drawing, Measure, Part
from groupica.workflow.analyses.connectivity import Cleaner, ConnectivitySettings, cleaned_disk, cleaners
from groupica.workflow.analyses.dynamics.group_states import (
    SET_ASIDE,
    TRIED_ON,
    GroupStates,
    fit_group_states,
    sample_spacing,
    sample_windows,
    trial_spacing,
    try_states,
)
from groupica.workflow.analyses.dynamics.windows import DynamicsSettings, Windows, plan_windows
from groupica.workflow.analyses.levels import (
    NAME,
    Labels,
    write_and_keep,
    write_levels,
)
from groupica.workflow.analyses.runs import FittedRun

FEWEST_WINDOWS = 5  # in a state, for a run to have its connectivity there
SAMPLE_COPIES = 3  # at the peak of fitting the states
USUAL_STATES = 5  # while a rule has yet to choose how many
SHORT_RUNS = 0.1  # the quantile of length that limits the rates: one aborted run must not


class Dynamics(Analysis):
    name = "dynamics"
    section = Annotated[DynamicsSettings | Literal[False] | None, switch()], None
    measures = {
        "states": Measure("dynamics", "state measures"),
        "state_fnc": Measure("dynamics/state_fnc", "connectivity within states"),
        "meta_states": Measure("dynamics/meta_states", "meta-state measures"),
    }
    tables = {name: f"dynamics/{name}.tsv" for name in ("centroids", "windows", "choice_of_k", "states")}
    least_components = 2

    def check(self, study: Study) -> None:
        plan_windows(study.members, self.settings)

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        count = USUAL_STATES if self.settings.states == "auto" else self.settings.states
        return {
            "states": Labels(count * (count + 1) + 1, len("transition_rate\t1\t2\t")),
            "state_fnc": Labels(count * sizes.pairs, len("1\t") + 2 * NAME),
            "meta_states": Labels(len(MetaStates.NAMES), len("distance\t")),
        }

    def run_memory(self, sizes: Sizes) -> float:
        """Its windows, and the distances between their meta-states."""
        windows = sizes.volumes / self.settings.step
        return super().run_memory(sizes) + 4 * windows * (sizes.pairs + windows) + 500 * sizes.order**2

    def memory(self, sizes: Sizes, study: Study) -> list[Need]:
        windows = sizes.runs * -(-sizes.volumes // self.settings.step)
        sample = 4.0 * sizes.pairs * windows / sample_spacing(windows, sizes.pairs)
        tried = min(sample, 4.0 * sizes.pairs * TRIED_ON)
        (tabling,) = super().memory(sizes, study)
        return [
            Need(SAMPLE_COPIES * sample),
            Need(2 * sample + tried, 2 * tried + 10e6),
            replace(tabling, shared=tabling.shared + sample + 30.0 * windows + 5e3 * sizes.runs),
        ]

    def disk(self, sizes: Sizes, study: Study) -> float:
        windows = sum(len(m.frames) * len(f"{m.name}\t{m.run.subject}\t100\t1\n") for m in study.members)
        size = super().disk(sizes, study) + windows / self.settings.step
        if not self.options.connectivity:
            size += cleaned_disk(sizes, study)
        return size

    def parts(self, job: AnalysisJob) -> Iterator[Part]:
        inputs = self.settings, self.options.connectivity, self.model.settings.seed
        yield Part(self.name, inputs, partial(self.write, job), self.tables)

    def write(self, job: AnalysisJob, folder: Path) -> None:
        members, seed = job.fitted.study.members, self.model.settings.seed
        pairs = list(combinations(job.chosen_names, 2))
        unusable = {run.member for run in job.runs if run.unseen[run.chosen].any()}
        plan = plan_windows(members, self.settings, unusable)
        cleaning = cleaners(job, self.options.connectivity or ConnectivitySettings())
        states = self._find_states(job, plan, cleaning, folder)
        count = len(states.centroids)
        with atomic(folder / self.tables["centroids"]) as table:
            table.write(b"state\tcomponent_a\tcomponent_b\tz\n")
            rows = LongRows.of(pairs)
            for state, centroid in enumerate(states.centroids, 1):
                table.write(with_start([state], rows.filled(centroid)))
        found = write_and_keep(
            folder / "dynamics/state_fnc",
            job.runs,
            ("state", "component_a", "component_b", "z"),
            ((state + 1, *pair) for state in range(count) for pair in pairs),
            partial(_follow_states, states, seed),
            cleaning,
            plan,
        )
        visits, stationary = (Visits.comparable(kind) for kind in zip(*found, strict=True))
        baseline = mean_of_subjects({m: own.dwell for m, own in zip(members, stationary, strict=True)})
        self._write_visits(job, folder, plan, dict(zip(members, visits, strict=True)), baseline)

    def _find_states(
        self, job: AnalysisJob, plan: list[Windows], cleaning: list[Cleaner], folder: Path
    ) -> GroupStates:
        """It also tables how well each number of states fits, beside the same for time courses with none."""
        seed, order = self.model.settings.seed, len(job.chosen)
        total = sum(len(windows.starts) for windows in plan)
        every = sample_spacing(total, order * (order - 1) // 2)
        real = [partial(clean, run) for run, clean in zip(job.runs, cleaning, strict=True)]
        states = fit_group_states(*sample_windows(plan, real, every), self.settings, seed)

        surrogates = [
            partial(_surrogate, seed, run, clean) for run, clean in zip(job.runs, cleaning, strict=True)
        ]
        few = sample_windows(plan, surrogates, every * trial_spacing(-(-total // every)))[0]
        baseline, count = try_states(few, self.settings.distance, seed), len(states.centroids)
        trials = [
            {"states": k, **vars(trial), "baseline_silhouette": baseline[k].silhouette, "used": k == count}
            for k, trial in states.trials.items()
        ]
        write_table(folder / self.tables["choice_of_k"], trials)
        return states

    def _write_visits(
        self,
        job: AnalysisJob,
        folder: Path,
        plan: list[Windows],
        visits: dict[StudyMember, "Visits"],
        baseline: Array,
    ) -> None:
        members, numbers = list(visits), range(1, len(baseline) + 1)
        labels: list[tuple[str, int | None, int | None]] = []
        labels += [(measure, state, None) for measure in ("occupancy", "dwell_time") for state in numbers]
        labels += [
            ("transition_rate", first, second)
            for first, second in product(numbers, numbers)
            if first != second
        ]
        labels.append(("transitions", None, None))
        columns = ("measure", "state", "to_state", "value")
        rows = (own.row() for own in visits.values())
        write_levels(folder / "dynamics", job.runs, columns, labels, lambda run, row: row, rows)
        write_levels(
            folder / "dynamics/meta_states",
            job.runs,
            ("measure", "value"),
            [(name,) for name in MetaStates.NAMES],
            lambda run, row: row,
            (own.meta for own in visits.values()),
        )
        with atomic(folder / self.tables["windows"]) as table:
            table.write(b"name\tsub\ttime\tstate\n")
            for windows in plan:
                table.write(_window_rows(windows, visits[windows.member].states))

        occupancy = np.array(
            [present_mean(visits[member].occupancy for member in own) for own in by_subject(members)]
        )
        summary = {
            "state": numbers,
            "subjects": (occupancy > 0).sum(axis=0),
            "occupancy": present_mean(occupancy),
            "dwell_time": mean_of_subjects({member: visit.dwell for member, visit in visits.items()}),
            "baseline_dwell_time": baseline,
        }
        write_table(
            folder / self.tables["states"],
            [dict(zip(summary, row, strict=True)) for row in zip(*summary.values(), strict=True)],
        )
        for member, visit in visits.items():
            if (visit.states == SET_ASIDE).any():
                share = 100 * np.mean(visit.states == SET_ASIDE)
                log.warning(
                    "%.0f%% of the windows of %s made a state of their own, so they are set aside. "
                    "Look at that scan.",
                    share,
                    member.name,
                )
        empty = [member.name for member, visit in visits.items() if np.isnan(visit.occupancy).all()]
        if empty:
            log.warning("%s have too few usable windows, so their state measures are n/a.", listing(empty, 3))

    @staticmethod
    def figures() -> dict[str, Drawing]:
        from groupica.figures.analyses.dynamics import FIGURES

        return FIGURES

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if not results.has("centroids"):
            return
        settings = results.config["analysis"]["dynamics"]
        yield (
            f"Connectivity in tapered {settings['window']:g} s windows was clustered into "
            f"{results.table('centroids')['state'].max()} states by k-means with {settings['distance']} "
            "distance (Allen et al., 2014)."
        )
        if results.has("meta_states"):
            flagged = results.table("windows").loc[lambda table: table["state"].isna(), "sub"].nunique()
            if flagged:
                yield f"In {flagged} of the subjects, windows that made a state of their own were set aside."
            yield (
                "Dwell times, transitions and meta-states (Miller et al., 2016) were measured in "
                "stretches as long as "
                "the shortest run, and compared with those of phase-randomised time courses."
            )


def _surrogate(seed: int, run: FittedRun, clean: Cleaner) -> Array:
    return stationary_surrogate(clean(run), np.random.default_rng([seed, int(key_of(run.member.name), 16)]))


def _follow_states(
    states: GroupStates, seed: int, run: FittedRun, clean: Cleaner, windows: Windows
) -> tuple[Array, tuple["Visits", "Visits"]]:
    """The run's connectivity in each state; and its visits, beside those of its stationary surrogate."""
    stationary = Visits.of(windows, windows.fnc(_surrogate(seed, run, clean)), states)
    values = windows.fnc(clean(run))
    visits, means = Visits.of(windows, values, states), np.full(states.centroids.shape, np.nan)
    for state in range(len(means)):
        inside = visits.states == state
        if inside.sum() * windows.step >= FEWEST_WINDOWS * windows.stride:
            means[state] = inside.astype(values.dtype) @ values / inside.sum()
    return means.ravel(), (visits, stationary)


def _window_rows(windows: Windows, states: Array) -> bytes:
    cells = np.c_[windows.times(), np.where(states == SET_ASIDE, np.nan, states + 1)]
    rows = (b"%g\t%g\n" * len(cells)) % tuple(cells.ravel().tolist())
    return with_start([windows.member.name, windows.member.run.subject], rows.replace(b"nan", b"n/a"))


@dataclass(frozen=True)
class Visits:
    """How one run moves among the states. A run with too few usable windows has NaN throughout."""

    states: Array  # of each window
    occupancy: Array
    dwell: Array  # seconds
    entered: Array  # the share of the stretches in which each state occurs
    rates: Array  # (stretches, pairs) a minute, from each state to each other
    transitions: float  # a minute, of any kind
    meta: Array
    stride: int  # the stretches that cover the same time, at a short TR

    @classmethod
    def of(cls, windows: Windows, values: Array, group: GroupStates) -> "Visits":
        count, seconds = len(group.centroids), windows.stride * windows.tr
        states = group.assign(values, windows.member.run.subject)
        known = states != SET_ASIDE
        own, grades = states[known], group.meta.grades(values)[known]
        dwell, rates, meta = [], [], []
        for sequence in windows.sequences(known):
            found = state_measures(own[sequence], count)
            dwell.append(found.dwell * seconds)
            rates.append(
                found.transitions[~np.eye(count, dtype=bool)] * 60 / (found.transitions.sum() * seconds)
            )
            meta.append(MetaStates.measures(grades[sequence]))
        if not dwell:
            missing, no_rates = np.full(count, np.nan), np.full((1, count * (count - 1)), np.nan)
            no_meta = np.full(len(MetaStates.NAMES), np.nan)
            return cls(states, missing, missing, missing, no_rates, np.nan, no_meta, windows.stride)
        return cls(
            states,
            occupancy=np.bincount(own, minlength=count) / len(own),
            dwell=present_mean(dwell),
            entered=np.mean(~np.isnan(dwell), axis=0),
            rates=np.array(rates),
            transitions=float(np.mean(rates, axis=0).sum()),
            meta=np.mean(meta, axis=0),
            stride=windows.stride,
        )

    @staticmethod
    def comparable(runs: Collection["Visits"]) -> list["Visits"]:
        """A study's runs, with dwell times and rates that do not depend on their lengths.

        One transition is so rare that most short runs have none, while long ones have a few. A test would
        take that for a difference, so long runs give their rates from no more stretches than short ones.
        """
        dwell = comparable_dwell(
            np.array([run.dwell for run in runs]), np.array([run.entered for run in runs])
        )
        counts = [len(run.rates) / run.stride for run in runs if not np.isnan(run.transitions)]
        most = int(np.ceil(np.quantile(counts or [1], SHORT_RUNS, method="lower")))
        return [
            replace(run, dwell=own, rates=run.rates[: most * run.stride])
            for run, own in zip(runs, dwell, strict=True)
        ]

    def row(self) -> Array:
        return np.r_[self.occupancy, self.dwell, self.rates.mean(axis=0), self.transitions]
