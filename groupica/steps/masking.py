"""The group mask: given, or the voxels that at least half of the runs count as brain."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from groupica.errors import GroupICAError
from groupica.graphs import batches, fold
from groupica.io.cache import Cache
from groupica.io.files import fingerprint
from groupica.io.grids import Grid
from groupica.io.headers import open_scan
from groupica.io.runs import Run
from groupica.io.space import Space
from groupica.linalg import Array
from groupica.stages.mask import find_brain, has_baseline, without_islands
from groupica.steps.load import mask_smoother
from groupica.steps.study import Member, Study

FEW, MANY = 4, 30  # volumes read to find the brain, with and without a mean image to go by
MIN_VOXELS = 20


def group_mask(study: Study, setting: str, cache: Cache) -> tuple[Space | None, dict[Run, str]]:
    """The space, or the runs that could not be read."""
    whole = Space.whole(study.grid)
    if setting != "auto" or not isinstance(study.grid, Grid):
        return _checked(whole, whole.mask if setting == "auto" else read_mask(setting, whole), setting), {}
    sources = [
        fingerprint(m.run.mask) if m.run.mask else (m.image_key, m.nuisance.stored[0]) for m in study.members
    ]
    entry = cache.entry("mask", "group", study.grid.identity, sources)
    if not entry.exists():
        votes = fold(operator.add, partial(_count_votes, whole), batches(study.members))
        if votes.failures:
            return None, {m.run: votes.failures[m.name] for m in study.members if m.name in votes.failures}
        mask = 2 * votes.counts >= len(study.members)
        if not all(member.run.mask for member in study.members):
            mask = without_islands(mask.reshape(study.grid.canonical.shape, order="F")).ravel("F")
        entry.save(mask=mask)
    return _checked(whole, entry.load()["mask"], setting), {}


def expected_voxels(study: Study, setting: str) -> int:
    """The mask's size or, before the runs are read, an estimate of it from a few."""
    whole = Space.whole(study.grid)
    if setting != "auto":
        return _checked(whole, read_mask(setting, whole), setting).size
    if not isinstance(study.grid, Grid):
        return whole.size
    sample = study.members[:: max(1, len(study.members) // 3)][:3]
    return int(np.count_nonzero(_count_votes(whole, sample).counts)) or whole.size


def read_mask(path: object, space: Space) -> Array:
    # Scaled integer files store their zeros as something very near it.
    values = np.abs(space.read(open_scan(path), np.arange(1), nearest=True)[0])
    return values > 1e-6 * values.max()


@dataclass(frozen=True)
class _Votes:
    counts: Array
    failures: dict[str, str]  # by the run's name

    def __add__(self, other: "_Votes") -> "_Votes":
        return _Votes(self.counts + other.counts, self.failures | other.failures)


def _count_votes(whole: Space, members: Sequence[Member]) -> _Votes:
    counts, failures = np.zeros(whole.size, np.int32), {}
    for member in members:
        try:
            counts += read_mask(member.run.mask, whole) if member.run.mask else _from_data(member, whole)
        except GroupICAError as error:
            failures[member.name] = str(error)
    return _Votes(counts, failures)


def _from_data(member: Member, whole: Space) -> Array:
    frames = np.arange(member.nuisance.stored[0], member.scan.n_volumes)
    volumes = whole.read(member.scan, frames[:FEW])
    if not has_baseline(volumes.mean(axis=0), volumes.std(axis=0)):
        volumes = whole.read(member.scan, frames[: np.clip(2**23 // whole.size, 2 * FEW, MANY)])
    assert isinstance(whole.grid, Grid)
    return find_brain(volumes, whole.grid.canonical.shape, lambda rows: mask_smoother(whole, 1.5)(rows))


def _checked(whole: Space, mask: Array, setting: str) -> Space:
    if (size := int(mask.sum())) < MIN_VOXELS:
        which = "the automatic mask" if setting == "auto" else setting
        raise GroupICAError(
            f"`input.mask`: {which} has {size} voxels on the runs' grid. Give a mask of the brain."
        )
    return Space(whole.grid, mask)
