"""Long runs, with N = 25, one restart and no report. It needs 20 GB of disk, and as much free memory."""

import shutil

from benchmarks.main import TRIMMED, UNCLEANED
from benchmarks.measure import best, floor, run, simulate, slower

JOBS = {"L = 2N": TRIMMED, "L = 2N, no confounds and no noise weights": UNCLEANED}


def timed(folder, runs, volumes):
    study = simulate(folder / "study", subjects=runs, voxel_size=3, networks=25, volumes=volumes, tr=0.8)
    inflating = best(floor(study) for _ in range(2))
    ours = {
        name: best(run(folder, study, 25, **sections) for _ in range(2)) for name, sections in JOBS.items()
    }
    shutil.rmtree(study)
    return ours, inflating


def rows(folder):
    ours, inflating = timed(folder, 16, 1200)
    for name in JOBS:
        yield slower(f"16 runs of 1,200 volumes, {name}", ours[name], "inflating", inflating, ours[name])
    (short, _), (long, _) = timed(folder, 4, 1200), timed(folder, 4, 4800)
    for name in JOBS:
        yield slower(f"4 runs of 4,800 volumes, {name}", long[name], "1,200 volumes", short[name], long[name])
