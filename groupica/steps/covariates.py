"""The table that a statistics formula reads: participants.tsv, joined by ID with each run's own facts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupica.analysis.design import Design, build_design, formula_variables
from groupica.config.schema import Statistics
from groupica.errors import GroupICAError, listing, suggest
from groupica.io.participants import read_participants
from groupica.io.tables import MISSING, column_key, parse_numbers
from groupica.steps.study import Member, Study


@dataclass(frozen=True)
class Model:
    design: Design
    used: list[int]  # the members behind the design's runs
    left_out: dict[str, str]  # the reason, by run


def build_model(study: Study, quality: Sequence[Mapping[str, Any]], settings: Statistics) -> Model:
    import pandas as pd

    people = read_participants(study.participants) if study.participants else {}
    own = [
        people.get((m.run.subject, m.run.entities.get("ses"))) or people.get((m.run.subject, None))
        for m in study.members
    ]
    known = {column for row in people.values() for column in row}
    columns: dict[str, list[Any]] = {}
    for variable in formula_variables(settings.formula):
        key = column_key(variable)
        if any(key in member.run.entities for member in study.members):
            columns[variable] = [member.run.entities.get(key) for member in study.members]
        elif any(key in member.run.cells for member in study.members):
            columns[variable] = _typed(
                variable, [m.run.cells.get(key, "") for m in study.members], "`input.table`"
            )
        elif key in known:
            columns[variable] = _typed(
                variable, [(row or {}).get(key, "") for row in own], study.participants
            )
        elif key in quality[0]:
            columns[variable] = [np.nan if facts[key] is None else float(facts[key]) for facts in quality]
        else:
            where = study.participants or "a participants table (none was found; set `input.participants`)"
            raise GroupICAError(
                f"`analysis.statistics.formula`: '{variable}' is not a column of {where} or a measure of the "
                "runs. " + suggest(key, sorted({*known, *quality[0], *study.members[0].run.entities}))
            )
    table = pd.DataFrame({**columns, "sub": [member.run.subject for member in study.members]})
    gaps = table.isna()
    left_out = {
        member.name: f"not in {study.participants.name}"
        if people and own[i] is None
        else f"no value for {listing(table.columns[gaps.iloc[i]])}"
        for i, member in enumerate(study.members)
        if gaps.iloc[i].any()
    }
    used = np.flatnonzero(~gaps.any(axis=1)).tolist()
    if not used:
        raise GroupICAError(_nobody(study.members[0], people, study, listing(table.columns[gaps.any()])))
    reference = {
        variable: level for key, level in settings.reference.items() for variable in [_spelt(key, columns)]
    }
    return Model(build_design(settings.formula, table.iloc[used], settings.test, reference), used, left_out)


def _spelt(key: str, variables: Mapping[str, Any]) -> str:
    return next((variable for variable in variables if column_key(variable) == column_key(key)), key)


def _nobody(first: Member, people: Mapping[Any, Any], study: Study, lacking: str) -> str:
    ids = {subject for subject, _ in people}
    if people and not any(member.run.subject in ids for member in study.members):
        return (
            f"No ID in {study.participants} ({listing(sorted(ids), 3)}) matches a subject, such as "
            f"'{first.run.subject}'. IDs are compared as text, so leading zeros count."
        )
    return f"`analysis.statistics.formula`: no subject has values for all of: {lacking}."


def _typed(name: str, cells: list[str], source: object) -> list[Any]:
    """Numbers where every value is one, else labels. A mixture is taken for a slip, not for many levels."""
    where = f"Column '{name}' of {source}"
    numbers = parse_numbers(cells, where)
    words = sorted({cell for cell, number in zip(cells, numbers, strict=True) if number is None})
    distinct = {number for number in numbers if number is not None and not np.isnan(number)}
    if not words and distinct and not any(re.fullmatch(r"0\d+", cell) for cell in cells):
        return numbers
    if words and (
        len(distinct) > max(2, len(words))
        or all(re.match(r"[<>~]?\d[\d.,]*\s*\D*$", word) for word in words)
        and len(words) > 6
    ):
        raise GroupICAError(
            f"{where} mixes numbers with text, such as '{words[0]}'. Use plain numbers, and n/a where there "
            "is none."
        )
    spellings: dict[str, str] = {}
    for cell in cells:
        if cell.lower() not in MISSING and spellings.setdefault(cell.lower(), cell) != cell:
            raise GroupICAError(
                f"{where} has both '{spellings[cell.lower()]}' and '{cell}'. Spell each level one way."
            )
    return [None if cell.lower() in MISSING else cell for cell in cells]
