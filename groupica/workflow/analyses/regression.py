"""Each run's dual regression in the data's own units, for the analyses in which amplitude matters."""

import csv
from functools import partial
from pathlib import Path

import numpy as np

from groupica.analysis.amplitude import amplitude_maps, amplitudes
from groupica.analysis.gain import Scale, common_scale, noise_level
from groupica.analysis.stretches import Clock
from groupica.compute.graphs import each
from groupica.images.space import Space
from groupica.linalg import Array
from groupica.stages.screening.mask import has_baseline
from groupica.store.cache import Entry
from groupica.workflow.analyses.analysis import AnalysisJob
from groupica.workflow.analyses.levels import (
    each_run,
)
from groupica.workflow.analyses.runs import FittedRun
from groupica.workflow.analyses.spectra import common_clock, stretch_rows
from groupica.workflow.back_reconstruct import FittedStudy, unshrunk_maps
from groupica.workflow.loading.load import Loader
from groupica.workflow.records import Decomposition, ReducedRun

SCALE_TABLE = "amplitude/scale.tsv"


def intensity_factors(job: AnalysisJob) -> Array:
    """What brings each run to the study's common scale, as `Amplitude` recorded it."""
    if not job.fitted.study.has_scans:  # another tool's maps need not share their time courses' units
        return np.ones(len(job.runs))
    with (job.done["scale"].folder / SCALE_TABLE).open(encoding="utf-8") as table:
        return np.array([row["factor"] for row in csv.DictReader(table, delimiter="\t")], float)


def study_scale(job: AnalysisJob) -> Scale:
    """A scanner's gain is arbitrary."""
    means, noise = np.transpose(each_run(_levels, job.fitted.reduced.runs))
    strengths = np.full((len(job.runs), len(job.components)), np.nan)
    if np.isnan(means).any():
        strengths[:] = each_run(partial(_strengths, common_clock(job.fitted.study.members)), job.runs)
    return common_scale(means, noise, strengths)


def run_amplitudes(run: FittedRun, stretches: list[Array]) -> Array:
    """(N,) in the run's own units."""
    if not stretches:
        return np.full(len(run.unseen), np.nan)
    member = run.member
    found = amplitudes(run.regression_timecourses(), member.frames, stretches, member.n_regressors)
    return np.where(run.unseen, np.nan, found)


def regression_maps(fitted: FittedStudy, runs: list[ReducedRun]) -> list[Entry]:
    """Entries with each run's (N, V) `maps`. Only the first model to ask for them reads the scans."""
    job, decomposition = fitted.job, fitted.decomposition
    clock = common_clock(fitted.study.members)
    inputs = decomposition.identity, clock and (float(clock.duration), float(clock.interval))
    entries = [job.cache.entry("regression", run.run.name, run.key, *inputs) for run in runs]
    if not fitted.study.has_scans:  # the imported maps are then what there is to test
        files = [fitted.files(run.member) for run in runs]
        each(partial(_copy, fitted.folder, fitted.space), zip(files, entries, strict=True))
        return entries
    group = Decomposition(decomposition.entry, decomposition.identity)  # without what grows with the study
    each(partial(_regress, Loader.of(job, fitted.space), group, clock), zip(runs, entries, strict=True))
    return entries


def _strengths(clock: Clock | None, run: FittedRun) -> Array:
    return run_amplitudes(run, stretch_rows(run.member, clock) or stretch_rows(run.member, None))


def _levels(run: ReducedRun) -> tuple[float, float]:
    """The run's mean intensity, or NaN if that was removed, and its noise level."""
    baseline = run.baseline()
    noise = noise_level(baseline.sd[baseline.covered])
    if not has_baseline(baseline.mean, baseline.sd):
        return np.nan, noise
    return float(np.median(baseline.mean[baseline.covered])), noise


def _copy(folder: Path, space: Space, item: tuple[dict[str, str], Entry]) -> None:
    files, entry = item
    entry.ensure(lambda entry: entry.save({"maps": unshrunk_maps(folder, files, space)}))


def _regress(
    loader: Loader, decomposition: Decomposition, clock: Clock | None, item: tuple[ReducedRun, Entry]
) -> None:
    run, entry = item
    if not entry.is_whole():
        with loader.series(run.member) as (series, _):
            maps = amplitude_maps(series, decomposition.group().filters, stretch_rows(run.member, clock))
            entry.save({"maps": maps})
