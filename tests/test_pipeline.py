"""Resuming, caching and the safety of the output folder."""

import errno
import gc
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import groupica
from groupica import GroupICAError, pipeline
from groupica.cli import main
from groupica.files.disk_matrix import Scratch
from groupica.images import scans
from groupica.images.scans import Scan
from groupica.method.copies import Cleaned, round_run
from groupica.method.load import CleanedRun
from groupica.method.models.concatenated import SpatialICA
from groupica.store.output import locked
from groupica.store.steps import Workspace
from groupica.tools.orders import compare_orders
from tests.helpers import command, confounds_frame, make_run, rows, save, write_tsv


@pytest.fixture
def reads(monkeypatch):
    """The subjects whose images are read."""
    seen, original = [], Scan.read

    def read(self, *arguments):
        if self.name.endswith("bold.nii.gz") and len(arguments[0]) > 4:  # more than a glance
            seen.append(Path(self.name).name[4:6])
        original(self, *arguments)

    monkeypatch.setattr(Scan, "read", read)
    return seen


def contents(root):
    files = {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}
    varying = ("cache", ".groupica", "groupica.log", "config.yaml")
    stored = {name: path.read_bytes() for name, path in files.items() if not name.startswith(varying)}
    # isal does not always pack the same content into the same bytes.
    return {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in stored.items()}


def test_only_what_a_change_affects_is_done_again(toy, reads):
    first = toy.run()
    stamps = {path: path.stat().st_mtime_ns for path in first.path.rglob("*.tsv")}
    reads.clear()
    toy.run()
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    toy.run(ica={"algorithm": "fastica"}, seed=3, back_reconstruction={"scaling": "none"})
    assert reads == []
    toy.add("sub-05_task-rest", 5)
    toy.run()
    assert reads == ["05"]
    assert len(list((first.path / "cache/group_pca").glob("*.white.f32"))) == 1


def test_a_template_is_fitted_in_one_read_of_each_run(toy, clean, reads):
    settings = {"ica": {"template": clean.maps.get_filename()}}
    first = rows(toy.run(**settings).subject_maps(sub="02"))
    assert sorted(reads) == ["01", "02", "03", "04"]
    shutil.rmtree(toy.root.parent / "out/cache/estimates")
    next((toy.root.parent / "out/sub-02").rglob("*_components.nii.gz")).unlink()
    np.testing.assert_allclose(rows(toy.run(**settings).subject_maps(sub="02")), first, atol=1e-5)
    assert reads[4:] == ["02"]


@pytest.mark.parametrize("method", ["dual_regression", "gig_ica", "bayes"])
def test_no_image_is_read_twice_and_the_copies_change_no_result(toy, reads, method):
    settings = {"back_reconstruction": {"method": method}, "group_pca": {"n_components": 3}}
    toy.run(preprocess={"normalize": "intensity"}, **settings)
    from_copies = toy.run(**settings)
    assert sorted(reads) == ["01", "02", "03", "04"]
    without = toy.run("without", compute={"copies": "none"}, **settings)
    assert not (without.path / "cache/cleaned").exists()
    np.testing.assert_array_equal(
        rows(from_copies.subject_maps(sub="02")), rows(without.subject_maps(sub="02"))
    )


def test_only_a_job_that_loads_the_runs_again_begins_copies(toy, reads):
    assert not (toy.run().path / "cache/cleaned").exists()
    reads.clear()
    (toy.root / "participants.tsv").write_text("sub\tage\n01\t20\n02\t35\n03\t41\n04\t58\n")
    tests = {"formula": "age", "features": ["maps"], "adjust": []}
    results = toy.run("tested", analysis={"statistics": tests})
    assert sorted(reads) == ["01", "02", "03", "04"]
    assert len(list(results.path.glob("cache/cleaned/*.i16"))) == 4
    reads.clear()
    compare_orders(toy.config("compared"), [2, 3], quiet=True)
    assert sorted(reads) == ["01", "02", "03", "04"]


def test_a_copy_follows_the_cleaning_and_a_damaged_one_is_made_again(toy, reads):
    toy.run(compute={"copies": "1GB"})
    results = toy.run(preprocess={"detrend": True})
    assert len(reads) == 8
    (copy,) = results.path.glob("cache/cleaned/sub-02*.i16")
    copy.write_bytes(copy.read_bytes()[::-1])
    toy.run(preprocess={"detrend": True}, group_pca={"n_components": 5})
    assert reads[8:] == ["02"]
    toy.run(preprocess={"detrend": True}, compute={"copies": "none"})
    assert not (results.path / "cache/cleaned").exists()


def test_a_voxel_too_faint_to_round_becomes_zero():
    data = np.random.default_rng(0).standard_normal((30, 2), np.float32) * np.float32([1e-36, 1])
    expected = data * [0, 1]
    round_run(data, Cleaned(data[0], data[0], None), None)
    np.testing.assert_allclose(data, expected, atol=1e-4)


def test_a_study_does_without_copies_where_the_disk_is_short(toy, monkeypatch):
    config = {
        "input": {"bids": toy.root},
        "output": toy.root.parent / "out",
        "group_pca": {"n_components": 4},
        "back_reconstruction": {"method": "dual_regression"},
        "report": False,
    }
    plan = groupica.check(config).plan
    free = plan.disk + plan.copies / 2
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert groupica.check(config).plan.disk == pytest.approx(plan.disk - plan.copies)
    assert not (groupica.run(config).path / "cache/cleaned").exists()
    results = groupica.run(config | {"compute": {"copies": "1GB"}, "output": toy.root.parent / "o"})
    used = sum(path.stat().st_size for path in results.path.glob("cache/cleaned/*"))
    assert used == pytest.approx(plan.copies, rel=0.1)


def test_copies_count_as_room_for_themselves_and_give_way_before_the_work(toy, monkeypatch, reads):
    copies = toy.run(compute={"copies": "1GB"}).path / "cache/cleaned"
    plan = groupica.check(toy.config()).plan
    free = plan.disk + plan.copies / 2
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert groupica.check(toy.config()).plan.copies == plan.copies
    toy.run(subject_pca={"n_components": 20})
    assert len(reads) == 4

    held, read_image = [], CleanedRun._read_image

    def read_and_look(*arguments):
        held.extend(copies.glob("*"))
        return read_image(*arguments)

    monkeypatch.setattr(CleanedRun, "_read_image", read_and_look)
    toy.run(compute={"copies": "none"}, subject_pca={"n_components": 24})
    assert len(reads) == 8 and not held


def test_a_rerun_does_not_read_uncompressed_images_for_their_checksums(toy, monkeypatch):
    for path in toy.root.glob("sub-*/func/*_bold.nii.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    first = list(toy.run().runs["checksum"])
    monkeypatch.delattr(scans, "file_checksum")
    assert list(toy.run(subject_pca={"n_components": 7}).runs["checksum"]) == first


@pytest.mark.parametrize("method", ["gica", "dual_regression", "bayes"])
def test_the_estimator_reads_its_images_once_and_clears_up(toy, tmp_path, reads, method):
    images = [toy.file(f"0{i}") for i in range(1, 5)]
    mask = toy.file("01", "mask.nii.gz")
    ica = groupica.GroupICA(4, mask=mask, n_init=1, back_reconstruction=method, memory=tmp_path / "kept")
    ica.fit(images)
    courses, _ = ica.transform(images), ica.subject_maps(images)
    assert len(reads) == 4
    np.testing.assert_allclose(ica.transform(images[::-1])[::-1], courses, atol=1e-5)
    del ica
    assert not any((tmp_path / "kept").iterdir())


def test_results_from_before_a_rerun_refuse_to_show_its_maps(toy):
    before = toy.run()
    toy.run(analysis={"connectivity": False})
    assert before.maps.shape[-1] == 4
    toy.run(group_pca={"n_components": 3})
    with pytest.raises(GroupICAError, match="rerun has replaced"):
        before.subject_maps(sub="01")


def test_an_upgrade_keeps_the_users_labels(toy, monkeypatch):
    (toy.run().path / "labels.tsv").write_text("component\tlabel\nic002\tmine\n")
    toy.run()
    monkeypatch.setattr("groupica.store.cache.__version__", "99")
    assert toy.run().components["label"][1] == "mine"


def test_a_changed_input_is_never_served_from_the_cache(toy, reads):
    toy.file("02").unlink()
    path = save(toy.root / "sub-02/func/sub-02_task-rest_space-Toy_desc-preproc_bold.nii", make_run(1)[0])
    settings = {"preprocess": {"confounds": "motion6"}}
    toy.run(**settings)
    before = path.stat()
    save(path, make_run(77)[0])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    write_tsv(toy.file("03", "timeseries.tsv"), confounds_frame(78, 60))
    toy.file("04", "bold.json").write_text('{"RepetitionTime": 1}')
    assert contents(toy.run(**settings).path) == contents(toy.run("fresh", **settings).path)


def test_files_of_an_earlier_configuration_are_gone(toy):
    earlier = toy.run(back_reconstruction={"method": "bayes"}, analysis={"statistics": {"formula": "1"}})
    (earlier.path / "sub-04/func/notes.txt").write_text("mine")
    now = {
        "input": {"filter": {"sub": ["01", "02", "03"]}},
        "group_pca": {"n_components": 3},
        "analysis": {"connectivity": False},
    }
    found, expected = contents(toy.run(**now).path), contents(toy.run("fresh", **now).path)
    assert found.pop("sub-04/func/notes.txt") == b"mine"
    assert found == expected


KILLER = """
import os, pathlib, sys
from groupica.cli import main
pattern, number, replace = sys.argv[1], int(sys.argv[2]), pathlib.Path.replace
def replace_or_die(self, target):
    if target.match(pattern):
        pathlib.Path.replace = replace
        os.kill(os.getpid(), number)
    return replace(self, target)
pathlib.Path.replace = replace_or_die
main(sys.argv[3:])
"""


def test_a_killed_run_carries_on_to_the_same_result(toy):
    expected, config = contents(toy.run("whole").path), toy.yaml(compute={"workers": 1})
    points = [
        "reduced/*.msgpack",
        "group_pca/*.msgpack",
        "sub-03*_mixing.tsv",
        "desc-t_*",
        "connectivity/runs.tsv",
        "out/runs.tsv",
    ]
    for point, number in [
        ("mask/*.msgpack", signal.SIGINT),
        ("reduced/*.baseline.f32", signal.SIGINT),
        *((point, signal.SIGKILL) for point in points),
    ]:
        arguments = [sys.executable, "-c", KILLER, point, str(int(number)), "run", config]
        process = subprocess.run(arguments, capture_output=True, text=True)
        assert process.returncode == (130 if number == signal.SIGINT else -number), process.stderr
        assert "Traceback" not in process.stderr
        with pytest.raises(GroupICAError, match="unfinished"):
            groupica.load(config.parent / "out")
    assert contents(toy.run().path) == expected
    assert not list((config.parent / "out").rglob("*.partial"))


def test_a_full_disk_is_named_and_loses_nothing(toy, monkeypatch, reads):
    expected, replace = contents(toy.run("whole").path), Path.replace

    def full(self, target):
        if target.match("sub-03*components.nii.gz"):
            raise OSError(errno.ENOSPC, "No space left on device", str(target))
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        assert "No space left" in CliRunner().invoke(main, ["run", str(toy.yaml())]).stderr
    reads.clear()
    assert contents(toy.run().path) == expected
    assert reads == []


def test_a_failed_rerun_leaves_the_earlier_results_whole(toy):
    before = contents(toy.run().path)
    save(toy.file("02"), make_run(0)[0] * 0)
    with pytest.raises(GroupICAError, match="sub-02"):
        toy.run()
    assert contents(groupica.load(toy.root.parent / "out").path) == before


def test_results_outlive_their_cache_inputs_and_place(toy, tmp_path, reads):
    results = toy.run()
    before = contents(results.path)
    (results.path / "cache/reduced/mine.txt").write_text("mine")
    next(results.path.glob("cache/reduced/sub-02*data.f32")).write_bytes(b"cut")
    reads.clear()
    assert contents(toy.run().path) == before
    assert reads == ["02"]
    assert CliRunner().invoke(main, ["clean", str(results.path)]).exit_code == 0
    assert [path.name for path in (results.path / "cache").rglob("*.*")] == ["mine.txt"]
    assert contents(toy.run().path) == before

    shutil.rmtree(toy.root)
    for folder in ("cache", ".groupica"):
        shutil.rmtree(results.path / folder)
    moved = groupica.load(results.path.rename(tmp_path / "moved"))
    assert rows(moved.subject_maps(sub="sub-02")).shape[0] == moved.timecourses(sub="02").shape[1] == 4
    assert moved.connectivity(sub="01").shape == (4, 4)


def test_a_newer_format_is_refused(toy):
    path = toy.run().path / "dataset_description.json"
    assert json.loads(path.read_text())["FormatVersion"] == 3
    path.write_text('{"FormatVersion": 4}')
    with pytest.raises(GroupICAError, match="format 4"):
        groupica.load(path.parent)


def test_a_second_run_on_one_folder_is_turned_away(toy):
    with locked(toy.run().path):
        second = command("run", toy.yaml(seed=5))
    assert second.returncode == 1
    assert "Another groupica" in second.stderr
    assert groupica.load(toy.root.parent / "out").config["seed"] == 0


@pytest.mark.parametrize("name", ["runs.tsv", "config.yaml", "group/mask.nii.gz", "connectivity/group.tsv"])
def test_someone_elses_file_is_never_overwritten(toy, name):
    (path := toy.root.parent / "out" / name).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(GroupICAError, match=name):
        toy.run()
    assert path.read_text() == "mine"


def test_an_edited_result_is_set_aside_and_made_again(toy):
    path = toy.run().path / "components.tsv"
    original = path.read_text()
    path.write_text("my edits")
    toy.run()
    assert path.read_text() == original
    assert (path.parent / "edited/1/components.tsv").read_text() == "my edits"


@pytest.mark.parametrize("output", ["data", "data/sub-01", "data/results", "."])
def test_nothing_is_written_into_the_input(toy, output):
    before = sorted(toy.root.parent.rglob("*"))
    with pytest.raises(GroupICAError, match="`output`"):
        toy.run(output)
    assert sorted(toy.root.parent.rglob("*")) == before


def test_the_resolved_config_runs_again(toy):
    first = toy.run(analysis={"dynamics": {"states": 2, "window": 20}}, compute={"memory": "1GB"})
    before = contents(first.path)
    assert contents(groupica.run(first.path / "config.yaml", quiet=True).path) == before


def test_the_users_choices_are_followed_and_never_overwritten(toy):
    table = toy.run().path / "labels.tsv"
    mine = "Component;Label;Domain;Network\n1;=A;x;\nIC2;;;No\nic004;;x;yes\n"
    table.write_text(mine)
    results = toy.run()
    assert results.components["label"][0] == "=A"
    assert list(results.connectivity().index) == ["ic001", "ic004", "ic003"]
    assert table.read_text() == mine


def test_a_runs_memory_goes_to_the_next_and_is_freed_with_its_stage(toy, monkeypatch):
    rooms, held, matrix = [], {}, Scratch.matrix

    @contextmanager
    def watched(scratch, shape):
        with matrix(scratch, shape) as data:
            if not any(room() is data.base for room in rooms):
                rooms.append(weakref.ref(data.base))
            yield data

    def count_before(owner, name):
        stage = getattr(owner, name)

        def counting(*arguments):
            held[name] = sum(room() is not None for room in rooms)
            return stage(*arguments)

        monkeypatch.setattr(owner, name, counting)

    monkeypatch.setattr(Scratch, "matrix", watched)
    count_before(SpatialICA, "principal_maps")
    count_before(pipeline, "describe_components")
    gc.disable()  # The memory must be freed without the collector's help.
    try:
        toy.run(back_reconstruction={"method": "bayes"}, compute={"workers": 1})
    finally:
        gc.enable()
    assert len(rooms) == 2
    assert held == {"principal_maps": 0, "describe_components": 0}


def test_runs_too_large_for_memory_go_through_disk(toy, monkeypatch):

    settings = {
        "back_reconstruction": {"method": "gig_ica"},
        "preprocess": {"smoothing_fwhm": 4, "detrend": True},
    }
    expected = toy.run("whole", **settings)
    monkeypatch.setattr(Workspace, "planned", lambda cache, plan: Workspace.with_memory(cache, 0))
    found = toy.run(**settings)
    np.testing.assert_allclose(
        rows(found.subject_maps(sub="01")), rows(expected.subject_maps(sub="01")), atol=1e-4
    )
    assert not list(found.path.glob("cache/scratch/*"))


@pytest.mark.parametrize(
    "change", [lambda rows: [rows[0], *rows[:0:-1]], lambda rows: [r.replace("\t", ";") for r in rows]]
)
def test_a_components_table_that_was_saved_again_is_not_misread(toy, change):
    path = toy.run().path / "components.tsv"
    path.write_text("".join(change(path.read_text().splitlines(True))))
    with pytest.raises(GroupICAError, match="not as groupica wrote it"):
        groupica.load(path.parent).plot_component("ic001")
    assert toy.run().components["component"][0] == "ic001"
