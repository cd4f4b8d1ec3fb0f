import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner

import groupica
from groupica.cli import main
from tests.helpers import command


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_simulate_init_check_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert invoke("simulate", "my study", "--subjects", 3, "--voxel-size", 12, "--sessions", 2).exit_code == 0
    assert "not empty" in invoke("simulate", "my study").stderr
    (tmp_path / "c.yaml").write_text(
        invoke("init", "my study").stdout + "report: false\nica: {restarts: 1}\n"
    )
    checked = invoke("check", "c.yaml").stdout
    assert all(
        text in checked for text in ("sub-03_ses-2_task-rest", "6 runs of 3 subjects", "Memory:", "Disk:")
    )
    assert not (tmp_path / "results").exists()
    log = invoke("run", "c.yaml").stderr
    assert "Group PCA:" in log
    assert "\x1b" not in log
    assert groupica.load("results").maps.shape[3] == 20


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({"input": {"bids": "nowhere"}}, "nowhere"),
        ({"sede": 1}, "sede"),
        ({"group_pca": {"n_components": 80}}, "rank 59"),
    ],
)
def test_a_mistake_gives_a_short_message(toy, sections, named):
    done = command("run", toy.yaml(**sections))
    assert done.returncode == 1
    assert named in done.stderr
    assert "Traceback" not in done.stderr
    assert not (toy.root.parent / "out").exists()


def test_check_reports_every_problem_at_once(toy):
    toy.file("02").write_bytes(b"")
    toy.file("03", "bold.json").write_text("{")
    done = invoke(
        "check",
        toy.yaml(
            analysis={"labels": "atlas.nii", "statistics": {"formula": "age"}}, compute={"memory": "9MB"}
        ),
    )
    assert done.exit_code == 1
    assert all(text in done.stderr for text in ("sub-02", "sub-03", "atlas.nii", "'age'", "compute.memory"))


def test_a_terminal_gets_progress_bars(toy):
    reader, terminal = pty.openpty()
    arguments, shown = [sys.executable, "-m", "groupica", "run", toy.yaml()], b""
    process = subprocess.Popen(
        arguments, stderr=terminal, env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    )
    os.close(terminal)
    with os.fdopen(reader, "rb", buffering=0) as stream, pytest.raises(OSError):
        while True:
            shown += stream.read(4096)
    assert process.wait() == 0
    assert "━" in shown.decode()
