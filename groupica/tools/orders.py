"""`groupica orders`: fits several model orders from one reduction, and recommends one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from groupica.compute.forks import no_collection
from groupica.compute.graphs import each
from groupica.compute.progress import log, stage
from groupica.config import Config, ConfigLike, read_config
from groupica.errors import GroupICAError, listing
from groupica.files.disk import atomic
from groupica.files.keys import key_of
from groupica.files.table_writer import write_table
from groupica.inputs.study import Study, by_subject
from groupica.linalg import mix
from groupica.pipeline import started
from groupica.sections.fields import split
from groupica.stages.arrange import match_components
from groupica.stages.group_pca import spare_maps
from groupica.store import names
from groupica.store.cache import Cache, Entry
from groupica.store.output import locked
from groupica.workflow.job import Job
from groupica.workflow.loading.group_mask import load_study
from groupica.workflow.loading.load import Loader
from groupica.workflow.models import model_of
from groupica.workflow.models.concatenated import SpatialICA
from groupica.workflow.models.group_space import principal_maps_of
from groupica.workflow.models.restarts import fit_once
from groupica.workflow.records import ReducedRun, ReducedStudy
from groupica.workflow.reduce import reduce_study
from groupica.workflow.sizing import Sizing

DEFAULT_ORDERS = (5, 10, 15, 20, 25, 30, 40, 50)
SPLITS = 3
REPRODUCED = 0.7  # |r| between the halves


def compare_orders(
    config: ConfigLike, orders: Sequence[int] = (), *, quiet: bool = False
) -> list[dict[str, Any]]:
    """Fit several model orders, and recommend the one whose components repeat best in halves of the study.

    The table and a plot also go to the output's orders/ folder.

    Parameters
    ----------
    config : path, dict or Config
        As for `groupica.run`.
    orders : sequence of int, optional
        The values of N. By default they are 5 to 50, as far as the runs allow.
    quiet : bool, default False
        Print only warnings.

    Returns
    -------
    list of dict
        For each order: `n_components`, `variance`, `stability`, `reproducibility`, `reproducible`,
        `converged` and `recommended`.

    Examples
    --------
    >>> [row["n_components"] for row in compare_orders("results/config.yaml", [2, 4], quiet=True)]
    [2, 4]
    """
    with no_collection():
        from groupica.figures.quality import orders_figure

    config = read_config(config)
    if type(model_of(config)) is not SpatialICA:
        raise GroupICAError(
            "`groupica orders` compares spatial ICA of temporally concatenated runs; this config has "
            "another model."
        )
    given = split(orders)
    if not all(str(order).isdecimal() and int(order) > 1 for order in given):
        raise GroupICAError(f"--orders: an order is a whole number of at least 2; got {listing(given)}.")
    orders = [int(order) for order in given]
    with (
        started(_with_order(config, max(orders, default=2)), quiet) as start,
        locked(config.output) as output,
        start.workers(),
    ):
        job, study = start.job, start.study
        orders = sorted(set(orders or _default_orders(study, config)))
        # Its own corner of the cache, so that neither this nor `run` supersedes the other's work.
        job = replace(job, cache=Cache(job.cache.root, "orders_"))
        model = SpatialICA(_with_order(config, orders[-1]))
        reduced = reduce_study(job, model, load_study(job, study))
        with stage("Group PCA"):
            everyone = principal_maps_of(job.cache, "all", reduced.runs, orders[-1], spare_maps(orders[-1]))
            halves = [
                [
                    principal_maps_of(job.cache, f"split{i}half{j}", half, orders[-1])
                    for j, half in enumerate(split)
                ]
                for i, split in enumerate(_splits(reduced, config.seed))
            ]
        with stage("ICA at each order"):
            rows = [_measure(job, model, reduced, order, everyone, halves) for order in orders]
        best = recommend(rows)
        loader = Loader.of(job, reduced.space)
        mdl = Sizing(model, reduced.space.size, None).median_estimate(loader, reduced.study.members, "mdl")
        rows = [row | {"recommended": row["n_components"] == best} for row in rows]

        def write(folder: Path) -> None:
            write_table(folder / names.ORDERS_TABLE, rows)
            pca = everyone.load()
            with atomic(folder / names.ORDERS_PLOT) as stream:
                orders_figure(rows, pca["eigenvalues"] / pca["total"]).savefig(stream, format="png")

        output.product("orders", key_of(rows), follows={}).ensure(write)
        output.publish()
        job.cache.prune()
        log.info(
            "Recommended: N = %d. The runs' median by MDL is %g. See %s",
            best,
            mdl,
            config.output / names.ORDERS_PLOT,
        )
    return rows


def recommend(rows: Sequence[dict[str, Any]]) -> int:
    """The order with the most components that repeat, less those that do not."""
    best = max(rows, key=lambda row: (2 * row["reproducible"] - row["n_components"], -row["n_components"]))
    return best["n_components"]


def _with_order(config: Config, order: int) -> Config:
    """Checks and budgets for the largest order, without the analyses."""
    settings: dict[str, Any] = config.model_dump() | {"analysis": {"task": False}}
    settings["group_pca"]["n_components"] = order
    return read_config(settings)


def _default_orders(study: Study, config: Config) -> list[int]:
    settings, size = config.preprocess, config.subject_pca.n_components
    room = min(
        len(member.frames) * min(1, 2 * (member.tr or 1) * (settings.low_pass or np.inf))
        - member.facts["regressors"]
        for member in study.members
    )
    most = size if isinstance(size, int) else room * 0.7
    return [order for order in DEFAULT_ORDERS if order <= most] or [2, 3]


def _splits(reduced: ReducedStudy, seed: int) -> list[list[list[ReducedRun]]]:
    """Random halves of the subjects or, with one subject, of its runs."""
    units = by_subject(reduced.runs)
    units = units if len(units) > 1 else [[run] for run in reduced.runs]
    if len(units) < 2:
        raise GroupICAError("`groupica orders` compares halves of the study, so it needs at least two runs.")
    rng = np.random.default_rng(seed)
    draws = [np.array_split(rng.permutation(len(units)), 2) for _ in range(SPLITS)]
    return [[[run for i in np.sort(half) for run in units[i]] for half in draw] for draw in draws]


def _measure(
    job: Job, model: SpatialICA, reduced: ReducedStudy, order: int, everyone: Entry, halves: list[list[Entry]]
) -> dict[str, Any]:
    chosen, pca = model.unmix(job, reduced.runs, everyone, order)[0], everyone.load()
    whites = [half.matrix("white", order) for split in halves for half in split]
    threads = max(1, job.plan.workers // len(whites))
    fits = each(partial(fit_once, job.settings, threads=threads, restart=0), whites)
    maps = (mix(fit.unmixing, white[...]) for fit, white in zip(fits, whites, strict=True))
    matches = np.array([match_components(next(maps), next(maps))[2] for _ in halves])
    return {
        "n_components": order,
        "variance": pca["eigenvalues"][:order].sum() / pca["total"],
        "stability": np.nan if chosen.stability is None else chosen.stability.mean(),
        "reproducibility": matches.mean(),
        "reproducible": (matches >= REPRODUCED).sum() / len(halves),
        "converged": chosen.solution.converged,
    }
