"""Chooses the workers, and which runs go through disk, so that every stage stays within the memory."""

from dataclasses import dataclass
from math import ceil, log2
from typing import Any

from groupica.config.schema import Compute, Config
from groupica.errors import GroupICAError
from groupica.scheduling import cluster_workers
from groupica.stages.back_reconstruct import METHODS, shrinks
from groupica.stages.concatenate import CHUNK_BYTES, MIN_CHUNKS
from groupica.stages.group_pca import exact_is_cheaper
from groupica.stages.krylov import block_size
from groupica.steps.machine import available_cores, available_memory
from groupica.steps.study import Study

INTERPRETER = 170e6  # Python with numpy, nibabel and dask, and the allocator's slack
SCIPY = 70e6  # scipy.signal
PLOTTING = 330e6  # matplotlib and pandas on top of that, with the anatomy; or nilearn, for a task
PER_RUN = 20e3  # a run's records and tasks, beside its motion estimates
SHARED_TIME_SAMPLES = 300_000
GUESSED_ORDER = 50  # while a rule has yet to choose N


@dataclass(frozen=True)
class Plan:
    workers: int
    run_memory: float  # the largest run that a worker holds in memory
    memory: float  # the expected peak
    least_memory: float
    disk: float
    scheduler: str


@dataclass(frozen=True)
class _Need:
    shared: float
    per_worker: float
    holds_run: bool = False


def resources(settings: Compute, client: Any = None) -> tuple[float, int]:
    """The memory budget and the most workers. On a cluster they are those of one worker thread."""
    memory = available_memory() if settings.memory == "auto" else int(settings.memory)
    if client is None:
        return memory, available_cores() if settings.workers == "auto" else int(settings.workers)
    workers = cluster_workers(client)
    shares = [worker["memory_limit"] / worker["nthreads"] for worker in workers if worker["memory_limit"]]
    return min(shares) if shares and settings.memory == "auto" else memory, 1


def make_plan(config: Config, study: Study, voxels: int, order: int, client: Any = None) -> Plan:
    settings = config.compute
    budget, most = resources(settings, client)
    volumes = max(len(member.frames) for member in study.members)
    size = config.subject_pca.n_components
    size = min(size if isinstance(size, int) else 2 * order, volumes)
    needs = _needs(config, study, voxels, volumes, size, order)
    filters = config.preprocess.high_pass or config.preprocess.low_pass
    base = INTERPRETER + (PER_RUN + 100 * volumes) * len(study.members) + SCIPY * bool(filters)
    spawned = INTERPRETER if settings.scheduler == "processes" else 0

    def peak(workers: int, run: float) -> float:
        return base + max(n.shared + workers * (n.per_worker + spawned + run * n.holds_run) for n in needs)

    least = peak(1, 0)
    if least > budget:
        raise GroupICAError(
            f"`compute.memory`: this study needs at least {in_units(least)}, and the budget is "
            f"{in_units(budget)}. Allow more, or use fewer components or a coarser `input.resample`."
        )
    workers = max(count for count in range(1, most + 1) if peak(count, 0) <= budget)
    run = 4.0 * volumes * voxels
    room = min((budget - base - n.shared) / workers - n.per_worker - spawned for n in needs if n.holds_run)
    images = order * (5 if shrinks(config.method) else 2 if config.model == "template" else 1)
    per_run = 4.0 * voxels * (size + images + 3) + 8 * volumes * (volumes + size + 2 * order)
    disk = per_run * len(study.members) + 40.0 * voxels * order + workers * run * (run > room)
    disk += 1e6 + 1e5 * order * config.report
    return Plan(
        workers,
        room,
        peak(workers, min(run, room)),
        least,
        disk,
        "a cluster" if client else settings.scheduler,
    )


def _needs(config: Config, study: Study, voxels: int, volumes: int, size: int, order: int) -> list[_Need]:
    row, runs = 4.0 * voxels, len(study.members)
    maps = order * row
    streaming = 40.0 * max(m.scan.grid.size for m in study.members) + 50 * volumes**2 + 25e6
    streaming += 60 * row * (config.input.resample != "none")
    method = METHODS.get(config.method or "gica")
    assert method
    fitting = (9 if method.shrinks else 4) * maps + (streaming if method.reads_images else size * row)
    summaries = 2 * maps * (1 + method.shrinks) * log2(2 + runs / 4)
    needs = [
        _Need(0, streaming + size * row, holds_run=True),
        _Need(3 * maps + summaries, fitting + 4 * maps, holds_run=method.reads_images),
        _Need(4 * maps + 24 * (config.ica.restarts * order) ** 2, 3 * maps),
    ]
    if config.model in ("spatial", "temporal"):
        rows = runs * size
        chunk = min(CHUNK_BYTES, rows * row / MIN_CHUNKS)
        levels = ceil(log2(rows * row / chunk))
        if exact_is_cheaper((rows, voxels), order):
            gram = 8.0 * min(rows, voxels) ** 2
            needs.append(_Need(3 * maps + 3 * gram, chunk + (1 + levels / 2) * gram))
        else:
            block = block_size(order) * row
            needs.append(_Need((8 + levels) * block, chunk + 3 * block))
    if config.model == "temporal":
        needs.append(_Need(24.0 * runs * volumes * order, 8.0 * runs * volumes * order))
    if config.model == "joint":
        needs.append(_Need(2 * runs * maps + 40 * (runs * order) ** 2, 30 * 512 * runs * order))
    if config.model == "shared_time":
        needs.append(_Need(16.0 * SHARED_TIME_SAMPLES * order, 8.0 * SHARED_TIME_SAMPLES * order))
    has_task = config.analysis.task and any(member.run.events for member in study.members)
    if config.report or config.analysis.dynamics or has_task:
        needs.append(_Need(PLOTTING + 3 * maps + 4.0 * study.grid.size * order, 0))
    if statistics := config.analysis.statistics:
        tests = order * voxels if "maps" in statistics.features else 0
        needs.append(_Need(PLOTTING / 2 + 64e6 + 120.0 * tests + 16 * runs * order**2, 50e3 * runs))
    return needs


def in_units(size: float) -> str:
    """Rounded up, so that a figure given as needed is enough."""
    return f"{ceil(size / 1e8) / 10:g} GB" if size > 1e9 else f"{ceil(size / 1e6)} MB"
