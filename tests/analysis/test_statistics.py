from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from nilearn.mass_univariate import permuted_ols
from scipy import stats

from groupica import GroupICAError
from groupica.analysis.design import build_design
from groupica.analysis.statistics import Hypothesis, fit_features
from groupica.analysis.variances import group_weights


def people(n=24):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sub": [f"{i:02}" for i in range(n)], "age": rng.uniform(20, 60, n)})
    return table.assign(group=np.where(np.arange(n) < n // 4, "b", "a"), site=np.resize(list("xyz"), n))


def outcomes(formula, table, features, test=(), permutations=0, **options):
    design = build_design(formula, table, test, **options)
    return {
        (c.term, c.contrast): fit_features(design.rows(features, c), c.hypothesis, permutations)
        for c in design.comparisons
    }


def test_t_f_and_p_equal_statsmodels():
    table, y = people(), np.random.default_rng(1).standard_normal((24, 3))
    y[3, 1] = np.nan
    found = outcomes("group * age + site + I(age**2)", table, y)
    for column in range(3):
        fit = smf.ols("y ~ group * age + site + I(age**2)", table.assign(y=y[:, column])).fit()
        pairs = {
            ("group", "b - a at age = 0"): "group[T.b]",
            ("age", "age at group = a"): "age",
            ("site", "z - x"): "site[T.z]",
            ("group:age", "b - a by age"): "group[T.b]:age",
        }
        for ours, theirs in pairs.items():
            values = [getattr(found[ours], name)[column] for name in ("effect", "t", "p", "df")]
            assert values == pytest.approx(
                [fit.params[theirs], fit.tvalues[theirs], fit.pvalues[theirs], fit.df_resid]
            )
        anova, site = sm.stats.anova_lm(fit, typ=3).loc["site"], found["site", "any level"]
        assert [site.f[column], site.p[column]] == pytest.approx([anova["F"], anova["PR(>F)"]])
    np.testing.assert_allclose(site.q, sm.stats.multipletests(site.p, method="fdr_bh")[1])


def test_one_sample_and_reference_level():
    table, y = people(), np.random.default_rng(1).normal(0.5, 1, (24, 2))
    mean = outcomes("1", table, y)["intercept", "mean"]
    np.testing.assert_allclose(mean.t, stats.ttest_1samp(y, 0).statistic)
    np.testing.assert_allclose(mean.cohens_d, y.mean(axis=0) / y.std(axis=0, ddof=1))
    np.testing.assert_allclose(
        outcomes("age", table, y, ["intercept"])["intercept", "mean"].effect, y.mean(axis=0)
    )
    flipped = outcomes("group", table, y, reference={"group": "b"})["group", "a - b"]
    np.testing.assert_allclose(flipped.t, stats.ttest_ind(y[6:], y[:6]).statistic)


def test_sessions_are_paired():
    table = pd.concat([people().assign(ses="1"), people().assign(ses="2")])
    rng = np.random.default_rng(1)
    y = rng.standard_normal((48, 2)) + np.tile(5 * rng.standard_normal((24, 2)), (2, 1))
    change, level = y[24:] - y[:24], (y[24:] + y[:24]) / 2
    paired = outcomes("ses + age", table, y)["ses", "2 - 1"]
    np.testing.assert_allclose(paired.p, stats.ttest_rel(y[24:], y[:24]).pvalue)
    np.testing.assert_allclose(paired.cohens_d, change.mean(axis=0) / change.std(axis=0, ddof=1))
    mixed = outcomes("group * ses", table, y)
    np.testing.assert_allclose(
        mixed["group:ses", "b - a by 2 - 1"].p, stats.ttest_ind(change[:6], change[6:]).pvalue
    )
    np.testing.assert_allclose(mixed["group", "b - a"].p, stats.ttest_ind(level[:6], level[6:]).pvalue)
    unpaired = outcomes("ses", table[:-1], y[:-1])["ses", "2 - 1"]
    np.testing.assert_allclose(unpaired.t, stats.ttest_rel(y[24:47], y[:23]).statistic)


@pytest.mark.parametrize(
    ("formula", "term"),
    [("group + age", "group"), ("site + age", "site"), ("1", "1"), ("group * ses", "group:ses")],
)
def test_without_an_effect_the_error_rates_are_nominal(formula, term):
    """Subjects have two to five runs, which are much alike, and the groups are unequal."""
    index = np.repeat(np.arange(24), np.resize([2, 5, 3], 24))
    table = people().iloc[index]
    table = table.assign(ses=(table.groupby("sub").cumcount() % 2).astype(str))
    design = build_design(formula, table, [term])
    comparison, uncorrected, familywise = design.comparisons[0], [], []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        y = rng.standard_normal((24, 20))[index] + 0.5 * rng.standard_normal((len(index), 20))
        found = fit_features(design.rows(y, comparison), comparison.hypothesis, 199, seed)
        uncorrected.append((found.p < 0.05).mean())
        familywise.append(found.p_fwe.min() <= 0.05)
    assert np.mean(uncorrected) == pytest.approx(0.05, abs=0.012)
    assert np.mean(familywise) == pytest.approx(0.05, abs=0.035)


def test_familywise_p_agrees_with_nilearn():
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, 40, 1))
    y = rng.standard_normal((40, 30)) + x * np.linspace(0, 0.6, 30)
    theirs = permuted_ols(x, y, z, n_perm=4000, random_state=0, verbose=0, output_type="dict")["logp_max_t"][
        0
    ]
    np.testing.assert_allclose(
        fit_features(y, Hypothesis(x, np.c_[z, z**0]), 4000).p_fwe, 10**-theirs, atol=0.05
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("group + scanner", "'scanner' is constant"),
        ("age + months", "'months' is collinear with age"),
        ("group + sub", "leave `sub` out"),
        ("C(age)", "no degrees of freedom"),
        ("fnc ~ group", "no left-hand side"),
        ("age + print(1)", "cannot read"),
        ("age.real", "cannot read"),
        ("group +", "cannot use"),
    ],
)
def test_a_bad_model_is_named(formula, message):
    with pytest.raises(GroupICAError, match=message):
        build_design(formula, people().assign(scanner=3.0, months=lambda table: 12 * table["age"]))


def test_a_second_within_factor_adds_no_evidence():
    table = pd.concat(people().assign(ses=ses, run=run) for ses in "12" for run in "123")
    y = np.random.default_rng(0).standard_normal((144, 3))
    before, after = y.reshape(2, 3, 24, 3).mean(axis=1)
    for formula in ("ses + run", "ses * run"):
        found = outcomes(formula, table, y, ["ses"])["ses", "2 - 1"]
        np.testing.assert_allclose(found.p, stats.ttest_rel(after, before).pvalue)
    with pytest.raises(GroupICAError, match="'ses:run' crosses"):
        build_design("ses * run", table)


def test_a_number_that_varies_within_subjects_is_tested_within_them():
    table = pd.concat([people().assign(drug=0.0), people().assign(drug=1.0)])[:-1]
    y = np.random.default_rng(0).standard_normal((47, 3))
    for formula, key in (("drug", ("drug", "drug")), ("C(drug)", ("C(drug)", "1 - 0"))):
        np.testing.assert_allclose(
            outcomes(formula, table, y)[key].t, stats.ttest_rel(y[24:], y[:23]).statistic
        )


def test_a_smaller_noisier_group_keeps_the_error_rate_by_weights_that_statsmodels_confirms():
    table = people(60)
    (comparison,) = build_design("group + age", table, ["group"]).comparisons
    rng, spread, errors = np.random.default_rng(0), np.where(table["group"] == "b", 1.5, 1)[:, None], []
    for _ in range(100):
        y = rng.standard_normal((60, 100))
        assert group_weights(y, comparison.hypothesis, comparison.groups) is None
        weights = group_weights(y := y * spread, comparison.hypothesis, comparison.groups)
        plain, weighted = (
            fit_features(y, replace(comparison.hypothesis, weights=w), 200) for w in (None, weights)
        )
        errors.append([plain.p_fwe.min() < 0.05, weighted.p_fwe.min() < 0.05, (weighted.p < 0.05).mean()])
    liberal, family_wise, each = np.mean(errors, axis=0)
    assert liberal > 0.25
    assert family_wise < 0.11
    assert each == pytest.approx(0.05, abs=0.01)
    gappy = np.where((rng.random(y.shape) < 0.1) | (np.arange(60) == 30)[:, None], np.nan, y)
    (coded,) = build_design(
        "group + age", table.assign(group=1.0 * (table["group"] == "b")), ["group"]
    ).comparisons
    np.testing.assert_allclose(group_weights(gappy, coded.hypothesis, coded.groups), weights, rtol=0.1)
    fit = smf.wls("y ~ group + age", table.assign(y=y[:, 0]), weights=weights).fit()
    assert (weighted.effect[0], weighted.t[0]) == pytest.approx((fit.params.iloc[1], fit.tvalues.iloc[1]))
