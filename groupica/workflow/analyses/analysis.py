"""What an analysis has to say about itself, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from groupica.compute.memory import SCIPY, Need, Sizes
from groupica.inputs.study import Study
from groupica.store.output import Product
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.levels import NAME, Labels, levels_disk, levels_memory
from groupica.workflow.analyses.runs import FittedRun
from groupica.workflow.back_reconstruct import FittedStudy
from groupica.workflow.model import Model

CONFOUNDS_ROW = 10e3  # bytes, while a run's table is read

Drawing = Callable[..., Any]  # from stored results to a matplotlib figure, or None with nothing to draw


@dataclass(frozen=True)
class AnalysisJob:
    fitted: FittedStudy
    chosen: list[int]  # the components to analyse, ordered by domain
    components: Sequence[Mapping[str, Any]]  # the rows of components.tsv
    quality: Sequence[Mapping[str, Any]]  # each run's measures
    done: dict[str, Product] = field(default_factory=dict)  # by the analyses before this one

    @property
    def chosen_names(self) -> list[str]:
        return [self.components[k]["component"] for k in self.chosen]

    @cached_property
    def runs(self) -> list[FittedRun]:
        return [FittedRun.of(self.fitted, member, self.chosen) for member in self.fitted.study.members]


@dataclass(frozen=True)
class Measure:
    """A value for each run, written by `levels.write_levels`. Any measure can be tested."""

    folder: str
    description: str  # for the methods paragraph


class Analysis(ABC):
    name: ClassVar[str]
    section: ClassVar[tuple[Any, Any] | None] = None  # the type and the default of `analysis.NAME`
    measures: ClassVar[dict[str, Measure]] = {}  # by the name that `Results.measure` takes
    tables: ClassVar[dict[str, str]] = {}  # files, by the name that `Results.table` takes
    least_components: ClassVar[int] = 1
    on_request: ClassVar[bool] = False  # a model that tests its measure turns it on
    builds_on: ClassVar[str | None] = None  # the section that has to be on

    def __init__(self, options: Any, model: Model, earlier: Sequence["Analysis"]) -> None:
        """`options` is the whole `analysis` section."""
        self.options, self.model, self.earlier = options, model, earlier
        self.settings: Any = getattr(options, self.name) if self.section else True

    @property
    def is_tested(self) -> bool:
        """Whether a model names one of its measures."""
        statistics = self.options.statistics
        models = statistics if isinstance(statistics, list) else [statistics]
        return any(set(model.features) & self.measures.keys() for model in models if model)

    @property
    def is_on(self) -> bool:
        return not self.missing_setting() and bool(self.settings or self.is_tested)

    @property
    def libraries(self) -> float:
        """The bytes of those that it imports."""
        return SCIPY

    def missing_setting(self) -> str | None:
        """The section that would have to be on for its measures to be tested."""
        if self.builds_on and not getattr(self.options, self.builds_on):
            return self.builds_on
        return None if self.settings or self.on_request else self.name

    def check_settings(self) -> None:  # noqa: B027
        """Raises for what is wrong whatever the runs are."""

    def check(self, study: Study) -> None:  # noqa: B027
        """Raises for what can be seen to be wrong before any computing. It may add to the study's notes."""

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        """How many values a run has of each measure. The memory and the disk follow from it."""
        return dict.fromkeys(self.measures, Labels(sizes.order, NAME))

    def memory(self, sizes: Sizes, study: Study) -> list[Need]:
        count = sum(labels.count for labels in self.labels(sizes, study).values())
        tabling = levels_memory(study, count)
        return [Need(tabling, tabling + self.run_memory(sizes), libraries=self.libraries)]

    def run_memory(self, sizes: Sizes) -> float:
        """The bytes that a worker needs for one run: by default, to read and clean its time courses."""
        return sizes.volumes * (CONFOUNDS_ROW + 100.0 * sizes.order)

    def disk(self, sizes: Sizes, study: Study) -> float:
        """The bytes that it writes, in the results and the cache."""
        return sum(levels_disk(study, labels) for labels in self.labels(sizes, study).values())

    def parts(self, job: AnalysisJob) -> Iterator["Part"]:
        """What it writes. Most analyses are one part."""
        yield Part(self.name, self.settings, lambda folder: self.write(job, folder), self.tables)

    def write(self, job: AnalysisJob, folder: Path) -> None:
        raise NotImplementedError

    @staticmethod
    def figures() -> dict[str, Drawing]:
        """By the name that `Results.plot` takes. Import matplotlib here, as most jobs never need it."""
        return {}

    @classmethod
    @abstractmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        """Sentences for the methods paragraph; none if it did not run."""


@dataclass(frozen=True)
class Part:
    """Files that are made again only when the components or their own `inputs` change."""

    name: str
    inputs: object
    write: Callable[[Path], None]
    tables: Mapping[str, str]
