"""Writes the group statistics."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from groupica.analysis.design import Comparison, Groups
from groupica.analysis.statistics import ALPHA, Outcome, fit_features
from groupica.analysis.variances import group_weights
from groupica.config.schema import Statistics
from groupica.errors import GroupICAError
from groupica.io import names
from groupica.io.cache import Cache
from groupica.io.disk_matrix import scratch_matrix
from groupica.io.entities import to_label
from groupica.io.grids import Grid
from groupica.io.output import PathOf
from groupica.io.tables import read_table
from groupica.io.tsv import unguard, write_table
from groupica.linalg import Array, Matrix
from groupica.progress import log
from groupica.stages.summarize import average_runs
from groupica.steps.covariates import Model
from groupica.steps.fitted import Fitted
from groupica.steps.write_maps import unshrunk_maps

MAPS_IN_MEMORY = 64e6


def write_statistics(
    fitted: Fitted, chosen: list[int], model: Model, settings: Statistics, path_of: PathOf
) -> None:
    write_table(path_of(names.TABLES["design"]), model.design.matrix.to_dict("records"))
    reasons = [{"name": name, "reason": reason} for name, reason in model.left_out.items()]
    write_table(path_of(names.TABLES["left_out"]), reasons, ("name", "reason"))
    for feature in dict.fromkeys(settings.features):
        if feature == "maps":
            rows = _test_maps(fitted, chosen, model, settings, path_of)
        else:
            rows = _test_measure(fitted, feature, {fitted.components[k] for k in chosen}, model, settings)
        write_table(path_of(names.statistics_table(feature)), rows)


def _test(
    fitted: Fitted, feature: str, values: Matrix, comparison: Comparison, settings: Statistics
) -> tuple[Outcome, dict[str, bool]]:
    """The outcome, and the columns that say how it was fitted."""
    hypothesis, weights = comparison.hypothesis, None
    if settings.variances == "auto" and comparison.groups is not None:
        weights = group_weights(values, hypothesis, comparison.groups)
    if weights is not None:
        log.warning(
            "The variance of %s differs %.1f-fold with %s, so least squares is weighted to allow for that.",
            feature,
            weights.max() / weights.min(),
            comparison.term,
        )
    outcome = fit_features(
        values,
        replace(hypothesis, weights=weights),
        settings.permutations,
        fitted.config.seed,
        fitted.threads,
    )
    return outcome, {"weighted": weights is not None}


def _test_measure(
    fitted: Fitted, measure: str, chosen: set[str], model: Model, settings: Statistics
) -> Iterator[dict[str, Any]]:
    import pandas as pd

    root = fitted.output.root
    if not (root / names.level_table(measure, "runs")).exists():
        raise GroupICAError(
            f"`analysis.statistics.features` has {measure}, but that analysis had nothing to work on."
        )
    group = read_table(root / names.level_table(measure, "group"))
    labels = [{key: unguard(record[key]) for key in group.columns[:-1]} for record in group.records()]
    column = pd.read_csv(
        root / names.level_table(measure, "runs"), sep="\t", usecols=[group.columns[-1]], dtype=float
    )
    kept = [i for i, label in enumerate(labels) if "component" not in label or label["component"] in chosen]
    features = column.to_numpy().reshape(-1, len(labels))[np.ix_(model.used, kept)]
    for comparison in model.design.comparisons:
        outcome, about = _test(fitted, measure, model.design.rows(features, comparison), comparison, settings)
        for j, i in enumerate(kept):
            values = {name: values[j] for name, values in vars(outcome).items()}
            yield {"term": comparison.term, "contrast": comparison.contrast, **labels[i], **values, **about}


def _test_maps(
    fitted: Fitted, chosen: list[int], model: Model, settings: Statistics, path_of: PathOf
) -> Iterator[dict[str, Any]]:
    """Voxels are tested where every run in the model has data, and corrected across all components."""
    design, space, taken = model.design, fitted.space, set[str]()
    for units in dict.fromkeys(comparison.units for comparison in design.comparisons):
        shape = len(units), len(chosen) * space.size
        with scratch_matrix(
            shape, Cache(fitted.output.root / names.CACHE).scratch, MAPS_IN_MEMORY
        ) as features:
            covered = _gather_maps(fitted, chosen, model, units, features)
            if not covered.all():
                log.warning("%d voxels are not tested, as some subject has no data there.", (~covered).sum())
            for comparison in (c for c in design.comparisons if c.units == units):
                outcome, about = _test(fitted, "maps", features, comparison, settings)
                stem = _unused_stem(comparison, taken)
                for row in _write_map_tests(fitted, chosen, comparison, outcome, stem, path_of):
                    yield row | about


def _unused_stem(comparison: Comparison, taken: set[str]) -> str:
    term, contrast = comparison.term, comparison.contrast
    stem = to_label(term if contrast == term else f"{term} {contrast}".title())[:100]
    while stem in taken:
        stem += "x"
    taken.add(stem)
    return stem


def _gather_maps(fitted: Fitted, chosen: list[int], model: Model, units: Groups, out: Matrix) -> Array:
    def cell_maps(cell: int) -> Array:
        members = [fitted.study.members[model.used[run]] for run in model.design.cells[cell]]
        return average_runs(
            unshrunk_maps(fitted.output.root, fitted.files(m), fitted.space)[chosen] for m in members
        )

    covered = np.ones(fitted.space.size, bool)
    for row, cells in enumerate(units):
        maps = average_runs(map(cell_maps, cells))
        covered &= maps.any(axis=0)
        out[row : row + 1] = maps.reshape(1, -1)
    # A feature that is the same in everyone is not tested.
    for row in range(len(units)) if not covered.all() else ():
        out[row : row + 1] = out[row : row + 1] * np.tile(covered, len(chosen))
    return covered


def _write_map_tests(
    fitted: Fitted, chosen: list[int], comparison: Comparison, outcome: Outcome, stem: str, path_of: PathOf
) -> Iterator[dict[str, Any]]:
    space, single = fitted.space, comparison.hypothesis.tested.shape[1] == 1
    arrays = {name: values.reshape(len(chosen), -1) for name, values in vars(outcome).items()}
    files = {}
    for quantity in (*(("effect", "t") if single else ("f",)), "p", "q", "p_fwe"):
        if np.isnan(arrays[quantity]).all():
            continue
        # Probabilities are stored as -log10, so that 0 means "nothing here", as it does outside the mask.
        probability = quantity in ("p", "q", "p_fwe")
        full = np.zeros((len(fitted.components), space.size), np.float32)
        full[chosen] = np.nan_to_num(
            -np.log10(np.maximum(arrays[quantity], 1e-300)) if probability else arrays[quantity]
        )
        files[quantity] = names.statistics_image(
            stem, to_label("log" * probability + quantity), space.grid.suffix
        )
        space.write(path_of(files[quantity]), full, fitted.components)
    coordinates = space.coordinates() if isinstance(space.grid, Grid) else None
    for row, k in enumerate(chosen):
        peak = int(np.nan_to_num(arrays["f"][row]).argmax())
        yield {
            "term": comparison.term,
            "contrast": comparison.contrast,
            "component": fitted.components[k],
            **{name: values[row, peak] for name, values in arrays.items()},
            **({} if coordinates is None else dict(zip("xyz", np.round(coordinates[peak], 1), strict=True))),
            "voxels_fdr": int((arrays["q"][row] < ALPHA).sum()),
            "voxels_fwe": int((arrays["p_fwe"][row] < ALPHA).sum()),
            "image": files.get("t" if single else "f"),
        }
