"""Adds up what the stages say that they need, into a plan for the memory and the disk."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from groupica.compute.machine import available_cores, available_memory
from groupica.compute.memory import INTERPRETER, SCIPY, Need, Plan, Sizes, share_memory
from groupica.compute.scheduling import cluster_workers
from groupica.errors import GroupICAError
from groupica.files.table_writer import NUMBER
from groupica.images.space import Space
from groupica.inputs.first_volumes import a_few
from groupica.inputs.study import Study, StudyMember
from groupica.sections.scans import Preprocess
from groupica.sections.stages import Compute
from groupica.stages.back_reconstruct import METHODS, shrinks
from groupica.workflow.back_reconstruct import back_reconstruction_memory
from groupica.workflow.loading.group_mask import expected_voxels
from groupica.workflow.model import Model
from groupica.workflow.reduce import reduction_memory

PER_RUN, PER_VOLUME = 20e3, 100  # a run's records and tasks; and its motion estimates
MOTION_ROW = 95  # characters, in a run's table of volumes
SMALL_FILES = 8e3  # of a run
FILTER_SKIRT = 1.2  # how far beyond its edges a filter leaves a direction in time
GUESSED_ORDER = 50  # while a rule has yet to choose N


def resources(settings: Compute, client: Any = None) -> tuple[float, int]:
    """The memory budget and the most workers. On a cluster they are those of one worker thread."""
    memory = available_memory() if settings.memory == "auto" else int(settings.memory)
    if client is None:
        return memory, available_cores() if settings.workers == "auto" else int(settings.workers)
    workers = cluster_workers(client)
    shares = [worker["memory_limit"] / worker["nthreads"] for worker in workers if worker["memory_limit"]]
    if shares and settings.memory == "auto":
        memory = min(shares)
    return memory, 1


def study_sizes(model: Model, study: Study) -> Sizes:
    order, size = model.order(study) or GUESSED_ORDER, model.settings.subject_pca.n_components
    lengths = frozenset(len(member.frames) for member in study.members)
    if not isinstance(size, int):
        size = model.runs_keep * order
    ranks = (_likely_rank(member, model.settings.preprocess) for member in study.members)
    kept = sum(min(size, rank) for rank in ranks)
    if not study.has_scans:
        kept = len(study.members)
    elif _fitted_as_read(model):
        kept = 0
    return Sizes(
        runs=len(study.members),
        lengths=lengths,
        voxels=_expected_voxels(study),
        image_voxels=max(study.grid.size, *(member.scan.grid.size for member in study.members)),
        resampled=study.resampled,
        subject_components=min(size, max(lengths)),
        order=order,
        all_volumes=sum(len(member.frames) for member in study.members),
        all_components=kept,
        regressors=sum(member.used.regressors.nbytes for member in study.members),
    )


def make_plan(
    model: Model, sizes: Sizes, later: Sequence[Need] = (), client: Any = None, earlier: Sequence[Need] = ()
) -> Plan:
    """`earlier` and `later` are what the steps before and after the decomposition need."""
    compute, cleaning = model.settings.compute, model.settings.preprocess
    reduction = reduction_memory(model, sizes)
    if cleaning.high_pass or cleaning.low_pass:
        reduction = replace(reduction, libraries=SCIPY)
    needs = [*earlier, reduction, *model.memory(sizes), back_reconstruction_memory(model.method, sizes)]
    base = INTERPRETER + PER_RUN * sizes.runs + PER_VOLUME * sizes.all_volumes + sizes.regressors
    spawned = INTERPRETER if compute.scheduler == "processes" else 0
    run = sizes.volumes * sizes.row
    plan = share_memory([*needs, *later], run, *resources(compute, client), base, spawned)
    scratch = plan.workers * run if run > plan.run_memory else 0
    return replace(
        plan, disk=_disk(model, sizes) + scratch, scheduler="a cluster" if client else compute.scheduler
    )


def _expected_voxels(study: Study) -> int:
    """Another tool's maps are 0 outside its mask."""
    if study.has_scans or study.is_timeless:
        return expected_voxels(study)
    whole, inside = Space.whole(study.grid), np.zeros(study.grid.size, bool)
    for member in a_few(study.members):
        with suppress(GroupICAError):  # importing names a damaged file
            inside |= whole.read(member.scan, np.arange(1))[0] != 0
    return int(inside.sum()) or whole.size


def _likely_rank(member: StudyMember, cleaning: Preprocess) -> int:
    """About what cleaning leaves. The exact rank under a filter is slow to find."""
    share = 1.0
    if member.tr:
        top = min(FILTER_SKIRT * (cleaning.low_pass or inf), 0.5 / member.tr)
        share = 2 * member.tr * (top - (cleaning.high_pass or 0) / FILTER_SKIRT)
    return max(round(share * len(member.frames)) - member.n_regressors - 1, 1)


def _fitted_as_read(model: Model) -> bool:
    """So the runs' fits are cached, and not their principal components."""
    return model.maps_are_given and METHODS[str(model.method)].reads_images


def _disk(model: Model, sizes: Sizes) -> float:
    """The decomposition's results and cache. Compressed maps are about as large as their values."""
    group = 10 * sizes.maps + 2e5
    reduced = sizes.all_components * (sizes.row + 8 * sizes.all_volumes / sizes.runs)
    reduced += sizes.runs * (4 * sizes.row + SMALL_FILES)
    if sizes.volumes == 1:  # a subject's map has only its loadings
        return group + reduced
    written, cached = 1, 0
    if shrinks(model.method):
        written, cached = 3, 2
    elif _fitted_as_read(model):
        cached = 1
    timecourses = 2 * NUMBER * sizes.order + MOTION_ROW
    if cached:
        timecourses += 16 * sizes.order
    maps = sizes.runs * (written + cached) * sizes.maps
    if model.name == "joint":  # IVA's scratch files are gone before the maps are written
        maps = max(maps, sizes.runs * sizes.maps + 4 * (sizes.runs * sizes.order) ** 2)
    return group + reduced + maps + sizes.all_volumes * timecourses
