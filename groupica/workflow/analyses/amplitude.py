"""How strongly each component fluctuates, and how much of that is slow."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from groupica.analysis.stretches import Clock
from groupica.compute.memory import Sizes
from groupica.files.table_writer import write_table
from groupica.inputs.study import Study
from groupica.linalg import Array
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Measure, Part
from groupica.workflow.analyses.levels import (
    NAME,
    Labels,
    write_levels,
)
from groupica.workflow.analyses.regression import SCALE_TABLE, intensity_factors, run_amplitudes, study_scale
from groupica.workflow.analyses.runs import FittedRun
from groupica.workflow.analyses.spectra import common_clock, multitaper_memory, run_shares, stretch_rows
from groupica.workflow.analyses.statistics.settings import models_of

SLOW = (0.01, 0.08)  # Hz
NARROW = 0.005  # Hz: the bands whose amplitudes are added up
SCALES = {
    "mean": "brought to a common mean intensity",
    "networks": "scaled, for want of a mean image, to a common amplitude of the networks as a whole",
    "noise": "scaled, for want of a mean image, to a common noise level",
    "none": "left unscaled, having no mean image and no sign of unequal gains",
}


class Amplitude(Analysis):
    name = "amplitude"
    section = bool, False
    measures = {"amplitude": Measure("amplitude", "amplitude and fALFF")}
    tables = {"scale": SCALE_TABLE}
    on_request = True

    @property
    def is_on(self) -> bool:
        """It also records the runs' scale, on which task betas and tests of maps rest."""
        return super().is_on or self._tests_maps or bool(self.options.task)

    @property
    def _tests_maps(self) -> bool:
        return any("maps" in model.features for model in models_of(self.options.statistics))

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        if not super().is_on:
            return {}
        return {"amplitude": Labels(2 * sizes.order, NAME + len("amplitude\tfalff\t") / 2)}

    def run_memory(self, sizes: Sizes) -> float:
        return multitaper_memory(sizes) + 10 * sizes.row

    def parts(self, job: AnalysisJob) -> Iterator[Part]:
        study = job.fitted.study
        has_task = self.options.task and any(member.run.events for member in study.members)
        if study.has_scans and (super().is_on or self._tests_maps or has_task):
            yield Part("scale", None, partial(self._write_scale, job), self.tables)
        if super().is_on:
            yield Part(self.name, self.settings, partial(self.write, job), {})

    def _write_scale(self, job: AnalysisJob, folder: Path) -> None:
        scale = study_scale(job)
        rows = [
            {"name": member.name, "sub": member.run.subject, "factor": factor, "basis": basis}
            for member, factor, basis in zip(
                job.fitted.study.members, scale.factors, scale.bases, strict=True
            )
        ]
        write_table(folder / self.tables["scale"], rows)

    def write(self, job: AnalysisJob, folder: Path) -> None:
        study = job.fitted.study
        edges = np.arange(max(int(study.nyquist / NARROW + 1e-6), 1) + 1) * NARROW
        write_levels(
            folder / "amplitude",
            job.runs,
            ("component", "measure", "value"),
            product(job.chosen_names, ("amplitude", "falff")),
            partial(_amplitude_and_falff, common_clock(study.members), edges),
            intensity_factors(job),
        )

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if results.has("scale"):
            counts = results.table("scale")["basis"].value_counts()
            for basis, count in counts.items():
                runs = (
                    "the runs were"
                    if len(counts) == 1
                    else f"{count} of the runs {'was' if count == 1 else 'were'}"
                )
                yield f"For measures in the data's units, {runs} {SCALES[str(basis)]}."
        if results.has("amplitude"):
            yield (
                "Amplitude was the standard deviation of each run's regression on the group's maps, and "
                f"fALFF the share of its spectral amplitude between {SLOW[0]} and {SLOW[1]} Hz, both "
                "averaged over stretches as long as the shortest run."
            )


def _amplitude_and_falff(clock: Clock | None, edges: Array, run: FittedRun, factor: float) -> Array:
    amplitude = factor * run_amplitudes(run, stretch_rows(run.member, clock))
    slow = (edges[:-1] > SLOW[0] - 1e-9) & (edges[1:] < SLOW[1] + 1e-9)
    amplitudes = np.sqrt(np.maximum(run_shares(run, clock, edges), 0))
    falff = (amplitudes[:, slow].sum(axis=1) / amplitudes.sum(axis=1)).mean(axis=0)
    return np.where(run.unseen, np.nan, [amplitude, falff]).T[run.chosen].ravel()
