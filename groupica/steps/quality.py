"""Each run's quality measures and volumes, and the group's mean anatomy."""

from typing import Any

import numpy as np

from groupica.io import names
from groupica.io.cache import key_of
from groupica.io.files import fingerprint
from groupica.io.output import Output
from groupica.io.tables import write_matrix
from groupica.progress import log
from groupica.scheduling import each, task
from groupica.stages.fold import batches, tree_reduce
from groupica.stages.quality import misaligned, profile, temporal_snr
from groupica.steps.job import Job
from groupica.steps.reduce import ReducedStudy, Reduction
from groupica.steps.study import Member, nuisance_of

LOW_COVERAGE = 0.9


def volumes_file(member: Member) -> str:
    return names.run_file(member.run.entities, member.name, names.VOLUMES)


def quality_key(reduced: ReducedStudy) -> str:
    members = reduced.study.members
    return key_of(
        reduced.key, [(m.tr, m.start, m.run.confounds and fingerprint(m.run.confounds)) for m in members]
    )


def assess(job: Job, output: Output, reduced: ReducedStudy) -> list[dict[str, Any]]:
    """A record for each run, for runs.tsv."""
    runs, space, key = reduced.runs, reduced.space, quality_key(reduced)
    entry = job.cache.entry("quality", "runs", key)
    if not (entry.exists() and output.is_current("quality", key)):
        with output.writing("quality", key) as path_of:
            output.claim("quality", *(volumes_file(run.member) for run in runs))
            sums = [
                task(lambda batch: sum(profile(run.baseline()) for run in batch), b) for b in batches(runs)
            ]
            anatomy = tree_reduce(np.add, sums).compute()
            anatomy /= np.linalg.norm(anatomy)
            space.write(path_of(names.GROUP_IMAGES["anatomy"] + space.grid.suffix), anatomy / anatomy.mean())
            root, settings = output.root, job.config.preprocess

            def measure(run: Reduction) -> tuple[float, float, float]:
                member, baseline = run.member, run.baseline()
                nuisance = nuisance_of(member.run, member.scan, settings)
                times = member.start + member.frames * (member.tr or np.nan)
                columns = {"volume": nuisance.stored, "time": times, **nuisance.motion}
                write_matrix(
                    root / volumes_file(member), np.column_stack(list(columns.values())), list(columns)
                )
                return baseline.covered.mean(), temporal_snr(baseline) or np.nan, profile(baseline) @ anatomy

            entry.save(measures=np.array(each(measure, runs), float))
    coverage, tsnr, alignment = entry.load()["measures"].T
    flags = misaligned(alignment)
    records = []
    for i, run in enumerate(runs):
        if flags[i]:
            log.warning("%s looks misaligned with the other runs; look at its registration.", run.member.name)
        if coverage[i] < LOW_COVERAGE:
            log.warning("%s has data in only %.0f%% of the mask.", run.member.name, 100 * coverage[i])
        measures = {
            "coverage": coverage[i],
            "tsnr": tsnr[i],
            "alignment": alignment[i],
            "misaligned": flags[i],
        }
        records.append(
            {
                "volumes": len(run.member.frames),
                **run.member.facts,
                **measures,
                "rank": len(run.value("eigenvalues")),
                "n_components": run.size,
            }
        )
    return records
