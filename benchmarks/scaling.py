"""Many runs, and one very large one. It needs about 20 GB of disk at a time."""

import json
import shutil

from benchmarks.measure import Timing, floor, process, run, simulate, slower

BUDGET = {"compute": {"memory": "1GB"}}


def group_pca(folder):
    (data := folder / "reduced").mkdir()
    process("-m", "benchmarks.big_pca", "make", data, 1000)
    ours = process("-m", "benchmarks.big_pca", "measure", data, 1000)
    process("-m", "benchmarks.big_pca", "compare", data, 80)
    facts, error = (json.loads((data / name).read_text()) for name in ("measured.json", "error.json"))
    shutil.rmtree(data)
    notes = (
        f"{ours}; {len(facts['shares'])} passes at {', '.join(f'{share:.0%}' for share in facts['shares'])} "
        "of the "
        f"float32 rate; on 80 runs, eigenvalues within {error:.0e} of exact"
    )
    return slower(
        "Group PCA of 1,000 runs, L = N = 50, 70,000 voxels",
        ours,
        "its products",
        Timing(facts["products"]),
        notes,
    )


def rows(folder):
    yield group_pca(folder)
    for runs, size in ((400, 4), (1000, 6)):
        study = simulate(folder / "study", subjects=runs, voxel_size=size, volumes=100, networks=20)
        tenth = {
            "bids": str(study),
            "filter": {"sub": [f"{i + 1:0{len(str(runs))}}" for i in range(runs // 10)]},
        }
        few, many = run(folder, study, 20, input=tenth, **BUDGET), run(folder, study, 20, **BUDGET)
        yield slower(
            f"{runs:,} runs at {size} mm, `memory: 1GB`", many, f"{runs // 10} runs", few, f"{many} and {few}"
        )
        if runs == 1000:
            yield slower("`check` on those", run(folder, study, 20, action="check"), "the run", many)
        shutil.rmtree(study)
    study = simulate(folder / "study", subjects=1, voxel_size=2, volumes=1200, networks=20)
    process("-m", "benchmarks.hcp_grid", next(study.glob("sub-*/func")))
    ours = run(folder, study, 20, **BUDGET)
    yield slower("One 91x109x91x1200 run, `memory: 1GB`", ours, "inflating", floor(study), ours)
