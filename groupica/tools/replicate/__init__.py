"""`groupica replicate` repeats a study's tests at other model orders, in each site and in halves."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from groupica import __version__
from groupica.compute.progress import log
from groupica.config import read_config
from groupica.errors import GroupICAError
from groupica.inference.model_step import TestModel
from groupica.inference.settings import models_of
from groupica.measures.analysis import AnalysedStudy
from groupica.pipeline import started
from groupica.results import Results
from groupica.store import names
from groupica.store.output import locked
from groupica.tools.orders import read_orders
from groupica.tools.replicate.map_regions import under_map_labels, with_regions
from groupica.tools.replicate.other_order import job_at_order, tests_at_order
from groupica.tools.replicate.part_model import tests_in_part
from groupica.tools.replicate.parts import HALF, Part, groupings_of, halves_of, parts_by
from groupica.tools.replicate.reopened import Reopened, Tests
from groupica.tools.replicate.study_tests import checked_tests
from groupica.tools.replicate.tables import (
    ORDER,
    STUDY,
    Variant,
    WriteReplication,
    collect,
    lined_up_all,
    with_reasons,
)
from groupica.tools.replicate.wording import describe_outcome, describe_variants

if TYPE_CHECKING:
    from pandas import DataFrame


def replicate(
    results: str | os.PathLike,
    orders: Sequence[int] | int = (),
    by: Sequence[str] | str = (),
    halves: bool = False,
    *,
    quiet: bool = False,
) -> dict[str, "DataFrame"]:
    """Repeat a study's tests at other model orders, in each site and in halves of its people.

    The tables and a figure also go to the results' replication/ folder, in place of any earlier ones. With
    no variant given, the tests are repeated in halves and in each site, if the study has sites.

    Every variant uses the study's own people, so none is an independent replication. A variant shows whether
    a finding depends on the order or on some of the people. docs/replication.md says how to read them.

    Parameters
    ----------
    results : path or Results
        A finished study with `analysis.statistics`. Its inputs must still be in place, and unchanged.
    orders : sequence of int, optional
        Other numbers of components. Each network is followed into them by its map.
    by : str or sequence of str, optional
        A column such as "site". The tests are repeated within each of its levels.
    halves : bool, default False
        Repeat the tests in two balanced halves, which keep a person and a family together.
    quiet : bool, default False
        Print only warnings.

    Returns
    -------
    dict of DataFrame
        A table for each tested feature, such as "fnc", has a row for each of the study's tests in each
        `variant`. "findings" has only the significant tests, and "summary" counts those that hold.

    Examples
    --------
    >>> tables = groupica.replicate("results", orders=[5], halves=True, quiet=True)
    >>> tables["fnc"]["variant"].unique().tolist()
    ['study', 'order 5', 'half 1', 'half 2']
    """
    study = Results(results)
    if not study.models:
        raise GroupICAError(f"{study.path} has no tests to repeat. Set `analysis.statistics`, and run it.")
    if study.version != __version__:
        raise GroupICAError(
            f"{study.path} was made by groupica {study.version}, whose tests this version would not repeat "
            "exactly. Use `groupica run` again first."
        )
    asked = set(read_orders(orders))
    columns = [by] if isinstance(by, str) else list(by or ())
    if asked == {study.record.n_components} and not (columns or halves):
        raise GroupICAError(f"--orders: the study already has {asked.pop()} components. Give another order.")

    config = read_config(study.config | {"report": False})
    with (
        started(config, quiet, loads_again=len(asked) > 1) as job,
        locked(study.path) as output,
        _scratch(study) as scratch,
    ):
        others = {n: job_at_order(job, study, n) for n in sorted(asked - {study.record.n_components})}
        reopened = Reopened.of(study, job, output, scratch)
        with job.workers():
            with _muted():
                analysed = reopened.as_analysed()
                models = {
                    model.sample.settings.name: with_regions(model, reopened, analysed)
                    for model in reopened.models(analysed)
                }
                stored = {name: checked_tests(reopened, model) for name, model in models.items()}
            groupings = groupings_of(analysed, models_of(config.analysis.statistics))
            if not (asked or columns or halves):
                columns = list(groupings.sites)[:1]
                halves = True
            parts = [part for column in dict.fromkeys(columns) for part in parts_by(column, analysed)]
            if halves:
                parts += halves_of(analysed, groupings, list(models.values()))
            in_parts = [_in_part(reopened, analysed, models, stored, part) for part in parts]
        at_orders = [
            _at_order(Reopened.of(study, other, output, scratch), analysed, stored, order)
            for order, other in others.items()
        ]

        tables = collect(study, [lined_up_all(stored, stored, STUDY, STUDY), *at_orders, *in_parts])
        methods = " ".join(describe_variants(list(others), parts, list(groupings.families)))
        step = WriteReplication(tables, _members_of_halves(analysed, parts), methods)
        output.ensure(step, follows=study.record.keys, again=True)
        output.publish()
        for line in describe_outcome(tables["findings"]):
            log.info("%s", line)
        log.info("The tables and the figure are in %s", study.path / names.REPLICATION)
    return tables


@contextmanager
def _scratch(study: Results) -> Iterator[Path]:
    """Gives a folder among the results, since a cluster's workers have to reach it."""
    folder = study.path / names.REPLICATING
    shutil.rmtree(folder, ignore_errors=True)  # A command that was killed may have left it.
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _muted() -> Iterator[None]:
    """Holds back the messages of steps that the user has seen in the study's own run."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _in_part(
    reopened: Reopened,
    study: AnalysedStudy,
    models: dict[str, TestModel],
    stored: dict[str, Tests],
    part: Part,
) -> Variant:
    log.info("Repeating the tests in %s.", part.name)
    variant: Variant = {}
    for name, model in models.items():
        with _muted():
            tests, reasons = tests_in_part(reopened, study, model, part.inside)
        for term, reason in reasons.items():
            log.warning("In %s, %s is not tested: %s.", part.name, term, reason)
        found = {name: under_map_labels(tests, stored[name])}
        for key, table in lined_up_all({name: stored[name]}, found, part.name, part.kind).items():
            variant[key] = with_reasons(table, reasons)
    return variant


def _at_order(reopened: Reopened, study: AnalysedStudy, stored: dict[str, Tests], order: int) -> Variant:
    log.info("Repeating the study with %d components.", order)
    with reopened.job.workers():
        found, followed = tests_at_order(reopened, study, stored)
    return {
        (model, feature): with_reasons(table.assign(**followed.described(stored[model][feature])), {})
        for (model, feature), table in lined_up_all(stored, found, f"{ORDER} {order}", ORDER).items()
        if feature not in reopened.job.config.analysis.measures  # The user's own measures have no order.
    }


def _members_of_halves(analysed: AnalysedStudy, parts: list[Part]) -> list[dict[str, str]]:
    halves = {
        run.subject: part.level
        for part in parts
        if part.kind == HALF
        for run, inside in zip(analysed.runs, part.inside, strict=True)
        if inside
    }
    return [{"sub": subject, HALF: half} for subject, half in sorted(halves.items())]
