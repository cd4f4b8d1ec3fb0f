"""Anatomy to measure and draw maps against."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.affines import apply_affine, from_matvec

from groupica.analysis.networks import edge_of
from groupica.images.headers import open_scan
from groupica.images.sampler import Sampler
from groupica.images.space import Space
from groupica.images.voxel_grid import Grid
from groupica.linalg import Array, reciprocal

COARSE_MM = 3


def nilearn_folder() -> Path:
    """Its data files are read from here, as its own loaders would cost two seconds of imports."""
    spec = find_spec("nilearn")
    assert spec and spec.origin, "nilearn is a dependency"
    return Path(spec.origin).parent


def mni_file(kind: str) -> Path:
    """nilearn's ICBM 2009 `t1`, `gm` or `wm`, at 1 mm."""
    return nilearn_folder() / "datasets" / "data" / f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"


def mni_template(kind: str, space: Space) -> Array:
    """One of those at a space's points, from 0 to 1."""
    values = space.read(open_scan(mni_file(kind)), nearest=True)[0]
    return values * reciprocal(values.max())


@dataclass(frozen=True)
class Tissues:
    """The share of each voxel, from 0 to 1, that the template gives to each."""

    grey_matter: Array
    white_matter: Array
    csf: Array  # only deep inside the brain: the ventricles and cisterns
    rim: Array  # near the brain's surface, or outside it


@dataclass(frozen=True)
class Nodes:
    """The 300 regions of Seitzman et al. (2020)."""

    coordinates: Array  # (300, 3) in mm
    networks: list[str]  # a cortical node's network, and otherwise its structure, by the authors' names


def mni_tissues(space: Space) -> Tissues:
    grid, volumes = _coarse_tissues()
    own = min(space.grid.lattice.voxel_size)
    if own > COARSE_MM:  # a large voxel holds a mixture of tissues, not the one at its centre
        volumes = grid.smoother(0.7 * np.sqrt(own**2 - COARSE_MM**2))(volumes)
    grey, white, csf, core = space.sampler(grid)(volumes)
    return Tissues(grey, white, csf, 1 - core)


@cache
def _coarse_tissues() -> tuple[Grid, Array]:
    """Grey matter, white matter, deep CSF and the brain less its rim, averaged over cubes of voxels."""
    volumes = {}
    for kind in ("t1", "gm", "wm"):
        image = nib.Nifti1Image.from_bytes(igzip.decompress(mni_file(kind).read_bytes()))
        values = np.asarray(image.dataobj.get_unscaled())
        x, y, z = (length // COARSE_MM for length in values.shape)
        cubes = values[: x * COARSE_MM, : y * COARSE_MM, : z * COARSE_MM].T.reshape(z, COARSE_MM, -1)
        summed = cubes.sum(axis=1, dtype=np.float32).reshape(z, y, COARSE_MM, x, COARSE_MM).sum(axis=(2, 4))
        volumes[kind] = summed.T / (COARSE_MM**3 * float(values.max()))
    brain = volumes["t1"] > 0.15
    csf = np.maximum(1 - volumes["gm"] - volumes["wm"], 0) * (brain & ~edge_of(brain, 2))
    rows = [volumes["gm"], volumes["wm"], csf, brain & ~edge_of(brain, 1)]
    to_fine = from_matvec(np.eye(3) * COARSE_MM, np.full(3, (COARSE_MM - 1) / 2))
    return Grid.of(brain.shape, image.affine @ to_fine), np.array(
        [row.ravel("F") for row in rows], np.float32
    )


def network_nodes() -> Nodes:
    folder = mni_file("t1").parent
    table = np.loadtxt(folder / "seitzman_2018_ROIs_300inVol_MNI_allInfo.txt", str, skiprows=1)
    key, *codes = (folder / "seitzman_2018_ROIs_anatomicalLabels.txt").read_text().split()
    structures = dict(entry.split("=") for entry in key.split(","))
    networks = [
        str(network) if structures[code].startswith("cortex") else structures[code]
        for network, code in zip(table[:, 5], codes, strict=True)
    ]
    return Nodes(table[:, :3].astype(float), networks)


def values_at(maps: Array, space: Space, coordinates: Array) -> Array:
    """(maps, points): interpolated at (points, 3) coordinates in mm, and 0 outside the mask."""
    grid = space.grid.lattice
    sampler = Sampler.at(apply_affine(np.linalg.inv(grid.affine), coordinates).T, grid.shape)
    return np.concatenate([sampler(space.expand(row[None])) for row in maps])
