"""Formulas: their small language, and the model matrix that one makes from a table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupica.errors import GroupICAError, listing, suggest
from groupica.linalg import Array, column_basis, reciprocal

FUNCTIONS = ("C", "I", "log", "center", "scale")
NAME = re.compile(r"[^\W\d]\w*")
INTERCEPT = "intercept"
KEY = "`analysis.statistics.formula`"


@dataclass(frozen=True)
class ModelMatrix:
    values: Array
    labels: list[str]  # formulaic's name for each column
    contrasts: list[str]  # what each column compares, such as "patient - control"
    terms: dict[str, list[int]]
    baselines: dict[str, str]  # each factor's reference level

    def conditions(self, term: str, among: Iterable[str]) -> str:
        """Where a term that is part of an interaction holds, such as " at age = 0"."""
        parts = set(term.split(":"))
        others = {part for name in among if parts < set(name.split(":")) for part in name.split(":")} - parts
        names = (re.sub(r"^C\((\w+)\)$", r"\1", part) for part in sorted(others))
        return " at " * bool(others) + ", ".join(f"{name} = {self.baselines.get(name, 0)}" for name in names)

    def find(self, name: str) -> str:
        def plain(term: str) -> set[str]:
            return set(re.sub(r"\b[ci]\((\w+)\)", r"\1", term.lower().replace(" ", "")).split(":"))

        for term in self.terms:
            if plain(term) == plain(INTERCEPT if name == "1" else name):
                return term
        hint = suggest(name, self.terms)
        raise GroupICAError(f"`analysis.statistics.test`: '{name}' is not a term of the formula. {hint}")


def formula_variables(formula: str) -> list[str]:
    """The formula's columns. A formula is evaluated, so anything beyond its small language is refused."""
    rest = re.sub(rf"\b({'|'.join(FUNCTIONS)})\s*\(", "(", formula.lstrip("~ "))
    skeleton = re.sub(r"(?<!\d)\s*(\*\*|\^)\s*[2-4](?!\s*[*^]{2})", "", NAME.sub("x", rest[:1000]))
    calls = re.search(r"x\s*\(|\*\*|\)\s*\(", skeleton)
    if len(rest) > 1000 or calls or not re.fullmatch(r"[x1+*:()\s]+", skeleton):
        raise GroupICAError(
            f"{KEY}: cannot read '{formula[:200]}'. Join names with +, : and *, and write _ for any other "
            f"mark in a name. The functions are {', '.join(FUNCTIONS)}. There is no left-hand side."
        )
    return list(dict.fromkeys(NAME.findall(rest)))


def is_wrapped_as_factor(variable: str, formula: str) -> bool:
    return bool(re.search(rf"\bC\(\s*{variable}\s*\)", formula))


def is_wrapped_as_number(variable: str, formula: str) -> bool:
    return bool(re.search(rf"\b({'|'.join(FUNCTIONS[1:])})\(\s*{variable}\b", formula))


def model_matrix(formula: str, table: Any, reference: Mapping[str, str]) -> ModelMatrix:
    """Text columns are factors, with treatment coding against their `reference` or first level."""
    import formulaic
    import pandas as pd

    levels = {}
    for name in formula_variables(formula):
        if table[name].nunique() < 2:
            raise GroupICAError(f"{KEY}: '{name}' is constant among the subjects in the model.")
        if table[name].dtype.kind not in "fi":
            levels[name] = _levels(name, table[name].unique(), reference.get(name))
    if unused := reference.keys() - levels.keys():
        raise GroupICAError(
            f"`analysis.statistics.reference`: {listing(unused)} is not a factor in the formula."
        )
    table = table.assign(**{name: pd.Categorical(table[name], order) for name, order in levels.items()})
    try:
        with np.errstate(all="ignore"):
            matrix = formulaic.model_matrix(formula.lstrip("~ "), table, context={}, na_action="ignore")
    except Exception as error:  # formulaic passes on whatever evaluating a term raises
        raise GroupICAError(f"{KEY}: cannot use '{formula}': {str(error).splitlines()[0]}") from None
    indices = matrix.model_spec.term_indices
    terms = {INTERCEPT if str(term) == "1" else str(term): list(columns) for term, columns in indices.items()}
    _check_columns(values := matrix.to_numpy(float), terms)

    def contrast(label: str) -> str:
        factor = r"(?:C\()?(\w+)\)?\[T\.(.*?)\](?=:|$)"
        return re.sub(factor, lambda match: f"{match[2]} - {levels[match[1]][0]}", label).replace(":", " by ")

    labels = list(matrix.columns)
    return ModelMatrix(
        values,
        labels,
        ["mean", *map(contrast, labels[1:])],
        terms,
        {name: order[0] for name, order in levels.items()},
    )


def _levels(name: str, values: Any, reference: str | None) -> list[str]:
    levels = sorted(values, key=lambda level: (len(level) * level.isdigit(), level))
    if reference is None:
        return levels
    if reference not in levels:
        hint = suggest(reference, levels)
        raise GroupICAError(f"`analysis.statistics.reference`: {name} has no level '{reference}'. {hint}")
    return [reference, *(level for level in levels if level != reference)]


def _check_columns(values: Array, terms: Mapping[str, list[int]]) -> None:
    seen: list[int] = []
    for term, columns in terms.items():
        if not np.isfinite(block := values[:, seen + columns]).all():
            raise GroupICAError(f"{KEY}: '{term}' is not finite for every subject.")
        if block.shape[1] > len(block):
            raise GroupICAError(f"{KEY}: with '{term}' there are more columns than subjects.")
        if column_basis(block, 1e-7).shape[1] < block.shape[1]:
            unit = block * reciprocal(np.linalg.norm(block, axis=0))
            null = np.linalg.svd(unit, full_matrices=False).Vh[-1]
            involved = {column for column, weight in zip(seen, null, strict=False) if abs(weight) > 1e-4}
            others = listing(name for name, own in terms.items() if involved.intersection(own))
            raise GroupICAError(f"{KEY}: '{term}' is collinear with {others or 'the rest'}; leave one out.")
        seen += columns
