"""Every setting, with its default. docs/config.md describes them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, field_validator, model_validator

from groupica.config.fields import (
    Bytes,
    Frequency,
    Labels,
    Location,
    Names,
    Patterns,
    Section,
    Text,
    Texts,
    location,
    number,
    one_of,
    split,
    switch,
)
from groupica.config.validation import Explained
from groupica.ica.mixtures import CHOICES
from groupica.ica.solution import Options
from groupica.ica.solvers import SOLVERS
from groupica.io.atlases import NAMED
from groupica.io.entities import LONG_NAMES
from groupica.io.headers import MAX_TR, MAX_VOLUMES
from groupica.stages.back_reconstruct import METHODS

MAX_COMPONENTS = 1000
FEATURES = ("fnc", "spectra", "states", "task", "maps")
NORMALIZATIONS = ("voxel_mean", "timepoint_mean", "intensity", "variance")
RULES = ("mdl", "kaiser")


class Input(Section):
    bids: Location | None = None
    files: Patterns | None = None
    table: Location | None = None
    filter: dict[str, Labels] = {}
    mask: Annotated[str, location("auto")] = "auto"
    tr: Annotated[float | str, number("auto", low=0.01, high=MAX_TR)] = "auto"
    participants: Annotated[str, location("auto", "none")] = "auto"
    raw: Location | None = None
    surfaces: tuple[Location, Location] | None = None
    resample: Annotated[float | str, number("none", "mask", low=0.3, high=50)] = "none"
    on_bad_run: Annotated[str, one_of(("error", "exclude"))] = "error"

    @field_validator("filter")
    @classmethod
    def _short_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        short = {LONG_NAMES.get(key.lower(), key.lower()): values for key, values in given.items()}
        if len(short) < len(given):
            raise ValueError("an entity is given twice")
        return short

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.bids, self.files, self.table)) != 1:
            raise ValueError("needs exactly one of `bids`, `files` and `table`")
        return self


class Band(Section):
    high_pass: Frequency | None = None
    low_pass: Frequency | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.high_pass and self.low_pass and self.high_pass >= self.low_pass:
            raise ValueError("`high_pass` must be below `low_pass`: the band between them is what is kept")
        return self


class Preprocess(Band):
    drop_volumes: Annotated[int | str, number("auto", high=MAX_VOLUMES, whole=True)] = "auto"
    smoothing_fwhm: Annotated[float, number(high=50)] = 0.0
    confounds: Names = []
    fd_threshold: Annotated[float, number(low=0.001, high=100)] | None = None
    detrend: bool = False
    normalize: Annotated[str, one_of(NORMALIZATIONS)] = "voxel_mean"


class SubjectPCA(Section):
    n_components: Annotated[
        int | float | str, number("auto", *RULES, low=1, high=MAX_VOLUMES, whole=True, fraction=True)
    ] = "auto"
    whiten: bool = True


class GroupPCA(Section):
    n_components: Annotated[
        int | float | str, number(*RULES, low=1, high=MAX_COMPONENTS, whole=True, fraction=True)
    ] = 20
    concatenation: Annotated[str, one_of(("temporal", "spatial"))] = "temporal"


class ICA(Section):
    algorithm: Annotated[str, one_of(SOLVERS)] = "infomax"
    domain: Annotated[str, one_of(("spatial", "temporal"))] = "spatial"
    restarts: Annotated[int, number(low=1, high=200, whole=True)] = 10
    resampling: Annotated[str, one_of(("starts", "bootstrap"))] = "starts"
    template: Annotated[str, location(*NAMED)] | None = None
    optimizer: Annotated[str, one_of(CHOICES["optimizer"])] = Options.optimizer
    contrast: Annotated[str, one_of(CHOICES["contrast"])] = Options.contrast
    mode: Annotated[str, one_of(CHOICES["mode"])] = Options.mode
    max_iter: Annotated[int, number(low=1, whole=True)] = Options.max_iter
    tolerance: Annotated[float, number(low=1e-12, high=0.1)] | None = None

    @property
    def options(self) -> Options:
        return Options(self.optimizer, self.contrast, self.mode, self.max_iter, self.tolerance)

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        for name in CHOICES.keys() - set(SOLVERS[self.algorithm].options):
            if getattr(self, name) != getattr(Options, name):
                raise ValueError(f"`{name}` is not a setting of {self.algorithm}")
        return self


class BackReconstruction(Section):
    method: Annotated[str, one_of(("auto", *METHODS))] = "auto"
    scaling: Annotated[str, one_of(("zscore", "none", "percent"))] = "zscore"


class Connectivity(Band):
    kind: Annotated[str, one_of(("full", "partial"))] = "full"
    despike: bool = False


class Dynamics(Section):
    window: Annotated[float, number(low=1, high=3600)] = 44.0
    step: Annotated[int, number(low=1, high=MAX_VOLUMES, whole=True)] = 1
    states: Annotated[int | str, number("auto", low=2, high=50, whole=True)] = 5
    distance: Annotated[str, one_of(("cityblock", "euclidean"))] = "cityblock"


class Task(Section):
    required: bool = True
    column: str = "trial_type"
    hrf: Annotated[str, one_of(("spm", "glover"))] = "spm"
    contrasts: dict[str, str] = {}


class Statistics(Section):
    formula: Text
    test: Names = []
    reference: dict[str, Text] = {}
    features: Annotated[list[Annotated[str, one_of(FEATURES)]], BeforeValidator(split)] = ["fnc"]
    variances: Annotated[str, one_of(("auto", "equal"))] = "auto"
    permutations: Annotated[int, number(high=100_000, whole=True)] = 1000


class Analysis(Section):
    labels: Annotated[str, location(*NAMED)] | None = None
    label_names: Texts = []
    components: Annotated[str, one_of(("all", "networks"))] = "all"
    connectivity: Annotated[Connectivity | Literal[False], switch()] = Connectivity()
    dynamics: Annotated[Dynamics | Literal[False] | None, switch()] = None
    task: Annotated[Task | Literal[False], switch(auto={"required": False})] = Task(required=False)
    statistics: Annotated[Statistics | Literal[False] | None, switch()] = None


class Compute(Section):
    workers: Annotated[int | str, number("auto", low=1, high=1024, whole=True)] = "auto"
    memory: Bytes = "auto"
    scheduler: str = "threads"

    @field_validator("scheduler")
    @classmethod
    def _known(cls, value: str) -> str:
        if value.lower() in ("threads", "processes"):
            return value.lower()
        if not re.fullmatch(r"(\w+://)?\S+:\d+", value):
            raise ValueError(
                f"should be threads, processes or an address such as tcp://host:8786; got '{value}'"
            )
        return value


class Config(Section, metaclass=Explained):
    input: Input
    output: Location
    preprocess: Preprocess = Preprocess()
    subject_pca: SubjectPCA = SubjectPCA()
    group_pca: GroupPCA = GroupPCA()
    ica: ICA = ICA()
    back_reconstruction: BackReconstruction = BackReconstruction()
    analysis: Analysis = Analysis()
    report: bool = True
    compute: Compute = Compute()
    seed: Annotated[int, number(high=2**32 - 1, whole=True)] = 0

    @property
    def model(self) -> str:
        """Which decomposition the settings describe."""
        if self.ica.template:
            return "template"
        if SOLVERS[self.ica.algorithm].joint:
            return "joint"
        if self.group_pca.concatenation == "spatial":
            return "shared_time"
        return self.ica.domain

    @property
    def method(self) -> str | None:
        """The back-reconstruction, or None where the decomposition itself gives each run's maps."""
        if self.back_reconstruction.method != "auto":
            return self.back_reconstruction.method
        return {"template": "gig_ica", "joint": None, "shared_time": None}.get(self.model, "gica")

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        chosen = {
            "`ica.template`": bool(self.ica.template),
            f"`ica.algorithm: {self.ica.algorithm}`": SOLVERS[self.ica.algorithm].joint,
            "`group_pca.concatenation: spatial`": self.group_pca.concatenation == "spatial",
            "`ica.domain: temporal`": self.ica.domain == "temporal",
        }
        special = [name for name, on in chosen.items() if on]
        if len(special) > 1:
            raise ValueError(f"{' and '.join(special)} are different decompositions; choose one")
        if special and self.ica.resampling == "bootstrap":
            raise ValueError(f"`ica.resampling: bootstrap` does not apply with {special[0]}")
        if (self.method == "gica3" and self.model not in ("spatial", "temporal")) or (
            self.method == "gig_ica" and self.model == "temporal"
        ):
            raise ValueError(f"`back_reconstruction.method: {self.method}` does not apply with {special[0]}")
        needs = {"fnc": "connectivity", "states": "dynamics", "task": "task"}
        for feature in self.analysis.statistics.features if self.analysis.statistics else ():
            if feature in needs and not getattr(self.analysis, needs[feature]):
                raise ValueError(
                    f"`analysis.statistics.features` has {feature}, which needs `analysis.{needs[feature]}`"
                )
            if feature != "maps" and self.model == "shared_time" and self.method is None:
                raise ValueError(
                    f"with spatial concatenation all runs share their time courses, so {feature} cannot "
                    "differ; test maps, or set `back_reconstruction.method: dual_regression`"
                )
        if self.model == "joint" and (self.subject_pca.n_components != "auto" or not self.subject_pca.whiten):
            raise ValueError(
                "IVA reduces each run to N white components, so leave `subject_pca` at its defaults"
            )
        size, order = self.subject_pca.n_components, self.group_pca.n_components
        if isinstance(size, int) and isinstance(order, int) and size < order and self.model != "template":
            raise ValueError(
                f"`group_pca.n_components` is {order}, but `subject_pca.n_components` leaves each run a rank "
                f"of {size}"
            )
        return self
