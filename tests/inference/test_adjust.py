"""Site and motion are allowed for where they would bias a test, and only there."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from benchmarks.validity import rate
from benchmarks.validity.adjustment import CASES, adjusted, moving, restless_later, split, upgraded
from benchmarks.validity.designs import people, visits
from groupica import GroupICAError
from groupica.inference.nuisances import MOTION, SITE
from tests.helpers import Toy, write_tsv

RNG = np.random.default_rng
GROUPS = list("aaaaaabbbbbb")
SITES = list("111112122222")


def added(table, formula, **settings):
    return [entry["variable"] for entry in adjusted(table, formula, **settings).adjusted_for]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("adjust") / "data").fill(12)
    set_motion(toy, [0.1, 0.2, 0.3] * 4)
    return toy


def set_motion(toy, amounts):
    for i, amount in enumerate(amounts):
        path = toy.file(f"{i + 1:02}", "timeseries.tsv")
        write_tsv(path, pd.read_csv(path, sep="\t").assign(framewise_displacement=amount))


def describe(toy, **columns):
    ids = [f"sub-{i + 1:02}" for i in range(12)]
    write_tsv(
        toy.root / "participants.tsv", pd.DataFrame({"participant_id": ids, "group": GROUPS, **columns})
    )


def model(**settings):
    return {"analysis": {"statistics": {"formula": "group", "permutations": 0, **settings}}}


def notes(toy, **settings):
    return " ".join(toy.check(**model(**settings)).notes)


@pytest.mark.parametrize(
    "name",
    [
        "Groups split 80/20 over two sites 0.5 SD apart",
        "Half of the second visits are on a new scanner",
        "One group moves three times as much",
    ],
)
def test_null_studies_fire_without_the_adjustment_and_not_with_it(name):
    assert rate(CASES[name], 30) < 0.2 < 0.4 < rate(CASES[name].without_remedy(), 30)


def test_an_uneven_site_is_allowed_for_and_said_everywhere(study):
    describe(study, **{"Site ID": SITES})
    assert "the tests allow for site_id, which goes with group" in notes(study)
    results = study.run(**model())
    tests = results.statistics("fnc")
    assert set(tests["term"]) == {"group"}
    assert set(tests["adjusted_for"]) == {"site_id"}
    assert results.model()["adjusted_for"][0]["variable"] == "site_id"
    table = pd.DataFrame({"z": np.asarray(results.features("fnc"))[:, 0], "group": GROUPS, "site": SITES})
    assert tests["effect"][0] == pytest.approx(
        smf.ols("z ~ group + site", table).fit().params.iloc[1], rel=1e-3
    )

    plain = study.run(**model(adjust=[])).statistics("fnc")
    assert plain["adjusted_for"].isna().all()
    assert plain["effect"][0] == pytest.approx(smf.ols("z ~ group", table).fit().params.iloc[1], rel=1e-3)


def test_a_group_that_is_a_site_is_refused_with_the_way_out(study):
    describe(study, centre=list("xxxxxxyyyyyy"))
    with pytest.raises(GroupICAError, match=r"'group' cannot be told from centre.*adjust: \[\]"):
        notes(study)
    assert "allow for" not in notes(study, adjust=[])


def test_a_list_adds_its_variables_untested_and_keeps_those_who_lack_them(study):
    describe(
        study, age=[20, 31, "n/a", 25, 40, 33, 28, 22, 37, 45, 30, 26], site=["n/a", "n/a", *"xyxyxyxyxy"]
    )
    results = study.run(**model(adjust=["Age", "site"]))
    tests = results.statistics("fnc")
    assert set(zip(tests["term"], tests["n"], tests["adjusted_for"], strict=True)) == {
        ("group", 12, "age, site")
    }
    assert any("age is missing for 1 run (sub-03" in warning for warning in results.fit["warnings"])
    with pytest.raises(GroupICAError, match=r"adjust`: 'agee' is not a column"):
        notes(study, adjust=["agee"])


def test_motion_comes_from_the_confounds_or_from_a_table(empty):
    toy = empty.fill(12)
    amounts = [0.1 + 0.02 * i + 0.1 * (i > 5) for i in range(12)]
    set_motion(toy, amounts)
    toy.file("12", "timeseries.tsv").unlink()
    describe(toy)
    assert "allow for motion (mean_fd)" in notes(toy)
    assert "allow for" not in notes(toy, formula="group + log(mean_fd)")
    describe(toy, func_mean_fd=amounts)
    assert "allow for motion (func_mean_fd)" in notes(toy)


def test_a_site_may_be_a_folder(study):
    describe(study)
    for i, site in enumerate(SITES):
        link = study.root.parent / f"sites/{site}/{i + 1:02}.nii.gz"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.write_bytes(study.file(f"{i + 1:02}").read_bytes())
    files = str(study.root.parent / "sites/{site}/{sub}.nii.gz")
    source = {"files": files, "participants": str(study.root / "participants.tsv")}
    assert "allow for site" in " ".join(study.check(input=source, **model()).notes)


def test_a_site_that_the_model_has_is_not_added_again(study):
    describe(study, site=SITES, scanner=[f"model{site}" for site in SITES], wave=SITES)
    assert notes(study).count("allow for") == 1
    for settings in ({"formula": "group + C(site)"}, {"blocks": "site"}, {"blocks": "wave"}):
        assert not re.search("allow for (site|scanner)", notes(study, **settings))


def test_columns_are_known_by_the_names_that_labs_use():
    assert all(
        map(
            SITE.fullmatch, ["site", "site_id", "siteid", "scan_site", "scanner_model", "centre", "site_id_l"]
        )
    )
    assert not any(map(SITE.fullmatch, ["lesion_site", "website", "composite", "scanner_hours"]))
    assert all(map(MOTION.fullmatch, ["mean_fd", "meanfd", "fd_mean", "func_mean_fd", "fd"]))
    assert not any(map(MOTION.fullmatch, ["emotion", "fdg", "motion_sickness"]))


def test_an_imbalance_far_from_significant_is_allowed_for():
    assert added(split(40, 0.575)(None), "group") == ["site"]  # Its chi-squared test gives p = 0.18.


def test_balanced_and_tiny_studies_are_left_alone():
    assert added(split(40, 0.5)(None), "group") == []
    assert added(split(4, 0.75)(None), "group") == []
    assert not any(added(moving(1, 2)(RNG(seed)), "group") for seed in range(20))
    assert added(visits(split(20, 0.8)(None), "ses", list("12")), "group * ses", test=["ses"]) == []


def test_only_tested_terms_count_and_custom_contrasts_are_tests():
    table = split(20, 0.8)(None).assign(age=np.tile([20.0, 30.0], 20))
    assert added(table, "group + age", test=["age"]) == []
    assert added(table, "group + age", test=["age"], contrasts={"mine": "group[a] - group[b]"}) == ["site"]
    assert added(people(20).assign(site=list("xy") * 10), "1") == []


def test_a_change_within_subjects_is_judged_within_them():
    assert added(restless_later(RNG(0)), "ses") == ["mean_fd"]
    table = upgraded(RNG(0))
    with pytest.raises(GroupICAError, match="'ses' cannot be told from site"):
        added(table.assign(site=table["ses"]), "ses")


def test_family_codes_that_start_again_at_each_site_are_also_grouped_by_site(study):
    both = "(1|family_within_site)"
    describe(study, site=list("xxyyzz") * 2, family=list("pppppp" + "qqqqqq"), age=np.arange(12))
    assert both in notes(study, formula="age", blocks="family")
    assert both in notes(study, formula="age + (1|family)", adjust=[])
    assert both not in notes(study, formula="age + (1|site/family)")
    describe(study, site=list("xxyyzz") * 2, family=list("ppqqrrssttuu"), age=np.arange(12))
    assert both not in notes(study, formula="age", blocks="family")


def test_another_name_for_the_subject_is_answered_with_the_right_one(study):
    describe(study)
    with pytest.raises(GroupICAError, match="always called `sub`"):
        notes(study, formula="group + (1|participant_id)")
