"""From a formula and a table of runs to one mixed model, and the hypotheses that are asked of it.

The model has a row for each visit: a subject's runs that the formula does not tell apart are averaged.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from groupica.analysis.design.columns import WITHIN, Columns, build_columns, column_label
from groupica.analysis.design.contrasts import Contrast, custom_contrasts, mean_contrast, term_contrasts
from groupica.analysis.design.formula import KEY, RandomPart, find_term, random_parts
from groupica.analysis.design.random_terms import (
    RandomEffects,
    changes_of_sites,
    subjects_effects,
    without_redundant,
    written_effects,
)
from groupica.analysis.design.sizes import (
    Yardstick,
    spread_of_numbers,
    total_sd,
    with_gaps_marked,
    yardstick_for,
)
from groupica.analysis.statistics import single_tests
from groupica.analysis.statistics.assumptions import Method
from groupica.analysis.statistics.covariance import Structure
from groupica.analysis.statistics.family import Family
from groupica.analysis.statistics.familywise import correct
from groupica.analysis.statistics.fitted import Fitted, strips_of
from groupica.analysis.statistics.model import Hypothesis, Model, is_nested
from groupica.analysis.statistics.outcomes import Outcome
from groupica.errors import GroupICAError, listing
from groupica.linalg import Array, Matrix, column_basis

if TYPE_CHECKING:
    from pandas import DataFrame

FEW_CHANGERS = 6  # Fewer subjects than this cannot reach p < 0.05 by sign flips.


@dataclass(frozen=True, eq=False)
class Comparison:
    term: str
    contrast: str
    hypothesis: Hypothesis
    variables: list[str]
    of_the_mean: bool  # It asks whether a value differs from 0, and not whether values differ.
    is_within: bool  # It compares a subject's own visits.
    yardstick: Yardstick | None
    spread_of_numbers: float

    @property
    def name(self) -> str:
        return self.contrast if self.contrast.startswith(self.term) else f"{self.term}: {self.contrast}"


Methods = Mapping[Comparison, Method]  # A term is known by its first comparison.


@dataclass(frozen=True)
class Design:
    model: Columns
    mixed: Model
    random: list[RandomPart]  # The random terms that are fitted.
    subjects: list[str]
    comparisons: list[Comparison]
    left_out: dict[str, str]  # Why each of the other comparisons cannot be made.

    @property
    def terms(self) -> list[list[Comparison]]:
        """The comparisons that are corrected together, which are all those of the same variables."""
        found: dict[frozenset[str], list[Comparison]] = {}
        for comparison in self.comparisons:
            found.setdefault(frozenset(comparison.variables), []).append(comparison)
        return list(found.values())

    @cached_property
    def is_weighted(self) -> bool:
        """Whether some subjects count for less than others, as they have fewer visits or more relatives."""
        return any(np.ptp(np.bincount(term.groups)) > 0 for term in self.mixed.random)

    @cached_property
    def _totals(self) -> Any:
        from scipy.sparse import csr_array

        cells = self.model.cells
        return csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))

    def rows(self, features: Array) -> Array:
        """Averages (runs, features) values into the model's rows. Runs without a value are passed over."""
        filled, present = with_gaps_marked(features)
        with np.errstate(invalid="ignore"):
            return (self._totals @ filled) / (self._totals @ present)

    def fit(self, rows: Matrix, terms: Sequence[list[Comparison]] | None = None) -> "DesignFit":
        """Fits the model to (rows, features) values, which it overwrites."""
        return DesignFit(rows, self.terms if terms is None else terms)

    def test(self, features: Array, permutations: int = 0, seed: int = 0) -> dict[Comparison, Outcome]:
        """Returns each comparison's tests of (runs, features) values, as `fit_features` describes them."""
        outcomes: dict[Comparison, Outcome] = {}
        for term, family in self.fit(self.rows(features)).families():
            correct(family, single_tests(features.shape[1]), permutations, seed)
            outcomes |= {own: family.outcomes[own.hypothesis] for own in term}
        return outcomes

    @property
    def matrix(self) -> "DataFrame":
        """The formula's fixed columns, with a row for each subject or for each of their visits."""
        import pandas as pd

        labels = [column_label(column) for column in self.model.columns]
        labels[1:] = [f"I({label})" if label in ("summary", labels[0]) else label for label in labels[1:]]
        subjects = self.mixed.subjects
        summary = "visit" if len(subjects) > len(self.subjects) else "mean"
        index = pd.DataFrame({"sub": [self.subjects[i] for i in subjects], "summary": summary})
        return pd.concat([index, pd.DataFrame(self.mixed.fixed[:, : len(labels)], columns=labels)], axis=1)


class DesignFit:
    """A design fitted to many features, from which the terms are tested one at a time."""

    def __init__(self, rows: Matrix, terms: Sequence[list[Comparison]]) -> None:
        self.terms = terms
        comparisons = [own for term in terms for own in term]
        self._total_sd = np.empty(rows.shape[1], np.float32)
        self._pooled_sd = {own: np.empty_like(self._total_sd) for own in comparisons if own.yardstick}
        for strip in strips_of(rows):
            values = with_gaps_marked(np.ascontiguousarray(rows[:, strip]))
            self._total_sd[strip] = total_sd(*values)
            for own, out in self._pooled_sd.items():
                assert own.yardstick
                out[strip] = own.yardstick.pooled_sd(*values)
        self.fitted = Fitted(rows, [own.hypothesis for own in comparisons])

    def families(self, methods: Methods | None = None) -> Iterator[tuple[list[Comparison], Family]]:
        """Yields each term with its tests, which lack only `p_fwe`. The data choose `methods` by default."""
        for term in self.terms:
            family = Family(
                self.fitted, [own.hypothesis for own in term], methods[term[0]] if methods else None
            )
            for own in term:
                outcome = family.outcomes[own.hypothesis]
                outcome.std_effect[:] = _ratio(outcome.effect * own.spread_of_numbers, self._total_sd)
                if own.yardstick:
                    outcome.cohens_d[:] = _ratio(outcome.effect, self._pooled_sd[own])
            yield term, family


def _ratio(effects: Array, deviations: Array) -> Array:
    return effects / np.where(deviations > 0, deviations, np.nan)


def build_design(
    formula: str,
    table: "DataFrame",
    test: Sequence[str] = (),
    reference: Mapping[str, str] | None = None,
    measured: Collection[str] = (),
    *,
    contrasts: Mapping[str, str] | None = None,
    blocks: str | None = None,
    variances: str = "auto",
) -> Design:
    """Turn a formula into a mixed model and the comparisons that are asked of it.

    Parameters
    ----------
    formula : str
        Such as "group * ses + age + (1|site/family)". Repeated measures need no term for the subject.
    table : DataFrame
        A row for each run, with a `sub` column and no missing values. Text columns are factors.
    test : sequence of str, optional
        The terms to test, or "intercept". By default they are all the terms.
    reference : dict, optional
        A factor's baseline level. By default it is the first in sorted order.
    measured : collection of str, optional
        The variables that the runs themselves measure, such as motion.
    contrasts : dict, optional
        Names and weighted sums, such as ``{"sz_vs_bp": "group[SZ] - group[BP]"}``.
    blocks : str, optional
        The column that says which subjects are not independent of one another.
    variances : {"auto", "equal", "unequal"}, default "auto"
        "equal" gives the model's own standard errors, as lmerTest does, and "unequal" gives clubSandwich's.

    Returns
    -------
    Design
        Its `comparisons` each have a `term` and a `contrast`, and `test` gives their outcomes.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"sub": list("abcdef"), "group": list("xxxyyy")})
    >>> values = np.array([[1.0], [2], [3], [4], [5], [6]])
    >>> for comparison, outcome in build_design("group", table).test(values).items():
    ...     print(comparison.contrast, outcome.effect.round(2), outcome.ci_low.round(2))
    y - x [3.] [0.73]
    """
    model = build_columns(formula, table, reference or {}, measured)
    terms = dict.fromkeys([find_term(name, model.terms) for name in test] or model.terms or [()])
    asked = [list(term_contrasts(model, term)) if term else [mean_contrast(model)] for term in terms]
    asked += [list(custom_contrasts(model, name, text)) for name, text in (contrasts or {}).items()]
    mixed, effects = _mixed_model(
        model, random_parts(formula), blocks, [own for group in asked for own in group]
    )
    structure = Structure(mixed)
    has_relatives = False
    if blocks is not None:
        groups = table[blocks].iloc[model.firsts].factorize()[0]
        has_relatives = groups.max() < mixed.subjects.max() and is_nested(groups, structure.blocks.clusters)

    comparisons = []
    left_out: dict[str, str] = {}
    for group in asked:
        reasons = {}
        for contrast in group:
            weights = _padded(contrast, mixed)
            if reason := _obstacle(model, structure, contrast, weights):
                reasons[f"{contrast.term}: {contrast.name}"] = reason
                continue
            distrust = "blocks" if has_relatives else _distrust(model, contrast, structure, effects)
            comparison = Comparison(
                term=contrast.term,
                contrast=contrast.name,
                hypothesis=Hypothesis(mixed, weights, variances, distrust),
                variables=[predictor.name for predictor in contrast.predictors],
                of_the_mean=bool(weights[:, 0].any()),
                is_within=any(predictor.varies for predictor in contrast.predictors),
                yardstick=yardstick_for(model, contrast),
                spread_of_numbers=spread_of_numbers(model, contrast),
            )
            comparisons.append(comparison)
        if len(reasons) == len(group):
            raise GroupICAError(f"{KEY}: '{group[0].term}' cannot be tested: {next(iter(reasons.values()))}.")
        left_out |= reasons
    parts = [own.part for own in effects]
    return Design(model, mixed, parts, list(table["sub"].unique()), comparisons, left_out)


def _mixed_model(
    model: Columns, parts: list[RandomPart], blocks: str | None, contrasts: list[Contrast]
) -> tuple[Model, list[RandomEffects]]:
    """Adds the terms for subjects and blocks to those that were written."""
    rows = model.table.iloc[model.firsts]
    fixed = model.matrix(model.columns)[model.firsts]
    subjects = model.subjects[model.firsts]
    effects = list(written_effects(parts, rows))
    if not model.is_as_written:
        effects.append(subjects_effects(model))
    elif not any(part.intercept and "sub" in part.grouping for part in parts):
        effects += written_effects([RandomPart(("sub",))], rows)
    if blocks is not None:
        moved = model.table.groupby("sub", sort=False)[blocks].nunique().loc[lambda counts: counts > 1]
        if len(moved):
            raise GroupICAError(
                f"`analysis.statistics.blocks`: sub-{moved.index[0]} has more than one '{blocks}'."
            )
        (shared,) = written_effects([RandomPart((blocks,))], rows)
        effects.append(shared)
        if Model(fixed, subjects, (shared.term,)).clustering()[0] != blocks:
            fixed = _with_means(Model(fixed, subjects), shared.term.groups, contrasts)
    if not model.is_as_written:
        clusters = Model(fixed, subjects, tuple(own.term for own in effects)).clustering()[1]
        effects += list(changes_of_sites(model, effects, clusters))
    effects = without_redundant(effects, fixed)
    return Model(fixed, subjects, tuple(own.term for own in effects)), effects


def _with_means(model: Model, groups: Array, contrasts: list[Contrast]) -> Array:
    """Gives each of a few large blocks a mean, since so few say little about a variance between them.

    A test that compares whole blocks, or their common mean with 0, needs that variance all the same.
    """
    indicators = np.eye(groups.max() + 1)[groups][:, 1:]
    wider = replace(model, fixed=np.c_[model.fixed, indicators - indicators.mean(axis=0)])
    before = Structure(model)
    after = Structure(wider)
    for contrast in contrasts:
        was_testable = before.on_basis(contrast.weights) is not None
        is_lost = was_testable and after.on_basis(_padded(contrast, wider)) is None
        if is_lost or contrast.weights[:, 0].any():
            return model.fixed
    return wider.fixed


def _padded(contrast: Contrast, mixed: Model) -> Array:
    return np.pad(contrast.weights, ((0, 0), (0, mixed.fixed.shape[1] - contrast.weights.shape[1])))


def _obstacle(model: Columns, structure: Structure, contrast: Contrast, weights: Array) -> str:
    """Says why a contrast cannot be tested, if it cannot."""
    everyone = model.subjects.max() + 1
    for predictor in contrast.predictors:
        if predictor.varies:
            count = int(predictor.changers(model.subjects).sum())
            if count < 2 or (predictor.part == WITHIN and count < FEW_CHANGERS and 2 * count < everyone):
                return f"only {count} of the {everyone} subjects have the runs that it compares"
    if structure.on_basis(weights) is None:
        return f"it is collinear with {_culprits(model, contrast)}; leave one out"
    if structure.df < 1 or not _has_room_between(structure, weights):
        units = "subjects" if structure.cluster_name == "sub" else "blocks"
        return f"so few {units} leave no degrees of freedom"
    return ""


def _has_room_between(structure: Structure, weights: Array) -> bool:
    """Says whether the subjects outnumber the columns that tell them apart, if the test needs them to."""
    model = structure.model
    firsts = np.unique(model.subjects, return_index=True)[1]
    steady = np.isclose(model.fixed, model.fixed[firsts][model.subjects]).all(axis=0)
    return not weights[:, steady].any() or np.linalg.matrix_rank(model.fixed[firsts][:, steady]) < len(firsts)


def _distrust(model: Columns, contrast: Contrast, structure: Structure, effects: list[RandomEffects]) -> str:
    """Returns a reason to doubt the model's covariance, which the design alone gives."""
    # Relatives may change together, which misleads a comparison of the changes of whole families.
    steady = [own.values[model.firsts] for own in contrast.predictors if not own.varies]
    if structure.cluster_name != "sub" and 0 < len(steady) < len(contrast.predictors):
        kinds = np.unique(np.hstack(steady), axis=0, return_inverse=True)[1].ravel()
        if is_nested(structure.blocks.clusters, kinds):
            return "blocks"
    # An intercept takes any two of a person's visits to be equally alike, which three or more seldom are.
    slopes = {slope for own in effects if "sub" in own.part.grouping for slope in own.part.slopes}
    varying = {predictor.expression for predictor in contrast.predictors if predictor.varies}
    return "visits" if varying - slopes and np.bincount(structure.model.subjects).max() > 2 else ""


def _culprits(model: Columns, contrast: Contrast) -> str:
    """Names the other terms without which the contrast could be tested."""
    values = model.matrix(model.columns)
    touched = contrast.weights.any(axis=0)
    tested = values @ np.linalg.pinv(contrast.weights)

    def is_free(columns: Array) -> bool:
        others = values[:, columns]
        rank = column_basis(others, 1e-7).shape[1]
        return column_basis(np.c_[others, tested], 1e-7).shape[1] == rank + tested.shape[1]

    names = np.array([":".join(predictor.name for predictor, _ in column) for column in model.columns])
    found = [name for name in dict.fromkeys(names[~touched]) if name and is_free(~touched & (names != name))]
    return listing(found) or "the other terms"
