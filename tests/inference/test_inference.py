"""What is tested, under which models, and what is said of it."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import compute_regressor
from scipy import stats

import groupica
from groupica import GroupICAError
from groupica.images.scans import Scan
from groupica.report.methods import methods
from tests.helpers import (
    CENTRES,
    MASK,
    POINTS,
    Toy,
    blobs,
    make_run,
    match,
    needs_shared,
    rows,
    save,
    write_tsv,
)

UPPER = POINTS[MASK][:, 2] > CENTRES[0, 2]
GROUPS = ["a"] * 8 + ["b"] * 8


def write_people(toy, **columns):
    write_tsv(
        toy.root / "participants.tsv",
        pd.DataFrame(columns).rename("sub-{:02}".format).reset_index(names="participant_id"),
    )


@pytest.fixture(scope="module")
def doubled(tmp_path_factory):
    """In group b, the upper half of the first network is doubled, and the scanner's gain is higher."""
    toy = Toy(tmp_path_factory.mktemp("doubled") / "data")
    for i, group in enumerate(GROUPS):
        rng, maps = np.random.default_rng(i), blobs()
        maps[0, UPPER] *= 2 if group == "b" else 1
        courses = stats.zscore(rng.standard_normal((60, 4))) * rng.uniform(0.9, 1.1, 4)
        toy.add(f"sub-{i:02}_task-rest", i, maps=maps, courses=courses)
        save(toy.file(f"{i:02}"), make_run(i, maps=maps, courses=courses)[0] * (1.5 if group == "b" else 1))
    write_people(
        toy,
        group=GROUPS,
        site=list("xy") * 8,
        arm=list("pqrs") * 4,
        family=np.arange(16) // 2,
        age=np.arange(16) * 7 % 11,
    )
    return toy


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {
            "preprocess": {"normalize": "variance"},
            "back_reconstruction": {"method": "gig_ica", "scaling": "none"},
        },
    ],
    ids=["defaults", "variance and gig_ica"],
)
def test_a_stronger_half_of_a_network_is_found_and_the_rest_is_untouched(doubled, sections):
    atlas = save(doubled.root.parent / "halves.nii.gz", (1 + (POINTS[..., 2] > CENTRES[0, 2])).astype("i2"))
    (doubled.root.parent / "halves.tsv").write_text("index\tname\n1\tlower\n2\tupper\n")
    model = {"formula": "group", "features": "maps, amplitude", "permutations": 250, "atlas": atlas}
    results = doubled.run("halves", analysis={"statistics": model}, **sections)
    k = match(blobs(), rows(results.maps))[0][0]
    (cluster,) = results.table("clusters").itertuples()
    assert (cluster.component, cluster.region, cluster.n) == (f"ic00{k + 1}", "upper", 16)
    inside = rows(nib.load(results.path / cluster.cluster_image))[k] == 1
    assert (inside.sum(), 64 * inside.sum()) == (cluster.voxels, cluster.volume_mm3)
    assert UPPER[inside].mean() > 0.95
    assert inside[UPPER & (blobs()[0] > 0.3)].all()
    effect = rows(nib.load(results.path / cluster.image.replace("stat-t", "stat-effect")))[k]
    assert np.abs(effect[~UPPER & (blobs()[0] > 0.3)].mean()) < 0.06 * effect.max()
    means = results.table("cluster_means").merge(results.covariates).groupby("group")["value"].mean()
    assert means["b"] - means["a"] == pytest.approx(cluster.effect, rel=1e-4)
    assert means["b"] / means["a"] == pytest.approx(2, rel=0.1)
    found = results.statistics("amplitude").query("p_fwe < 0.05 and measure == 'amplitude'")
    assert found["component"].tolist() == [cluster.component]


def test_models_are_cached_apart_and_only_the_first_test_of_maps_reads_the_scans(doubled, monkeypatch):
    reads, original = [], Scan.read

    def read(self, *arguments):
        if self.name.endswith("bold.nii.gz") and len(arguments[0]) > 4:  # more than a glance
            reads.append(self.name)
        original(self, *arguments)

    def run(*models):
        reads.clear()
        return doubled.run("models", analysis={"statistics": list(models)})

    monkeypatch.setattr(Scan, "read", read)
    first = {"name": "diagnosis", "formula": "group + age", "blocks": "family", "adjust": []}
    arms = {
        "name": "arms",
        "formula": "arm",
        "adjust": [],
        "contrasts": {"mine": "arm[p] - arm[q]"},
        "features": "fnc, graph, amplitude",
    }
    in_x = {
        "name": "in_x",
        "formula": "group",
        "subset": {"site": "x"},
        "features": "maps",
        "correction": "cluster",
    }
    folder = run(first).path / "statistics/diagnosis"
    stamps = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    run(first, arms)
    assert reads == []
    run(first, arms, in_x)
    assert reads and len(reads) == len(set(reads))
    results = run(first, arms, in_x | {"correction": "voxel"})
    assert reads == []
    assert stamps == {path: path.stat().st_mtime_ns for path in folder.iterdir()}

    assert results.models == ["diagnosis", "arms", "in_x"]
    tests = results.statistics("fnc", model="arms")
    assert list(tests["contrast"].unique()) == [
        "any level",
        "q - p",
        "r - p",
        "s - p",
        "r - q",
        "s - q",
        "s - r",
        "mine",
    ]
    np.testing.assert_allclose(
        tests.query("contrast == 'mine'")["t"], -tests.query("contrast == 'q - p'")["t"]
    )
    assert set(results.statistics("maps")["n"]) == {8}
    assert results.statistics("fnc", "diagnosis").query("term == 'group'")["df"].between(5, 6).all()
    assert list(results.covariates) == ["sub", "group", "age", "family", "arm"]
    assert len(results.measure("fnc").merge(results.covariates)) == 16 * 6
    assert set(results.table("multivariate", "arms")["feature"]) == {"fnc", "graph", "amplitude"}
    assert all(text in methods(results)[0] for text in ("within each family", "8 subjects whose site was x"))
    with pytest.raises(GroupICAError, match="Several models.*diagnosis, arms"):
        results.statistics("fnc")
    assert not (run(first).path / "statistics/arms").exists()


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        ({"formula": "1", "features": "maps"}, "circular"),
        ({"formula": "group", "contrasts": {"a": "group[a]"}, "features": "maps"}, "circular"),
        ({"formula": "group", "subset": {"site": "z"}}, "no run has 'z' as its site"),
        ({"formula": "group", "blocks": "famly"}, "blocks.*Did you mean 'family'"),
        ({"formula": "group", "features": "fcn"}, "Did you mean 'fnc'"),
        ({"formula": "group", "features": "state_fnc"}, "needs `analysis.dynamics`"),
        ([{"formula": "group"}, {"formula": "age"}], "a `name` of its own"),
        ([{"name": "../up", "formula": "group"}], "names a folder"),
        ([{"name": "a", "formula": "group", "tets": "group"}], "tets.*Did you mean 'test'"),
        ([{"name": "late", "formula": "agee"}], "In the model late, .*'agee'"),
    ],
)
def test_a_mistake_in_a_model_is_named_before_computing(doubled, statistics, message):
    with pytest.raises(GroupICAError, match=message):
        doubled.check(analysis={"statistics": statistics})


def test_check_the_design_and_the_methods_tell_of_the_paired_test_that_ran(empty):
    for i in range(10):
        empty.add(f"sub-{i // 2:02}_ses-{i % 2 + 1}_task-rest", i)
    settings = {
        "analysis": {"statistics": {"formula": "ses"}, "connectivity": {"kind": "both"}},
        "input": {"resample": "mask"},
    }
    assert "ses: 2 - 1 (within subjects, on all 10 visits of 5 subjects)" in empty.check(**settings).notes[-1]
    results = empty.run(**settings)
    assert results.table("design")[["summary", "intercept", "ses[2]"]].drop_duplicates().values.tolist() == [
        ["visit", 1, -0.5],
        ["visit", 1, 0.5],
    ]
    z = results.measure("fnc", "runs").merge(results.covariates).query("component_b == 'ic002'")
    assert results.statistics()["p"][0] == pytest.approx(
        stats.ttest_rel(*(own["z"] for _, own in z.groupby("ses"))).pvalue
    )
    assert not np.allclose(results.measure("partial_fnc")["z"], results.measure("fnc")["z"])
    text = methods(results)[0]
    assert all(
        part in text
        for part in ("a random intercept for each subject", "TR of 2 s", "half of the runs", "sign flips")
    )
    assert not any(part in text for part in ("averaged first", "interpolation", "permutations"))


def test_one_persons_runs_are_tested_across_runs_and_domains_are_means_of_edges(empty):
    for run in range(6):
        empty.add(f"sub-01_task-rest_run-{run}", run)
    (empty.run().path / "labels.tsv").write_text("component\tdomain\n1\tx\n2\tx\n3\ty\n4\tx\n")
    results = empty.run(analysis={"statistics": {"formula": "1", "features": "domains"}})
    matrices = [results.connectivity(run=run) for run in range(6)]
    between = [matrix.loc["ic003", ["ic001", "ic002", "ic004"]].mean() for matrix in matrices]
    tests = results.statistics("domains")
    assert tests[["domain_a", "domain_b", "n"]].values.tolist() == [["x", "x", 6], ["x", "y", 6]]
    assert tests["t"][1] == pytest.approx(stats.ttest_1samp(between, 0).statistic, rel=1e-5)
    assert any("that person alone" in note for note in results.fit["notes"])


def test_a_condition_that_is_the_same_in_both_groups_stays_so_when_another_doubles(empty):
    events = pd.DataFrame(
        {"onset": np.arange(10.0, 280, 30), "duration": 12, "trial_type": list("ABABABABA")}
    )
    design = np.column_stack(
        [
            compute_regressor(
                [own["onset"], own["duration"], own["onset"] * 0 + 1], "spm", 2.0 * np.arange(150)
            )[0]
            for _, own in events.groupby("trial_type")
        ]
    )
    for i, group in enumerate(GROUPS):
        courses = np.random.default_rng(i).standard_normal((150, 4))
        courses[:, 0] = design @ [3, 6 if group == "b" else 3] + 0.3 * courses[:, 0]
        empty.add(f"sub-{i:02}_task-go", i, maps=blobs(), courses=courses, noise=4 if group == "b" else 3)
    write_tsv(empty.root / "task-go_events.tsv", events)
    write_people(empty, group=GROUPS)
    results = empty.run(analysis={"statistics": {"formula": "group", "features": "task"}})
    top = results.table("task_fit")["component"][0]
    betas = results.measure("task").merge(results.covariates).query("component == @top")
    means = betas.pivot_table("beta", "condition", "group")
    assert (means["b"] / means["a"]).tolist() == pytest.approx([1, 2], rel=0.03)
    assert results.statistics("task").query("p_fwe < 0.05")[["component", "condition"]].values.tolist() == [
        [top, "B"]
    ]


def test_one_persons_own_state_is_left_out_of_the_fit_and_rare_states_are_not_tested(empty):
    for i in range(12):
        rng = np.random.default_rng(i)
        courses, coupled = rng.standard_normal((120, 4)), np.arange(120) // 30 % 2 == 0
        courses[:, 1] += np.where(coupled, 1.5, -1.5) * courses[:, 0]
        if i == 3:
            courses += 12 * rng.standard_normal((120, 1))
        if i in (0, 1, 11):
            courses[:60, 3] += 6 * courses[:60, 2]
        empty.add(f"sub-{i:02}_task-rest", i, courses=courses, maps=blobs())
    write_people(empty, group=list("ab") * 6)
    model = {"formula": "group", "features": "states, state_fnc, meta_states"}
    results = empty.run(analysis={"dynamics": {"states": 3, "window": 30}, "statistics": model})
    windows, states = results.table("windows"), results.table("states")
    assert set(windows["sub"][windows["unusual"] == 1]) == {"03"}
    occupancy = results.measure("states").query("measure == 'occupancy'").groupby("sub")["value"].sum()
    assert occupancy.tolist() == pytest.approx([1] * 12, abs=1e-4)
    assert any("sub-03" in text and "nearest group state" in text for text in results.fit["warnings"])
    assert states["subjects"].tolist() == windows.groupby("state")["sub"].nunique().tolist() == [11, 11, 5]
    assert (states["dwell_time"] > 1.3 * states["baseline_dwell_time"])[:2].all()
    tests = results.statistics("states").query("measure == 'dwell_time'")
    assert tests[["state", "n"]].values.tolist() == [[1, 11], [2, 11]]
    assert "only 5 of the 12 subjects" in " ".join(results.table("left_out")["reason"])
    assert set(results.statistics("state_fnc")["state"]) == {1, 2}
    in_state = (
        results.measure("state_fnc", "group")
        .query("state < 3")
        .merge(results.table("centroids"), on=["state", "component_a", "component_b"])
    )
    np.testing.assert_allclose(in_state["z_x"], in_state["z_y"], atol=0.15)


def test_an_edge_that_is_a_domains_only_edge_has_the_same_test_in_both_tables(empty):
    """Only other edges are noisier in the small group, so the domains alone would get least squares."""
    for i in range(24):
        courses = np.random.default_rng(i).standard_normal((60, 4))
        empty.add(f"sub-{i:02}_task-rest", i, maps=blobs(), courses=courses)
        if i < 6:
            courses[:, 2] += (-1) ** i * 3 * courses[:, 3]
            save(empty.file(f"{i:02}"), make_run(i, maps=blobs(), courses=courses)[0])
    write_people(empty, group=["a"] * 6 + ["b"] * 18)
    first = empty.run()
    pair = sorted(match(blobs(), rows(first.maps))[0][:2] + 1)
    (first.path / "labels.tsv").write_text("component\tdomain\n" + "".join(f"{k}\tx\n" for k in pair))
    results = empty.run(analysis={"statistics": {"formula": "group", "features": "fnc, domains"}})
    edge = (
        results.statistics("fnc")
        .set_index(["component_a", "component_b"])
        .loc[tuple(f"ic00{k}" for k in pair)]
    )
    domain = results.statistics("domains").iloc[0]
    assert edge["errors"] == domain["errors"] == "sandwich"
    columns = ["effect", "se", "ci_low", "ci_high", "df", "p"]
    assert domain[columns].tolist() == pytest.approx(edge[columns].tolist(), rel=1e-4)


def test_the_tables_and_the_methods_tell_truly_of_values_that_some_people_lack(doubled, tmp_path):
    values = pd.DataFrame(np.random.default_rng(0).standard_normal((16, 4))).add_prefix("v").assign(never=0.0)
    values.iloc[3] = np.nan
    write_tsv(tmp_path / "mine.tsv", values.rename("sub-{:02}".format).reset_index(names="participant_id"))
    model = {"formula": "group + (1|family)", "features": "mine", "permutations": 0}
    results = doubled.run("gaps", analysis={"measures": {"mine": tmp_path / "mine.tsv"}, "statistics": model})
    assert results.table("multivariate")["n"].tolist() == [15]
    assert results.table("left_out")["reason"].tolist() == [
        "it does not vary among the 15 subjects who have a value"
    ]
    text = methods(results)[0]
    assert "used the 15 subjects who had a value" in text
    assert "a random intercept for each family" in text
    assert "family-wise" not in text


@needs_shared
def test_real_scans_finish_with_every_feature_and_relabelling_them_seldom_fires(tmp_path):
    from benchmarks.validity import rate, real

    cases = real.cases(tmp_path)
    results = groupica.load(tmp_path)
    for feature in (*real.MEASURES, "maps"):
        assert results.statistics(feature)["n"].between(10, 20).all()
    assert np.mean([rate(case, 4) for name, case in cases.items() if name.startswith("rest20")]) < 0.12
    by_subject = pd.crosstab(results.table("windows")["state"], results.table("windows")["sub"])
    assert (by_subject.max(axis=1) / by_subject.sum(axis=1)).max() < 0.6
