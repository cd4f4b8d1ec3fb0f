"""Each run's positive correlations as a weighted graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from groupica.analysis import graph
from groupica.analysis.connectivity import clean_timecourses, fnc
from groupica.analysis.stretches import Clock
from groupica.compute.memory import Sizes
from groupica.files.table_writer import write_table
from groupica.inputs.study import Study
from groupica.linalg import Array
from groupica.store.run_values import GROUP
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Measure, Part
from groupica.workflow.analyses.connectivity import Cleaner, cleaners, common_shrinkage, connectivity_folder
from groupica.workflow.analyses.levels import (
    NAME,
    Labels,
    write_levels,
)
from groupica.workflow.analyses.runs import FittedRun
from groupica.workflow.analyses.spectra import common_clock, stretch_rows

OF_NODES = ("strength", "clustering", "efficiency")


class Graph(Analysis):
    name = "graph"
    section = bool, False
    measures = {"graph": Measure("graph", "graph measures")}
    tables = {"modules": "graph/modules.tsv"}
    least_components = 3
    on_request, builds_on = True, "connectivity"

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        return {"graph": Labels(len(OF_NODES) * (sizes.order + 1) + 1, NAME + len("clustering\t"))}

    def parts(self, job: AnalysisJob) -> Iterator[Part]:
        yield Part(
            self.name,
            job.done["connectivity"].record.key,
            lambda folder: self.write(job, folder),
            self.tables,
        )

    def write(self, job: AnalysisJob, folder: Path) -> None:
        from scipy.spatial.distance import squareform

        table = connectivity_folder(job) / GROUP
        group = squareform(np.nan_to_num(np.genfromtxt(table, skip_header=1, usecols=[2])))
        # One partition for everyone, found without their labels, so that each Q is of the same modules.
        modules = graph.find_modules(graph.positive_weights(group))
        rows = [
            {"component": name, "module": own} for name, own in zip(job.chosen_names, modules, strict=True)
        ]
        write_table(folder / self.tables["modules"], rows)
        labels: list[tuple[str, str | None]] = [
            (measure, name) for measure in OF_NODES for name in job.chosen_names
        ]
        labels += [(measure, None) for measure in (*OF_NODES, "modularity")]

        settings, clock = self.options.connectivity, common_clock(job.fitted.study.members)
        shrinkage = common_shrinkage(job, settings, settings.main_kind)
        write_levels(
            folder / "graph",
            job.runs,
            ("measure", "component", "value"),
            labels,
            _GraphMeasures(clock, settings.main_kind, shrinkage, modules),
            cleaners(job, settings),
        )

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if results.has("graph"):
            yield (
                "Strength, clustering, efficiency and the modularity of the group's modules were "
                "measured on the graph of positive correlations (Rubinov and Sporns, 2010), in stretches as "
                "long as the shortest run."
            )


@dataclass(frozen=True)
class _GraphMeasures:
    clock: Clock | None
    kind: str
    shrinkage: float | None
    modules: Array

    def __call__(self, run: FittedRun, clean: Cleaner) -> Array:
        """In stretches: a shorter scan's correlations scatter more, which would raise its positive ones."""
        stretches, frames = stretch_rows(run.member, self.clock), run.member.frames
        if not stretches or run.unseen[run.chosen].any():
            return np.full(len(OF_NODES) * (len(run.chosen) + 1) + 1, np.nan)
        courses = clean(run)
        return np.mean([self._of_stretch(courses[rows], frames[rows]) for rows in stretches], axis=0)

    def _of_stretch(self, courses: Array, frames: Array) -> Array:
        weights = graph.positive_weights(fnc(clean_timecourses(courses, frames), self.kind, self.shrinkage))
        nodes = np.array([weights.sum(axis=1), graph.clustering(weights), graph.efficiency(weights)])
        return np.r_[nodes.ravel(), nodes.mean(axis=1), graph.modularity(weights, self.modules)]
