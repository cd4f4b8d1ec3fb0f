"""Many runs, and one very large one. It needs about 8 GB of disk at a time."""

import json
import shutil
import subprocess
import sys
from math import ceil

from benchmarks.measure import DEFAULTS, Timing, faster, floor, process, run, simulate, slower

FEW, MANY, PCA_RUNS = 200, 2000, 400
EVERY_ANALYSIS = {
    "dynamics": {},
    "statistics": {
        "formula": "group",
        "features": "fnc, partial_fnc, domains, graph, spectra, amplitude, task, states, state_fnc, maps",
    },
}
PLAN = "import sys, groupica; plan = groupica.check(sys.argv[1]).plan; print(plan.least_memory, plan.disk)"
LOAD = "import sys, groupica; results = groupica.load(sys.argv[1]); "
PIVOT = "results.measure('fnc').pivot(index='sub', columns=['component_a', 'component_b'], values='z')"


def first_subjects(study, count):
    subjects = sorted(path.name.removeprefix("sub-") for path in study.glob("sub-*"))
    return {"bids": str(study), "filter": {"sub": subjects[:count]}}


def within_the_least_budget(folder, study, runs):
    """The time, and notes on how the plan held."""
    sections = DEFAULTS | {"input": first_subjects(study, runs), "analysis": EVERY_ANALYSIS}
    run(folder, study, 25, action="check", **sections)
    least, estimate = map(
        float, subprocess.check_output([sys.executable, "-c", PLAN, folder / "config.yaml"]).split()
    )
    timing = run(folder, study, 25, compute={"memory": ceil(least)}, **sections)
    used = sum(path.stat().st_size for path in (folder / "ours").rglob("*") if path.is_file())
    return (
        timing,
        f"{runs:,} runs: {timing} of {least / 1e6:.0f} MB, and {used / estimate:.0%} of the disk estimate",
    )


def reading_connectivity(folder, study):
    """Whole scripts, with Python's start and the imports."""
    every_volume = {"confounds": [], "fd_threshold": "none"}  # Censoring would leave a rank below N.
    subjects = first_subjects(study, MANY // 2)
    run(folder, study, 100, input=subjects, preprocess=every_volume, analysis={"task": False})
    loop = "[results.connectivity(sub=sub) for sub in results.subjects]"
    at_once, looped, pivoted = (
        process("-c", LOAD + code, folder / "ours") for code in ("results.connectivity_array()", loop, PIVOT)
    )
    case = f"A script that gets the FNC of {MANY // 2:,} subjects, N = 100"
    return faster(
        case, at_once, "pivoting the table", pivoted, f"by a loop over them, {looped.seconds:.2f} s"
    )


def group_pca(folder):
    data = folder / "reduced"
    data.mkdir()
    process("-m", "benchmarks.big_pca", "make", data, PCA_RUNS)
    ours = process("-m", "benchmarks.big_pca", "measure", data, PCA_RUNS)
    process("-m", "benchmarks.big_pca", "compare", data, 80)
    facts, error = (json.loads((data / name).read_text()) for name in ("measured.json", "error.json"))
    shutil.rmtree(data)
    notes = f"{ours}; {len(facts['shares'])} passes; on 80 runs, eigenvalues within {error:.0e} of exact"
    case = f"Group PCA of {PCA_RUNS} runs, L = N = 50, 70,000 voxels"
    return slower(case, ours, "its products", Timing(facts["products"]), notes)


def many_runs(folder):
    study = simulate(folder / "study", "--task", "--states", subjects=MANY, voxel_size=14, volumes=120)
    (few, of_few), (many, of_many) = (within_the_least_budget(folder, study, runs) for runs in (FEW, MANY))
    case = f"{MANY:,} runs at 14 mm, N = 25, every analysis and the report, in the least budget"
    yield slower(case, many, f"{FEW} runs", few, f"{of_many}; {of_few}")
    yield reading_connectivity(folder, study)
    shutil.rmtree(study)
    shutil.rmtree(folder / "ours")


def rows(folder):
    yield from many_runs(folder)
    yield group_pca(folder)
    study = simulate(folder / "study", subjects=1, voxel_size=2, volumes=1200, networks=20)
    process("-m", "benchmarks.hcp_grid", next(study.glob("sub-*/func")))
    ours = run(folder, study, 20, compute={"memory": "1GB"})
    yield slower("One 91x109x91x1200 run, `memory: 1GB`", ours, "decompressing", floor(study), ours)
