"""How many components to keep: L for each run, and N for the group. Either may be a count or a rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from groupica.config import Config
from groupica.errors import GroupICAError
from groupica.linalg import Array
from groupica.progress import log
from groupica.stages.back_reconstruct import METHODS
from groupica.stages.order import estimate_order


@dataclass(frozen=True)
class Sizing:
    config: Config
    voxels: int
    order: int | None  # N; None while a rule has yet to choose it

    @classmethod
    def of(cls, config: Config, voxels: int, order: int | None = None) -> "Sizing":
        """`order` overrides the config's N, as a template's size does."""
        rule = None if config.model == "template" else config.group_pca.n_components
        return cls(config, voxels, order or (rule if isinstance(rule, int) else None))

    @property
    def key(self) -> object:
        """L where the settings alone fix it, up to the rank; otherwise the settings that it follows from."""
        if (size := self._fixed_size(self.order)) is not None:
            return size
        config = self.config
        return config.subject_pca.n_components, self.order or config.group_pca.n_components, config.model

    def size(self, eigenvalues: Array) -> int:
        """L for a run. While N is unknown it is allowed for generously, from the run's own estimate."""
        order = self.order or int(1.25 * self._estimate(eigenvalues, self.config.group_pca.n_components)) + 2
        size = self._fixed_size(order)
        if size is None:
            size = max(self._estimate(eigenvalues, self.config.subject_pca.n_components), order)
        return min(size, len(eigenvalues))

    def settled(self, spectra: Sequence[Array]) -> "Sizing":
        """With N as the median of the runs' own estimates."""
        rule, size = self.config.group_pca.n_components, self.config.subject_pca.n_components
        order = round(float(np.median([self._estimate(values, rule) for values in spectra])))
        log.info("The median of the runs' orders by the rule %s is N = %d.", rule, order)
        if isinstance(size, int) and size < order:
            raise GroupICAError(f"The estimated N is {order}, but `subject_pca.n_components` is only {size}.")
        return replace(self, order=order)

    @property
    def least_ranks(self) -> dict[str, int]:
        """The rank that a run must have, by the section whose `n_components` asks for it."""
        wanted = {"group_pca": self.order, "subject_pca": self.config.subject_pca.n_components}
        if not self._uses_reduced:
            wanted = {"group_pca": self.order} if METHODS[str(self.config.method)].fits_jointly else {}
        return {key: n for key, n in wanted.items() if isinstance(n, int)}

    def require_rank(self, rank: int, volumes: int) -> None:
        for key, needed in self.least_ranks.items():
            if rank < needed:
                templated = key == "group_pca" and self.config.model == "template"
                asked = (
                    f"`ica.template` has {needed} maps" if templated else f"`{key}.n_components` is {needed}"
                )
                raise GroupICAError(
                    f"{asked}, but the run's {volumes} volumes have rank {rank} "
                    "after cleaning. Ask for fewer components, or clean less."
                )

    @property
    def _uses_reduced(self) -> bool:
        return self.config.model != "template" or not METHODS[str(self.config.method)].reads_images

    def _fixed_size(self, order: int | None) -> int | None:
        rule = self.config.subject_pca.n_components
        if not self._uses_reduced:
            return 0
        if rule == "auto" and order:
            return order if self.config.model == "joint" else 2 * order
        return rule if isinstance(rule, int) else None

    def _estimate(self, eigenvalues: Array, rule: str | float) -> int:
        keeps_mean_image = self.config.preprocess.normalize == "timepoint_mean"  # which is no component
        return estimate_order(eigenvalues[keeps_mean_image:], self.voxels, rule)
