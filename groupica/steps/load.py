"""Streams a run into a cleaned (T, V) matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from groupica.config.schema import Preprocess
from groupica.errors import GroupICAError
from groupica.io.disk_matrix import scratch_matrix
from groupica.io.grids import AnyGrid, Grid
from groupica.io.nuisance import Nuisance
from groupica.io.space import Space
from groupica.linalg import Array, Matrix, Smoother, reciprocal, spans
from groupica.stages.clean import cleaning_operator, operator_rank
from groupica.stages.preprocess import Series, preprocess
from groupica.stages.smooth import gaussian_smoother
from groupica.stages.steady_state import LOOKED_AT, unsettled_volumes
from groupica.steps.study import Member


@dataclass(frozen=True)
class Loader:
    space: Space
    settings: Preprocess
    scratch: Path
    memory: float  # a run larger than this goes through disk

    @contextmanager
    def series(self, member: Member) -> Iterator[tuple[Series, int | None]]:
        """The run, and the rank that cleaning left it if it was cleaned."""
        settings, scan = self.settings, member.scan
        nuisance = member.with_regressors(settings)
        cleans = nuisance.regressors.size or cleans_in_time(settings)
        operator = operator_of(nuisance, settings, member.tr) if cleans else None
        rank = None if operator is None else rank_after(operator, settings)
        smooth = grid_smoother(scan.grid, settings.smoothing_fwhm) if settings.smoothing_fwhm else None
        with scratch_matrix((len(nuisance.stored), self.space.size), self.scratch, self.memory) as data:
            scan.read(nuisance.stored, self.space.sampler(scan.grid), data, smooth)
            if not nuisance.screened:
                _require_steady_state(data)
            yield preprocess(data, operator, settings.normalize), rank


def _require_steady_state(data: Matrix) -> None:
    """Bright first volumes would correlate every component with every other."""
    step = 1 + data.shape[1] // 2000
    first = np.concatenate([data[row][:, ::step].copy() for row in spans(min(LOOKED_AT, data.shape[0]), 1)])
    if count := unsettled_volumes(first):
        raise GroupICAError(
            f"it is brighter up to volume {count} than later, as a scan is before the steady state. "
            f"Set `preprocess.drop_volumes` to {count} or more, or to 0 to keep them."
        )


def operator_of(nuisance: Nuisance, settings: Preprocess, tr: float | None) -> Array:
    return cleaning_operator(
        nuisance.frames,
        confounds=nuisance.regressors,
        detrend=_detrends(settings),
        high_pass=settings.high_pass,
        low_pass=settings.low_pass,
        tr=tr,
    )


def rank_after(operator: Array, settings: Preprocess) -> int:
    return operator_rank(operator) + (settings.normalize == "timepoint_mean")  # that keeps the mean image


def cleans_in_time(settings: Preprocess) -> bool:
    return bool(settings.confounds or settings.high_pass or settings.low_pass or _detrends(settings))


def _detrends(settings: Preprocess) -> bool:
    return settings.detrend or settings.normalize == "variance"


def grid_smoother(grid: AnyGrid, fwhm: float) -> Smoother:
    assert isinstance(grid, Grid)
    return gaussian_smoother(grid.shape, grid.voxel_size, fwhm)


def mask_smoother(space: Space, voxels: float) -> Smoother:
    """Averages (rows, V) over neighbours in the mask, with a FWHM in voxels. CIFTI has no neighbours."""
    if not isinstance(space.grid, Grid):
        return lambda rows: rows
    smooth = gaussian_smoother(space.grid.shape, (1, 1, 1), voxels)

    def blur(rows: Array) -> Array:
        return np.concatenate(
            [smooth(space.expand(rows[s]))[:, space.positions] for s in spans(len(rows), 4)]
        )

    weight = reciprocal(blur(np.ones((1, space.size), np.float32)))
    return lambda rows: blur(rows) * weight
