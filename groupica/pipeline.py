"""The whole job, from the config to the report. `method/models/from_scans.py` has the six stages of ICA."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any

from groupica import __version__
from groupica.analyses import plan_analyses, run_analyses
from groupica.components.choices import apply_choices, carry_choices, follow_choices, offer_choices
from groupica.components.judge import describe_components
from groupica.compute.graphs import meanwhile
from groupica.compute.memory import Plan, in_units
from groupica.compute.progress import collecting_warnings, log, logging_to
from groupica.compute.scheduling import cluster_client, require_shared, scheduled
from groupica.config import Config, ConfigLike, read_config
from groupica.errors import GroupICAError, counted, listing
from groupica.index import offer_bids_ignore, write_index
from groupica.inputs.join import Join
from groupica.inputs.study import NEEDS_SCANS, Study
from groupica.measures.analysis import AnalysedStudy
from groupica.method.models import model_of
from groupica.method.models.from_scans import ScanModel
from groupica.method.models.model import Model
from groupica.method.subject_pca import ReducedStudy
from groupica.preflight import Checked, preflight
from groupica.report import write_report
from groupica.results import Results
from groupica.stages.concatenate import Stack
from groupica.store import names
from groupica.store.cache import Cache
from groupica.store.output import Output, locked
from groupica.store.steps import Workspace

if TYPE_CHECKING:
    from dask.array import Array as DaskArray


def run(config: ConfigLike, *, quiet: bool = False) -> Results:
    """Run a study from its scans to its report, reusing whatever is up to date.

    Earlier results in the output folder stay whole until the new ones are finished.

    Parameters
    ----------
    config : path, dict or Config
        A YAML file, or the same settings in Python. docs/config.md lists them.
    quiet : bool, default False
        Print only warnings.

    Returns
    -------
    Results

    Raises
    ------
    GroupICAError
        For a mistake in the input or the settings. The message names the cause and the remedy.

    Examples
    --------
    >>> config = {"input": {"bids": "study"}, "output": "out", "report": False}
    >>> len(groupica.run(config | {"group_pca": {"n_components": 3}}, quiet=True).components)
    3
    """
    began = perf_counter()
    config = read_config(config)
    with collecting_warnings() as warnings, started(config, quiet) as job, _logged(job) as output:
        _announce(job)
        with job.workers():
            fit, decomposition = job.model.decompose(job.study, output)
            log.info(fit.recipe.summary())
            if config.analysis.reliability and isinstance(job.model, ScanModel):
                job.model.score_methods(fit, decomposition.study, output)

            components = describe_components(decomposition, config.analysis, output)
            choices = follow_choices(output, decomposition)
            chosen = apply_choices(components, choices, config.analysis.components)

            analysed = AnalysedStudy(decomposition, components, chosen, config.seed)
            run_analyses(plan_analyses(config.analysis, job.model.lacks), analysed, output)

        keys = write_index(config, fit.recipe, analysed, warnings, output)
        carry_choices(output, decomposition, choices)
        output.publish(keys)
        offer_choices(output.root, decomposition)
        offer_bids_ignore(output.root)
        if config.report:
            with scheduled("threads", 1), meanwhile(output.sweep):
                write_report(output, keys["index"])
        job.workspace.cache.prune()
        log.info("Finished in %.1f s. The results are in %s", perf_counter() - began, config.output)
    return Results(config.output)


def check(config: ConfigLike) -> Checked:
    """Find the runs and every problem, and plan the memory and disk. Nothing is computed or written.

    Parameters
    ----------
    config : path, dict or Config
        As for `run`.

    Returns
    -------
    Checked
        Its `problems.messages` is empty if the study can run.

    Examples
    --------
    >>> groupica.check({"input": {"bids": "study"}, "output": "elsewhere"}).problems.messages
    []
    """
    config = read_config(config)
    return preflight(config, model_of(config, config.input))


def concatenated(config: ConfigLike, *, quiet: bool = False) -> "DaskArray":
    """Get a study's reduced runs, one below another, as a dask array.

    Runs that are not yet in the output folder's cache are reduced first. The array reads from that cache a
    chunk at a time, so it may be larger than memory, and it lasts until the cache is cleared or outdated.

    Parameters
    ----------
    config : path, dict or Config
        As for `run`.
    quiet : bool, default False
        Print only warnings.

    Returns
    -------
    dask.array.Array of float32, of shape (the sum of the runs' L, voxels in the mask)
        The runs are in the order of `Results.runs`. `Results.space.image` turns rows into an image.

    Examples
    --------
    >>> stack = groupica.concatenated("results/config.yaml", quiet=True)
    >>> stack.shape[1] == results.space.size
    True
    """
    with started(read_config(config), quiet) as job, job.workers():
        return Stack([run.data for run in job.reduce().runs]).as_dask()


def reduce_subjects(config: ConfigLike, subjects: Sequence[str]) -> None:
    """Reduces some subjects, or all, into the cache. Any number of these jobs may share an output folder."""
    with started(read_config(config), quiet=False) as job, job.workers():
        known = {*job.study.subjects, *(files.subject for files in job.study.excluded)}
        unknown = [subject for subject in subjects if subject not in known]
        if unknown:
            raise GroupICAError(f"--participant-label: no run of {listing(unknown)} is selected.")
        job.reduce(subjects)


@dataclass(frozen=True)
class Job:
    """A study that has passed its checks, and the means to work on it."""

    config: Config
    model: Model
    study: Study
    join: Join
    plan: Plan
    workspace: Workspace
    client: Any

    def workers(self) -> AbstractContextManager[None]:
        """Enter this inside the output's lock, so that after an interrupt the lock outlasts the workers."""
        return scheduled(self.config.compute.scheduler, self.plan.workers, self.client)

    def reduce(self, subjects: Sequence[str] = ()) -> ReducedStudy:
        """Takes the study only as far as subject PCA."""
        if not isinstance(self.model, ScanModel):
            raise GroupICAError(NEEDS_SCANS)
        return self.model.reduce(self.study, self.workspace, subjects)


@contextmanager
def started(config: Config, quiet: bool, loads_again: bool = False) -> Iterator[Job]:
    """Connects to any cluster, and checks everything that can be checked before computing."""
    with ExitStack() as stack:
        stack.enter_context(logging_to(None, logging.WARNING if quiet else logging.INFO))
        client = stack.enter_context(cluster_client(config.compute.scheduler))
        model = model_of(config, config.input)
        checked = preflight(config, model, client, loads_again)
        checked.problems.raise_any()
        assert checked.study and checked.plan and checked.join
        if client:
            config.output.mkdir(parents=True, exist_ok=True)
            require_shared(client, [config.output, *(run.files.images[0] for run in checked.study.runs)])
        workspace = Workspace.planned(Cache(config.output / names.CACHE), checked.plan)
        yield Job(config, model, checked.study, checked.join, checked.plan, workspace, client)


@contextmanager
def _logged(job: Job) -> Iterator[Output]:
    with locked(job.config.output, job.workspace) as output, logging_to(output.log_file()):
        try:
            yield output
        except BaseException as error:
            log.error("Stopped: %s", str(error) or type(error).__name__)
            raise


def _announce(job: Job) -> None:
    study = job.study
    size = f"{counted(len(study.runs), 'run')} of {counted(len(study.subjects), 'subject')}"
    log.info("groupica %s: %s, on %s.", __version__, size, study.grid)
    plan = job.plan
    log.info("Using %s, %d at a time, and about %s.", plan.scheduler, plan.workers, in_units(plan.memory))
    for note in dict.fromkeys([*job.join.lines(for_log=True), *study.notes]):
        log.info(note)
    for excluded, reason in study.excluded.items():
        log.warning("Excluded %s: %s", excluded.name, reason)
