"""What is known of each run: its entities, its rows in the user's tables, and its own measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from groupica.errors import GroupICAError, listing, suggest
from groupica.files.table_reader import parse_number, tidy
from groupica.inputs.covariate_values import MISSING_LABELS, covariate_values, refuse_numbered_levels
from groupica.inputs.participants import (
    Participants,
    covariate_key,
    listed_levels,
    named_tables,
    read_participants,
)
from groupica.inputs.runs import Run
from groupica.inputs.study import Study

if TYPE_CHECKING:
    from pandas import DataFrame

Kind = Literal["factor", "number", "either"]  # what the user has said that a variable is


@dataclass(frozen=True)
class Covariates:
    table: "DataFrame"  # a row for each run, with `sub` and each variable as floats or as text; gaps are NaN
    measured: list[str]  # the variables that are measures of the runs
    absent: dict[int, str]  # by row, why a run has no values at all
    notes: list[str]  # on how values were read, for the user to see


def read_covariates(
    study: Study, measures: Sequence[Mapping[str, Any]], wanted: Mapping[str, Kind], key: str
) -> Covariates:
    """`measures` has each run's own, and `key` is the setting that asks for the variables."""
    import pandas as pd

    sources, columns, measured, notes = _Sources(study), {}, [], []
    used: dict[Path, Participants] = {}
    for variable, kind in wanted.items():
        name = covariate_key(variable)
        if name in measures[0] and name not in sources.own_names and not sources.chief_with(name):
            columns[variable] = [np.nan if facts[name] is None else float(facts[name]) for facts in measures]
            measured.append(variable)
            continue
        column = sources.column(name)
        if column is None:
            raise GroupICAError(f"{key}: {sources.unknown(variable, list(measures[0]))}")
        where = f"Column '{variable}' of {column.source}"
        columns[variable], remarks = covariate_values(
            column.cells, where, column.is_entity or kind == "factor"
        )
        if kind != "number":
            levels = listed_levels(column.tables[0].path, name) if column.tables else set()
            refuse_numbered_levels(variable, columns[variable], where, levels)
        notes += [*column.notes, *remarks]
        used |= {people.path: people for people in column.tables}
    absent = {
        i: f"not in {listing((path.name for path in used), 3)}"
        for i, run in enumerate(sources.runs)
        if used and not any(people.row(run.subject, run.entities.get("ses")) for people in used.values())
    }
    notes += [note for people in used.values() for note in people.notes]
    table = pd.DataFrame({**columns, "sub": [run.subject for run in sources.runs]})
    return Covariates(table, measured, absent, notes)


@dataclass(frozen=True)
class _Column:
    cells: list[str]  # one for each run
    source: str
    is_entity: bool = False
    tables: Sequence[Participants] = ()
    notes: Sequence[str] = ()


class _Sources:
    """In order: the runs' names, their cells or placeholders, the chief tables, and the dataset's others."""

    def __init__(self, study: Study) -> None:
        self.study, self.runs = study, [member.run for member in study.members]
        self.subjects = {run.subject for run in [*self.runs, *study.excluded]}
        self.cells = [{covariate_key(key): cell for key, cell in run.cells.items()} for run in self.runs]
        self.own_names = {
            *(key for run in self.runs for key in run.entities),
            *(key for row in self.cells for key in row),
        }
        self.cells_key = "`input.table`" if getattr(study.reading, "table", None) else "`input.files`"
        self.unreadable: list[str] = []
        setting = study.reading.participants
        self.words = {setting} if isinstance(setting, str) else set(setting)

    @cached_property
    def chief(self) -> list[Participants]:
        tables = [read_participants(path, self.subjects) for path in named_tables(self.study.reading)]
        if "auto" in self.words:
            tables += [read_participants(path, self.subjects) for path in self.study.tables.participants]
            tables += self._optional(self.study.tables.sessions)
        return tables

    @cached_property
    def further(self) -> list[Participants]:
        if "none" in self.words:
            return []
        found = self.study.tables
        return self._optional(found.phenotypes if "auto" in self.words else found.sessions + found.phenotypes)

    def _optional(self, paths: Sequence[Path]) -> list[Participants]:
        """A table that the user did not name matters only if a variable is in no other."""
        tables = []
        for path in paths:
            try:
                tables.append(read_participants(path, self.subjects))
            except GroupICAError as error:
                self.unreadable.append(str(error))
        return tables

    def chief_with(self, name: str) -> list[Participants]:
        return [people for people in self.chief if name in people.columns]

    def column(self, name: str) -> _Column | None:
        if any(name in run.entities for run in self.runs):
            cells = [run.entities.get(name, "") for run in self.runs]
            if len(set(cells)) == 1 and self.chief_with(name):
                raise GroupICAError(
                    f"'{name}' is a BIDS entity. Rename that column of {self.chief_with(name)[0].path}."
                )
            return _Column(cells, "the runs' names", is_entity=True)
        if name in self.own_names:
            return _Column([row.get(name, "") for row in self.cells], self.cells_key)
        tables = self.chief_with(name) or [people for people in self.further if name in people.columns]
        return self._joined(name, tables) if tables else None

    def _joined(self, name: str, tables: Sequence[Participants]) -> _Column:
        by_subject: dict[str, list[Participants]] = {}
        for people in tables:
            if name in people.doubts:
                raise GroupICAError(people.doubts[name])
            for subject in people.rows:
                by_subject.setdefault(subject, []).append(people)
        if not self.subjects & by_subject.keys():
            raise GroupICAError(
                f"No ID in {tables[0].path} ({listing(tables[0].rows, 3)}) matches a subject "
                f"({listing(sorted(self.subjects), 3)}). Write the IDs as the subjects' labels, "
                "with their leading zeros."
            )
        cells, notes = [], [f"A table is not used: {reason}" for reason in self.unreadable]
        for run in self.runs:
            own, general = _values(name, run, by_subject.get(run.subject, []))
            cells.append(_one_value(name, run, own or general))
            if own and general and not _agree([cell for cell, _ in own + general]):
                notes.append(f"Where a session has its own '{name}', that is used and not the subject's.")
        source = listing((people.path for people in tables), 2)
        return _Column(cells, source, tables=tables, notes=list(dict.fromkeys(notes)))

    def unknown(self, variable: str, measures: Sequence[str]) -> str:
        tables = [*self.chief, *self.further]
        places = [people.path.name for people in tables]
        if any(self.cells):
            places.insert(0, self.cells_key)
        where = listing(places, 3) or "a participants table (none was found; set `input.participants`)"
        columns = dict.fromkeys(
            [
                *(key for row in self.cells for key in row),
                *(name for people in tables for name in sorted(people.columns)),
            ]
        )
        known = [*columns, *sorted(self.own_names - columns.keys()), *measures]
        hint = suggest(covariate_key(variable), known)
        if hint.startswith("Did you") and columns:
            hint += f" The columns are: {listing(columns, 14)}."
        return " ".join(
            [
                f"'{variable}' is not a column of {where} or a measure of the runs. {hint}",
                *self.unreadable[:2],
            ]
        )


Values = list[tuple[str, Path]]  # cells, each with its table


def _values(name: str, run: Run, tables: Sequence[Participants]) -> tuple[Values, Values]:
    """What the tables hold for the run's session, and for its subject as a whole."""
    found: tuple[Values, Values] = ([], [])
    for people in tables:
        for values, rows in zip(found, people.rows_of(run.subject, run.entities.get("ses")), strict=True):
            values += [
                (tidy(row[name]), people.path) for row in rows if row[name].lower() not in MISSING_LABELS
            ]
    return found


def _agree(cells: Sequence[str]) -> bool:
    return len(set(cells)) == 1 or (
        len(set(map(parse_number, cells))) == 1 and parse_number(cells[0]) is not None
    )


def _one_value(name: str, run: Run, values: Values) -> str:
    if not values:
        return ""
    cells, paths = [cell for cell, _ in values], list(dict.fromkeys(path for _, path in values))
    if _agree(cells):
        return cells[0]
    differing = f"sub-{run.subject}, whose '{name}' is {listing(dict.fromkeys(cells), 3)}"
    if len(paths) == 1:
        raise GroupICAError(
            f"{paths[0]} has two different rows for {differing}. Keep one, "
            "or give both the rows (in `session_id`) "
            "and the runs their sessions."
        )
    raise GroupICAError(
        f"{listing(paths, 2)} disagree about {differing}. Rename the column in one, "
        "or name only the right table in "
        "`input.participants`."
    )
