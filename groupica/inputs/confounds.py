"""Reads a run's confounds under fMRIPrep's names, whichever tool wrote them, and defines the usual sets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

import numpy as np

from groupica.errors import GroupICAError, suggest
from groupica.files.disk import MAX_SIDECAR_BYTES, read_json
from groupica.files.table_reader import Table, column_key, read_table
from groupica.linalg import Array

FD = "framewise_displacement"
MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
TISSUE = ("white_matter", "csf")
HEAD_RADIUS = 50  # This radius, in mm, turns rotations into displacements (Power et al. 2012).
COMPCOR_COUNT = 5


def _expanded(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names, followed by their derivatives, their squares and their squared derivatives."""
    return tuple(
        name + end for end in ("", "_derivative1", "_power2", "_derivative1_power2") for name in names
    )


SETS = {
    "motion6": MOTION,
    "motion12": _expanded(MOTION)[:12],
    "motion24": _expanded(MOTION),
    "wm_csf": TISSUE,
    "wm_csf8": _expanded(TISSUE),
    "36p": _expanded((*MOTION, *TISSUE, "global_signal")),
    "cosines": ("cosine*",),
    "aroma": ("aroma_motion*",),
}
COMPCOR_MASKS = {"acompcor": ("combined",), "acompcor_wm_csf": ("wm", "csf")}
# fMRIPrep writes these only for runs that have any.
MAY_BE_ABSENT = re.compile(r"(cosine|motion_outlier|non_steady_state(_outlier)?|aroma_motion)_?\*")

# These patterns turn the names of C-PAC, and of fMRIPrep before 1.2, into fMRIPrep's present ones.
OTHER_NAMES = {
    r"([xyz])": r"trans_\1",
    r"rot([xyz])": r"rot_\1",
    r"framewisedisplacement|framewise_displacement_power": FD,
    r"whitematter(mean0?)?": "white_matter",
    r"cerebrospinalfluidmean0?": "csf",
    r"globalsignal(mean0?)?": "global_signal",
    r"stddvars": "std_dvars",
    r"([at])compcor(\d+)": r"\1_comp_cor_\2",
    r"nonsteadystateoutlier(\d+)": r"non_steady_state_outlier\1",
    r"aromaaggrcomp(\d+)": r"aroma_motion_\1",
}
_ANY_OTHER_NAME = re.compile("|".join(OTHER_NAMES))


# The runs of a study share most of their columns' names, so each name is worked on only once.
@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"_(?=\d+$)", "", name)


@lru_cache(maxsize=4096)
def _usual_name(column: str) -> str:
    if _ANY_OTHER_NAME.fullmatch(column):
        for pattern, usual in OTHER_NAMES.items():
            if re.fullmatch(pattern, column):
                return re.sub(f"^(?:{pattern})$", usual, column)
    return column


def _usual_columns(path: Path, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Returns fMRIPrep's name for each column, also in the known formats that have no header."""
    if columns[0] != "1":
        renamed = [_usual_name(column) for column in columns]
        return tuple(old if new in columns else new for old, new in zip(columns, renamed, strict=True))
    if len(columns) >= 6 and path.name.startswith(("rp_", "Movement_Regressors")):
        # SPM and HCP put the translations first.
        return MOTION + columns[6:]
    if len(columns) == 6 and path.suffix == ".par":  # MCFLIRT puts the rotations first.
        return MOTION[3:] + MOTION[:3]
    if len(columns) == 1 and re.search("FD|framewise-displacement-power", path.name):
        return (FD,)
    return columns


class Confounds:
    """Holds one run's table of confounds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        table = read_table(path, (FD, *MOTION, *TISSUE, "global_signal"))
        # HCP and C-PAC give rotations in degrees, not in radians.
        self.degrees = path.name.startswith("Movement_Regressors") or path.suffix == ".1D"
        columns = _usual_columns(path, table.columns)
        self._written_as = dict(zip(table.columns, columns, strict=True))
        doubts = {self._written_as[name]: doubt for name, doubt in table.doubts.items()}
        self.table = Table(path, columns, table.rows, doubts)

    def __len__(self) -> int:
        return len(self.table.rows)

    def column(self, name: str) -> Array:
        """Returns a column's values. A derivative or a square is computed if the table lacks it."""
        base, _, last = name.rpartition("_")
        if name not in self.table and last == "power2":
            return self.column(base) ** 2
        if name not in self.table and last == "derivative1":
            values = np.r_[np.nan, np.diff(self.column(base))]
        else:
            values = self.table.numbers(name)
        if len(values) > 1 and np.isnan(values[0]) and re.search("derivative|dvars|rmsd|displacement", name):
            values[0] = values[1]  # A difference has no first value. nilearn fills it the same way.
        gaps = np.flatnonzero(np.isnan(values))
        if gaps.size:
            raise GroupICAError(f"Column '{name}' of {self.path} has no value in data row {gaps[0] + 1}.")
        return values

    def set_sizes(self) -> dict[str, int]:
        """Returns the number of columns in each of the usual sets that the table has."""
        sizes = {}
        for name in ("motion6", "motion24", "wm_csf", "cosines"):
            with suppress(GroupICAError):
                sizes[name] = len(self.columns_of(name))
        return sizes

    def motion(self) -> dict[str, Array]:
        """Returns whichever motion estimates the table has.

        Translations are in mm and rotations in radians. Framewise displacement is NaN at the first volume.
        """
        motion = {name: self.column(name) for name in MOTION if name in self.table}
        if self.degrees:
            motion |= {name: np.radians(motion[name]) for name in MOTION[3:] if name in motion}
        # XCP-D censors by the filtered displacement, from which breathing has been removed.
        displacement = self.table.first_of((f"{FD}_filtered", FD))
        if displacement:
            return {FD: np.r_[np.nan, self.column(displacement)[1:]], **motion}
        if len(motion) < len(MOTION):
            return motion
        steps = np.abs(np.diff(list(motion.values())))
        steps[3:] *= HEAD_RADIUS
        return {FD: np.r_[np.nan, steps.sum(axis=0)], **motion}

    def flagged(self, kind: str) -> Array:
        """Returns which volumes fMRIPrep marks as outliers of this kind, `non_steady_state` or `motion`."""
        flags = [self.column(name) != 0 for name in self._matching(f"{kind}_outlier*")]
        return np.any([np.zeros(len(self), bool), *flags], axis=0)

    def regressors(self, requested: Sequence[str]) -> Array:
        names = [name for request in requested for name in self.columns_of(request)]
        if any("comp_cor" in name for name in names):
            names += self._matching("cosine*")  # CompCor was computed from high-passed data.
        return np.column_stack([np.empty((len(self), 0)), *map(self.column, dict.fromkeys(names))])

    def columns_of(self, request: str) -> list[str]:
        """Returns the columns that a set, a name or a glob pattern stands for."""
        name = request.strip().lower() if "[" in request else column_key(request)
        if name in SETS:
            return [column for entry in SETS[name] for column in self.columns_of(entry)]
        if name in COMPCOR_MASKS:
            return [column for mask in COMPCOR_MASKS[name] for column in self._compcor(mask)]
        if name in self.table:
            return [name]
        matches = self._matching(name) or [
            usual for written, usual in self._written_as.items() if written and fnmatchcase(written, name)
        ]
        if matches:
            return matches
        if re.sub("(_derivative1)?(_power2)?$", "", name) in self.table:
            return [name]
        if MAY_BE_ABSENT.fullmatch(name) and FD in self.table:
            return []
        hint = suggest(name, [*self.table.columns, *(SETS | COMPCOR_MASKS if FD in self.table else ())])
        if self.table.columns[0] == "1":
            hint = 'It has no header; "*" takes all its columns.'
        raise GroupICAError(f"`preprocess.confounds`: '{request}' matches no column of {self.path}. {hint}")

    def _matching(self, pattern: str) -> list[str]:
        """Returns the columns that match a glob pattern.

        An underscore before a trailing number is ignored, because fMRIPrep's versions differ in it.
        """
        columns = filter(None, self.table.columns)
        plain = _plain(pattern)
        return [name for name in columns if fnmatchcase(name, pattern) or fnmatchcase(_plain(name), plain)]

    def _compcor(self, mask: str) -> list[str]:
        """Returns the names of the leading aCompCor columns that were computed in this mask."""
        sidecar = self.path.with_suffix(".json")
        columns = self._matching("[acw]_comp_cor*")
        if sidecar.exists():
            described = {
                column_key(key): str(value.get("Mask", value.get("mask"))).lower()
                for key, value in read_json(sidecar, MAX_SIDECAR_BYTES).items()
                if isinstance(value, dict)
            }
            columns = [name for name in columns if described.get(name) == mask]
        elif len(columns) > 6 and all(name[0] == "a" for name in columns):
            raise GroupICAError(
                f"{sidecar} is missing, and only it says which mask each CompCor column is from."
            )
        else:
            # Up to fMRIPrep 1.3 there are six columns, all from the combined mask. From 21.0 on, a
            # column's first letter names its mask.
            letter = {"combined": "a", "wm": "w", "csf": "c"}[mask]
            columns = [name for name in columns if name[0] == letter]
        if not columns:
            raise GroupICAError(
                f"`preprocess.confounds`: {self.path} has no aCompCor columns from the {mask} mask."
            )
        return sorted(columns, key=lambda name: (len(name), name))[:COMPCOR_COUNT]
