"""Static connectivity between the components."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from groupica.analysis.connectivity import clean_timecourses, fnc, ledoit_wolf_shrinkage
from groupica.compute.memory import LIBRARIES, SCIPY, Sizes
from groupica.files.keys import key_of
from groupica.inputs.study import Study
from groupica.inputs.survey import check_band
from groupica.linalg import Array
from groupica.sections.fields import one_of, switch
from groupica.sections.scans import Band, Preprocess, describe_band
from groupica.store.cache import Entry
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Drawing, Measure, Part
from groupica.workflow.analyses.levels import (
    NAME,
    Labels,
    each_run,
    write_levels,
)
from groupica.workflow.analyses.runs import FittedRun
from groupica.workflow.loading.load import operator_of

ALIKE = 1.05  # the longest run over the shortest


class ConnectivitySettings(Band):
    kind: Annotated[str, one_of(("full", "partial", "both"))] = "full"
    despike: bool = False

    @property
    def main_kind(self) -> str:
        """That of `fnc`."""
        return "partial" if self.kind == "partial" else "full"


class Connectivity(Analysis):
    name = "connectivity"
    section = Annotated[ConnectivitySettings | Literal[False], switch()], ConnectivitySettings()
    measures = {"fnc": Measure("connectivity", "connectivity")}
    least_components = 2

    @property
    def libraries(self) -> float:
        return LIBRARIES if self.settings.kind == "partial" else SCIPY

    def check(self, study: Study) -> None:
        check_band(self.settings, "analysis.connectivity", study.members)

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        return {"fnc": Labels(sizes.pairs, 2 * NAME)}

    def disk(self, sizes: Sizes, study: Study) -> float:
        return super().disk(sizes, study) + cleaned_disk(sizes, study)

    def write(self, job: AnalysisJob, folder: Path) -> None:
        write_connectivity(job, self.settings, self.settings.main_kind, folder / "connectivity")

    @staticmethod
    def figures() -> dict[str, Drawing]:
        from groupica.figures.analyses.connectivity import FIGURES

        return FIGURES

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if results.has("fnc"):
            settings = results.config["analysis"]["connectivity"]
            steps = ["detrended", "despiked" if settings["despike"] else "", describe_band(settings)]
            kind = "Ledoit-Wolf partial" if settings["kind"] == "partial" else "Pearson"
            yield (
                f"Connectivity was the Fisher-transformed {kind} correlation of the "
                f"{', '.join(filter(None, steps))} time courses."
            )


class PartialConnectivity(Analysis):
    """Beside the full correlation. With `kind: partial`, `fnc` is itself the partial one."""

    name = "partial_connectivity"
    measures = {"partial_fnc": Measure("partial_connectivity", "partial connectivity")}
    least_components = 2
    on_request, builds_on = True, "connectivity"

    @property
    def libraries(self) -> float:
        return LIBRARIES

    @property
    def is_on(self) -> bool:
        return not self.missing_setting() and (self.is_tested or self.options.connectivity.kind == "both")

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        return {"partial_fnc": Labels(sizes.pairs, 2 * NAME)}

    def parts(self, job: AnalysisJob) -> Iterator[Part]:
        settings = self.options.connectivity
        yield Part(
            self.name,
            settings,
            lambda folder: write_connectivity(job, settings, "partial", folder / self.name),
            {},
        )

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if results.has("partial_fnc"):
            yield "Partial connectivity came from the Ledoit-Wolf covariance of the same time courses."


@dataclass(frozen=True)
class Cleaner:
    """A run's time courses as static and dynamic connectivity take them. The first to ask caches them."""

    preprocess: Preprocess
    settings: ConnectivitySettings
    entry: Entry

    def __call__(self, run: FittedRun) -> Array:
        """(T, chosen components)"""
        self.entry.ensure(lambda entry: entry.save(values=self._clean(run)))
        return self.entry.load("values")["values"][:, run.chosen]

    def _clean(self, run: FittedRun) -> Array:
        member, settings = run.member, self.settings
        used, confounds = member.with_regressors(self.preprocess), None
        if used.regressors.size:  # as they were when they were regressed out of the run
            without = replace(used, regressors=used.regressors[:, :0])
            confounds = operator_of(without, self.preprocess, member.tr) @ used.regressors
        return clean_timecourses(
            run.timecourses(),
            member.frames,
            tr=member.tr,
            confounds=confounds,
            spikes=settings.despike,
            high_pass=settings.high_pass,
            low_pass=settings.low_pass,
        )


def cleaners(job: AnalysisJob, settings: ConnectivitySettings) -> list[Cleaner]:
    """One for each run."""
    cache, preprocess = job.fitted.job.cache, job.fitted.job.settings.preprocess
    shared = key_of(job.fitted.key, preprocess, settings.model_dump(exclude={"kind"}))
    return [
        Cleaner(preprocess, settings, cache.entry("timecourses", m.name, shared, m.cleaning_key, m.tr))
        for m in job.fitted.study.members
    ]


def cleaned_disk(sizes: Sizes, study: Study) -> float:
    return 8.0 * sizes.order * sum(len(member.frames) for member in study.members)


def common_shrinkage(job: AnalysisJob, settings: ConnectivitySettings, kind: str) -> float | None:
    """For partial correlations of runs that differ in length, as shorter ones would be shrunk more."""
    lengths = [len(member.frames) for member in job.fitted.study.members]
    if kind != "partial" or max(lengths) <= ALIKE * min(lengths):
        return None
    own = each_run(lambda run, clean: ledoit_wolf_shrinkage(clean(run)), job.runs, cleaners(job, settings))
    return float(np.mean(own))


def write_connectivity(job: AnalysisJob, settings: ConnectivitySettings, kind: str, folder: Path) -> None:
    write_levels(
        folder,
        job.runs,
        ("component_a", "component_b", "z"),
        combinations(job.chosen_names, 2),
        partial(_edges, kind, common_shrinkage(job, settings, kind)),
        cleaners(job, settings),
    )


def connectivity_folder(job: AnalysisJob) -> Path:
    """Where `Connectivity` wrote. Its pairs are in the order of np.triu_indices."""
    return job.done["connectivity"].folder / "connectivity"


def _edges(kind: str, shrinkage: float | None, run: FittedRun, clean: Cleaner) -> Array:
    seen = ~run.unseen[run.chosen]
    matrix = np.full((len(seen), len(seen)), np.nan)
    if seen.any():
        matrix[np.ix_(seen, seen)] = fnc(clean(run)[:, seen], kind, shrinkage)
    return matrix[np.triu_indices(len(seen), 1)]
