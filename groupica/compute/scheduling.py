"""Where dask runs the graphs: on threads, on processes or on a cluster."""

import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.multiprocessing
import dask.threaded
import numpy as np
from threadpoolctl import threadpool_limits

from groupica.compute.forks import exit_with_parent
from groupica.compute.graphs import SCHEDULER
from groupica.compute.progress import log
from groupica.errors import GroupICAError, listing


@contextmanager
def cluster_client(scheduler: str) -> Iterator[Any]:
    """The client for an address or, under the default setting, the active one. Otherwise None."""
    if scheduler in ("threads", "processes"):
        distributed = sys.modules.get("distributed")
        try:
            client = distributed.get_client() if distributed and scheduler == "threads" else None
        except ValueError:
            client = None
        yield client
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GroupICAError(f"`compute.scheduler`: cannot reach {scheduler} ({error}).") from None
    with client:
        yield client


@contextmanager
def scheduled(scheduler: str, workers: int, client: Any = None) -> Iterator[None]:
    """Each worker gets one BLAS thread: BLAS's own threads fight the workers for the cores."""
    _keep_freed_memory()
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))
        if client is not None:
            client.run(_prepare_worker)
            get = client.get
        elif scheduler == "processes":
            pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _prepare_child)
            get = partial(dask.multiprocessing.get, pool=stack.enter_context(pool), chunksize=1)
        else:
            get = partial(dask.threaded.get, pool=stack.enter_context(ThreadPoolExecutor(workers)))
        stack.callback(SCHEDULER.reset, SCHEDULER.set(get))
        yield


def _prepare_worker() -> None:
    _keep_freed_memory()
    threadpool_limits(1, "blas")


def _prepare_child() -> None:
    exit_with_parent()
    _prepare_worker()


def _keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones rather than map fresh pages.

    On small images those page faults would take a quarter of the time.
    """
    np.empty(31 * 2**20, np.uint8)


def cluster_workers(client: Any) -> list[dict[str, Any]]:
    """What the scheduler knows of each worker, once there is one."""
    while not (workers := client.scheduler_info(-1)["workers"]):
        log.info("Waiting for the cluster's first worker.")
        client.submit(int, pure=False).result()  # an adaptive cluster starts none until it has a task
    return list(workers.values())


def require_shared(client: Any, paths: list[Path]) -> None:
    """Workers exchange large arrays through the files, so each must see them."""
    cluster_workers(client)
    for worker, missing in client.run(_missing, paths).items():
        if missing:
            raise GroupICAError(
                f"The worker at {worker} cannot see {listing(missing, 2)}. The input and the output "
                "must be on a file system that every worker mounts under the same path."
            )


def _missing(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not path.exists()]
