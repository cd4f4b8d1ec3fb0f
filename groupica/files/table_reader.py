"""Reads delimited tables, as tools write them and as people save them again."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

import numpy as np

from groupica.errors import GroupICAError, listing, suggest
from groupica.files.disk import read_text
from groupica.files.workbook import WORKBOOKS, read_sheets
from groupica.linalg import Array

MAX_ROWS = 500_000
MAX_COLUMNS = 20_000
MAX_CELLS = 10_000_000
MAX_LINE = 2**21  # A line may have this many characters.
MISSING = {"", "n/a", "#n/a"}
# These count as missing only among numbers, because NA may be a label.
MISSING_NUMBERS = MISSING | {"na", "nan", "null", "none", ".", "-"}


@dataclass(frozen=True)
class Table:
    """Holds a table's cells as text, under headers in the form that `column_key` gives them."""

    path: Path
    columns: tuple[str, ...]
    rows: Sequence[Sequence[str]]
    # This says why a column cannot be trusted. It is an error only if that column is read.
    doubts: Mapping[str, str] = field(default_factory=dict)
    sheet: str = ""  # The sheet is named only in a workbook that has several.

    @property
    def name(self) -> str:
        return f"{self.path.name} (sheet '{self.sheet}')" if self.sheet else self.path.name

    @cached_property
    def place(self) -> str:
        return str(self.path.parent / self.name)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.columns)}

    def __contains__(self, column: str) -> bool:
        return column in self._positions

    def first_of(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self), None)

    def text(self, column: str) -> list[str]:
        if column not in self:
            raise GroupICAError(f"{self.path} has no column '{column}'. {suggest(column, self.columns)}")
        if column in self.doubts:
            raise GroupICAError(self.doubts[column])
        position = self._positions[column]
        return [row[position].strip() for row in self.rows]

    def numbers(self, column: str) -> Array:
        """Returns a column as numbers, with NaN where a value is missing."""
        cells = self.text(column)
        values = parse_numbers(cells, f"Column '{column}' of {self.path}")
        if None in values:
            row = values.index(None)
            raise GroupICAError(
                f"Column '{column}' of {self.path} has '{cells[row]}' in data row {row + 1}, not a number."
            )
        return np.array(values, float)

    def records(self) -> list[dict[str, str]]:
        if self.doubts:
            raise GroupICAError(next(iter(self.doubts.values())))
        return self.unchecked_records()

    def unchecked_records(self) -> list[dict[str, str]]:
        """Returns the rows despite any `doubts`, which the caller must check for the columns that it uses."""
        return [
            {k: cell.strip() for k, cell in zip(self.columns, row, strict=True) if k} for row in self.rows
        ]


def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def tidy(label: str) -> str:
    """Returns one form for texts that look the same, such as a no-break space and a plain one."""
    return " ".join(unicodedata.normalize("NFKC", label).split())


def spelling_key(label: str) -> str:
    """Returns a key shared by labels that differ only in case, stray end marks or how words are joined."""
    return re.sub(r"(?<=[a-z])[-_ ](?=[a-z])", "", label.lower().rstrip(".,;: ").lstrip(",;:'` "))


def require_one_spelling(labels: Iterable[str], where: str, same: Callable[[str], str] = str.lower) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        first = spellings.setdefault(same(label), label)
        if first != label:
            raise GroupICAError(
                f"{where} has both '{first}' and '{label}'. Spell each one way, and others apart."
            )


def parse_numbers(cells: Sequence[str], where: str) -> list[float | None]:
    """Parses cells, giving NaN for a missing value and None for text.

    A comma is a decimal mark, and is refused if it could mark thousands.
    """
    commas = [cell for cell in cells if "," in cell and parse_number(cell) is not None]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise GroupICAError(
            f"{where} has '{commas[0]}', where the comma could mark decimals or thousands. "
            "Write it with a decimal point and no thousands separator."
        )
    return _parsed(cells)


def parse_number(cell: str) -> float | None:
    return _parsed([cell])[0]


def _parsed(cells: Sequence[str]) -> list[float | None]:
    """Parses cells as numbers. All are respelt at once, as a study's confounds have millions of cells."""
    text = "\0".join(cells).replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?")
    values: list[float | None] = []
    for cell, mended in zip(cells, text.split("\0"), strict=False):
        try:
            values.append(float(mended))
        except ValueError:
            values.append(math.nan if cell.lower() in MISSING_NUMBERS else None)
    if math.inf in values or -math.inf in values:
        return [None if value in (math.inf, -math.inf) else value for value in values]
    return values


def read_table(path: Path, known: Collection[str] = ()) -> Table:
    """Reads delimited text, or the first sheet of a workbook that has a `known` column.

    The header is the first row with a `known` name. Without one it is the first row with several cells, and a
    table of numbers alone gets columns 1, 2, ...
    """
    sheets = _rows_by_sheet(path, known)
    known_columns = {
        name: set(known).intersection(map(column_key, rows[_header_row(rows, known)]))
        for name, rows in sheets.items()
    }
    chosen = next((name for name in sheets if known_columns[name]), next(iter(sheets)))
    alike = [
        name for name in sheets if known_columns[chosen] and known_columns[chosen] <= known_columns[name]
    ]
    if len(alike) > 1:
        raise GroupICAError(
            f"{path} has such a table on several sheets: {listing(alike)}. Put all the rows on one sheet, "
            "and hide or delete the others."
        )
    return _table(path, chosen, sheets[chosen], known)


def read_tables(path: Path, known: Collection[str]) -> tuple[list[Table], dict[str, GroupICAError]]:
    """Reads every sheet as `read_table` would. It also returns the error of each sheet that is no table."""
    tables = []
    errors = {}
    for sheet, rows in _rows_by_sheet(path, known).items():
        try:
            tables.append(_table(path, sheet, rows, known))
        except GroupICAError as error:
            errors[sheet] = GroupICAError(f"In the sheet '{sheet}': {error}") if sheet else error
    return tables, errors


def read_cells(path: Path) -> list[list[str]]:
    """Reads the rows of a table that may have no header, from below any title."""
    rows = next(iter(_rows_by_sheet(path, ()).values()))
    below = _header_row(rows, ())
    # A short row of numbers is a fault in the table, and is no title.
    if any(parse_number(row[0].strip() or "title") is not None for row in rows[:below]):
        return rows
    return rows[below:]


def _rows_by_sheet(path: Path, known: Collection[str]) -> dict[str, list[list[str]]]:
    """Returns each sheet's rows under its name. The name is empty if the file holds a single table."""
    if path.suffix.lower() in WORKBOOKS:
        sheets = read_sheets(path, MAX_ROWS, MAX_CELLS)
    else:
        sheets = {"": _delimited_rows(path, known)}
    if not any(sheets.values()):
        raise GroupICAError(f"{path} has no rows.")
    return sheets if len(sheets) > 1 else {"": next(iter(sheets.values()))}


def _table(path: Path, sheet: str, rows: list[list[str]], known: Collection[str]) -> Table:
    table = _under_header(path, rows[_header_row(rows, known) :])
    return replace(table, doubts={**_thousands_points(table), **table.doubts}, sheet=sheet)


def _delimited_rows(path: Path, known: Collection[str]) -> list[list[str]]:
    text = read_text(path)
    _check_size(path, max(text.count("\n"), text.count("\r")), 1)
    lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip()]
    if max(map(len, lines), default=0) > MAX_LINE:
        raise GroupICAError(f"{path} has a line longer than the limit of {MAX_LINE:,} characters.")
    lines = _below_preamble([line + "\n" for line in lines], known)
    try:
        separator = _separator(lines[:15], known)
        _check_size(path, len(lines), max(map(len, _split(lines[:15], separator)), default=1))
        if separator != " " and text.count(separator) > MAX_CELLS:
            raise GroupICAError(f"{path} has more than the limit of {MAX_CELLS:,} cells.")
        rows = _split(lines, separator)
    except csv.Error as error:
        raise GroupICAError(f"{path} is not a readable table: {error}.") from None
    if '"' in text:
        _refuse_open_quotes(path, rows, separator)
    return rows


def _check_size(path: Path, rows: int, columns: int) -> None:
    limits = {
        "rows": (rows, MAX_ROWS),
        "columns": (columns, MAX_COLUMNS),
        "cells": (rows * columns, MAX_CELLS),
    }
    for what, (count, limit) in limits.items():
        if count > limit:
            raise GroupICAError(
                f"{path} has more than the limit of {limit:,} {what}. Save the part that you need."
            )


def _refuse_open_quotes(path: Path, rows: list[list[str]], separator: str) -> None:
    for cell in (cell for row in rows for cell in row):
        if cell.partition("\n")[2].count(separator) >= max(len(rows[0]) - 1, 1):
            raise GroupICAError(f"{path} has a quote that is never closed, at '{cell.splitlines()[0][:30]}'.")


def _below_preamble(lines: list[str], known: Collection[str]) -> list[str]:
    """Skips Excel's `sep=` and comments, unless the last comment is itself the header."""
    body = list(dropwhile(re.compile(r"sep=|#(?![\t,;])").match, lines))
    if not body or len(body) == len(lines):
        return body
    last = lines[len(lines) - len(body) - 1][1:]
    named, plain = (re.split(r"[\s,;]", line, maxsplit=1)[:1] for line in (last, body[0]))
    if _has_known(named, known) and not _has_known(plain, known):
        return [last, *body]
    # C-PAC and numpy write their header as a comment above the numbers.
    cells = body[0].split("\t")
    if 1 < len(cells) == len(last.strip().split("\t")) and None not in map(parse_number, cells):
        return [last.lstrip(), *body]
    return body


def _separator(lines: Sequence[str], known: Collection[str]) -> str:
    marks = [mark for mark in "\t;,| " if any(mark in line for line in lines)]
    # The table has one column, whose cells may hold several words.
    if not marks or (marks == [" "] and _has_known(lines[:1], known)):
        return "\t"
    if len(marks) == 1:
        return marks[0]
    fits = {mark: _fit(_split(lines, mark), known, mark) for mark in marks}
    if any(even == 1 for _, even in fits.values()):
        fits.pop(" ", None)  # The spaces are then part of names, such as "Scan ID".
    return max(fits, key=lambda mark: fits[mark])


def _under_header(path: Path, rows: list[list[str]]) -> Table:
    if all(parse_number(cell.strip()) is not None for cell in rows[0]):
        header = [str(i + 1) for i in range(len(rows[0]))]
    else:
        header = [column_key(cell) for cell in rows[0]]
        rows = rows[1:]
    _check_size(path, len(rows), len(header))
    repeated = {
        name: f"{path} has more than one column called '{name}'. Rename one."
        for name, count in Counter(header).items()
        if name and count > 1
    }
    for number, row in enumerate(rows, 1):
        if len(row) == len(header):
            continue
        if any(cell.strip() for cell in row[len(header) :]):
            raise GroupICAError(
                f"Data row {number} of {path} has {len(row)} cells under a header of {len(header)}."
            )
        if len(row) == 1 < len(header) == len(re.split(r"[\s,;]+", row[0].strip())):
            raise GroupICAError(f"Data row {number} of {path} has another separator than its header.")
        row[len(header) :] = [""] * (len(header) - len(row))  # Editors trim the empty cells at a row's end.
    return Table(path, tuple(header), rows, repeated)


def _thousands_points(table: Table) -> dict[str, str]:
    """Returns a doubt for each column whose points may mark thousands. Beside 20,5, 1.200 may be 1200."""
    with_commas = (cell for row in table.rows if "," in "".join(row) for cell in row)
    if not any(re.fullmatch(r"[-+]?\d+,(?!\d{3}$)\d+", cell.strip()) for cell in with_commas):
        return {}
    doubts = {}
    for position, column in enumerate(table.columns):
        cells = (row[position].strip() for row in table.rows)
        points = [cell for cell in cells if re.fullmatch(r"[-+]?\d*\.\d+", cell)]
        if points and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell) for cell in points):
            doubts[column] = (
                f"{table.path} has decimal commas and also '{points[0]}', "
                "where the point could mark thousands. "
                "Write numbers with no thousands separator."
            )
    return doubts


def _split(lines: Sequence[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    # A row such as "#N/A<tab>2" is data; a comment has a space after its mark.
    return [
        row for row in reader if any(map(str.strip, row)) and not (row[0][:2] == "# " and not any(row[1:]))
    ]


def _fit(rows: list[list[str]], known: Collection[str], separator: str) -> tuple[bool, float]:
    """Scores a separator, first by whether it gives a known header and then by how even the rows are."""
    if not rows:
        return False, 0
    body = rows[_header_row(rows, known) :]
    width = len(body[0])
    even = sum(len(row) == width for row in body) / len(body)
    if width == 1:
        even = 0.1
    elif separator == " ":
        even /= 2
    return _has_known(body[0], known), even


def _header_row(rows: list[list[str]], known: Collection[str]) -> int:
    top = rows[:30]
    filled = [len(row) - row.count("") for row in top]
    wide = [i for i, count in enumerate(filled) if 2 * count > max(filled)]
    candidates = dict.fromkeys([*wide, *range(len(top))])
    return next((i for i in candidates if _has_known(top[i], known)), wide[0])


def _has_known(row: Sequence[str], known: Collection[str]) -> bool:
    return any(len(cell) < 100 and column_key(cell) in known for cell in row)
