"""Each run's quality measures and volumes, and the group's mean anatomy."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from groupica.graphs import batches, each, fold
from groupica.io import names
from groupica.io.cache import key_of
from groupica.io.output import Output
from groupica.io.tsv import write_matrix
from groupica.linalg import Array
from groupica.progress import log
from groupica.stages.quality import LOW_COVERAGE, misaligned, profile, temporal_snr
from groupica.steps.job import Job
from groupica.steps.reduced import ReducedStudy, Reduction
from groupica.steps.study import Member


def volumes_file(member: Member) -> str:
    return names.run_file(member.run.entities, member.name, names.VOLUMES)


def quality_key(reduced: ReducedStudy) -> str:
    return key_of(reduced.key, [(m.tr, m.start, m.nuisance.motion) for m in reduced.study.members])


def assess(job: Job, output: Output, reduced: ReducedStudy) -> list[dict[str, Any]]:
    """A record for each run, for runs.tsv."""
    runs, space, key = reduced.runs, reduced.space, quality_key(reduced)
    entry = job.cache.entry("quality", "runs", key)
    if not (entry.exists() and output.is_current("quality", key)):
        with output.writing("quality", key) as path_of:
            output.claim("quality", *(volumes_file(run.member) for run in runs))
            anatomy = fold(np.add, _sum_profiles, batches(runs))
            anatomy /= np.linalg.norm(anatomy)
            space.write(path_of(names.GROUP_IMAGES["anatomy"] + space.grid.suffix), anatomy / anatomy.mean())
            entry.save(measures=np.concatenate(each(partial(_measure, output.root, anatomy), batches(runs))))
    measures = entry.load()["measures"]
    records = []
    for run, (coverage, tsnr, alignment, rank), flag in zip(
        runs, measures, misaligned(measures[:, 2]), strict=True
    ):
        member = run.member
        if flag:
            log.warning("%s looks misaligned with the other runs; look at its registration.", member.name)
        if coverage < LOW_COVERAGE:
            log.warning("%s has data in only %.0f%% of the mask.", member.name, 100 * coverage)
        found = {"coverage": coverage, "tsnr": tsnr, "alignment": alignment, "misaligned": flag, "rank": rank}
        records.append({"volumes": len(member.frames), **member.facts, **found, "n_components": run.size})
    return records


def _sum_profiles(runs: Sequence[Reduction]) -> Array:
    return sum((profile(run.baseline()) for run in runs), np.zeros(()))


def _measure(root: Path, anatomy: Array, runs: Sequence[Reduction]) -> Array:
    rows = []
    for run in runs:
        member, baseline = run.member, run.baseline()
        times = member.start + member.frames * (member.tr or np.nan)
        columns = {"volume": member.nuisance.stored, "time": times, **member.nuisance.motion}
        write_matrix(root / volumes_file(member), np.column_stack(list(columns.values())), list(columns))
        tsnr, rank = temporal_snr(baseline) or np.nan, len(run.eigenvalues)
        rows.append((baseline.covered.mean(), tsnr, profile(baseline) @ anatomy, rank))
    return np.array(rows)
