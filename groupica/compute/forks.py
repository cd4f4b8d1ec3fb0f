"""Shares work that holds the GIL, such as drawing, among copies of this process.

A copy starts in milliseconds with all that this process has imported and read. A fresh process would take
longer to catch up than the work takes.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import psutil

Result = TypeVar("Result")

GROWTH = 100e6  # bytes that a copy may add, as for a figure at print size
BATCH, WORTH_A_COPY = 128, 16  # brief calls

_inherited: list[Callable[[], Any]] = []  # filled only in a copy


def call_all(calls: Sequence[Callable[[], Result]], memory: float, workers: int) -> list[Result]:
    """Starts the calls in their order, so put the longest first. Only their results need to pickle."""
    own = psutil.Process().memory_info().rss
    room = int((memory - own) // (own + GROWTH))  # a job scheduler may count shared memory for each copy
    copies = min(workers, room, len(calls))
    if copies < 2 or not _can_fork():
        return [call() for call in calls]
    pool = ProcessPoolExecutor(copies, multiprocessing.get_context("fork"), _prepare_copy, (calls,))
    try:
        return list(pool.map(_call, range(len(calls))))
    finally:
        pool.shutdown(cancel_futures=True)


def call_in_batches(calls: Sequence[Callable[[], Result]], memory: float, workers: int) -> Iterator[Result]:
    """For very many brief calls, whose results need not all be held at once."""
    for start in range(0, len(calls), BATCH):
        batch = calls[start : start + BATCH]
        yield from call_all(batch, memory, min(workers, len(batch) // WORTH_A_COPY))


def _can_fork() -> bool:
    """A copy would wait for ever for a lock that another thread held, and macOS's own libraries hold some."""
    alone = threading.active_count() == 1
    return sys.platform == "linux" and alone and not multiprocessing.current_process().daemon


def _prepare_copy(calls: Sequence[Callable[[], Any]]) -> None:
    gc.freeze()  # a collection would write to every inherited object, and so copy its page
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers an interrupt
    exit_with_parent()
    _inherited[:] = calls


def _call(position: int) -> Any:
    return _inherited[position]()


def exit_with_parent() -> None:
    """For a child process, which must not go on working in a folder after its parent was killed."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def no_collection() -> Iterator[None]:
    """For imports, which make many objects and no garbage: collecting among them only takes time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # these two count everything as old, which spares the collections that are overdue
        gc.unfreeze()
        if was_on:
            gc.enable()
