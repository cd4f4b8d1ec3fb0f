"""Streams a run into a cleaned (T, V) matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from groupica.compute.memory import Sizes
from groupica.errors import GroupICAError
from groupica.files.disk_matrix import Scratch
from groupica.images.space import Space
from groupica.inputs.study import StudyMember
from groupica.inputs.used_volumes import UsedVolumes
from groupica.linalg import Array, Matrix, spans
from groupica.sections.scans import Preprocess
from groupica.stages.clean import LONGEST_MATRIX, Cleaning, cleaning_operator
from groupica.stages.long_runs import SAMPLED_VOXELS
from groupica.stages.preprocess import Series, clean_voxels, normalized
from groupica.stages.screening.spikes import spiked_volume, spiked_voxel
from groupica.stages.screening.steady_state import LOOKED_AT, unsettled_volumes
from groupica.workflow.job import Job
from groupica.workflow.loading.copies import Cleaned, Copies, read_copy, round_run

DENSE = 50  # bytes for each pair of volumes, to make a (T, T) matrix and solve it


@dataclass(frozen=True)
class Loader:
    space: Space
    settings: Preprocess
    scratch: Scratch
    copies: Copies | None = None

    @classmethod
    def of(cls, job: Job, space: Space) -> "Loader":
        scratch = Scratch(job.cache.scratch, job.plan.run_memory)
        return cls(space, job.settings.preprocess, scratch, Copies(job.cache, job.plan.copies > 0))

    @property
    def key(self) -> object:
        """Of the settings that a member's own `cleaning_key` does not stand for."""
        settings = self.settings
        cleaning = settings.model_dump(exclude={"drop_volumes", "confounds", "fd_threshold", "normalize"})
        return self.space.identity, cleaning | {"detrend": _detrends(settings)}

    @contextmanager
    def series(self, member: StudyMember) -> Iterator[tuple[Series, int | None]]:
        """The run, and the rank that cleaning left it if it was cleaned. It lasts as long as the context."""
        copy = self.copies.entry(member, self.key) if self.copies else None
        stored = member.used.stored
        with self.scratch.matrix((len(stored), self.space.size)) as data:
            if copy and copy.is_whole():
                cleaned = read_copy(copy, data)
            else:
                cleaned = self._read_image(member, data)
                round_run(data, cleaned, copy if self.copies and self.copies.are_kept else None)
            series = normalized(data, cleaned.mean, cleaned.sd, self.settings.normalize)
            self._refuse_spiked_voxels(series, stored)
            yield series, cleaned.rank and rank_after(cleaned.rank, self.settings)

    def _read_image(self, member: StudyMember, data: Matrix) -> Cleaned:
        settings, scan = self.settings, member.scan
        used = member.with_regressors(settings)
        operator = None
        if used.regressors.size or cleans_in_time(settings, member):
            operator = operator_of(used, settings, member.tr)
        smooth = scan.grid.smoother(settings.smoothing_fwhm) if settings.smoothing_fwhm else None
        scan.read(used.stored, self.space.sampler(scan.grid), data, smooth)
        if not used.screened:
            _require_steady_state(data)
        _refuse_spiked_volume(data, used.stored)
        mean, sd = clean_voxels(data, operator)
        return Cleaned(mean, sd, operator.rank() if operator else None)

    def _refuse_spiked_voxels(self, series: Series, stored: Array) -> None:
        column = spiked_voxel(series.baseline.sd)
        if column is None:
            return
        volume = stored[np.abs(series.data[:, column : column + 1]).argmax()] + 1
        place = f"point {self.space.positions[column]}"
        coordinates = self.space.coordinates()
        if coordinates is not None:
            place = "({:.0f}, {:.0f}, {:.0f}) mm".format(*coordinates[column])
        raise GroupICAError(
            f"it has a spike at {place}, largest in volume {volume}, that outweighs the rest of the brain. "
            "Despike the image, or leave the run out with `input.on_bad_run: exclude`."
        )


def _refuse_spiked_volume(data: Matrix, stored: Array) -> None:
    starts = np.unique(np.linspace(0, data.shape[1], 18).astype(int)[1:-1])
    row = spiked_volume(np.concatenate([data[:, start : start + 16] for start in starts], axis=1))
    if row is not None:
        raise GroupICAError(
            f"volume {stored[row] + 1} is a spike, far outside the range of the others. Despike the image, "
            "or leave the run out with `input.on_bad_run: exclude`."
        )


def _require_steady_state(data: Matrix) -> None:
    """Bright first volumes would correlate every component with every other."""
    step = 1 + data.shape[1] // 2000
    first = np.concatenate([data[row][:, ::step].copy() for row in spans(min(LOOKED_AT, data.shape[0]), 1)])
    count = unsettled_volumes(first)
    if count:
        raise GroupICAError(
            f"it is brighter up to volume {count} than later, as a scan is before the steady state. "
            f"Set `preprocess.drop_volumes` to {count} or more, or to 0 to keep them."
        )


def operator_of(used: UsedVolumes, settings: Preprocess, tr: float | None) -> Cleaning:
    return cleaning_operator(
        used.frames,
        confounds=used.regressors,
        detrend=_detrends(settings),
        high_pass=settings.high_pass,
        low_pass=settings.low_pass,
        tr=tr,
    )


def rank_after(cleaned: int, settings: Preprocess) -> int:
    """A run's rank once it is normalised, from the rank that cleaning left."""
    if settings.normalize == "timepoint_mean":  # that keeps the mean image
        return cleaned + 1
    return cleaned


def cleans_in_time(settings: Preprocess, member: StudyMember) -> bool:
    confounds = member.confounds_under(settings)
    return bool(confounds or settings.high_pass or settings.low_pass or _detrends(settings))


def _detrends(settings: Preprocess) -> bool:
    return settings.detrend or settings.normalize == "variance"


def loading_memory(sizes: Sizes) -> float:
    """What a worker needs to stream and clean a run, beside the run itself."""
    resampling = 60 * sizes.row if sizes.resampled else 0
    sample = 5 * min(sizes.voxels, 2 * SAMPLED_VOXELS) * sizes.volumes
    blocks = 30 * min(sizes.voxels, 1024) * sizes.volumes
    matrices = max(DENSE * min(sizes.volumes, LONGEST_MATRIX) ** 2, sample) + blocks
    return 40.0 * sizes.image_voxels + matrices + 25e6 + resampling
