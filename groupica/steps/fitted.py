"""What the analyses read: the finished maps and time courses, and the way that they write their tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groupica.config import Config
from groupica.io import names
from groupica.io.files import atomic
from groupica.io.output import Output, PathOf
from groupica.io.space import Space
from groupica.io.tsv import format_cells, format_rows, read_matrix
from groupica.linalg import Array, present_mean
from groupica.steps.study import Member, Study, by_subject
from groupica.steps.write_maps import run_files


@dataclass(frozen=True)
class Fitted:
    config: Config
    output: Output
    study: Study
    space: Space
    components: list[str]
    key: str
    threads: int

    def files(self, member: Member) -> dict[str, str]:
        return run_files(member.run, self.space.grid.suffix, self.config.method)

    def unseen(self, member: Member) -> Array:
        """The components that lie mostly outside the run's data. Their time courses mean nothing there."""
        return np.isin(self.components, self.output.remembered["fit"]["unseen"].get(member.name, []))

    def timecourses(self, member: Member) -> Array:
        return read_matrix(self.output.root / self.files(member)["timecourses"])


def write_levels(
    path_of: PathOf,
    measure: str,
    members: Sequence[Member],
    columns: Sequence[str],
    labels: Iterable[Sequence[Any]],
    values_of: Callable[[Member], Array],
) -> Array:
    """Streams a value for each label to the tables of runs, subjects and the group, and returns the last.

    `columns` names the labels' parts and then the value. Each subject counts once in the group.
    """
    rows = [format_cells(label) for label in labels]
    header = format_cells(columns)[:-1] + "\n"
    total, count = np.zeros(len(rows)), np.zeros(len(rows))
    runs, subjects, group = (path_of(names.level_table(measure, level)) for level in names.LEVELS)
    with atomic(runs) as run_table, atomic(subjects) as subject_table, atomic(group) as group_table:
        run_table.write(f"name\tsub\t{header}".encode())
        subject_table.write(f"sub\t{header}".encode())
        for own in by_subject(members):
            values = np.array([values_of(member) for member in own], float)
            for member, run_values in zip(own, values, strict=True):
                run_table.write(
                    format_rows(format_cells([member.name, member.run.subject]), rows, run_values)
                )
            mean = present_mean(values)
            subject_table.write(format_rows(format_cells([own[0].run.subject]), rows, mean))
            total, count = total + np.nan_to_num(mean), count + ~np.isnan(mean)
        mean = total / np.where(count, count, np.nan)
        group_table.write(header.encode() + format_rows("", rows, mean))
    return mean


def mean_of_subjects(by_run: Mapping[Member, Array]) -> Array:
    return present_mean(present_mean(by_run[member] for member in own) for own in by_subject(by_run))
