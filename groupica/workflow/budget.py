"""Adds up what the stages say that they need, into a plan for the memory and the disk."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from groupica.compute.machine import available_cores, available_memory
from groupica.compute.memory import INTERPRETER, Need, Plan, Sizes, share_memory
from groupica.compute.scheduling import cluster_workers
from groupica.inputs.study import Study
from groupica.sections.stages import Compute
from groupica.stages.back_reconstruct import shrinks
from groupica.workflow.back_reconstruct import back_reconstruction_memory
from groupica.workflow.loading.group_mask import expected_voxels
from groupica.workflow.model import Model
from groupica.workflow.reduce import reduction_memory

SCIPY = 70e6  # scipy.signal, for a filter
PER_RUN = 20e3  # a run's records and tasks, beside its motion estimates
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
    volumes = max(len(member.frames) for member in study.members)
    return Sizes(
        runs=len(study.members),
        volumes=volumes,
        voxels=expected_voxels(study),
        image_voxels=max(study.grid.size, *(member.scan.grid.size for member in study.members)),
        resampled=study.resampled,
        subject_components=min(size if isinstance(size, int) else model.runs_keep * order, volumes),
        order=order,
    )


def make_plan(model: Model, sizes: Sizes, later: Sequence[Need] = (), client: Any = None) -> Plan:
    """`later` is what the steps after the decomposition need."""
    compute, cleaning = model.settings.compute, model.settings.preprocess
    needs = [
        reduction_memory(model, sizes),
        *model.memory(sizes),
        back_reconstruction_memory(model.method, sizes),
    ]
    base = INTERPRETER + (PER_RUN + 100 * sizes.volumes) * sizes.runs
    if cleaning.high_pass or cleaning.low_pass:
        base += SCIPY
    spawned = INTERPRETER if compute.scheduler == "processes" else 0
    run = sizes.volumes * sizes.row
    plan = share_memory([*needs, *later], run, *resources(compute, client), base, spawned)
    scratch = plan.workers * run if run > plan.run_memory else 0
    return replace(
        plan, disk=_disk(model, sizes) + scratch, scheduler="a cluster" if client else compute.scheduler
    )


def _disk(model: Model, sizes: Sizes) -> float:
    copies = 2 if model.maps_are_given else 1  # a template's fits are cached too
    if shrinks(model.method):
        copies = 5
    images = (sizes.subject_components + 3) * sizes.row + copies * sizes.maps
    courses = 8 * sizes.volumes * (sizes.volumes + sizes.subject_components + 2 * sizes.order)
    return (images + courses) * sizes.runs + 10 * sizes.maps + 1e6 + 1e5 * sizes.order
