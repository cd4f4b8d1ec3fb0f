"""Chooses the workers, and which runs go through disk, so that every stage stays within the memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import ceil

from groupica.errors import GroupICAError

# These are the bytes that a process takes before it holds any data.
INTERPRETER = 170e6  # This covers Python with numpy, nibabel and dask, and the allocator's slack.
SCIPY = 70e6  # Importing scipy.signal adds this much.
FORMULAS = 100e6  # This covers scipy.signal, pandas and formulaic.
LIBRARIES = 145e6  # This covers those three, scikit-learn and nilearn.
PLOTTING = 185e6  # Matplotlib, the anatomy and the figures add this much to the libraries.
# The allocator keeps about half of the memory that a worker thread has freed, up to this much.
MOST_KEPT = 64e6


@dataclass(frozen=True)
class Sizes:
    """These are the sizes of a study on which the stages' memory depends."""

    runs: int
    lengths: frozenset[int]  # The runs have these numbers of volumes.
    voxels: int  # The mask has this many voxels.
    image_voxels: int  # The largest stored volume has this many voxels.
    resampled: bool
    subject_components: int  # The method calls this L.
    order: int  # The method calls this N.
    all_volumes: int  # The runs have this many volumes together.
    regressors: float  # The confounds that the runs keep in memory take this many bytes.
    samples: int = 1  # The edges have this many different sets of runs with a value.

    @property
    def volumes(self) -> int:
        """The longest run has this many volumes."""
        return max(self.lengths)

    @property
    def row(self) -> float:
        """One map takes this many bytes."""
        return 4.0 * self.voxels

    @property
    def maps(self) -> float:
        """One set of N maps takes this many bytes."""
        return self.order * self.row

    @property
    def pairs(self) -> int:
        return self.order * (self.order - 1) // 2


@dataclass(frozen=True)
class Need:
    """A stage holds this many bytes at its peak."""

    shared: float
    per_worker: float = 0
    holds_run: bool = False  # If true, each worker also holds a whole run, unless that goes through disk.
    libraries: float = 0  # The stage's imports take this much in every process that works on it.
    has_workers: bool = True  # This is false for a stage that runs while there are no workers.


@dataclass(frozen=True)
class Plan:
    """A plan says how many workers a job takes, and how many bytes of memory and disk it needs."""

    workers: int
    run_memory: float  # A run that is larger than this goes through the disk.
    memory: float  # This is the expected peak.
    least_memory: float  # No smaller budget is accepted.
    disk: float = 0
    copies: float = 0  # Copies of the cleaned runs take this much of the disk, or 0 if none are kept.
    scheduler: str = "threads"
    early_imports: tuple[str, ...] = ()  # There is room to import these modules before they are needed.


def share_memory(
    needs: Sequence[Need], run: float, budget: float, most_workers: int, base: float, spawned: float
) -> Plan:
    """Plans for as many workers as the budget allows, and refuses a budget that is too small for one.

    The `needs` are in the order of the stages. The longest run takes `run` bytes, the job holds `base` bytes
    throughout, and each worker's process takes `spawned` bytes, which is 0 for threads.
    """
    imported = accumulate((need.libraries for need in needs), max)  # A library stays once it is loaded.
    needs = [replace(need, libraries=size) for need, size in zip(needs, imported, strict=True)]

    def stage(need: Need, workers: int) -> float:
        process = spawned + need.libraries if spawned and need.has_workers else 0
        return base + need.libraries + need.shared + workers * (need.per_worker + process)

    def peak(workers: int, held: float) -> float:
        return max(stage(need, workers) + (workers * held if need.holds_run else 0) for need in needs)

    least = peak(1, 0)
    if least > budget:
        raise GroupICAError(
            f"`compute.memory`: this study needs at least {in_units(least)}, and the budget is "
            f"{in_units(budget)}. Allow more, or use fewer components or a coarser `input.resample`."
        )
    workers = max(count for count in range(1, most_workers + 1) if peak(count, 0) <= budget)
    room = min(budget - stage(need, workers) for need in needs if need.holds_run) / workers
    return Plan(workers, room, peak(workers, min(run, room)), least)


def in_units(size: float) -> str:
    """Writes bytes as MB or GB. It rounds up, so that a user who allows the stated figure has enough."""
    return f"{ceil(size / 1e8) / 10:g} GB" if size > 1e9 else f"{ceil(size / 1e6)} MB"
