"""Measures each component, names it, and suggests whether it is a network."""

from functools import partial
from typing import Any

import numpy as np

from groupica.analysis import networks
from groupica.graphs import each
from groupica.ica import excess_kurtosis, mutual_information, negentropy
from groupica.io import names
from groupica.io.anatomy import mni_template, read_surfaces
from groupica.io.atlases import read_atlas
from groupica.io.cache import Cache
from groupica.io.grids import Grid
from groupica.io.headers import open_scan
from groupica.io.output import PathOf
from groupica.io.tsv import write_matrix
from groupica.linalg import Array
from groupica.progress import log
from groupica.steps import spectra
from groupica.steps.decomposition import Decomposition
from groupica.steps.fitted import Fitted

EDGE_MM = 6
MEASURES = (
    "kurtosis",
    "negentropy",
    "mutual_information",
    "dynamic_range",
    "low_high_ratio",
    "grey_matter",
    "edge",
    "motion",
)


def describe(fitted: Fitted, cache: Cache, decomposition: Decomposition) -> list[dict[str, Any]]:
    """A record for each component, for components.tsv."""
    output, space = fitted.output, fitted.space
    if untimed := sum(not member.tr for member in fitted.study.members):
        log.warning("%d runs have no known TR, so they have no spectra. Set `input.tr`.", untimed)
    maps = _maps(fitted, decomposition)
    surface = read_surfaces(fitted.config.input.surfaces, space.grid)
    entry = cache.entry("describe", "components", fitted.key, fitted.study.in_mni, surface)
    if not (entry.exists() and output.is_current("describe", entry.key)):
        with output.writing("describe", entry.key) as path_of:
            if surface is not None:
                space.write(
                    path_of(names.GROUP_IMAGES["surface"] + space.grid.suffix), surface[:, space.mask], "xyz"
                )
            entry.save(**_measure(fitted, decomposition))
    found = entry.load()
    missing = np.full(len(maps), np.nan)
    explained = (
        output.remembered["fit"]["explained"] if decomposition.explained is None else decomposition.explained
    )
    coordinates = space.coordinates() if isinstance(space.grid, Grid) else None
    records = []
    for k, (name, label) in enumerate(
        zip(fitted.components, _labels(fitted, maps, decomposition), strict=True)
    ):
        measures = {measure: float(found.get(measure, missing)[k]) for measure in MEASURES}
        reasons = networks.objections(
            measures | label, found.get("edge_share", np.nan), found.get("white_ratio", np.nan)
        )
        record = {
            "component": name,
            "variance_explained": explained[k],
            "stability": None if decomposition.stability is None else decomposition.stability[k],
            **label,
            "network": not reasons,
            "suggestion": "artefact" if reasons else "network",
            "reasons": "; ".join(reasons),
            **measures,
            "converged": decomposition.converged,
        }
        if coordinates is not None:
            peaks = np.round(coordinates[networks.peaks(maps[k], coordinates)], 1) + 0.0
            record |= dict(zip(("peak_x", "peak_y", "peak_z"), peaks[0], strict=True))
            record["peaks"] = "; ".join("({:g}, {:g}, {:g})".format(*peak) for peak in peaks)
        records.append(record)
    return records


def _maps(fitted: Fitted, decomposition: Decomposition) -> Array:
    if fitted.config.model != "template":
        return decomposition.maps()
    own = names.GROUP_IMAGES["components"] + fitted.space.grid.suffix  # the study's, not the template's
    return fitted.space.read(open_scan(fitted.output.root / own))


def _measure(fitted: Fitted, decomposition: Decomposition) -> dict[str, Any]:
    fitted.output.claim("describe", names.TABLES["mutual_information"], *spectra.FILES)
    halves = partial(_of_maps, fitted, decomposition), partial(spectra.write_spectra, fitted)
    of_maps, of_timecourses = each(lambda half: half(fitted.output.root.joinpath), halves)
    return of_maps | of_timecourses


def _labels(fitted: Fitted, maps: Array, decomposition: Decomposition) -> list[dict[str, Any]]:
    """A template's own labels come first, then the best match in the atlas."""
    settings = fitted.config.analysis
    found: list[dict[str, Any]] = [{"label": None, "domain": None} for _ in maps]
    if settings.labels:
        atlas = read_atlas(settings.labels, fitted.space, settings.label_names)
        for record, best, r in zip(found, *networks.best_matches(maps, atlas.maps), strict=True):
            name = atlas.labels[best] or f"map {best + 1}"
            if r >= networks.MIN_MATCH:
                record.update(label=name, domain=atlas.domains[best] or name)
            record.update(match=name, match_r=r)
    if decomposition.labels is not None and decomposition.domains is not None:
        for record, label, domain in zip(
            found, decomposition.labels.tolist(), decomposition.domains.tolist(), strict=True
        ):
            record.update(label=label or record["label"], domain=domain or record["domain"])
    return found


def _of_maps(fitted: Fitted, decomposition: Decomposition, path_of: PathOf) -> dict[str, Any]:
    space, grid, maps = fitted.space, fitted.space.grid, _maps(fitted, decomposition)
    information = mutual_information(maps)
    write_matrix(path_of(names.TABLES["mutual_information"]), information, fitted.components)
    found = {
        "kurtosis": excess_kurtosis(maps),
        "negentropy": negentropy(maps),
        "mutual_information": information.max(axis=1),
    }
    if isinstance(grid, Grid):
        mask = space.mask.reshape(grid.canonical.shape, order="F")
        edge = networks.edge_of(mask, max(1, round(EDGE_MM / min(grid.voxel_size)))).ravel("F")[space.mask]
        found |= {"edge": networks.overlap(maps, edge), "edge_share": edge.mean()}
    if fitted.study.in_mni:
        found["grey_matter"] = networks.overlap(maps, mni_template("gm", space))
    return found
