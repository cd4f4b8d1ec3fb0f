"""The report's figures, other than each component's. Each gives None where there is nothing to draw."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from groupica.ica.stability import RELIABLE
from groupica.io import names
from groupica.linalg import Array
from groupica.report.brain import Slices, canvas_for
from groupica.report.style import BLUE, DIVERGING, GREY, ORANGE, THRESHOLD, colour_limit, new_figure, styled
from groupica.results import Results, square

ALPHA = 0.05
MOST_PANELS = 12


def titles(results: Results) -> dict[str, str]:
    table = results.components
    return {
        name: f"{name} {label[:24]}".strip()
        for name, label in zip(table["component"], table["label"].fillna(""), strict=True)
    }


def _panels(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = new_figure(width * columns, height * rows)
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


@styled
def maps(results: Results) -> Figure:
    canvas, rows = canvas_for(results), results.group_matrix("components")
    figure, panels = _panels(len(rows), 7, 1.55, 1.95)
    for axes, row, title in zip(panels, rows, titles(results).values(), strict=True):
        canvas.draw(axes, row, colour_limit(row), brief=True)
        axes.set_title(title.replace(" ", "\n", 1) if " " in title else f"{title}\n", fontsize=8)
    return figure


@styled
def mask(results: Results) -> Figure | None:
    canvas = canvas_for(results)
    if not isinstance(canvas, Slices):
        return None
    subjects = results.group_matrix("coverage")[0]
    depth = canvas.display.shape[2]
    cuts = [(2, index) for index in np.unique((np.linspace(0.15, 0.85, 6) * depth).astype(int))]
    figure = new_figure(9.6, 2.5)
    axes = figure.add_subplot()
    # The two colours are points on the maps' own scale.
    canvas.draw_cuts(
        axes,
        cuts,
        THRESHOLD * 2 * np.where(subjects == subjects.max(), -1, 1).astype(np.float32),
        5,
        opacity=0.45,
    )
    short = int((subjects < subjects.max()).sum())
    axes.set_title(
        f"The mask: {len(subjects):,} voxels in blue; red where some subject has no data ({short:,})"
    )
    return figure


@styled
def quality(results: Results) -> Figure:
    runs = results.runs[results.runs["status"] == "ok"]
    measures = {
        "mean_fd": "Mean FD (mm)",
        "volumes": "Volumes used",
        "tsnr": "Temporal SNR",
        "coverage": "Mask coverage",
        "alignment": "Alignment",
    }
    shown = {column: title for column, title in measures.items() if runs[column].notna().any()}
    figure, panels = _panels(len(shown), 5, 9.6 / len(shown), 2.2)
    flagged = outliers(results)
    for axes, (column, title) in zip(panels, shown.items(), strict=True):
        colours = [ORANGE if column in flagged.get(name, ()) else BLUE for name in runs["name"]]
        axes.scatter(
            np.arange(1, len(runs) + 1), runs[column], 14 if len(runs) < 200 else 3, colours, linewidths=0
        )
        axes.set(title=title, xlabel="Run")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        if column in ("coverage", "alignment"):
            axes.set_ylim(min(0.95, runs[column].min() - 0.01), 1.005)
        else:
            axes.set_ylim(0, 1.1 * runs[column].max() or 1)
    return figure


def outliers(results: Results) -> dict[str, list[str]]:
    """By run, the measures on which it is far worse than the others."""
    runs = results.runs[results.runs["status"] == "ok"]
    flags = {
        "alignment": runs["misaligned"].astype(str).str.lower() == "true",
        "coverage": runs["coverage"] < 0.9,
    }
    for column, sign in (("mean_fd", 1), ("tsnr", -1)):
        if runs[column].notna().any():
            excess = sign * (runs[column] - runs[column].median())
            flags[column] = excess > max(4 * 1.4826 * excess.abs().median(), 0.25 * runs[column].median())
    found = {name: [column for column, flag in flags.items() if flag[i]] for i, name in runs["name"].items()}
    return {name: columns for name, columns in found.items() if columns}


@styled
def scree(results: Results) -> Figure | None:
    if not results.has(names.TABLES["scree"]):
        return None
    figure, table = new_figure(4.7, 2.6), results.table("scree")
    _scree(figure.add_subplot(), table["share"].to_numpy(), int(table["kept"].sum()))
    return figure


def _scree(axes: Any, shares: Array, kept: int) -> None:
    ranks = np.arange(1, len(shares) + 1)
    axes.scatter(ranks, 100 * shares, 10, np.where(ranks <= kept, BLUE, GREY))
    axes.set(
        title=f"Group PCA (blue: the first {kept})",
        xlabel="Principal component",
        ylabel="% of variance",
        ylim=(0, None),
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@styled
def stability(results: Results) -> Figure | None:
    index = results.components["stability"]
    if index.isna().all():
        return None
    figure = new_figure(4.7, 2.6)
    axes = figure.add_subplot()
    axes.bar(
        np.arange(1, len(index) + 1),
        index,
        0.8 if len(index) < 40 else 1,
        color=np.where(index < RELIABLE, ORANGE, BLUE),
    )
    axes.axhline(RELIABLE, color=GREY, linewidth=0.8, linestyle="--")
    axes.set(title="Stability across restarts", xlabel="Component", ylabel="ICASSO index", ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _matrix(axes: Any, results: Results, matrix: Any, limit: float, labelled: bool = True) -> Any:
    image = axes.imshow(matrix, cmap=DIVERGING, vmin=-limit, vmax=limit, interpolation="nearest")
    domains = results.components.set_index("component")["domain"].reindex(matrix.index).fillna("")
    sizes = [(domain, len(list(group))) for domain, group in groupby(domains)]
    ends = np.cumsum([size for _, size in sizes])
    for edge in ends[:-1] if len(sizes) < 0.6 * len(matrix) else ():
        axes.axhline(edge - 0.5, color="0.3", linewidth=0.5)
        axes.axvline(edge - 0.5, color="0.3", linewidth=0.5)
    shown = range(0, len(matrix), -(-len(matrix) // (40 if labelled else 8)))
    named = titles(results)
    axes.set_xticks(
        shown, [matrix.index[i][2:].lstrip("0") for i in shown], fontsize=7, rotation=90 * (len(shown) > 22)
    )
    axes.set_yticks(
        shown,
        [named[matrix.index[i]] if labelled else matrix.index[i][2:].lstrip("0") for i in shown],
        fontsize=7,
    )
    return image


def _limit(values: Any) -> float:
    return float(np.nan_to_num(np.abs(np.asarray(values, float))).max()) or 1.0


@styled
def connectivity(results: Results) -> Figure | None:
    if not results.has(names.level_table("fnc", "group")):
        return None
    figure, matrix = new_figure(7, 5.6), results.connectivity()
    axes = figure.add_subplot(title="Mean connectivity")
    figure.colorbar(_matrix(axes, results, matrix, _limit(matrix)), label="Fisher z", shrink=0.6)
    return figure


@styled
def states(results: Results) -> Figure | None:
    if not results.has(names.TABLES["centroids"]):
        return None
    centroids, measures = results.table("centroids"), results.measure("states", "group")
    occupancy = measures[measures["measure"] == "occupancy"]["value"].to_numpy()
    columns = 4 if len(occupancy) in (3, 6, 7) else 3
    figure, panels = _panels(len(occupancy) + 1, columns, 9.6 / columns, 8.4 / columns)
    for axes, (state, pairs), share in zip(panels, centroids.groupby("state"), occupancy, strict=False):
        image = _matrix(axes, results, square(pairs), _limit(centroids["z"]), labelled=False)
        axes.set_title(f"State {state}: {share:.0%} of time")
        figure.colorbar(image, ax=axes, shrink=0.7, label="Fisher z")
    trials = results.table("choice_of_k")
    panels[-1].plot(trials["states"], trials["silhouette"], "o-")
    panels[-1].set(title="Choice of k", xlabel="States", ylabel="Silhouette (higher is better)")
    return figure


@styled
def task(results: Results) -> Figure | None:
    if not results.has(names.TABLES["task_fit"]):
        return None
    best, named = results.table("task_fit").head(15)[::-1], titles(results)
    figure = new_figure(7, 0.9 + 0.2 * len(best))
    axes = figure.add_subplot(title="Fit to the task", xlabel="Adjusted R²")
    axes.barh([named[name] for name in best["component"]], best["r2"].fillna(0))
    return figure


@styled
def statistics(results: Results) -> Figure | None:
    if not results.has(names.statistics_table("fnc")):
        return None
    tests = list(results.statistics("fnc").groupby(["term", "contrast"], sort=False))[:MOST_PANELS]
    figure, panels = _panels(len(tests), 2, 6 if len(tests) == 1 else 4.8, 4.8 if len(tests) == 1 else 3.9)
    for axes, ((term, contrast), table) in zip(panels, tests, strict=True):
        value = "t" if table["t"].notna().any() else "f"
        image = _matrix(axes, results, square(table, value), _limit(table[value]))
        rows, columns = np.nonzero(square(table.assign(z=table["q"] < ALPHA)).to_numpy())
        axes.scatter(
            columns, rows, max(1.0, 200 / len(image.get_array())), "white", edgecolors="black", linewidths=0.4
        )
        axes.set_title(f"{term}: {contrast}"[:60] + f"\n(dots: q < {ALPHA})")
        figure.colorbar(image, ax=axes, label=value.replace("f", "F"), shrink=0.6)
    return figure


@styled
def map_statistics(results: Results) -> Figure | None:
    """The t maps of the components with the strongest corrected effects."""
    if not results.has(names.statistics_table("maps")):
        return None
    table = results.statistics("maps").dropna(subset="t")
    best = table[(table["q"] < ALPHA) & ~(table["p_fwe"] >= ALPHA)].nsmallest(4, "p")
    if best.empty:
        return None
    canvas, named = canvas_for(results), titles(results)
    figure, panels = _panels(len(best), 2, 4.8, 2.3)
    for axes, row in zip(panels, best.to_dict("records"), strict=True):
        k = np.array([list(named).index(row["component"])])
        t, log_q = (
            results.read(name, k)[0] for name in (row["image"], row["image"].replace("stat-t_", "stat-logq_"))
        )
        values = t * (log_q > -np.log10(ALPHA))
        canvas.draw(axes, values, limit := colour_limit(values))
        axes.set_title(f"{named[row['component']]}: {row['contrast']}"[:60] + f", q < {ALPHA}")
        figure.colorbar(
            mpl.cm.ScalarMappable(mpl.colors.Normalize(-limit, limit), DIVERGING),
            ax=axes,
            label="t",
            shrink=0.7,
        )
    return figure


@styled
def orders_figure(rows: Sequence[Mapping[str, Any]], shares: Array) -> Figure:
    figure, (first, second, third) = _panels(3, 3, 3.5, 2.9)
    column = {name: [row[name] for row in rows] for name in rows[0]}
    orders = column["n_components"]
    best = orders[column["recommended"].index(True)]
    _scree(first, shares[: max(orders) + 20], best)
    second.plot(orders, column["stability"], "o-", label="Across restarts")
    second.plot(orders, column["reproducibility"], "s-", label="Between halves")
    second.set(title="Mean stability", xlabel="N", ylim=(0, 1.02))
    second.legend()
    third.plot(orders, column["reproducible"], "o-")
    third.plot(orders, orders, color=GREY, linewidth=0.6)
    third.set(title=f"Components found in both halves\n(recommended: N = {best})", xlabel="N", ylim=(0, None))
    for axes in (second, third):
        axes.axvline(best, color=GREY, linestyle="--", linewidth=0.8)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


FIGURES: dict[str, Callable[[Results], Figure | None]] = {
    "maps": maps,
    "mask": mask,
    "quality": quality,
    "scree": scree,
    "stability": stability,
    "connectivity": connectivity,
    "states": states,
    "task": task,
    "statistics": statistics,
    "map_statistics": map_statistics,
}
