"""A compact copy of each cleaned run, so that no image has to be inflated and cleaned twice.

A voxel is kept in 16 bits of its own range. Every run is rounded to that as it is first read, whether or not
a copy is kept, so the results never depend on the disk or on what was run before.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from groupica.compute.memory import Plan
from groupica.files.disk import nearest_existing
from groupica.inputs.study import Study, StudyMember
from groupica.linalg import Array, Matrix, reciprocal, row_blocks
from groupica.sections.stages import Compute
from groupica.store.cache import Cache, Entry

STAGE = "cleaned"
LEVELS = np.iinfo(np.int16).max
MOST_BYTES = 100e9  # by default, as a quota may be far below what the disk shows as free
FREE_SHARE = 0.5  # of the disk that the rest of the study leaves


@dataclass(frozen=True)
class Cleaned:
    """What is known of a cleaned run beside its values."""

    mean: Array
    sd: Array
    rank: int | None  # that cleaning left


@dataclass(frozen=True)
class Copies:
    """Where a job looks for copies. If it keeps none, those of earlier jobs count as superseded."""

    cache: Cache
    are_kept: bool

    def entry(self, member: StudyMember, cleaning: object) -> Entry:
        key = member.image_key, member.cleaning_key, cleaning, self.are_kept
        return self.cache.entry(STAGE, member.name, *key, shared=True)

    def make_room(self, members: Sequence[StudyMember], cleaning: object) -> None:
        """Deletes the copies of these runs that will not be used, as the plan has counted on their room."""
        for member in members:
            self.entry(member, cleaning)  # the workers' own claims do not come back from a cluster
        self.cache.drop_superseded(STAGE)


def with_copies(plan: Plan, settings: Compute, study: Study, voxels: int, cache: Cache) -> Plan:
    """Adds the copies to a plan, if they fit on the cache's disk."""
    size = sum(2 * len(member.frames) + 12 for member in study.members) * voxels
    earlier = cache.size_of(STAGE, (member.name for member in study.members))
    room = shutil.disk_usage(nearest_existing(cache.root)).free + earlier - plan.disk
    limit = min(MOST_BYTES, FREE_SHARE * room)
    if settings.copies != "auto":
        limit = min(int(settings.copies), room)
    if not study.has_scans or size > limit:
        return plan
    return replace(plan, disk=plan.disk + size, copies=size)


def round_run(data: Matrix, cleaned: Cleaned, copy: Entry | None) -> None:
    """Rounds a run in place, and saves it into `copy` if there is one."""
    steps = np.zeros(data.shape[1], np.float32)
    for rows in row_blocks(data):
        np.maximum(steps, np.abs(data[rows]).max(axis=0), out=steps)
    steps /= LEVELS
    steps[steps < np.finfo(np.float32).tiny] = 0  # dividing by such a step would overflow
    inverse = reciprocal(steps)
    for rows in row_blocks(data):
        part = data[rows]
        part *= inverse
        np.rint(part, out=part)
        data[rows] = part
    if copy:
        levels = (data[rows].astype(np.int16) for rows in row_blocks(data))
        copy.save({"voxels": np.array([cleaned.mean, cleaned.sd, steps])}, levels, rank=cleaned.rank)
    for rows in row_blocks(data):
        data[rows] *= steps


def read_copy(copy: Entry, data: Matrix) -> Cleaned:
    (mean, sd, steps), blocks = copy.matrix("voxels")[...], row_blocks(data)
    shapes = [(rows.stop - rows.start, data.shape[1]) for rows in blocks]
    for rows, levels in zip(blocks, copy.blocks(shapes), strict=True):
        data[rows] = levels * steps
    return Cleaned(mean, sd, copy.load().get("rank"))
