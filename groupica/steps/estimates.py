"""Each run's maps and time courses as its method gives them, before any shrinking or scaling."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from groupica.io.cache import Cache, Entry
from groupica.io.space import Space
from groupica.linalg import Array
from groupica.stages.back_reconstruct import METHODS
from groupica.stages.back_reconstruct.gica import unmix_run
from groupica.stages.back_reconstruct.records import Estimate, Group
from groupica.stages.preprocess import Series
from groupica.stages.subject_pca import Axes, Reduced
from groupica.steps.decomposition import Decomposition
from groupica.steps.job import Job
from groupica.steps.load import Loader, operator_of
from groupica.steps.reduced import Reduction


@dataclass(frozen=True)
class Estimates:
    """Computes them when asked. Those that are needed again later are stored in the cache."""

    loader: Loader
    cache: Cache
    decomposition: Decomposition
    method: str | None  # None where the decomposition itself gives each run's maps

    @classmethod
    def of(cls, job: Job, space: Space, decomposition: Decomposition) -> "Estimates":
        shared = replace(decomposition, run_unmixing=None)  # or every task would carry every run's
        return cls(job.loader(space), job.cache, shared, job.config.method)

    @property
    def reads_images(self) -> bool:
        return self.method is not None and METHODS[self.method].reads_images

    def entry(self, run: Reduction) -> Entry:
        return self.cache.entry(
            "estimates", run.member.name, run.key, self.decomposition.identity, self.method
        )

    def get(self, run: Reduction, group: Group) -> Estimate:
        if not (entry := self.entry(run)).exists():
            return self._compute(run, group)
        variance = entry.matrix("variance")[...] if "variance" in entry.shapes else None
        return Estimate(entry.matrix("maps")[...], variance=variance, **entry.load())

    def store(self, run: Reduction, loaded: Series | None = None) -> None:
        found = self._compute(run, self.decomposition.group(), loaded)
        images = {"maps": found.maps} | ({} if found.variance is None else {"variance": found.variance})
        self.entry(run).save(images, timecourses=found.timecourses, converged=found.converged)

    def _compute(self, run: Reduction, group: Group, loaded: Series | None = None) -> Estimate:
        if self.method is None:
            assert run.unmixing is not None
            estimate = unmix_run(run.reduced(), run.unmixing)
            shared = self.decomposition.timecourses
            return estimate if shared is None else replace(estimate, timecourses=shared)
        with ExitStack() as cleanup:
            return METHODS[self.method].estimate(_StoredRun(run, self.loader, loaded, cleanup), group)


@dataclass
class _StoredRun:
    reduction: Reduction
    loader: Loader
    loaded: Series | None
    cleanup: ExitStack

    @cached_property
    def axes(self) -> Axes:
        return self.reduction.axes()

    @property
    def frames(self) -> Array:
        return self.reduction.member.frames

    def reduced(self) -> Reduced:
        return self.reduction.reduced()

    def series(self) -> Series:
        return self.loaded or self.cleanup.enter_context(self.loader.series(self.reduction.member))[0]

    def operator(self) -> Array:
        member, settings = self.reduction.member, self.loader.settings
        return operator_of(member.with_regressors(settings), settings, member.tr)
