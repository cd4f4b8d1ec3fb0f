"""Data flows one way: each part of the package imports only the parts that are listed for it."""

import ast
import subprocess
import sys

import pytest

from tests.helpers import ROOT

NUMERICS = {"errors", "linalg", "graphs", "ica", "stages", "analysis"}
BELOW_STEPS = NUMERICS | {"io", "config", "progress", "scheduling"}
ALLOWED = {
    "errors": set(),
    "linalg": set(),
    "graphs": set(),
    "progress": set(),
    "scheduling": {"errors", "graphs", "progress"},
    "ica": {"errors", "linalg"},
    "stages": {"errors", "linalg", "graphs", "ica"},
    "analysis": NUMERICS,
    "io": {"errors", "linalg"},
    "config": NUMERICS | {"io"},
    "simulation": BELOW_STEPS,
    "steps": BELOW_STEPS,
    "results": {"errors", "linalg", "io", "report"},  # the report only inside its plotting methods
    "report": NUMERICS | {"io", "progress", "results"},
    "estimator": BELOW_STEPS | {"steps"},
    "pipeline": BELOW_STEPS | {"steps", "results", "report"},
    "tools": BELOW_STEPS | {"steps", "results", "report", "pipeline"},
}


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_point_one_way(part):
    files = [*ROOT.glob(f"groupica/{part}.py"), *ROOT.glob(f"groupica/{part}/**/*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert files
    assert {name.split(".")[1] for name in modules if name.startswith("groupica.")} <= ALLOWED[part] | {part}
    assert part not in NUMERICS or not modules & {"pathlib", "nibabel"}


def test_every_part_is_listed():
    parts = {
        path.stem for path in (ROOT / "groupica").iterdir() if path.name[0] != "_" and path.suffix != ".typed"
    }
    assert parts == {*ALLOWED, "cli"}


@pytest.mark.parametrize(
    ("module", "absent"),
    [("cli", {"numpy"}), ("pipeline", {"pandas", "nilearn", "matplotlib", "distributed"})],
)
def test_slow_libraries_load_only_when_needed(module, absent):
    code = f"import sys, groupica.{module}; print(*sys.modules)"
    assert not absent & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
