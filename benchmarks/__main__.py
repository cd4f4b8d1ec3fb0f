"""python -m benchmarks [suite ...]. Run it with nothing else running. Set TMPDIR to place the data."""

import sys
from compileall import compile_dir
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

SUITES = ("main", "solvers", "analyses", "wide", "scaling")

if __name__ == "__main__":
    chosen = SUITES if sys.argv[1:] == ["all"] else sys.argv[1:] or ["main"]
    if not set(chosen) <= set(SUITES):
        sys.exit(f"The suites are {', '.join(SUITES)}, or all.")
    # An installed package has its bytecode; a checkout may not.
    compile_dir(Path(__file__).parents[1] / "groupica", quiet=1)
    print(
        "| Suite | Case | groupica, s | Beside | Its time, s | Ratio | Notes |\n|---|---|---|---|---|---|---|"
    )
    for suite in chosen:
        with TemporaryDirectory(prefix="groupica-bench-") as folder:
            for row in import_module(f"benchmarks.{suite}").rows(Path(folder)):
                print(f"| {suite} | {row} |", flush=True)
