"""Connectivity averaged within and between domains."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np

from groupica.compute.memory import Sizes
from groupica.errors import GroupICAError
from groupica.inputs.study import Study
from groupica.linalg import Array
from groupica.store import names
from groupica.store.run_values import ValuesFile
from groupica.store.stored_results import StoredResults
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Measure, Part
from groupica.workflow.analyses.connectivity import connectivity_folder
from groupica.workflow.analyses.levels import (
    Labels,
    write_levels,
)
from groupica.workflow.analyses.runs import FittedRun

USUAL_DOMAINS, DOMAIN_NAME = 10, 13  # and a name's characters, before the components are known


class Domains(Analysis):
    name = "domains"
    section = bool, False
    measures = {"domains": Measure("domains", "connectivity within and between domains")}
    least_components = 2
    on_request, builds_on = True, "connectivity"

    def labels(self, sizes: Sizes, study: Study) -> dict[str, Labels]:
        count = min(sizes.order, USUAL_DOMAINS)
        return {"domains": Labels(min(count * (count + 1) / 2, sizes.pairs), 2 * DOMAIN_NAME)}

    def parts(self, job: AnalysisJob) -> Iterator[Part]:
        domains = [job.components[k]["domain"] for k in job.chosen]
        if sum(map(bool, domains)) < 2:
            raise GroupICAError(
                "`domains` needs components with a domain. Set `analysis.labels`, or fill them in in "
                f"{names.CHOICES}."
            )
        inputs = job.done["connectivity"].record.key, domains
        yield Part(self.name, inputs, lambda folder: _write(job, domains, folder / self.name), {})

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        if results.has("domains"):
            yield "Connectivity was also averaged over the pairs of components within and between domains."


def _write(job: AnalysisJob, domains: list[str | None], folder: Path) -> None:
    first, second = np.array([domain or "" for domain in domains])[np.array(np.triu_indices(len(domains), 1))]
    labels, blocks = list[tuple[str, str]](), np.full(len(first), -1)
    for a, b in combinations_with_replacement(dict.fromkeys(filter(None, domains)), 2):
        pairs = ((first == a) & (second == b)) | ((first == b) & (second == a))
        if pairs.any():  # a domain of one component has no connectivity within it
            blocks[pairs] = len(labels)
            labels.append((a, b))
    means = partial(_block_means, ValuesFile.open(connectivity_folder(job)), blocks)
    write_levels(folder, job.runs, ("domain_a", "domain_b", "z"), labels, means, range(len(job.runs)))


def _block_means(connectivity: ValuesFile, blocks: Array, run: FittedRun, row: int) -> Array:
    """`blocks` has each pair's number, or -1."""
    edges = connectivity[[row], :][0]
    counted, size = (blocks >= 0) & ~np.isnan(edges), blocks.max() + 1
    counts = np.bincount(blocks[counted], minlength=size)
    return np.bincount(blocks[counted], edges[counted], size) / np.where(counts, counts, np.nan)
