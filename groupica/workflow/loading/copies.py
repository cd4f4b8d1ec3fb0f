"""A compact copy of each cleaned run, so that no image has to be inflated and cleaned twice.

A voxel is kept in 16 bits of its own range. Every run is rounded to that as it is first read, whether or not
a copy is kept, so the results never depend on the disk or on what was run before.
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from groupica.compute.memory import Plan
from groupica.inputs.study import Study
from groupica.linalg import Array, Matrix, column_blocks, reciprocal
from groupica.sections.stages import Compute
from groupica.store.cache import Entry

LEVELS = np.iinfo(np.int16).max
MOST_BYTES = 100e9  # by default, as a quota may be far below what the disk shows as free
FREE_SHARE = 0.5  # of the disk that the rest of the study leaves


@dataclass(frozen=True)
class Cleaned:
    """What is known of a cleaned run beside its values."""

    mean: Array
    sd: Array
    rank: int | None  # that cleaning left


def with_copies(plan: Plan, settings: Compute, study: Study, voxels: int, folder: Path) -> Plan:
    """Adds the copies to a plan, if they fit on the disk that holds `folder`."""
    size = sum(2 * len(member.frames) + 12 for member in study.members) * voxels
    room = shutil.disk_usage(folder).free - plan.disk
    limit = min(MOST_BYTES, FREE_SHARE * room)
    if settings.copies != "auto":
        limit = min(int(settings.copies), room)
    if not study.has_scans or size > limit:
        return plan
    return replace(plan, disk=plan.disk + size, copies=size)


def round_run(data: Matrix, cleaned: Cleaned, copy: Entry | None) -> None:
    """Rounds a run in place, and saves it into `copy` if there is one."""
    steps = np.empty(data.shape[1], np.float32)
    blocks = _rounded_blocks(data, steps)
    if copy:
        copy.save(
            {"voxels": np.array([cleaned.mean, cleaned.sd]), "steps": steps[None]}, blocks, rank=cleaned.rank
        )
        return
    for _ in blocks:
        pass


def read_copy(copy: Entry, data: Matrix) -> Cleaned:
    (steps,), spans = copy.matrix("steps")[...], column_blocks(data)
    shapes = [(data.shape[0], span.stop - span.start) for span in spans]
    for span, levels in zip(spans, copy.blocks(shapes), strict=True):
        part = levels.astype(np.float32)
        part *= steps[span]
        data[:, span] = part
    mean, sd = copy.matrix("voxels")[...]
    return Cleaned(mean, sd, copy.load().get("rank"))


def _rounded_blocks(data: Matrix, steps: Array) -> Iterator[Array]:
    """Fills in `steps` on the way."""
    for span in column_blocks(data):
        part = data[:, span]
        steps[span] = np.maximum(part.max(axis=0), -part.min(axis=0)) / LEVELS
        part *= reciprocal(steps[span])
        np.rint(part, out=part)
        yield part.astype(np.int16)
        part *= steps[span]
        data[:, span] = part
