"""`groupica orders` fits several model orders from one reduction, and recommends one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from groupica.compute.progress import log
from groupica.config import Config, ConfigLike, read_config
from groupica.errors import GroupICAError, listing
from groupica.files.disk import atomic
from groupica.files.table_writer import write_table
from groupica.inputs.study import Study, by_subject
from groupica.linalg import Array
from groupica.method.fit import Fit
from groupica.method.models import model_of
from groupica.method.models.concatenated import SpatialICA
from groupica.method.order_rules import median_count
from groupica.method.recipe import Recipe
from groupica.method.subject_pca import ReducedStudy
from groupica.pipeline import started
from groupica.settings.fields import split
from groupica.stages.arrange import match_components
from groupica.store import names
from groupica.store.cache import Cache
from groupica.store.output import locked
from groupica.store.steps import OutputStep, Workspace

DEFAULT_ORDERS = (5, 10, 15, 20, 25, 30, 40, 50)
SPLITS = 3
REPRODUCED = 0.7  # A component repeats if its maps in the two halves reach this |r|.


def compare_orders(
    config: ConfigLike, orders: Sequence[int] = (), *, quiet: bool = False
) -> list[dict[str, Any]]:
    """Fit several model orders, and recommend the one whose components repeat best in halves of the study.

    The table and a plot also go to the output's orders/ folder. A warning says if the recommended order is
    just the largest or the smallest that was tried.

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
    config = read_config(config)
    if type(model_of(config, config.input)) is not SpatialICA:
        raise GroupICAError(
            "`groupica orders` compares spatial ICA of temporally concatenated runs; this config has "
            "another model."
        )
    orders = read_orders(orders)
    with started(_with_order(config, max(orders, default=2)), quiet, loads_again=True) as job:
        # Separate folders in the cache keep this command and `run` from superseding each other's work.
        workspace = replace(job.workspace, cache=Cache(job.workspace.cache.root, "orders_"))
        with locked(config.output, workspace) as output, job.workers():
            orders = sorted(set(orders or _default_orders(job.study, job.model.recipe(job.study))))
            model = SpatialICA(_with_order(config, orders[-1]))
            reduced = model.reduce(job.study, workspace)
            rows, shares = _measure_orders(model, reduced, orders, config.seed, workspace)
            best = recommend(rows)
            rows = [row | {"recommended": row["n_components"] == best} for row in rows]
            mdl = median_count([run.loader for run in reduced.runs], "mdl", workspace)
            output.ensure(WriteOrders(rows, shares), follows={})
            output.publish()
            workspace.cache.prune()
            plot = config.output / names.ORDERS_PLOT
            log.info("Recommended: N = %d. The runs' median by MDL is %g. See %s", best, mdl, plot)
            _warn_at_edge(best, orders)
    return rows


def read_orders(orders: Sequence[int | str] | int) -> list[int]:
    given = split(orders)
    if not all(str(order).isdecimal() and int(order) > 1 for order in given):
        raise GroupICAError(f"--orders: an order is a whole number of at least 2; got {listing(given)}.")
    return [int(order) for order in given]


@dataclass(frozen=True)
class WriteOrders(OutputStep):
    product = "orders"

    rows: list[dict[str, Any]]
    shares: Array  # This gives each principal map's share of the variance.

    def write(self, folder: Path, workspace: Workspace) -> None:
        from groupica.figures.quality import orders_figure

        write_table(folder / names.ORDERS_TABLE, self.rows)
        with atomic(folder / names.ORDERS_PLOT) as stream:
            orders_figure(self.rows, self.shares).savefig(stream, format="png")


def recommend(rows: Sequence[dict[str, Any]]) -> int:
    """Returns the order at which the components that repeat most outnumber those that do not."""
    best = max(rows, key=lambda row: (2 * row["reproducible"] - row["n_components"], -row["n_components"]))
    return best["n_components"]


def _warn_at_edge(best: int, orders: Sequence[int]) -> None:
    """Warns if the recommended order ends the range that was tried, because a better one may lie beyond."""
    if len(orders) == 1:
        log.warning("N = %d is the only order tried. Give several in --orders to compare them.", best)
    elif best == max(orders):
        log.warning(
            "N = %d is just the largest order tried. A larger one may be better; add some to --orders.", best
        )
    elif best == min(orders) and best > 2:
        log.warning(
            "N = %d is just the smallest order tried. A smaller one may be better; add some to --orders.",
            best,
        )


def _with_order(config: Config, order: int) -> Config:
    """Returns the config with this order and no analyses, so that checks and budgets apply to that order."""
    settings: dict[str, Any] = config.model_dump() | {"analysis": {"task": False}}
    settings["group_pca"]["n_components"] = order
    return read_config(settings)


def _default_orders(study: Study, recipe: Recipe) -> list[int]:
    most = 0.7 * min(recipe.cleaning(run).degrees_left for run in study.runs)
    if isinstance(recipe.subject_components, int) and recipe.subject_multiple is None:
        most = recipe.subject_components
    return [order for order in DEFAULT_ORDERS if order <= most] or [2, 3]


def _measure_orders(
    model: SpatialICA, reduced: ReducedStudy, orders: Sequence[int], seed: int, workspace: Workspace
) -> tuple[list[dict[str, Any]], Array]:
    """Returns a row for each order, and each principal map's share of the variance."""
    splits = _random_halves(reduced, seed)
    with workspace.stage("ICA at each order"):
        everyone = _fits(model, reduced, orders, workspace)
        matches: list[list[Array]] = [[] for _ in orders]
        for halves in splits:
            first, second = (_fits(model, half, orders, workspace) for half in halves)
            for at_order, a, b in zip(matches, first, second, strict=True):
                at_order.append(match_components(a.group.maps[...], b.group.maps[...])[2])
    whole = everyone[0].diagnostics
    assert whole.eigenvalues is not None and whole.total_variance
    shares = whole.eigenvalues / whole.total_variance
    rows = []
    for fit, correlations in zip(everyone, matches, strict=True):
        stability = fit.diagnostics.stability
        r = np.concatenate(correlations)
        rows.append(
            {
                "n_components": fit.order,
                "variance": shares[: fit.order].sum(),
                "stability": np.nan if stability is None else stability.mean(),
                "reproducibility": r.mean(),
                "reproducible": (r >= REPRODUCED).sum() / len(splits),
                "converged": fit.diagnostics.converged,
            }
        )
    return rows, shares


def _fits(model: SpatialICA, reduced: ReducedStudy, orders: Sequence[int], workspace: Workspace) -> list[Fit]:
    """Returns a fit at each order. The fits share one group PCA, at the largest order."""
    principal = model.principal_maps(reduced, workspace)
    studies = [replace(reduced, recipe=replace(reduced.recipe, order=order)) for order in orders]
    return [model.unmix(study, principal, workspace) for study in studies]


def _random_halves(reduced: ReducedStudy, seed: int) -> list[list[ReducedStudy]]:
    """Returns pairs of random halves of the subjects or, with one subject, of the runs.

    Each half's recipe asks for a single fit, without restarts.
    """
    units = by_subject(reduced.runs)
    if len(units) == 1:
        units = [[run] for run in reduced.runs]
    if len(units) < 2:
        raise GroupICAError("`groupica orders` compares halves of the study, so it needs at least two runs.")
    assert reduced.recipe.solving
    once = replace(reduced.recipe.solving, restarts=1, varied=None, averaged=False)
    recipe = replace(reduced.recipe, solving=once)
    rng = np.random.default_rng(seed)
    splits = []
    for _ in range(SPLITS):
        halves = np.array_split(rng.permutation(len(units)), 2)
        runs = [[run for i in np.sort(half) for run in units[i]] for half in halves]
        splits.append([replace(reduced, recipe=recipe, runs=half) for half in runs])
    return splits
