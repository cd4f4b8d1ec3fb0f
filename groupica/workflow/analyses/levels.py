"""Measures each run in dask tasks, and writes the long tables of the runs, the subjects and the group."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from groupica.compute.graphs import batches, each, fold
from groupica.files.disk import atomic
from groupica.files.table_writer import NUMBER, LongRows, format_cells, with_start
from groupica.inputs.study import Study, by_subject
from groupica.linalg import Array, present_mean
from groupica.store import run_values
from groupica.store.run_values import GROUP, RUNS, SUBJECTS
from groupica.workflow.analyses.runs import FittedRun

NAME = len("ic001\t")


@dataclass(frozen=True)
class Labels:
    """A measure's size, as far as it is known before the components are."""

    count: float
    characters: float  # of one label, with its tabs


def write_levels(
    folder: Path,
    runs: Sequence[FittedRun],
    columns: Sequence[str],
    labels: Iterable[Sequence[Any]],
    values_of: Callable[..., Array],
    *arguments: Iterable[Any],
) -> None:
    """Tables a value for each label: of each run, each subject and the group, where a subject counts once.

    `columns` names the labels' parts and then the value. As with `map`, `values_of` is called with a run and
    with its item from each of `arguments`. It is sent to the workers, so it should not hold the whole job.
    """
    write_and_keep(folder, runs, columns, labels, lambda *own: (values_of(*own), None), *arguments)


def write_and_keep(
    folder: Path,
    runs: Sequence[FittedRun],
    columns: Sequence[str],
    labels: Iterable[Sequence[Any]],
    measure: Callable[..., tuple[Array, Any]],
    *arguments: Iterable[Any],
) -> list[Any]:
    """As `write_levels`, but `measure` also gives something small, which is returned for each run."""
    rows, header = LongRows.of(labels), format_cells(columns)[:-1] + "\n"
    calls, pieces = zip(runs, *arguments, strict=True), list[_Piece]()
    for subjects in batches(by_subject(runs)):
        pieces.append(_Piece(folder, len(pieces), [[next(calls) for _ in own] for own in subjects]))
    sums = fold(_Sums.merge, partial(_write_piece, rows, measure), pieces)

    with atomic(folder / RUNS) as table:
        table.write(f"name\tsub\t{header}".encode())
        _join(pieces, RUNS, table)
    with atomic(folder / SUBJECTS) as table:
        table.write(f"sub\t{header}".encode())
        _join(pieces, SUBJECTS, table)
    with atomic(folder / GROUP) as table:
        table.write(header.encode() + rows.filled(sums.total / np.where(sums.count, sums.count, np.nan)))
    with atomic(folder / run_values.ARRAY) as array:
        run_values.write_header(array, len(runs), rows.count)
        _join(pieces, run_values.ARRAY, array)
    run_values.write_index(folder, [run.member.name for run in runs])
    return sums.kept


def each_run(function: Callable[..., Any], runs: Iterable[Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map` on the workers, with a few runs to a task."""
    calls = batches(list(zip(runs, *arguments, strict=True)))
    return [
        found for batch in each(lambda batch: [function(*own) for own in batch], calls) for found in batch
    ]


def levels_disk(study: Study, labels: Labels) -> float:
    """The bytes that `write_levels` writes."""
    row, binary = labels.characters + NUMBER, run_values.DTYPE.itemsize
    runs = sum(len(f"{member.name}\t{member.run.subject}\t") + row + binary for member in study.members)
    subjects = sum(len(f"{own[0].run.subject}\t") + row for own in by_subject(study.members))
    return labels.count * (runs + subjects + row)


def levels_memory(study: Study, count: float) -> float:
    """The bytes that a worker needs to table so many labels: a run's text, and a subject's values."""
    return count * (300 + 32 * max(map(len, by_subject(study.members))))


@dataclass(frozen=True)
class _Piece:
    """Some subjects' part of the files. Its task writes it, so that only sums travel back from a worker."""

    folder: Path
    number: int
    subjects: list[list[tuple[Any, ...]]]  # the arguments for each of their runs

    def path(self, name: str) -> Path:
        return self.folder / f".{name}.{self.number}.partial"


@dataclass(frozen=True)
class _Sums:
    total: Array  # of the subjects' values
    count: Array  # of those who have one
    kept: list[Any]

    def merge(self, later: "_Sums") -> "_Sums":
        return _Sums(self.total + later.total, self.count + later.count, self.kept + later.kept)


def _write_piece(rows: LongRows, measure: Callable[..., tuple[Array, Any]], piece: _Piece) -> _Sums:
    total, count, kept = np.zeros(rows.count), np.zeros(rows.count), []
    with ExitStack() as stack:
        run_table, subject_table, array = (
            stack.enter_context(atomic(piece.path(name))) for name in (RUNS, SUBJECTS, run_values.ARRAY)
        )
        for calls in piece.subjects:
            values = np.empty((len(calls), rows.count), run_values.DTYPE)
            for i, (run, *others) in enumerate(calls):
                values[i], own = measure(run, *others)
                kept.append(own)
                text = rows.filled(values[i])
                run_table.write(with_start([run.member.name, run.run.subject], text))
            array.write(values.tobytes())
            mean = present_mean(values)
            if len(calls) > 1:  # an only run's text is its subject's too
                text = rows.filled(mean)
            subject_table.write(with_start([run.run.subject], text))
            total += np.nan_to_num(mean)
            count += ~np.isnan(mean)
    return _Sums(total, count, kept)


def _join(pieces: Sequence[_Piece], name: str, out: Any) -> None:
    for piece in pieces:
        with piece.path(name).open("rb") as stream:
            shutil.copyfileobj(stream, out, 2**20)
        piece.path(name).unlink()
