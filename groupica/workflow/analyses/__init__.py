"""The analyses, in the order in which they run. A new one is a file here and an entry in the table."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from groupica.compute.progress import log, stage
from groupica.errors import GroupICAError
from groupica.files.keys import key_of
from groupica.store import names, run_values
from groupica.store.output import Output
from groupica.workflow.analyses.amplitude import Amplitude
from groupica.workflow.analyses.analysis import Analysis, AnalysisJob, Drawing, Part
from groupica.workflow.analyses.connectivity import Connectivity, PartialConnectivity
from groupica.workflow.analyses.domains import Domains
from groupica.workflow.analyses.dynamics import Dynamics
from groupica.workflow.analyses.graph import Graph
from groupica.workflow.analyses.loadings import Loadings
from groupica.workflow.analyses.spectra import Spectra
from groupica.workflow.analyses.statistics import Statistics
from groupica.workflow.analyses.task import Task
from groupica.workflow.model import Model
from groupica.workflow.quality import quality_key

ANALYSES: tuple[type[Analysis], ...] = (
    Spectra,
    Amplitude,
    Connectivity,
    PartialConnectivity,
    Domains,
    Graph,
    Dynamics,
    Task,
    Loadings,
    Statistics,  # last, as it tests what the others measure
)


def plan_analyses(options: Any, model: Model) -> list[Analysis]:
    """Those that the `analysis` section turns on."""
    analyses: list[Analysis] = []
    for kind in ANALYSES:
        analyses.append(kind(options, model, tuple(analyses)))
    planned = [analysis for analysis in analyses if analysis.is_on]
    for analysis in planned:
        refusal = model.refusal(analysis.name)
        is_default = not analysis.section or analysis.settings == analysis.section[1]
        if refusal and (analysis.is_tested or not is_default):
            raise GroupICAError(f"`analysis`: {', '.join(analysis.measures)} {refusal}")
    return [analysis for analysis in planned if not model.refusal(analysis.name)]


def run_analyses(output: Output, analyses: Sequence[Analysis], job: AnalysisJob) -> None:
    """Each runs only if its inputs or its own settings changed."""
    shared = job.fitted.key, quality_key(job.fitted.reduced), job.chosen, run_values.FILES
    for analysis in analyses:
        if len(job.chosen) < analysis.least_components:
            log.warning("There are %d components to analyse, too few for %s.", len(job.chosen), analysis.name)
            continue
        for part in analysis.parts(job):
            product = output.product(part.name, key_of(shared, part.inputs)).ensure(partial(_write, part))
            product.tables = dict(part.tables)
            for name, measure in analysis.measures.items():
                if names.level_table(measure.folder, "group") in product.record.files:
                    product.measures[name] = measure.folder
            job.done[part.name] = product


def all_figures() -> dict[str, Drawing]:
    from groupica.figures.decomposition import FIGURES

    return FIGURES | {name: draw for kind in ANALYSES for name, draw in kind.figures().items()}


def _write(part: Part, folder: Path) -> None:
    # Libraries change the filters for a while, and on several threads may leave them changed.
    with stage(part.name.capitalize()), warnings.catch_warnings():
        part.write(folder)
