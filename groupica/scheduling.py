"""Where dask runs the graphs: on threads, on processes or on a cluster."""

import multiprocessing
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import dask
import dask.multiprocessing
import dask.threaded
from threadpoolctl import threadpool_limits

from groupica.errors import GroupICAError, listing

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))
        if client is not None:
            client.run(_one_blas_thread)
            get = client.get
        elif scheduler == "processes":
            pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _one_blas_thread)
            get = partial(dask.multiprocessing.get, pool=stack.enter_context(pool), chunksize=1)
        else:
            get = partial(dask.threaded.get, pool=stack.enter_context(ThreadPoolExecutor(workers)))
        stack.enter_context(dask.config.set(scheduler=get))
        yield


def _one_blas_thread() -> None:
    import numpy  # noqa: F401  BLAS must be loaded before it can be limited

    threadpool_limits(1, "blas")


def require_shared(client: Any, paths: list[Path]) -> None:
    """Workers exchange large arrays through the files, so each must see them."""
    client.wait_for_workers(1)
    for worker, missing in client.run(_missing, paths).items():
        if missing:
            raise GroupICAError(
                f"The worker at {worker} cannot see {listing(missing, 2)}. The input and the output "
                "must be on a file system that every worker mounts under the same path."
            )


def _missing(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not path.exists()]


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """A delayed call whose arguments dask passes as they are, without searching them for more tasks."""
    return dask.delayed(partial(function, *arguments), pure=False, traverse=False)()


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(dask.compute(*(task(function, item) for item in items)))
