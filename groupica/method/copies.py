"""This module keeps a compact copy of each cleaned run, so that no job reads and cleans an image twice.

Each voxel's values are stored in 16 bits, scaled to that voxel's range. Every run is rounded in this way when
it is first read, even if no copy is kept, so the results never depend on the disk or on earlier jobs.
"""

import shutil
from dataclasses import dataclass, replace

import numpy as np

from groupica.compute.memory import Plan
from groupica.files.disk import nearest_existing
from groupica.inputs.study import Study
from groupica.linalg import Array, Matrix, reciprocal, row_blocks
from groupica.settings.stages import Compute
from groupica.store.cache import Cache, Entry

COPIES = "cleaned"
LEVELS = np.iinfo(np.int16).max
MOST_BYTES = 100e9  # This is the default limit, as a quota may be far below the disk's free space.
FREE_SHARE = 0.5  # Copies may take this share of the space that the rest of the study leaves free.


@dataclass(frozen=True)
class Cleaned:
    """Holds what is known about a cleaned run besides its values."""

    mean: Array
    sd: Array
    rank: int | None  # This is the rank that cleaning left.


def with_copies(
    plan: Plan, settings: Compute, study: Study, voxels: int, cache: Cache, loads_again: bool
) -> Plan:
    """Adds the copies to a plan, if they fit on the cache's disk.

    Writing them takes time, so by default they are begun only by a job that loads each run again.
    """
    size = sum(2 * len(run.frames) + 12 for run in study.runs) * voxels
    earlier = cache.size_of(COPIES, (run.name for run in study.runs))
    room = shutil.disk_usage(nearest_existing(cache.root)).free + earlier - plan.disk
    limit = min(MOST_BYTES, FREE_SHARE * room) if loads_again or earlier else 0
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
    steps[steps < np.finfo(np.float32).tiny] = 0  # Dividing by so small a step would overflow.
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
    mean, sd, steps = copy.matrix("voxels")[...]
    blocks = row_blocks(data)
    shapes = [(rows.stop - rows.start, data.shape[1]) for rows in blocks]
    for rows, levels in zip(blocks, copy.blocks(shapes), strict=True):
        data[rows] = levels * steps
    return Cleaned(mean, sd, copy.load().get("rank"))
