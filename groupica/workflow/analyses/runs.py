"""What a worker is given of one run. It holds nothing that grows with the study."""

from dataclasses import dataclass
from pathlib import Path

from groupica.files.table_writer import read_matrix
from groupica.inputs.runs import Run
from groupica.inputs.study import StudyMember
from groupica.linalg import Array
from groupica.workflow.back_reconstruct import FittedStudy


@dataclass(frozen=True, eq=False)
class FittedRun:
    member: StudyMember
    chosen: list[int]  # the components to analyse
    unseen: Array  # (N,) the components whose time courses mean nothing in this run
    folder: Path
    files: dict[str, str]  # by kind

    @classmethod
    def of(cls, fitted: FittedStudy, member: StudyMember, chosen: list[int]) -> "FittedRun":
        return cls(member, chosen, fitted.unseen(member), fitted.folder, fitted.files(member))

    @property
    def run(self) -> Run:
        return self.member.run

    def timecourses(self) -> Array:
        """(T, N)"""
        return read_matrix(self.folder / self.files["timecourses"])

    def regression_timecourses(self) -> Array:
        """(T, N): the run regressed on the group's maps, in the image's units whatever the settings."""
        return read_matrix(self.folder / self.files["regression"])
