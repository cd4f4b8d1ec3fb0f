"""Where an image's values sit: on a voxel grid, or on CIFTI grayordinates.

Both number their points in an order that does not depend on how a file stores them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import sha256
from math import prod
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel import orientations

from groupica.io.cifti_header import header_bytes, parse_axis, row_axis
from groupica.linalg import Array

CORTEX = ("CIFTI_STRUCTURE_CORTEX_LEFT", "CIFTI_STRUCTURE_CORTEX_RIGHT")
AFFINE_TOLERANCE = 0.01  # mm, at any corner of the grid


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int, int]
    flat_affine: tuple[float, ...]
    codes: tuple[int, int] = (2, 0)  # sform, qform

    suffix = ".nii.gz"

    @classmethod
    def of(cls, shape: Sequence[int], affine: Array, codes: tuple[int, int] = (2, 0)) -> "Grid":
        return _intern(
            cls((int(shape[0]), int(shape[1]), int(shape[2])), tuple(affine.ravel().tolist()), codes)
        )

    def __str__(self) -> str:
        sizes = "x".join(f"{size:.3g}" for size in self.voxel_size)
        origin = ", ".join(f"{value:.2f}" for value in self.canonical.affine[:3, 3])
        return f"{'x'.join(map(str, self.shape))} voxels of {sizes} mm from ({origin})"

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def affine(self) -> Array:
        return np.reshape(self.flat_affine, (4, 4))

    @property
    def voxel_size(self) -> list[float]:
        return np.linalg.norm(self.affine[:3, :3], axis=0).tolist()

    @property
    def identity(self) -> str:
        return repr((self.shape, self.flat_affine, self.codes))

    @cached_property
    def canonical(self) -> "Grid":
        """The same points, stored in the axis order nearest to RAS."""
        orientation = orientations.io_orientation(self.affine)
        shape = np.empty(3, int)
        shape[orientation[:, 0].astype(int)] = self.shape
        affine = self.affine @ orientations.inv_ornt_aff(orientation, self.shape)
        return Grid.of(shape.tolist(), affine, self.codes)

    def storage_order(self) -> Array:
        """For each point in canonical order, its position in a stored volume."""
        positions = np.arange(self.size).reshape(self.shape, order="F")
        return orientations.apply_orientation(positions, orientations.io_orientation(self.affine)).ravel("F")

    def corners(self) -> Array:
        ends = np.meshgrid(*([0, length - 1] for length in self.shape))
        return nib.affines.apply_affine(self.affine, np.reshape(ends, (3, -1)).T)

    def matches(self, other: "Grid | Grayordinates") -> bool:
        if self is other or not isinstance(other, Grid):
            return self is other
        a, b = self.canonical, other.canonical
        return a.shape == b.shape and bool(np.abs(a.corners() - b.corners()).max() < AFFINE_TOLERANCE)

    def with_voxel_size(self, size: float) -> "Grid":
        """A grid of cubic voxels over the same field of view, along the world's axes."""
        low, high = self.corners().min(axis=0), self.corners().max(axis=0)
        shape = np.floor((high - low) / size + 1e-6).astype(int) + 1
        return Grid.of(shape.tolist(), nib.affines.from_matvec(np.eye(3) * size, low), self.codes)

    def header(self, shape: Sequence[int], dtype: Any, tr: float | None = None) -> nib.Nifti1Header:
        header = nib.Nifti1Header()
        header.set_data_dtype(dtype)
        header.set_data_shape(shape)
        header.set_qform(self.affine, self.codes[1])
        header.set_sform(self.affine, self.codes[0] or (0 if self.codes[1] else 2))
        header.set_xyzt_units("mm", "sec" if tr else None)
        header["pixdim"][4] = tr or 1
        return header

    def image(self, values: Array, names: Sequence[str] = ()) -> Any:
        """From (size,) or (volumes, size) in storage order."""
        data = values.T.reshape(self.shape + values.shape[:-1], order="F")
        return nib.Nifti1Image(data, self.affine, self.header(data.shape, data.dtype))

    def write(
        self,
        stream: IO[bytes],
        volumes: Iterable[Array],
        count: tuple[int, ...],
        names: Sequence[str],
        tr: float | None,
    ) -> None:
        """Streams float32 volumes. `count` is their number, or empty for a 3D image."""
        header = self.header(self.shape + count, np.float32, tr)
        header.set_data_offset(352)
        header.set_slope_inter(1, 0)
        with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0) as packed:
            packed.write(header.binaryblock + bytes(4))
            for volume in volumes:
                packed.write(volume.data)


@dataclass(frozen=True)
class Grayordinates:
    identity: str
    size: int
    xml: bytes = field(compare=False, repr=False)

    suffix = ".dscalar.nii"

    @classmethod
    @lru_cache(maxsize=8)
    def of(cls, xml: bytes) -> "Grayordinates":
        axis = parse_axis(xml, 1)
        starts = np.flatnonzero(np.r_[True, axis.name[1:] != axis.name[:-1]])
        layout = starts.tolist(), axis.name[starts].tolist()
        affine = None if axis.affine is None else (np.round(axis.affine, 2) + 0.0).tolist()
        digest = sha256(repr((layout, sorted(axis.nvertices.items()), affine)).encode())
        digest.update(axis.vertex.astype(np.int64).tobytes() + axis.voxel.astype(np.int64).tobytes())
        return _intern(cls(digest.hexdigest(), len(axis), xml))

    def __str__(self) -> str:
        return f"{self.size:,} CIFTI grayordinates (brain models {self.identity[:6]})"

    @property
    def axis(self) -> Any:
        return parse_axis(self.xml, 1)

    def storage_order(self) -> Array:
        return np.arange(self.size)

    def matches(self, other: "Grid | Grayordinates") -> bool:
        return self == other

    def image(self, values: Array, names: Sequence[str] = ()) -> Any:
        values = np.atleast_2d(values).astype(np.float32, copy=False)
        rows, intent = row_axis(len(values), names, None)
        image = nib.Cifti2Image(values, (rows, self.axis))
        image.nifti_header.set_intent(intent)
        return image

    def write(
        self,
        stream: IO[bytes],
        volumes: Iterable[Array],
        count: tuple[int, ...],
        names: Sequence[str],
        tr: float | None,
    ) -> None:
        values = np.array([volume.copy() for volume in volumes])
        stream.write(header_bytes((len(values), self.size), self.xml, names, tr))
        stream.write(values.tobytes("F"))


AnyGrid = Grid | Grayordinates


@lru_cache(maxsize=64)
def _intern(grid: Any) -> Any:
    """One object for equal grids, so that a thousand runs hold one between them."""
    return grid
