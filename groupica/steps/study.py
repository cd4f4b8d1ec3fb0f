"""The runs of a study once their headers and tables have been read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from groupica.config.schema import Preprocess
from groupica.errors import Problems, listing
from groupica.io.entities import is_mni
from groupica.io.grids import AnyGrid, Grid
from groupica.io.nuisance import Nuisance, read_nuisance
from groupica.io.runs import Run
from groupica.io.scans import Scan
from groupica.linalg import Array

MNI_CODE = 4


@dataclass(frozen=True, eq=False)
class Member:
    run: Run
    scan: Scan
    tr: float | None
    start: float
    nuisance: Nuisance  # without its regressors, which would add up over a large study
    facts: Mapping[str, Any]  # for runs.tsv
    image_key: str
    key: str  # of all that the cleaned run depends on, other than the settings and the mask

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def frames(self) -> Array:
        return self.nuisance.frames

    def with_regressors(self, settings: Preprocess) -> Nuisance:
        return nuisance_of(self.run, self.scan, settings) if self.facts["regressors"] else self.nuisance


@dataclass(frozen=True)
class Study:
    members: list[Member]
    grid: AnyGrid
    excluded: dict[Run, str] = field(default_factory=dict)
    participants: Any = None  # the table's path
    notes: list[str] = field(default_factory=list)

    @property
    def in_mni(self) -> bool:
        entities = self.members[0].run.entities
        coded = isinstance(self.grid, Grid) and MNI_CODE in self.grid.codes and "space" not in entities
        return isinstance(self.grid, Grid) and (is_mni(entities) or coded)

    def without(self, bad: Mapping[Run, str], on_bad_run: str, problems: Problems) -> "Study":
        """Sets bad runs aside. Unless they may be excluded, and some remain, each is also a problem."""
        members = [member for member in self.members if member.run not in bad]
        report_bad(bad, on_bad_run == "exclude" and bool(members), problems)
        return replace(self, members=members, excluded={**self.excluded, **bad})


def report_bad(bad: Mapping[Run, str], excusable: bool, problems: Problems) -> None:
    by_reason = defaultdict(list)
    for run, reason in ({} if excusable else bad).items():
        by_reason[reason].append(run.source)
    for reason, sources in by_reason.items():
        problems.add(reason if sources[0] in reason else f"{listing(sources, 3)}: {reason}")


def by_subject(items: Iterable[Any]) -> list[list[Any]]:
    """Groups members, or anything else with a `run`, which are in the study's order."""
    return [list(group) for _, group in groupby(items, lambda item: item.run.subject)]


def nuisance_of(run: Run, scan: Scan, settings: Preprocess) -> Nuisance:
    drop = None if settings.drop_volumes == "auto" else int(settings.drop_volumes)
    return read_nuisance(run, scan.n_volumes, drop, settings.confounds, settings.fd_threshold)
