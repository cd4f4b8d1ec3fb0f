"""From a formula and a table of runs to hypotheses in which the subject is the unit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupica.analysis.formula import (
    INTERCEPT,
    KEY,
    NAME,
    ModelMatrix,
    formula_variables,
    is_wrapped_as_factor,
    model_matrix,
)
from groupica.analysis.statistics import Hypothesis
from groupica.errors import GroupICAError
from groupica.linalg import Array, column_basis, group_means

Groups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Comparison:
    term: str
    contrast: str
    hypothesis: Hypothesis
    units: Groups  # the cells behind each of its rows
    groups: Array | None  # each row's, from 0, if the term is made of groups of subjects


@dataclass(frozen=True)
class Design:
    """A cell is one subject at one value of everything that varies within subjects."""

    cells: Groups  # the runs behind each cell
    matrix: Any  # a DataFrame with a row for each cell
    comparisons: list[Comparison]

    def rows(self, features: Array, comparison: Comparison) -> Array:
        """From (runs, features) to the rows that a comparison is fitted on."""
        return group_means(group_means(features, self.cells), comparison.units)


def build_design(
    formula: str,
    table: Any,
    test: Sequence[str] = (),
    reference: Mapping[str, str] | None = None,
    averaged: Collection[str] = (),
) -> Design:
    """`table` is a DataFrame with a row for each run, a `sub` column, and no missing values.

    A factor that varies in any subject is tested within subjects, and so is a number that varies in most,
    unless it is among the `averaged`, as a run's motion is.
    """
    import pandas as pd

    variables = formula_variables(formula)
    if "sub" in variables:
        raise GroupICAError(f"{KEY}: leave `sub` out; subjects are already the unit.")
    numbers = [name for name in variables if table[name].dtype.kind in "fi"]
    coded = {
        name: table[name].map("{:.15g}".format) for name in numbers if is_wrapped_as_factor(name, formula)
    }
    table = table.assign(**coded).reset_index(drop=True)
    numbers = [name for name in numbers if name not in coded]
    varying = {name: (table.groupby("sub")[name].nunique() > 1).mean() for name in variables}
    within = [name for name in variables if varying[name] > 0.5 * (name in numbers) and name not in averaged]

    runs = _groups(table, within)
    cells = table.iloc[[group[0] for group in runs]][["sub", *variables]].reset_index(drop=True)
    cells[numbers] = group_means(table[numbers].to_numpy(float), runs)
    matrix = model_matrix(formula, cells, reference or {})
    wanted = [matrix.find(name) for name in test] or list(matrix.terms)[1:] or [INTERCEPT]
    comparisons = [
        found for term in dict.fromkeys(wanted) for found in _compare(term, matrix, cells, set(within))
    ]
    columns = pd.DataFrame(matrix.values, columns=matrix.labels)
    return Design(runs, pd.concat([cells[["sub"]], columns], axis=1), comparisons)


def _groups(table: Any, names: Collection[str]) -> Groups:
    keys = ["sub", *sorted(names)] if names else "sub"
    return tuple(sorted(tuple(rows.tolist()) for rows in table.groupby(keys).indices.values()))


def _compare(term: str, matrix: ModelMatrix, cells: Any, within: set[str]) -> list[Comparison]:
    """Each of the term's columns and, for several, all of them together.

    The cells are averaged over whatever varies within subjects and is not in the term. Otherwise repeats
    would count as evidence on the term.
    """
    own = within.intersection(NAME.findall(term))
    if len(own) > 1:
        raise GroupICAError(
            f"`analysis.statistics.test`: '{term}' crosses two things that vary within subjects, which needs "
            "a mixed model. List the other terms to test."
        )
    units = _groups(cells, own)
    values = group_means(matrix.values, units)
    subjects = cells["sub"].to_numpy(str)[[unit[0] for unit in units]] if own else None
    # Averaged over a factor, an interaction with it only repeats its other part.
    gone = [name for name in matrix.terms if ":" in name and (within - own).intersection(NAME.findall(name))]
    used = [column for name, columns in matrix.terms.items() if name not in gone for column in columns]
    columns, found = matrix.terms[term], []
    factors = {name for name in NAME.findall(term) if name != "C"}
    groups = None
    if not own and all(
        name in matrix.baselines or (name in cells and cells[name].nunique() == 2) for name in factors
    ):
        groups = cells.iloc[[unit[0] for unit in units]].groupby(sorted(factors)).ngroup().to_numpy()
    conditions = matrix.conditions(term, matrix.terms.keys() - set(gone))
    for tested in ([columns] if len(columns) > 1 else []) + [[column] for column in columns]:
        nuisance = values[:, [column for column in used if column not in tested]]
        if term == INTERCEPT:  # the mean of the sample, not the value at an age of 0
            nuisance = (nuisance - nuisance.mean(axis=0)) * (np.ptp(nuisance, axis=0) > 0)
        _check_testable(term, hypothesis := Hypothesis(values[:, tested], nuisance, subjects))
        contrast = "any level" if tested[1:] else matrix.contrasts[tested[0]]
        found.append(Comparison(term, contrast + conditions, hypothesis, units, groups))
    return found


def _check_testable(term: str, hypothesis: Hypothesis) -> None:
    def rank(columns: Array) -> int:
        return column_basis(np.round(hypothesis.exchangeable(columns), 10)).shape[1]

    full = rank(np.c_[hypothesis.nuisance, hypothesis.tested])
    intercepts = 0 if hypothesis.subjects is None else len(set(hypothesis.subjects.tolist()))
    if len(hypothesis.tested) - intercepts - full < 1:
        raise GroupICAError(f"{KEY}: so few subjects leave no degrees of freedom to test '{term}'.")
    if full < rank(hypothesis.nuisance) + hypothesis.tested.shape[1]:
        raise GroupICAError(f"{KEY}: '{term}' is collinear with the other terms, or with the subjects.")
