"""How much of each component a subject's map holds, in source-based morphometry."""

from collections.abc import Iterator
from pathlib import Path

from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Measure
from groupica.workflow.analyses.levels import write_levels


class Loadings(Analysis):
    name = "loadings"
    measures = {"loadings": Measure("loadings", "the loadings")}

    def write(self, job: AnalysisJob, folder: Path) -> None:
        write_levels(
            folder / "loadings",
            job.runs,
            ("component", "loading"),
            [(name,) for name in job.chosen_names],
            lambda run: run.timecourses()[0, run.chosen],
        )

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if results.has("loadings"):
            yield "The loadings were the coefficients of each map's regression on the components."
