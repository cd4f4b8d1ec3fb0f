"""From the group's components to a finished folder: each run's maps, the analyses, and the index."""

from groupica.errors import listing
from groupica.io import names
from groupica.io.cache import key_of
from groupica.io.output import Output
from groupica.progress import log, stage
from groupica.steps.analyse import analyse
from groupica.steps.choices import apply_choices, current_choices, meaning
from groupica.steps.decomposition import Decomposition
from groupica.steps.describe import describe
from groupica.steps.fitted import Fitted
from groupica.steps.index import write_index
from groupica.steps.job import Job
from groupica.steps.quality import assess, quality_key
from groupica.steps.reduced import ReducedStudy
from groupica.steps.write_maps import maps_key, write_maps

INDEPENDENT = ("log", "orders")  # the products that do not follow from the maps


def publish(
    job: Job, output: Output, reduced: ReducedStudy, decomposition: Decomposition, warnings: list[str]
) -> None:
    """Earlier results stay whole until here. From here to the index, the folder is marked unfinished."""
    config, key = job.config, maps_key(job, reduced, decomposition)
    components = names.component_names(reduced.order)
    choices = current_choices(output, meaning(config, decomposition), components)
    output.mark(finished=False)
    if output.key("maps") != key:
        output.drop("index", *(product for product in output.products if product not in INDEPENDENT))
    if not output.is_current("maps", key):
        with stage("Back-reconstruction"):
            write_maps(job, output, reduced, decomposition)
    _warn(decomposition, output)
    key = key_of(key, quality_key(reduced))
    fitted = Fitted(config, output, reduced.study, reduced.space, components, key, job.plan.workers)
    with stage("Quality and labels"):
        quality = assess(job, output, reduced)
        records = describe(fitted, job.cache, decomposition)
    analyse(fitted, apply_choices(records, choices, config.analysis.components), quality)
    write_index(fitted, decomposition, records, quality, warnings)
    output.mark(finished=True)


def _warn(decomposition: Decomposition, output: Output) -> None:
    if not decomposition.pca_converged:
        log.warning("Group PCA did not converge. N may be far above the number of components in the data.")
    if not decomposition.converged:
        steps = decomposition.n_iter
        log.warning("ICA did not converge in %d iterations. Raise `ica.max_iter`, or lower N.", steps)
    elif failed := decomposition.unconverged_restarts:
        log.warning("%d ICA restarts did not converge; the one used did.", failed)
    if unconverged := output.remembered["fit"]["unconverged_runs"]:
        log.warning("Back-reconstruction did not converge for %s.", listing(unconverged, 3))
    for name, unseen in output.remembered["fit"]["unseen"].items():
        log.warning("%s has no data over most of %s, which its analyses leave as n/a.", name, listing(unseen))
