"""The whole job: runs -> subject PCA -> group PCA -> ICA -> each run's maps -> analyses -> report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from groupica import __version__
from groupica.config import Config, ConfigLike, read_config
from groupica.errors import GroupICAError, listing
from groupica.io import names
from groupica.io.cache import Cache
from groupica.io.output import Output, locked
from groupica.progress import collecting_warnings, log, logging_to
from groupica.report import refresh_report
from groupica.results import Results
from groupica.scheduling import cluster_client, require_shared, scheduled
from groupica.steps.budget import in_units
from groupica.steps.decompose import decompose
from groupica.steps.job import Job
from groupica.steps.preflight import Checked, check_model, preflight
from groupica.steps.publish import publish
from groupica.steps.reduce import reduce_study
from groupica.steps.study import Study


def run(config: ConfigLike, *, quiet: bool = False) -> Results:
    """Runs the analysis that a YAML file, a dict or a Config describes, reusing whatever is up to date."""
    config, began = read_config(config), perf_counter()
    with (
        collecting_warnings() as warnings,
        started(config, quiet) as start,
        _logged(config) as output,
        start.workers(),
    ):
        job = start.job
        _announce(job, start.study)
        reduced = reduce_study(job, start.study, start.template_size)
        check_model(config, reduced.study)
        decomposition = decompose(job, reduced)
        publish(job, output, reduced, decomposition, warnings)
        refresh_report(output, config.report)
        job.cache.prune()
        log.info("Finished in %.1f s. The results are in %s", perf_counter() - began, config.output)
    return Results(config.output)


def check(config: ConfigLike) -> Checked:
    """Finds the runs and every problem, and plans memory and disk. It computes and writes nothing."""
    return preflight(read_config(config))


def reduce_subjects(config: ConfigLike, subjects: Sequence[str]) -> None:
    """Reduces some subjects, or all, into the cache. Any number of these may share an output folder."""
    with started(read_config(config), quiet=False) as start, start.workers():
        study = start.study
        known = {run.subject for run in [*(member.run for member in study.members), *study.excluded]}
        if unknown := [subject for subject in subjects if subject not in known]:
            raise GroupICAError(f"--participant-label: no run of {listing(unknown)} is selected.")
        reduce_study(start.job, study, start.template_size, subjects)


@dataclass(frozen=True)
class Start:
    job: Job
    study: Study
    template_size: int | None
    client: Any

    def workers(self) -> AbstractContextManager[None]:
        """Enter this inside the output's lock, so that after an interrupt the lock outlasts the workers."""
        return scheduled(self.job.config.compute.scheduler, self.job.plan.workers, self.client)


@contextmanager
def started(config: Config, quiet: bool) -> Iterator[Start]:
    """Connects to any cluster, and checks everything."""
    with ExitStack() as stack:
        stack.enter_context(logging_to(None, logging.WARNING if quiet else logging.INFO))
        client = stack.enter_context(cluster_client(config.compute.scheduler))
        checked = preflight(config, client)
        checked.problems.raise_any()
        assert checked.study and checked.plan
        if client:
            config.output.mkdir(parents=True, exist_ok=True)
            require_shared(
                client, [config.output, *(member.run.images[0] for member in checked.study.members)]
            )
        job = Job(config, Cache(config.output / names.CACHE), checked.plan)
        yield Start(job, checked.study, checked.template_size, client)


@contextmanager
def _logged(config: Config) -> Iterator[Output]:
    with locked(config.output) as output:
        output.begin("log", "")
        with logging_to(output.claim("log", names.LOG)[0]):
            try:
                yield output
            except BaseException as error:
                log.error("Stopped: %s", str(error) or type(error).__name__)
                raise


def _announce(job: Job, study: Study) -> None:
    subjects = len({member.run.subject for member in study.members})
    log.info(
        "groupica %s: %d runs of %d subjects, on %s.", __version__, len(study.members), subjects, study.grid
    )
    log.info(
        "Using %s, %d at a time, and about %s.",
        job.plan.scheduler,
        job.plan.workers,
        in_units(job.plan.memory),
    )
    for note in dict.fromkeys(study.notes):
        log.info(note)
    for excluded, reason in study.excluded.items():
        log.warning("Excluded %s: %s", excluded.name, reason)
