"""The recipe: how a study is decomposed, with every automatic setting resolved.

A model makes it once, from the settings and the runs. The stages, the log, the methods paragraph and the
saved config all read it, and it is saved with the fit.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from groupica.errors import GroupICAError
from groupica.files.keys import Record
from groupica.ica.solution import Options
from groupica.inputs.cleaning import TemporalCleaning
from groupica.inputs.study import Run
from groupica.settings.scans import Preprocess
from groupica.stages.back_reconstruct import METHODS
from groupica.stages.back_reconstruct.records import Method, PriorRule
from groupica.stages.clean import Band
from groupica.stages.subject_pca import PARTIAL

Rule = str | float  # It is "mdl", "kaiser" or a share of the variance.
WHITENING = {True: "whitened", PARTIAL: "partly whitened", False: "unwhitened"}


@dataclass(frozen=True)
class Solving:
    """How the ICA solver is run."""

    algorithm: str
    options: Options
    seed: int
    restarts: int
    varied: str | None  # The restarts differ in their "subjects", "volumes" or "starts". None if only one.
    averaged: bool  # Whether each map is averaged over the restarts.


@dataclass(frozen=True)
class Reduction:
    """How subject PCA reduces a run. It holds N only where L depends on it, so a new N rereads no run."""

    size: int | Rule | None  # L. None means `multiple` times N.
    order: int | Rule | None = None
    multiple: int | None = None
    weighs_voxels: bool = False


@dataclass(frozen=True)
class Recipe(Record):
    # A saved recipe with a key that is not known here must not be read as if it lacked that key.
    __pydantic_config__ = ConfigDict(extra="forbid")

    model: str
    preprocess: Preprocess  # Its `confounds`, `fd_threshold` and `detrend` are those that are applied.
    order: int | None  # N. It is None until `order_rule` has chosen it.
    order_rule: Rule | None = None
    # L, or the rule for it. It is 0 in a study without scans, and None while it waits for N.
    subject_components: int | Rule | None = None
    subject_multiple: int | None = None  # L as a multiple of N, where the user left L to groupica.
    weighs_voxels: bool = False  # Whether each run's voxels are weighted by their noise before subject PCA.
    whitening: bool | str = True
    maps_are_given: bool = False  # Whether the group's maps are known before any run is read.
    inherited: bool = False  # Whether those maps are an earlier study's.
    solving: Solving | None = None
    method: str | None = None  # The back-reconstruction. None where the model gives each run its maps.
    common_rank: int | None = None  # The rank at which `gig_ica` fits every run. None is each run's rank.
    scaling: str = "zscore"
    gift_detrend: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # The settings that only this model has.

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Recipe":
        return TypeAdapter(cls).validate_python(stored)

    @classmethod
    def without_scans(cls, model: str, preprocess: Preprocess, order: int) -> "Recipe":
        """Returns the recipe of a model that reduces no scans."""
        applied = preprocess.model_copy(update={"confounds": [], "fd_threshold": "none"})
        return cls(model, applied, order, subject_components=0)

    def to_json(self) -> dict[str, Any]:
        return TypeAdapter(Recipe).dump_python(self, mode="json")

    @property
    def back_reconstruction(self) -> Method | None:
        return METHODS[self.method] if self.method else None

    @property
    def prior_rule(self) -> PriorRule | None:
        return self.back_reconstruction.prior if self.back_reconstruction else None

    @property
    def reads_images(self) -> bool:
        """Returns whether back-reconstruction needs the whole run, and not only its principal components."""
        return bool(self.back_reconstruction and self.back_reconstruction.reads_images)

    @property
    def uses_subject_pca(self) -> bool:
        return not (self.maps_are_given and self.reads_images)

    @property
    def loads_runs_again(self) -> bool:
        """Returns whether back-reconstruction loads the runs a second time. Given maps are fitted at once."""
        return self.reads_images and not self.maps_are_given

    @property
    def reduction(self) -> Reduction:
        if not self.uses_subject_pca:
            return Reduction(0)
        size = self.subject_components
        if self.order is None:
            return Reduction(size, self.order_rule, self.subject_multiple, self.weighs_voxels)
        order = None if isinstance(size, int) else self.order
        return Reduction(size, order, None, self.weighs_voxels)

    def cleaning(self, run: Run) -> TemporalCleaning:
        settings = self.preprocess
        band = None
        if run.tr and (settings.high_pass or settings.low_pass):
            band = Band(run.tr, settings.high_pass, settings.low_pass)
        return TemporalCleaning(run.frames, run.regressors, settings.detrend, band)

    def within_ranks(self, ranks: Iterable[int]) -> "Recipe":
        """Lowers the common rank to that of the poorest run. `ranks` is read only if there is one."""
        if self.common_rank is None:
            return self
        return replace(self, common_rank=min([self.common_rank, *ranks]))

    def for_new_runs(self) -> "Recipe":
        """Returns the recipe for runs that had no part in finding the group's maps."""
        return replace(self, maps_are_given=True, method=self.method or "dual_regression")

    @property
    def least_ranks(self) -> dict[str, int]:
        """Returns the ranks that a run must have, each under the words that say which setting asks for it."""
        ranks = {}
        jointly = self.back_reconstruction and self.back_reconstruction.fits_jointly
        if self.order and self.maps_are_given and (self.uses_subject_pca or jointly):
            ranks[f"`ica.template` has {self.order} maps"] = self.order
        elif self.order and not self.maps_are_given:
            ranks[f"`group_pca.n_components` is {self.order}"] = self.order
        if self.order and self.back_reconstruction and self.back_reconstruction.spare_rank:
            needed = self.order + self.back_reconstruction.spare_rank
            ranks[f"`{self.method}` needs a rank of {needed} for {self.order} maps and their noise"] = needed
        size = self.subject_components
        if self.uses_subject_pca and isinstance(size, int) and self.subject_multiple is None:
            ranks[f"`subject_pca.n_components` is {size}"] = size
        return ranks

    def require_rank(self, rank: int, volumes: int) -> None:
        for asked, needed in self.least_ranks.items():
            if rank < needed:
                raise GroupICAError(
                    f"{asked}, but the run's {volumes} volumes have rank {rank} "
                    "after cleaning. Ask for fewer components, or clean less."
                )

    def outcomes(self) -> dict[str, Any]:
        """Returns what each automatic setting came to, by its key in the config."""
        outcomes: dict[str, Any] = {"group_pca.n_components": self.order}
        if self.model == "timecourses":
            return {"preprocess.confounds": self.preprocess.confounds}
        if self.subject_components:
            outcomes["preprocess.confounds"] = self.preprocess.confounds
        if self.subject_components and self.uses_subject_pca:
            outcomes["subject_pca.n_components"] = self.subject_components
            outcomes["subject_pca.whiten"] = self.whitening
        if self.solving:
            outcomes["ica.average"] = self.solving.averaged
        if self.method:
            outcomes["back_reconstruction.method"] = self.method
        return outcomes

    def summary(self) -> str:
        """Returns one line for the log."""
        outcomes = "; ".join(f"{key}: {json.dumps(value)}" for key, value in self.outcomes().items())
        return f"The settings came to {outcomes}."
