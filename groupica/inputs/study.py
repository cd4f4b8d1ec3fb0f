"""The runs of a study once their headers and tables have been read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from groupica.errors import Problems, listing
from groupica.files.keys import key_of
from groupica.images.geometry import Geometry
from groupica.images.mni_overlap import Placement
from groupica.images.scans import Scan
from groupica.inputs.runs import DatasetTables, Run
from groupica.inputs.used_volumes import UsedVolumes, read_regressors
from groupica.linalg import Array, present_mean
from groupica.sections.scans import Preprocess, Reading

NEEDS_SCANS = "This needs the scans, and a study from `input.results` or `input.maps` has none."


@dataclass(frozen=True, eq=False)
class StudyMember:
    run: Run
    scan: Scan
    tr: float | None
    start: float
    used: UsedVolumes  # perhaps without its regressors, which add up over a large study
    image_key: str
    confounds: tuple[str, ...] = ()  # the sets and columns that are regressed out, with `auto` resolved
    n_regressors: int = 0
    regressors_key: str = ""  # of their values and, where a filter needs it, the TR

    @property
    def facts(self) -> dict[str, Any]:
        """For runs.tsv."""
        return {
            "dropped": self.used.dropped,
            "censored": self.used.censored,
            "regressors": self.n_regressors,
            "mean_fd": self.used.mean_fd,
        }

    @property
    def cleaning_key(self) -> str:
        return key_of(self.used.stored, self.used.frames, self.used.screened, self.regressors_key)

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def frames(self) -> Array:
        return self.used.frames

    def keeping(self, stored: Array) -> "StudyMember":
        """With the volumes that are not at these positions in the image censored too."""
        return replace(self, used=self.used.keeping(stored))

    def confounds_under(self, settings: Preprocess) -> Sequence[str]:
        return self.confounds if settings.confounds == "auto" else settings.confounds

    def with_regressors(self, settings: Preprocess) -> UsedVolumes:
        names = self.confounds_under(settings)
        if self.used.regressors.size and tuple(names) == self.confounds:
            return self.used
        return replace(
            self.used, regressors=read_regressors(self.run, self.scan.n_volumes, names, self.frames)
        )


@dataclass(frozen=True)
class Study:
    members: list[StudyMember]
    grid: Geometry
    reading: Reading
    excluded: dict[Run, str] = field(default_factory=dict)
    tables: DatasetTables = DatasetTables()
    notes: list[str] = field(default_factory=list)
    placement: Placement = Placement(False, "their space is unknown")
    has_scans: bool = True  # or else each member's `scan` holds maps

    @property
    def confounds(self) -> list[str]:
        """The sets and columns that are regressed out of every run."""
        return list(self.members[0].confounds)

    @property
    def is_timeless(self) -> bool:
        """Whether each member is a single map."""
        return all(len(member.frames) == 1 for member in self.members)

    @property
    def in_mni(self) -> bool:
        return self.placement.in_mni

    @property
    def resampled(self) -> bool:
        return not all(self.grid.matches(member.scan.grid) for member in self.members)

    @property
    def nyquist(self) -> float:
        """The highest frequency, in Hz, that every run with a known TR reaches."""
        return min((0.5 / member.tr for member in self.members if member.tr), default=0)

    def without(self, bad: Mapping[Run, str], problems: Problems) -> "Study":
        """Sets bad runs aside. Unless they may be excluded, and some remain, each is also a problem."""
        members = [member for member in self.members if member.run not in bad]
        if self.reading.on_bad_run != "exclude" or not members:
            report_bad(bad, problems)
        return replace(self, members=members, excluded={**self.excluded, **bad})


def report_bad(bad: Mapping[Run, str], problems: Problems) -> None:
    by_reason = defaultdict(list)
    for run, reason in bad.items():
        by_reason[reason].append(run.source)
    for reason, sources in by_reason.items():
        problems.add(reason if sources[0] in reason else f"{listing(sources, 3)}: {reason}")


def by_subject(items: Iterable[Any]) -> list[list[Any]]:
    """Groups members, or anything else with a `run`, which are in the study's order."""
    return [list(group) for _, group in groupby(items, lambda item: item.run.subject)]


def mean_of_subjects(by_run: Mapping[StudyMember, Array]) -> Array:
    return present_mean(present_mean(by_run[member] for member in own) for own in by_subject(by_run))
