"""From a formula and a table of runs to hypotheses in which the subject is the unit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupica.analysis.statistics import Hypothesis
from groupica.errors import GroupICAError, listing, suggest
from groupica.linalg import Array, column_basis

FUNCTIONS = ("C", "I", "log", "center", "scale")
NAME = re.compile(r"[^\W\d]\w*")
INTERCEPT = "intercept"


@dataclass(frozen=True)
class Comparison:
    term: str
    contrast: str
    hypothesis: Hypothesis
    within: bool  # its rows are cells rather than subjects


@dataclass(frozen=True)
class Design:
    cells: list[
        list[int]
    ]  # the runs that each cell averages: one subject's, at one level of each within factor
    subjects: list[list[int]]  # each subject's cells
    matrix: Any  # a DataFrame with a row for each cell
    comparisons: list[Comparison]

    def rows(self, features: Array, within: bool) -> Array:
        """From (runs, features) to the rows that a comparison is fitted on."""
        cells = average(features, self.cells)
        return cells if within else average(cells, self.subjects)


def average(values: Array, groups: Sequence[Sequence[int]]) -> Array:
    """Each group's mean over the rows that are not NaN."""
    out = np.empty((len(groups), values.shape[1]), values.dtype)
    for row, group in zip(out, groups, strict=True):
        counts = (~np.isnan(values[group])).sum(axis=0)
        row[:] = np.nansum(values[group], axis=0) / np.where(counts, counts, np.nan)
    return out


def formula_variables(formula: str) -> list[str]:
    """The formula's columns. A formula is evaluated, so anything beyond its small language is refused."""
    rest = re.sub(rf"\b({'|'.join(FUNCTIONS)})\s*\(", "(", formula.lstrip("~ "))
    variables = list(dict.fromkeys(NAME.findall(rest)))
    skeleton = re.sub(r"(?<!\d)\s*(\*\*|\^)\s*[2-4](?!\s*[*^]{2})", "", NAME.sub("x", rest))
    if (
        len(formula) > 1000
        or not re.fullmatch(r"[x1+*:()\s]+", skeleton)
        or re.search(r"x\s*\(|\*\*|\)\s*\(", skeleton)
    ):
        raise GroupICAError(
            f"`analysis.statistics.formula`: cannot read '{formula[:200]}'. Join column names with +, : and "
            "*; "
            f"the functions are {', '.join(FUNCTIONS)}. There is no left-hand side: the features are."
        )
    return variables


def build_design(
    formula: str, table: Any, test: Sequence[str] = (), reference: Mapping[str, str] | None = None
) -> Design:
    """`table` is a DataFrame with a row for each run, a `sub` column, and no missing values."""
    import pandas as pd
    from formulaic import model_matrix

    variables = formula_variables(formula)
    if "sub" in variables:
        raise GroupICAError("`analysis.statistics.formula`: leave `sub` out; subjects are already the unit.")
    table = table.reset_index(drop=True)
    factors = [
        v for v in variables if table[v].dtype.kind not in "fi" or re.search(rf"C\(\s*{v}\s*\)", formula)
    ]
    within = [name for name in factors if table.groupby("sub")[name].nunique().max() > 1]
    grouped = table.groupby(["sub", *within], sort=False)
    cells = grouped[["sub", *variables]].agg(
        {name: "first" if name in factors else "mean" for name in variables} | {"sub": "first"}
    )
    cells = cells.reset_index(drop=True)
    for name in variables:
        if cells[name].nunique() < 2:
            raise GroupICAError(
                f"`analysis.statistics.formula`: '{name}' is constant among the subjects in the model."
            )
        if name in factors:
            cells[name] = pd.Categorical(cells[name], _levels(name, cells[name], reference or {}))
    if unused := (reference or {}).keys() - set(factors):
        raise GroupICAError(
            f"`analysis.statistics.reference`: {listing(unused)} is not a factor in the formula."
        )
    try:
        with np.errstate(all="ignore"):
            matrix = model_matrix(formula.lstrip("~ "), cells, context={}, na_action="ignore")
    except Exception as error:  # formulaic passes on whatever evaluating a term raises
        raise GroupICAError(
            f"`analysis.statistics.formula`: cannot use '{formula}': {str(error).splitlines()[0]}"
        ) from None
    values, labels = matrix.to_numpy(float), list(matrix.columns)
    terms = {str(term): list(columns) for term, columns in matrix.model_spec.term_indices.items()}
    terms = {INTERCEPT if term == "1" else term: columns for term, columns in terms.items()}
    _check_columns(values, terms)

    subjects = [rows.tolist() for rows in cells.groupby("sub", sort=False).indices.values()]
    model = _Model(values, labels, terms, within, subjects, cells)
    wanted = (
        [_find_term(name, terms) for name in test]
        or [term for term in terms if term != INTERCEPT]
        or [INTERCEPT]
    )
    comparisons = [comparison for term in dict.fromkeys(wanted) for comparison in model.comparisons(term)]
    members = [np.flatnonzero(grouped.ngroup().to_numpy() == cell).tolist() for cell in range(len(cells))]
    return Design(
        members,
        subjects,
        pd.concat([cells[["sub"]], pd.DataFrame(values, columns=labels)], axis=1),
        comparisons,
    )


@dataclass(frozen=True)
class _Model:
    values: Array
    labels: list[str]
    terms: dict[str, list[int]]
    within: list[str]
    subjects: list[list[int]]
    cells: Any

    def _is_within(self, term: str) -> bool:
        return bool(set(NAME.findall(term)) & set(self.within))

    def comparisons(self, term: str) -> list[Comparison]:
        """Each of the term's columns against the reference and, for several, all of them together."""
        columns, within = self.terms[term], self._is_within(term)
        values = self.values if within else average(self.values, self.subjects)
        # Averaged over a subject's cells, an interaction with a within factor repeats its between part.
        used = [
            c
            for other, own in self.terms.items()
            if within or not (self._is_within(other) and ":" in other)
            for c in own
        ]
        found = []
        for tested in ([columns] if len(columns) > 1 else []) + [[column] for column in columns]:
            nuisance = values[:, [column for column in used if column not in tested]]
            if term == INTERCEPT:  # the mean of the sample, not the value at an age of 0
                nuisance = (nuisance - nuisance.mean(axis=0)) * (np.ptp(nuisance, axis=0) > 0)
            hypothesis = Hypothesis(
                values[:, tested], nuisance, self.cells["sub"].to_numpy(str) if within else None
            )
            design = hypothesis.centred(np.c_[nuisance, hypothesis.tested])
            rank = column_basis(np.round(design, 12)).shape[1]
            if len(design) - within * len(self.subjects) - rank < 1:
                raise GroupICAError(
                    f"`analysis.statistics`: {len(self.subjects)} subjects leave no degrees of freedom to "
                    f"test '{term}'."
                )
            if rank < column_basis(np.round(design[:, : -len(tested)], 12)).shape[1] + len(tested):
                raise GroupICAError(
                    f"`analysis.statistics`: '{term}' is collinear with the other terms, or with the "
                    "subjects."
                )
            found.append(Comparison(term, self._contrast(tested), hypothesis, within))
        return found

    def _contrast(self, tested: list[int]) -> str:
        def difference(match: re.Match[str]) -> str:
            first = self.cells[match[1]].cat.categories[0]
            return f"{match[2]} - {first:g}" if isinstance(first, float) else f"{match[2]} - {first}"

        if len(tested) > 1:
            return "any level"
        label = re.sub(r"(?:C\()?(\w+)\)?\[T\.(.*?)\](?=:|$)", difference, self.labels[tested[0]])
        return "mean" if label == "Intercept" else label.replace(":", " by ")


def _levels(name: str, values: Any, reference: Mapping[str, str]) -> list[Any]:
    levels = sorted(values.unique())
    if name not in reference:
        return levels
    texts = [f"{level:g}" if isinstance(level, float) else str(level) for level in levels]
    if reference[name] not in texts:
        raise GroupICAError(
            f"`analysis.statistics.reference`: {name} has no level '{reference[name]}'. "
            f"{suggest(reference[name], texts)}"
        )
    first = levels.pop(texts.index(reference[name]))
    return [first, *levels]


def _check_columns(values: Array, terms: Mapping[str, list[int]]) -> None:
    seen: list[int] = []
    for term, columns in terms.items():
        if not np.isfinite(values[:, columns]).all():
            raise GroupICAError(f"`analysis.statistics.formula`: '{term}' is not finite for every subject.")
        if column_basis(values[:, seen + columns], 1e-7).shape[1] < len(seen + columns):
            if len(seen + columns) > len(values):
                raise GroupICAError(
                    f"`analysis.statistics.formula`: with '{term}' there are more columns than subjects."
                )
            scaled = values / np.maximum(np.linalg.norm(values, axis=0), 1e-300)
            null = np.abs(np.linalg.svd(scaled[:, seen + columns], full_matrices=False)[2][-1])
            others = [
                name
                for name, own in terms.items()
                if own[0] in seen and null[[seen.index(c) for c in own]].max() > 1e-4
            ]
            raise GroupICAError(
                f"`analysis.statistics.formula`: '{term}' is collinear with {listing(others) or 'the rest'}; "
                "leave one out."
            )
        seen += columns


def _find_term(name: str, terms: Mapping[str, list[int]]) -> str:
    def plain(term: str) -> set[str]:
        return set(re.sub(r"c\((\w+)\)", r"\1", term.lower().replace(" ", "")).split(":"))

    for term in terms:
        if plain(term) == plain(INTERCEPT if name == "1" else name):
            return term
    raise GroupICAError(
        f"`analysis.statistics.test`: '{name}' is not a term of the formula. {suggest(name, terms)}"
    )
