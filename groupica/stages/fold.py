"""Graph shapes that keep dask's memory bounded and its sums in a fixed order."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask
import numpy as np

Item = TypeVar("Item")


def batches(items: Sequence[Item], most: int = 10**6) -> list[Sequence[Item]]:
    """Enough batches to share among workers, each long enough that merging them costs little."""
    count = min(len(items), most, max(8, len(items) // 8))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def map_chunks(function: Callable[..., Any], array: Any, *arguments: Any) -> list[Any]:
    """A delayed function(chunk, *arguments) for each chunk of a dask array.

    The call is fused with the read, so that a chunk never waits in memory or travels between workers.
    """
    return list(
        array.map_blocks(function, *arguments, meta=np.empty((0, 0), array.dtype)).to_delayed().ravel()
    )


def tree_reduce(combine: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    """Combines delayed parts pairwise, so that only about log2(len(parts)) are alive at once."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return dask.delayed(combine, pure=False)(
        tree_reduce(combine, parts[:half]), tree_reduce(combine, parts[half:])
    )
