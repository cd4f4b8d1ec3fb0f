"""The one object that turns images into (rows, V) matrices and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from groupica.errors import GroupICAError
from groupica.io.files import atomic
from groupica.io.grids import AnyGrid, Grid
from groupica.io.sampler import Sampler
from groupica.io.scans import Scan
from groupica.linalg import Array, Matrix, spans


@dataclass(frozen=True, eq=False)
class Space:
    grid: AnyGrid
    mask: Array  # over the grid's points in canonical order

    @classmethod
    def whole(cls, grid: AnyGrid) -> "Space":
        return cls(grid, np.ones(grid.size, bool))

    @cached_property
    def size(self) -> int:
        return int(self.mask.sum())

    @cached_property
    def identity(self) -> str:
        return sha256(self.grid.identity.encode() + self.mask.tobytes()).hexdigest()

    @cached_property
    def positions(self) -> Array:
        """Where each column sits in a volume stored on this grid."""
        return self.grid.storage_order()[self.mask]

    def nilearn_order(self) -> Array:
        """The columns in the order in which nilearn's maskers give the same voxels."""
        if not isinstance(self.grid, Grid):
            return np.arange(self.size)
        return np.lexsort(np.unravel_index(self.positions, self.grid.shape, order="F")[::-1])

    def coordinates(self) -> Array:
        """(V, 3), in mm."""
        return self._transformed(np.eye(4)).T

    def _transformed(self, from_mm: Array) -> Array:
        assert isinstance(self.grid, Grid)
        affine = from_mm @ self.grid.affine
        return affine[:3, :3] @ np.unravel_index(self.positions, self.grid.shape, order="F") + affine[:3, 3:]

    def sampler(self, source: AnyGrid, nearest: bool = False) -> Sampler:
        """Picks this space's points out of a volume on `source`, interpolating if the grids differ."""
        if self.grid.matches(source):
            return Sampler(self.positions if source == self.grid else source.storage_order()[self.mask])
        if not (isinstance(source, Grid) and isinstance(self.grid, Grid)):
            raise GroupICAError(f"it has {source}, which cannot be resampled to the data's {self.grid}.")
        return Sampler.at(self._transformed(np.linalg.inv(source.affine)), source.shape, nearest)

    def read(self, scan: Scan, frames: Array | None = None, nearest: bool = False) -> Array:
        """An image's values at this space's points, with 0 for any that are not finite."""
        frames = np.arange(scan.n_volumes) if frames is None else frames
        try:
            sampler = self.sampler(scan.grid, nearest)
        except GroupICAError as error:
            raise GroupICAError(f"{scan.name}: {error}") from None
        out = np.empty((len(frames), self.size), np.float32)
        scan.read(frames, sampler, out)
        out[~np.isfinite(out)] = 0
        return out

    def expand(self, values: Array) -> Array:
        """From (..., V) to the whole grid in storage order, with 0 outside the mask."""
        full = np.zeros((*values.shape[:-1], self.grid.size), values.dtype)
        full[..., self.positions] = values
        return full

    def image(self, values: Array, names: Sequence[str] = ()) -> Any:
        return self.grid.image(self.expand(values), names)

    def write(self, path: Path, values: Matrix, names: Sequence[str] = (), tr: float | None = None) -> None:
        """Writes (V,) or (rows, V) as float32, a volume at a time."""
        with atomic(path) as stream:
            self.grid.write(stream, self._volumes(values), values.shape[:-1], names, tr)

    def _volumes(self, values: Matrix) -> Iterator[Array]:
        volume = np.zeros(self.grid.size, np.float32)
        chunks = (
            [values[...][None]] if len(values.shape) == 1 else (values[s] for s in spans(values.shape[0], 8))
        )
        for chunk in chunks:
            for row in chunk:
                volume[self.positions] = row
                yield volume
