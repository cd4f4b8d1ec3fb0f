"""How many components to keep: L for each run, and N for the group. Either may be a count or a rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from groupica.compute.graphs import each
from groupica.compute.progress import log
from groupica.errors import GroupICAError, Problems
from groupica.inputs.study import Study, StudyMember
from groupica.sections.stages import Stages
from groupica.stages.back_reconstruct import METHODS
from groupica.stages.order import estimate_order, with_even_noise, within_passband
from groupica.stages.subject_pca import Axes, temporal_axes
from groupica.workflow.loading.load import Loader, operator_of, rank_after
from groupica.workflow.model import Model
from groupica.workflow.records import OwnOrders, ReducedRun


@dataclass(frozen=True)
class Sizing:
    model: Model
    voxels: int
    order: int | None  # N; None while a rule has yet to choose it

    @property
    def settings(self) -> Stages:
        return self.model.settings

    @property
    def weighs_voxels(self) -> bool:
        return self.model.weighs_voxels and self._uses_reduced

    @property
    def key(self) -> object:
        """L where the settings alone fix it, up to the rank; otherwise the settings that it follows from."""
        size = self._fixed_size(self.order)
        if size is not None:
            return size
        rules = self.settings.subject_pca.n_components, self.order or self.settings.group_pca.n_components
        return rules, self.model.runs_keep

    @property
    def has_rule(self) -> bool:
        return self.order is None or self._fixed_size(self.order) is None

    def own_orders(self, member: StudyMember, axes: Axes) -> OwnOrders:
        """What the rules for N and for L give for one run, from all of its axes."""
        order, size = 0, 0
        if self.order is None:
            order = self.estimate(member, axes, self.settings.group_pca.n_components)
        if self._fixed_size(1) is None:
            size = self.estimate(member, axes, self.settings.subject_pca.n_components)
        return OwnOrders(order, size)

    def size(self, own: OwnOrders) -> int:
        """L for a run, up to its rank. While N is unknown it is allowed for generously."""
        order = self.order or int(1.25 * own.order) + 2
        size = self._fixed_size(order)
        return max(own.size, order) if size is None else size

    def settled(self, runs: Sequence[ReducedRun]) -> "Sizing":
        """With N as the median of the runs' own estimates."""
        rule, size = self.settings.group_pca.n_components, self.settings.subject_pca.n_components
        order = round(float(np.median([run.own_orders.order for run in runs])))
        log.info("The median of the runs' orders by the rule %s is N = %d.", rule, order)
        if isinstance(size, int) and size < order:
            raise GroupICAError(f"The estimated N is {order}, but `subject_pca.n_components` is only {size}.")
        return replace(self, order=order)

    @property
    def least_ranks(self) -> dict[str, int]:
        """The rank that a run must have, by the section whose `n_components` asks for it."""
        wanted = {"group_pca": self.order, "subject_pca": self.settings.subject_pca.n_components}
        if not self._uses_reduced:
            wanted = {"group_pca": self.order} if METHODS[str(self.model.method)].fits_jointly else {}
        return {key: n for key, n in wanted.items() if isinstance(n, int)}

    def require_rank(self, rank: int, volumes: int) -> None:
        for key, needed in self.least_ranks.items():
            if rank < needed:
                templated = key == "group_pca" and self.model.maps_are_given
                asked = (
                    f"`ica.template` has {needed} maps" if templated else f"`{key}.n_components` is {needed}"
                )
                raise GroupICAError(
                    f"{asked}, but the run's {volumes} volumes have rank {rank} "
                    "after cleaning. Ask for fewer components, or clean less."
                )

    def foresee_rank(self, member: StudyMember) -> None:
        """Refuses a run whose cleaning alone leaves too low a rank, without reading it."""
        cleaning, volumes, tr = self.settings.preprocess, len(member.frames), member.tr
        share = 1.0
        if cleaning.high_pass or cleaning.low_pass:
            if not tr or max(cleaning.high_pass or 0, cleaning.low_pass or 0) >= 0.5 / tr:
                return  # the survey reports it
            share = ((cleaning.low_pass or 0.5 / tr) - (cleaning.high_pass or 0)) * 2 * tr
        # The operator's own rank is slow to find, so it is asked only where a safe bound falls short.
        if share * volumes - member.facts["regressors"] - 4 < max(self.least_ranks.values(), default=1):
            self.require_rank(self.foreseen_rank(member), volumes)

    def foreseen_rank(self, member: StudyMember) -> int:
        """The rank that cleaning will leave a run, without reading it."""
        cleaning = self.settings.preprocess
        operator = operator_of(member.with_regressors(cleaning), cleaning, member.tr)
        return rank_after(operator.rank(), cleaning)

    @property
    def _uses_reduced(self) -> bool:
        return not self.model.maps_are_given or not METHODS[str(self.model.method)].reads_images

    def _fixed_size(self, order: int | None) -> int | None:
        rule = self.settings.subject_pca.n_components
        if not self._uses_reduced:
            return 0
        if rule == "auto" and order:
            return self.model.runs_keep * order
        return rule if isinstance(rule, int) else None

    def median_estimate(self, loader: Loader, members: Sequence[StudyMember], rule: str | float) -> float:
        """By any rule, for runs that were reduced without one."""

        def estimate(member: StudyMember) -> int:
            with loader.series(member) as (series, rank):
                return self.estimate(member, temporal_axes(series, rank), rule)

        return float(np.median(each(estimate, members)))

    def estimate(self, member: StudyMember, axes: Axes, rule: str | float) -> int:
        cleaning, values, vectors = self.settings.preprocess, axes.eigenvalues, axes.vectors
        if cleaning.normalize == "timepoint_mean":  # the first is the mean image, which is no component
            values, vectors = values[1:], vectors[:, 1:]
        if rule == "mdl" and (cleaning.high_pass or cleaning.low_pass):
            operator = operator_of(member.with_regressors(cleaning), cleaning, member.tr)
            values = with_even_noise(values, vectors, np.asarray(operator))
        elif rule == "mdl":
            values = within_passband(values, vectors)
        return estimate_order(values, self.voxels, rule)


def without_low_ranks(model: Model, study: Study, problems: Problems) -> Study:
    sizing, bad = Sizing(model, 0, model.order(study)), {}
    for member in study.members:
        try:
            sizing.foresee_rank(member)
        except GroupICAError as error:
            bad[member.run] = str(error)
    return study.without(bad, problems)
