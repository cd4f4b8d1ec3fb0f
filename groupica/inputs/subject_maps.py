"""Reads a study that has one map for each subject, as 3D images or as the volumes of one 4D image."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from groupica.errors import GroupICAError, Problems
from groupica.files.disk_matrix import scratch_matrix
from groupica.files.keys import key_of
from groupica.images.geometry import Geometry
from groupica.images.headers import open_scan
from groupica.images.scans import Scan
from groupica.images.space import Space
from groupica.images.unpacked import unpack, unpacked
from groupica.inputs.finding.filters import filter_runs
from groupica.inputs.finding.listed import MAPS, maps_matching, name_listed_maps
from groupica.inputs.finding.recorded import DataSet, Said, name_data_sets, with_table_of_positions
from groupica.inputs.finding.volume_series import Images
from groupica.inputs.first_volumes import place_study
from groupica.inputs.runs import DatasetTables, RunFiles, RunListing
from groupica.inputs.study import Run, Study
from groupica.inputs.surfaces import on_meshes, require_smoothable
from groupica.inputs.survey import commonest_grid
from groupica.inputs.used_volumes import UsedVolumes
from groupica.linalg import Array, reciprocal
from groupica.settings.scans import Input

# A map is signed if more than this share of its mass is below 0. Interpolation leaves less in a tissue map.
SIGNED = 0.05
LEAST_PRESENT = 0.9  # A voxel is in the mask only if this share of the maps have data there.
MOST_BRAIN = 0.8  # A mask that fills more than this share of the image is more than the brain.
LEAST_TISSUE = 0.1  # A voxel holds tissue if its mean exceeds this share of the mean map's 99th percentile.


def survey_maps(settings: Input, smoothed: bool, problems: Problems) -> Study:
    maps = maps_matching(*settings.maps or [])
    merged = _merged_volumes(list(maps))
    settings = with_table_of_positions(settings, merged)
    if merged:
        listed, volumes = _name_volumes(merged, settings)
    else:
        listed = name_listed_maps(maps, settings)
        volumes = {}
    notes = list(listed.notes)
    runs = []
    bad = {}
    scans: dict[tuple, tuple[Scan, str]] = {}
    for files in listed.runs:
        try:
            if files.images not in scans:
                scan = open_scan(files.images)
                scans[files.images] = (scan, scan.content_key(cheap=True))
            runs.append(_map_as_run(files, *scans[files.images], volumes.get(files)))
        except GroupICAError as error:
            bad[files] = str(error)
    if not runs:
        raise GroupICAError(next(iter(bad.values())))
    grid = commonest_grid([run.scan.grid for run in runs])
    for run in runs:
        if not grid.matches(run.scan.grid):
            bad[run.files] = f"it has {run.scan.grid}, but most maps have {grid}. Reslice it."
    grid = on_meshes(grid, settings, runs[0].files, notes)
    if smoothed:
        require_smoothable(grid)
    study = Study(runs, grid, settings, {}, listed.tables, notes, has_scans=False).without(bad, problems)
    brain = Totals.of(Space.whole(grid), 0, study.runs[:8]).brain()
    if grid.lattice and settings.mask == "auto" and brain.mean() > MOST_BRAIN:
        notes.append("The maps fill their whole field of view. To analyse only the brain, set `input.mask`.")
    placement = place_study(study, Space(grid, brain))
    notes.extend(filter(None, [placement.note]))
    return replace(study, placement=placement)


def _merged_volumes(maps: Sequence[Images]) -> list[DataSet]:
    """Lists the volumes if the maps are one 4D image, and returns an empty list otherwise."""
    count = open_scan(maps[0]).n_volumes if len(maps) == 1 else 1
    return [DataSet(maps[0][0], volume + 1) for volume in range(count)] if count > 1 else []


def _name_volumes(merged: Sequence[DataSet], settings: Input) -> tuple[RunListing, dict[RunFiles, int]]:
    """Returns the volumes as runs, and the index of each in the image."""
    named, notes = name_data_sets(merged, Said.in_settings(settings), MAPS, "volume")
    volumes = {replace(files, images=(merged[0].file,)): volume for volume, files in enumerate(named)}
    runs, remarks = filter_runs(list(volumes), settings.filter, settings, DatasetTables())
    return RunListing(runs, notes=notes + remarks), volumes


def _map_as_run(files: RunFiles, scan: Scan, key: str, volume: int | None) -> Run:
    if volume is None and scan.n_volumes > 1:
        raise GroupICAError(
            f"it has {scan.n_volumes} volumes. Give 3D maps, or a single 4D image of them all."
        )
    used = UsedVolumes.plain(np.array([volume or 0]), np.zeros(1, int))
    return Run(files, scan, None, 0.0, used, key_of(key, volume or 0))


@contextmanager
def separately(runs: Sequence[Run], scratch: Path) -> Iterator[Sequence[Run]]:
    """Yields the runs with a separate scan each, so that a 4D image is not decompressed for every batch."""
    scan = runs[0].scan
    if scan.n_volumes == 1:
        yield runs
        return
    first = UsedVolumes.plain(np.zeros(1, int), np.zeros(1, int))
    with scratch_matrix((scan.n_volumes, scan.grid.size), scratch, memory=0) as matrix:
        unpack(scan, matrix)
        volumes = [int(run.used.stored[0]) for run in runs]
        yield [
            replace(run, scan=unpacked(scan, matrix, range(volume, volume + 1)), used=first)
            for run, volume in zip(runs, volumes, strict=True)
        ]


def read_maps(whole: Space, fwhm: float, runs: Sequence[Run]) -> Iterator[Array]:
    """Yields each map over the whole grid, with NaN where it has no data.

    In a signed map, 0 means no data.
    """
    smooth = _smoother(whole.grid, fwhm) if fwhm else None
    for scan, together in groupby(runs, lambda run: run.scan):
        volumes = np.concatenate([run.used.stored for run in together])
        # An image is read from its start to its end, and its volumes need not be in the subjects' order.
        ascending, places = np.unique(volumes, return_inverse=True)
        rows = np.empty((len(volumes), whole.size), np.float32)
        scan.read(ascending, whole.sampler(scan.grid), rows)
        for place in places:
            row = rows[place]
            present = np.isfinite(row)
            row[~present] = 0
            if _is_signed(row):
                present = row != 0
            if smooth:
                row = smooth(row, present)
            np.copyto(row, np.nan, where=~present)
            yield row


def _smoother(grid: Geometry, fwhm: float) -> Callable[[Array, Array], Array]:
    """Returns a function that smooths a map, in canonical order, over the points that have data.

    Most maps have data at the same points, so the last map's weights are kept.
    """
    blur = (grid.lattice.canonical if grid.lattice else grid).smoother(fwhm)
    last = np.empty(0, bool)
    weight = np.empty(0)

    def smooth(row: Array, present: Array) -> Array:
        nonlocal last, weight
        assert blur
        if not np.array_equal(present, last):
            last = present
            weight = reciprocal(blur(present[None].astype(np.float32))[0])
        return blur(row[None])[0] * weight

    return smooth


def _is_signed(row: Array) -> bool:
    size = np.abs(row).sum()
    below = (size - row.sum()) / 2
    return bool(below > SIGNED * size)


@dataclass(frozen=True)
class Totals:
    """Holds counts and sums over some maps, from which their mean and their mask follow."""

    maps: int
    signed: int
    present: Array
    values: Array

    @classmethod
    def of(cls, whole: Space, fwhm: float, runs: Sequence[Run]) -> "Totals":
        signed = 0
        present = np.zeros(whole.size, np.int32)
        values = np.zeros(whole.size)
        for row in read_maps(whole, fwhm, runs):
            missing = np.isnan(row)
            row[missing] = 0
            signed += int(_is_signed(row))
            present += ~missing
            values += row
        return cls(len(runs), signed, present, values)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            maps=self.maps + other.maps,
            signed=self.signed + other.signed,
            present=self.present + other.present,
            values=self.values + other.values,
        )

    @property
    def mean(self) -> Array:
        return self.values / np.maximum(self.present, 1)

    def brain(self) -> Array:
        """Returns the voxels where nearly all maps have data and, in tissue maps, where there is tissue."""
        mask = (self.present >= LEAST_PRESENT * self.maps) & (self.mean != 0)
        if 2 * self.signed < self.maps and mask.any():
            mask &= self.mean > LEAST_TISSUE * np.percentile(self.mean[mask], 99)
        return mask
