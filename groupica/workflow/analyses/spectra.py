"""How each component's power is shared among frequency bands."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from groupica.analysis.spectra import band_shares
from groupica.analysis.stretches import Clock
from groupica.compute.memory import Sizes
from groupica.inputs.study import Study, StudyMember
from groupica.linalg import Array
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Measure
from groupica.workflow.analyses.levels import (
    NAME,
    Labels,
    write_levels,
)
from groupica.workflow.analyses.runs import FittedRun

LEAST_SHARE = 1e-4  # of the power: below this a band holds only leakage
BAND_WIDTH, TOP_BAND = 0.025, 0.25  # Hz


class Spectra(Analysis):
    name = "spectra"
    measures = {"spectra": Measure("spectra", "band power")}
    least_components = 0

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        return {"spectra": Labels(sizes.order * (len(band_edges(study)) - 1), NAME + len("0.025-0.05\t"))}

    def run_memory(self, sizes: Sizes) -> float:
        return multitaper_memory(sizes)

    def write(self, job: AnalysisJob, folder: Path) -> None:
        study, edges = job.fitted.study, band_edges(job.fitted.study)
        bands = [f"{low:g}-{low + BAND_WIDTH:g}" for low in edges[:-1]]
        write_levels(
            folder / "spectra",
            job.runs,
            ("component", "band", "log_power"),
            product(job.fitted.components, bands),
            partial(_band_power, common_clock(study.members), edges),
        )

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        tested = [results.model(name) for name in results.models if results.has("spectra", name)]
        if any("contrasts" in model for model in tested):
            yield (
                f"Band power was the log share of a multitaper spectrum in each {BAND_WIDTH} Hz, "
                "averaged over "
                "stretches as long as the shortest run and sampled as at the longest TR."
            )


def multitaper_memory(sizes: Sizes) -> float:
    """The tapers' transforms are padded to between two and four times the run's length."""
    return 400.0 * sizes.volumes * sizes.order


def band_edges(study: Study) -> Array:
    count = max(1, int(min(study.nyquist, TOP_BAND) / BAND_WIDTH + 1e-6))
    return np.arange(count + 1) * BAND_WIDTH


def _band_power(clock: Clock | None, edges: Array, run: FittedRun) -> Array:
    return np.log10(np.maximum(run_shares(run, clock, edges), LEAST_SHARE)).mean(axis=0).T.ravel()


def common_clock(members: list[StudyMember]) -> Clock | None:
    timed = [(member.tr, member.frames[-1] - member.frames[0] + 1) for member in members if member.tr]
    return Clock.of([tr * volumes for tr, volumes in timed], [tr for tr, _ in timed]) if timed else None


def stretch_rows(member: StudyMember, clock: Clock | None) -> list[Array]:
    """The time courses' rows in each stretch. A run with no TR is one stretch; a very short run has none."""
    if clock and member.tr:
        return clock.rows(member.frames, member.tr)
    return [np.arange(len(member.frames))]


def run_shares(run: FittedRun, clock: Clock | None, edges: Array) -> Array:
    """(stretches, bands, N), or a stretch of NaN for a run with no TR or far shorter than the rest."""
    member, shares = run.member, np.empty(0)
    if clock and member.tr:
        shares = band_shares(run.timecourses(), member.tr, member.frames, clock, edges)
    if not len(shares):
        return np.full((1, len(edges) - 1, len(run.unseen)), np.nan)
    return np.where(run.unseen, np.nan, shares)
