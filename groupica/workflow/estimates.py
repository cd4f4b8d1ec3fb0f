"""Each run's maps and time courses as its method gives them, before any shrinking or scaling."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from groupica.images.space import Space
from groupica.linalg import Array
from groupica.stages.back_reconstruct import METHODS
from groupica.stages.back_reconstruct.amplitudes import regress_reduced
from groupica.stages.back_reconstruct.gica import unmix_run
from groupica.stages.back_reconstruct.records import Estimate, Group
from groupica.stages.clean import Cleaning
from groupica.stages.preprocess import Series
from groupica.stages.subject_pca import PrincipalComponents
from groupica.store.cache import Cache, Entry
from groupica.workflow.job import Job
from groupica.workflow.loading.load import Loader, operator_of
from groupica.workflow.records import Decomposition, ReducedRun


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
        return cls(Loader.of(job, space), job.cache, shared, job.method)

    @property
    def reads_images(self) -> bool:
        return self.method is not None and METHODS[self.method].reads_images

    def entry(self, run: ReducedRun) -> Entry:
        return self.cache.entry("estimates", run.member.name, run.key, self.decomposition.key, self.method)

    def get(self, run: ReducedRun, group: Group) -> Estimate:
        entry = self.entry(run)
        if not entry.is_whole():
            return self._compute(run, group)
        variance = entry.matrix("variance")[...] if "variance" in entry.shapes else None
        return Estimate(entry.matrix("maps")[...], variance=variance, **entry.load())

    def store(self, run: ReducedRun, loaded: Series | None = None) -> None:
        found = self._compute(run, self.decomposition.group(), loaded)
        images = {"maps": found.maps}
        if found.variance is not None:
            images["variance"] = found.variance
        self.entry(run).save(
            images, timecourses=found.timecourses, regression=found.regression, converged=found.converged
        )

    def _compute(self, run: ReducedRun, group: Group, loaded: Series | None = None) -> Estimate:
        with ExitStack() as cleanup:
            stored = _StoredRun(run, self.loader, loaded, cleanup)
            estimate = self._estimate(stored, group)
            if self.reads_images:
                return estimate
            return replace(
                estimate, regression=regress_reduced(stored.reduced(), run.baseline(), group.filters)
            )

    def _estimate(self, stored: "_StoredRun", group: Group) -> Estimate:
        if self.method is not None:
            return METHODS[self.method].estimate(stored, group)
        assert stored.reduced_run.unmixing is not None
        estimate = unmix_run(stored.reduced(), stored.reduced_run.unmixing)
        shared = self.decomposition.timecourses
        return estimate if shared is None else replace(estimate, timecourses=shared)


@dataclass
class _StoredRun:
    reduced_run: ReducedRun
    loader: Loader
    loaded: Series | None
    cleanup: ExitStack
    _reduced: PrincipalComponents | None = None

    @property
    def rank(self) -> int:
        return self.reduced_run.rank

    @property
    def frames(self) -> Array:
        return self.reduced_run.member.frames

    def reduced(self) -> PrincipalComponents:
        if self._reduced is None:
            self._reduced = self.reduced_run.weighted()
        return self._reduced

    def series(self) -> Series:
        if self.loaded is None:
            self.loaded = self.cleanup.enter_context(self.loader.series(self.reduced_run.member))[0]
        return self.loaded

    def operator(self) -> Cleaning:
        member, settings = self.reduced_run.member, self.loader.settings
        return operator_of(member.with_regressors(settings), settings, member.tr)
