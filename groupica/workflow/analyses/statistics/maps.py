"""Tests the subjects' maps, each in its own extent, corrected across all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from groupica.analysis.design import Comparison
from groupica.analysis.design.summaries import Summary
from groupica.analysis.mixture import IN_NETWORK
from groupica.analysis.statistics import ALPHA, Outcome, correct
from groupica.analysis.statistics.family import Family
from groupica.analysis.statistics.familywise import Region
from groupica.analysis.statistics.neighbourhoods import TFCE, TFCE_EXTENT, ClusterMass
from groupica.compute.progress import log
from groupica.files.entities import to_label
from groupica.images.headers import open_scan
from groupica.images.space import Space
from groupica.linalg import Array, Matrix
from groupica.store import names
from groupica.store.cache import Entry
from groupica.workflow.analyses.analysis import AnalysisJob
from groupica.workflow.analyses.regression import intensity_factors, regression_maps
from groupica.workflow.analyses.statistics.clusters import Clusters, Extent
from groupica.workflow.analyses.statistics.rows import Row, SharedRows, heading, outcome_row
from groupica.workflow.analyses.statistics.study_model import StudyModel
from groupica.workflow.analyses.statistics.subjects import subjects_matrix

CLUSTER_P = 0.001  # two-sided, for a voxel to join a cluster
PROBABILITIES = {"p": "logp", "q": "logq", "p_fwe": "logpfwe"}


def correction_of(job: AnalysisJob, model: StudyModel) -> str:
    """Without neighbours there are no clusters."""
    return model.settings.correction if job.fitted.space.has_neighbours else "voxel"


def tfce_extent(space: Space) -> float:
    """Clusters grow more slowly on a sheet than in a volume, so their size counts for more there."""
    return TFCE_EXTENT if space.grid.lattice else 1.0


@dataclass
class MapTests:
    job: AnalysisJob
    model: StudyModel
    shared: SharedRows
    root: Path  # that the model's folder is made in

    def rows(self) -> Iterator[Row]:
        fitted, comparisons = self.job.fitted, self.model.design.comparisons
        entries = regression_maps(fitted, [fitted.reduced.runs[i] for i in self.model.used])
        factors = intensity_factors(self.job)[self.model.used]
        extents, clusters, stems = self._extents(), Clusters(self.job, self.model), set[str]()
        summaries = dict.fromkeys(comparison.summary for comparison in comparisons) if extents else {}
        for summary in summaries:
            with subjects_matrix(self.job, summary, extents[-1].span.stop) as values:
                _gather(summary, entries, factors, extents, values)
                for comparison in comparisons:
                    if comparison.summary is summary:
                        yield from self._test(
                            comparison, values, extents, clusters, _unused_stem(comparison, stems)
                        )
        clusters.write(self.root, entries, factors)

    def _extents(self) -> list[Extent]:
        """Where each component is tested. Neither the maps nor the coverage know the subjects' labels."""
        fitted, chosen = self.job.fitted, self.job.chosen
        covered = np.ones(fitted.space.size, bool)
        for i in self.model.used:
            covered &= fitted.reduced.runs[i].baseline().covered
        if not covered.all():
            log.warning("%d voxels are not tested, as some run has no data there.", (~covered).sum())
        inside = np.tile(covered, (len(chosen), 1))
        if self.model.settings.within == "network":
            image = fitted.folder / (names.GROUP_IMAGES["probability"] + fitted.space.grid.suffix)
            inside &= fitted.space.read(open_scan(image))[chosen] >= IN_NETWORK
        extents, sizes = [], inside.sum(axis=1).tolist()
        for k, own, start in zip(chosen, inside, accumulate(sizes, initial=0), strict=False):
            if own.any():
                extents.append(Extent.of(fitted.space, k, np.flatnonzero(own), start))
            else:
                reason = "it has no voxels that stand out from its background and that every run covers"
                self.shared.left_out[f"maps, {fitted.components[k]}"] = reason
        return extents

    def _test(
        self, comparison: Comparison, values: Matrix, extents: list[Extent], clusters: Clusters, stem: str
    ) -> Iterator[Row]:
        family, correction = (
            Family(values, comparison.hypothesis, self.shared.seed),
            correction_of(self.job, self.model),
        )
        outcome, regions = family.observe(), []
        for extent in extents:
            if correction == "tfce":
                regions.append(
                    Region(extent.span, TFCE(extent.neighbours, tfce_extent(self.job.fitted.space)))
                )
            elif correction == "cluster":
                regions.append(
                    Region(extent.span, ClusterMass(extent.neighbours, family.threshold(CLUSTER_P)))
                )
            else:
                regions.append(Region(extent.span))
        scores = correct(family, outcome, regions, self.shared.permutations)
        self.shared.test_together("maps", comparison, values)

        statistic = "t" if family.everyone.is_signed else "f"
        images = {name: getattr(outcome, name) for name in (("effect", "t") if statistic == "t" else ("f",))}
        for name, label in PROBABILITIES.items():
            # As -log10, so that 0 means "nothing here", as it does outside the mask.
            images[label] = -np.log10(np.maximum(getattr(outcome, name), 1e-300))
        if scores is not None and correction == "tfce":
            images["tfce"] = scores * np.sign(getattr(outcome, statistic))
        space = self.job.fitted.space
        files = {
            name: f"{self.model.settings.folder}/maps/contrast-{stem}_stat-{name}_statmap{space.grid.suffix}"
            for name in (*images, "cluster")
        }
        if scores is not None:
            images["cluster"] = clusters.add(comparison, outcome, extents, files[statistic], files["cluster"])
        for name, image in images.items():
            if not np.isnan(image).all():
                space.write(
                    self.root / files[name], self._expanded(image, extents), self.job.fitted.components
                )
        yield from self._peaks(comparison, outcome, extents, files[statistic])

    def _expanded(self, values: Array, extents: list[Extent]) -> Array:
        full = np.zeros((len(self.job.components), self.job.fitted.space.size), np.float32)
        for extent in extents:
            full[extent.component, extent.voxels] = np.nan_to_num(values[extent.span])
        return full

    def _peaks(
        self, comparison: Comparison, outcome: Outcome, extents: list[Extent], image: str
    ) -> Iterator[Row]:
        """The voxel with the smallest family-wise p and, among equals, the largest statistic."""
        coordinates = self.job.fitted.space.coordinates()
        for extent in extents:
            span = extent.span
            peak = int(
                np.lexsort([-np.nan_to_num(outcome.f[span]), np.nan_to_num(outcome.p_fwe[span], nan=1)])[0]
            )
            row = {**heading(comparison), "component": self.job.fitted.components[extent.component]}
            row |= outcome_row(comparison, outcome, span.start + peak)
            if coordinates is not None:
                row |= dict(zip("xyz", np.round(coordinates[extent.voxels[peak]], 1), strict=True))
            yield row | {
                "voxels": len(extent.voxels),
                "voxels_fdr": int((outcome.q[span] < ALPHA).sum()),
                "voxels_fwe": int((outcome.p_fwe[span] < ALPHA).sum()),
                "image": image,
            }


def _gather(
    summary: Summary, entries: Sequence[Entry], factors: Array, extents: list[Extent], out: Matrix
) -> None:
    """Fills `out` with each subject's summary of their runs' maps, a subject at a time."""
    size = entries[0].shapes["maps"][1]
    picked = np.concatenate([extent.component * size + extent.voxels for extent in extents])
    count = len(summary.subjects)
    for position in range(count):
        total = np.zeros((len(summary.weights), len(picked)), np.float32)
        for run in np.flatnonzero((summary.positions == position) & summary.weights.any(axis=0)).tolist():
            weights = (summary.weights[:, run] * factors[run]).astype(np.float32)
            total += np.outer(weights, entries[run].matrix("maps")[...].ravel()[picked])
        for response, row in enumerate(total):
            out[response * count + position : response * count + position + 1] = row[None]


def _unused_stem(comparison: Comparison, taken: set[str]) -> str:
    term, contrast = comparison.term, comparison.contrast
    stem = to_label(term if contrast == term else f"{term} {contrast}".title())[:100]
    while stem.lower() in taken:
        stem += "x"
    taken.add(stem.lower())
    return stem
