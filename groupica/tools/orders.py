"""`groupica orders`: fits several model orders from one reduction, and recommends one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from groupica.config import Config, ConfigLike, read_config
from groupica.config.fields import split
from groupica.errors import GroupICAError, listing
from groupica.io import names
from groupica.io.cache import Cache, Entry
from groupica.io.disk_matrix import DiskMatrix
from groupica.io.files import atomic
from groupica.io.output import locked
from groupica.io.tsv import write_table
from groupica.linalg import Array, mix
from groupica.pipeline import started
from groupica.progress import log, stage
from groupica.stages.arrange import match_components
from groupica.stages.order import estimate_order
from groupica.steps.group_space import principal_maps
from groupica.steps.job import Job
from groupica.steps.reduce import reduce_study
from groupica.steps.reduced import ReducedStudy, Reduction
from groupica.steps.restarts import fit_once, from_random_starts
from groupica.steps.study import Study, by_subject

DEFAULT_ORDERS = (5, 10, 15, 20, 25, 30, 40, 50)
SPLITS = 3
REPRODUCED = 0.7  # |r| between the halves


def compare_orders(
    config: ConfigLike, orders: Sequence[int] = (), *, quiet: bool = False
) -> list[dict[str, Any]]:
    """A record for each order. The table and a plot go to the output's orders/ folder."""
    from groupica.report.quality_figures import orders_figure

    config = read_config(config)
    if config.model != "spatial":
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
        reduced = reduce_study(job, study, orders[-1])
        with stage("Group PCA"):
            everyone = principal_maps(job.cache, "all", reduced.runs, orders[-1])
            halves = [
                [
                    principal_maps(job.cache, f"split{i}half{j}", half, orders[-1])
                    for j, half in enumerate(split)
                ]
                for i, split in enumerate(_splits(reduced, config.seed))
            ]
        with stage("ICA at each order"):
            rows = [_measure(job, order, everyone, halves) for order in orders]
        best = recommend(rows)
        mdl = np.median([estimate_order(run.eigenvalues, reduced.space.size, "mdl") for run in reduced.runs])
        rows = [row | {"recommended": row["n_components"] == best} for row in rows]
        with output.writing("orders", str(rows)) as path_of:
            write_table(path_of(names.ORDERS_TABLE), rows)
            pca = everyone.load()
            with atomic(path_of(names.ORDERS_PLOT)) as stream:
                orders_figure(rows, pca["eigenvalues"] / pca["total"]).savefig(stream, format="png")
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


def _splits(reduced: ReducedStudy, seed: int) -> list[list[list[Reduction]]]:
    """Random halves of the subjects or, with one subject, of its runs."""
    units = by_subject(reduced.runs)
    units = units if len(units) > 1 else [[run] for run in reduced.runs]
    if len(units) < 2:
        raise GroupICAError("`groupica orders` compares halves of the study, so it needs at least two runs.")
    rng = np.random.default_rng(seed)
    draws = [np.array_split(rng.permutation(len(units)), 2) for _ in range(SPLITS)]
    return [[[run for i in np.sort(half) for run in units[i]] for half in draw] for draw in draws]


def _measure(job: Job, order: int, everyone: Entry, halves: list[list[Entry]]) -> dict[str, Any]:
    def maps(white: DiskMatrix) -> Array:
        return mix(fit_once(job.config, white, job.plan.workers, 0).unmixing, white[...])

    chosen, pca = from_random_starts(job, everyone.matrix("white", order)), everyone.load()
    matches = np.array(
        [match_components(*(maps(half.matrix("white", order)) for half in split))[2] for split in halves]
    )
    return {
        "n_components": order,
        "variance": pca["eigenvalues"][:order].sum() / pca["total"],
        "stability": np.nan if chosen.stability is None else chosen.stability.mean(),
        "reproducibility": matches.mean(),
        "reproducible": (matches >= REPRODUCED).sum() / len(halves),
        "converged": chosen.solution.converged,
    }
