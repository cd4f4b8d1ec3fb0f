"""What a decomposition has to say about itself. The models are in `models/`, a file each."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import ClassVar

from groupica.compute.memory import Need, Sizes
from groupica.errors import GroupICAError, counted, value_range
from groupica.images.space import Space
from groupica.inputs.study import Study
from groupica.sections.stages import Stages
from groupica.stages.back_reconstruct import shrinks
from groupica.stages.back_reconstruct.bayes import FEWEST_FOR_PRIOR
from groupica.stages.concatenate import Stack
from groupica.stages.subject_pca import PARTIAL
from groupica.store.cache import Entry
from groupica.store.stored_results import StoredResults
from groupica.workflow.job import Job
from groupica.workflow.records import Decomposition, ReducedStudy

LEAST_COMMON_RANK = 50  # so that a template of a few maps still finds its networks in a run


class Model(ABC):
    name: ClassVar[str]  # in fit.json
    chosen_by: ClassVar[str]  # the setting, for messages
    default_method: ClassVar[str | None] = "gica"  # None where the model itself gives each run's maps
    refused_methods: ClassVar[tuple[str, ...]] = ()
    maps_are_given: ClassVar[bool] = False  # so they are known before any run is read
    applies_to_new_runs: ClassVar[bool] = True
    reads_scans: ClassVar[bool] = True

    def __init__(self, settings: Stages) -> None:
        self.settings = settings

    @classmethod
    @abstractmethod
    def is_chosen(cls, settings: Stages) -> bool: ...

    @property
    def method(self) -> str | None:
        """The back-reconstruction."""
        method = self.settings.back_reconstruction.method
        return self.default_method if method == "auto" else method

    @property
    def weighs_voxels(self) -> bool:
        """Whether each run's voxels are weighted by their noise before it is reduced."""
        return False

    @property
    def runs_keep(self) -> int:
        """The automatic L, as a multiple of N."""
        return 4 if self.weighs_voxels else 2

    @property
    def whitening(self) -> bool | str:
        whiten = self.settings.subject_pca.whiten
        if whiten != "auto":
            return whiten
        return PARTIAL if self.weighs_voxels else True

    @property
    def can_average(self) -> bool:
        """Whether the maps can be averaged over the fits to resamples."""
        return False

    def common_rank(self, order: int, ranks: Iterable[int]) -> int | None:
        """The rank at which `gig_ica` fits every run, or None for each run's own, as in GIFT.

        A run's maps come nearer the reference as its rank rises, which would pass for a group difference.
        """
        if self.method != "gig_ica" or self.settings.preprocess.normalize != "noise":
            return None
        size = self.settings.subject_pca.n_components
        if not isinstance(size, int):
            size = max(2 * order, LEAST_COMMON_RANK)
        return min([size, *ranks])

    def at_common_rank(self, decomposition: Decomposition, reduced: ReducedStudy) -> Decomposition:
        ranks = (run.rank for run in reduced.runs)
        return replace(decomposition, common_rank=self.common_rank(reduced.order, ranks))

    @property
    def shares_timecourses(self) -> bool:
        return False

    def refusal(self, analysis: str) -> str | None:
        """Why an analysis does not apply to this model's results, as the end of a sentence."""
        return "needs `input.maps`" if analysis == "loadings" else None

    def check_settings(self) -> None:
        if self.method in self.refused_methods:
            raise GroupICAError(
                f"`back_reconstruction.method: {self.method}` does not apply with {self.chosen_by}"
            )
        if self.settings.ica.average is True and not self.can_average:
            raise GroupICAError(
                "`ica.average: true` needs spatial ICA with `ica.resampling: bootstrap`, and a "
                "back-reconstruction other than gica3"
            )
        size, order = self.settings.subject_pca.n_components, self.settings.group_pca.n_components
        if isinstance(size, int) and isinstance(order, int) and size < order and not self.maps_are_given:
            raise GroupICAError(
                f"`group_pca.n_components` is {order}, but `subject_pca.n_components` leaves each run a rank "
                f"of {size}"
            )

    def check_study(self, study: Study) -> None:
        if shrinks(self.method) and len(study.members) < FEWEST_FOR_PRIOR:
            raise GroupICAError(
                f"`back_reconstruction.method: {self.method}` learns from a group of at least 3 runs."
            )

    def order(self, study: Study) -> int | None:
        """N, unless a rule has yet to choose it."""
        rule = self.settings.group_pca.n_components
        return rule if isinstance(rule, int) else None

    def given_components(self, job: Job, space: Space) -> Decomposition | None:
        return None

    def memory(self, sizes: Sizes) -> list[Need]:
        return []

    def group_pca(self, job: Job, reduced: ReducedStudy, stack: Stack) -> Entry | None:
        """The group's principal components, in a model that has them."""
        return None

    @abstractmethod
    def ica(self, job: Job, reduced: ReducedStudy, principal: Entry | None) -> Decomposition: ...

    @classmethod
    @abstractmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        """Sentences for the methods paragraph."""


def describe_runs(results: StoredResults) -> str:
    """For the methods: such as "8 runs of 4 subjects, with 150 volumes used per run, at a TR of 2 s"."""
    used = results.used_runs
    text = f"{counted(len(used), 'run')} of {counted(used['sub'].nunique(), 'subject')}"
    text += f", with {value_range(used['volumes'])} volumes used per run"
    timed = used["tr"].dropna()
    if len(timed):
        text += f", at a TR of {value_range(timed)} s"
    return text
