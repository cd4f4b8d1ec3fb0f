"""Quick, seeded forms of the cases in benchmarks/validity, whose full table is in docs/accuracy.md."""

from copy import copy
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nilearn.maskers import NiftiMasker
from nilearn.mass_univariate import permuted_ols
from scipy.stats import binom, norm

from benchmarks.validity import CASES, adjustment, designs, hard, maps, rate, signals
from groupica.analysis.design import Design, build_design
from groupica.analysis.statistics import Hypothesis, assumptions, fit_features
from groupica.analysis.statistics.family import Family
from groupica.analysis.statistics.fitted import Fitted
from groupica.analysis.statistics.neighbourhoods import TFCE, face_neighbours
from tests.helpers import REAL, needs_shared

STUDIES = 150


def is_too_often(fired, studies):
    """With 150 studies, this catches a true rate of 15% in 19 cases out of 20."""
    return fired * studies > binom.ppf(0.995, studies, 0.05) + 0.5


def patched(owner, name, value):
    def remove(case, monkeypatch):
        monkeypatch.setattr(owner, name, value)
        return case

    return remove


REMEDIES = {
    "the sandwich": ("... in all the tests", lambda case, _: case.but(variances="equal")),
    "the bootstrap": (
        "The mean of 20 values of skew 2",
        patched(assumptions, "_is_skewed", lambda *_: False),
    ),
    "Bonferroni's bound": (
        "3 against 30, with three times the SD",
        patched(Family, "rests_on_few", lambda *_: False),
    ),
    "one correction for a term": (
        "Four groups of 6 to 24, any contrast",
        patched(Design, "terms", property(lambda design: [[own] for own in design.comparisons])),
    ),
    "all visits": (
        "Two visits, and 30% leave, mostly after a high value",
        lambda case, _: replace(case, completers_only=True),
    ),
    "the families": ("Sibling pairs in one group, ICC 0.4", lambda case, _: case.but(blocks=None)),
}


@pytest.mark.parametrize("remedy", REMEDIES)
def test_null_studies_seldom_fire_but_do_without_the_remedy(remedy, monkeypatch):
    name, remove = REMEDIES[remedy]
    case = copy(CASES[name])
    case.permutations = 119
    assert not is_too_often(rate(case, STUDIES), STUDIES)
    assert is_too_often(rate(remove(case, monkeypatch), STUDIES // 2), STUDIES // 2)


@pytest.mark.parametrize("cases", [designs, hard, adjustment, maps, signals], ids=lambda own: own.__name__)
def test_all_the_cases_together_seldom_fire_and_find_planted_effects(cases):
    """Each case has seeds of its own, and too few of them to be judged alone."""
    each = -(-STUDIES // len(cases.CASES))
    fired = [rate(case, each, first=each * k) for k, case in enumerate(cases.CASES.values())]
    assert not is_too_often(np.mean(fired), each * len(fired))
    assert (
        np.mean([rate(case, 2, planted=True, first=2 * k) for k, case in enumerate(cases.CASES.values())])
        > 0.4
    )


@pytest.mark.parametrize(
    ("better", "plain"),
    [
        ("... by TFCE", "Smooth maps, voxel by voxel"),
        ("... by the network-based statistic", "190 edges, one by one"),
    ],
)
def test_neighbours_find_a_weak_broad_effect_that_single_tests_miss(better, plain):
    assert rate(CASES[better], 30, planted=True) > rate(CASES[plain], 30, planted=True) + 0.2


def test_q_holds_for_one_patient_among_skewed_values_but_not_without_resampling(monkeypatch):
    case = CASES["One patient against 39, with skewed values"]

    def fires(rng, planted):
        values = case.values(rng, planted)
        (outcome,) = case.design.test(values).values()
        return outcome.q.min() <= 0.05

    assert not is_too_often(rate(fires, STUDIES), STUDIES)
    monkeypatch.setattr(assumptions.Method, "has_long_tails", False)
    assert is_too_often(rate(fires, 30), 30)


def test_heavy_tails_do_not_pass_for_skew():
    ones = np.ones((20, 1))
    hypothesis = Hypothesis.of_columns(ones, ones[:, :0])
    studies = (np.random.default_rng(seed).standard_t(4, (20, 200)) for seed in range(20))
    assert sum(Family(Fitted(values, [hypothesis]), [hypothesis]).method.skew for values in studies) <= 2


def test_skew_in_a_tenth_of_the_features_is_seen_even_beside_true_effects():
    ones = np.ones((20, 1))
    hypothesis = Hypothesis.of_columns(ones, ones[:, :0])
    studies = (
        hard.partly_skewed(np.random.default_rng(seed), ones) + np.arange(50) % 2 for seed in range(40)
    )
    assert sum(Family(Fitted(values, [hypothesis]), [hypothesis]).method.skew for values in studies) >= 28


def test_the_changes_of_whole_families_get_the_sandwich_and_those_within_families_do_not():
    def reasons(table):
        design = build_design(hard.NESTING, table, ["group:ses"])
        return {own.hypothesis.distrust for own in design.comparisons}

    table = hard.LARGE_FAMILIES
    assert reasons(table) == {"blocks"}
    assert reasons(table.assign(group=np.where(table["sub"].astype(int) % 2, "a", "b"))) == {""}


def test_with_equal_variances_the_power_is_that_of_least_squares():
    case = CASES["8 against 32"]
    auto, plain, robust = (rate(case.but(variances=name), 80, True) for name in ("auto", "equal", "unequal"))
    assert auto >= 0.9 * plain > robust


@needs_shared
def test_tfce_of_real_maps_is_nilearns():
    image = nib.load(REAL / "wager30/contrasts.nii.gz").slicer[::3, ::3, ::3]
    volumes = np.nan_to_num(image.get_fdata())
    mask = volumes.all(axis=3)
    masker = NiftiMasker(nib.Nifti1Image(mask.astype("u1"), image.affine), standardize=None).fit()
    values, ones = volumes[mask].T, np.ones((30, 1))
    theirs = permuted_ols(
        ones, values, n_perm=1, masker=masker, tfce=True, random_state=0, verbose=0, output_type="dict"
    )
    neighbours = face_neighbours(np.ravel_multi_index(np.nonzero(mask), mask.shape, order="F"), mask.shape)
    t = fit_features(values, Hypothesis.of_columns(ones, ones[:, :0])).t
    (scores,) = TFCE(neighbours)(t[None].astype(np.float32), norm.isf)
    assert np.corrcoef(scores, np.abs(theirs["tfce"][0]))[0, 1] > 0.999
