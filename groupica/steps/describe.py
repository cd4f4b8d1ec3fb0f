"""Measures each component, names it, and suggests whether it is a network."""

from typing import Any

import numpy as np

from groupica.analysis import networks, spectra
from groupica.ica import excess_kurtosis, mutual_information, negentropy
from groupica.io import names
from groupica.io.anatomy import mni_template, read_surfaces
from groupica.io.atlases import read_atlas
from groupica.io.cache import Cache
from groupica.io.grids import Grid
from groupica.io.headers import open_scan
from groupica.io.output import PathOf
from groupica.io.tables import read_matrix, write_matrix
from groupica.linalg import Array
from groupica.progress import log
from groupica.steps.decomposition import Decomposition
from groupica.steps.fitted import Fitted, mean_of_subjects, write_levels
from groupica.steps.quality import volumes_file
from groupica.steps.study import Member, by_subject

EDGE_MM = 6
LEAST_SHARE = 1e-4  # of the power: below this a band holds only leakage
BAND_WIDTH, TOP_BAND = 0.025, 0.25  # Hz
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
    if fitted.config.model == "template":  # the study's own maps, not the template's
        maps = space.read(open_scan(output.root / (names.GROUP_IMAGES["components"] + space.grid.suffix)))
    else:
        maps = decomposition.maps()
    surface = read_surfaces(fitted.config.input.surfaces, space.grid)
    entry = cache.entry("describe", "components", fitted.key, fitted.study.in_mni, surface)
    if not (entry.exists() and output.is_current("describe", entry.key)):
        with output.writing("describe", entry.key) as path_of:
            if surface is not None:
                space.write(
                    path_of(names.GROUP_IMAGES["surface"] + space.grid.suffix), surface[:, space.mask], "xyz"
                )
            entry.save(**_of_maps(fitted, maps, path_of), **_of_timecourses(fitted, path_of))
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


def _of_maps(fitted: Fitted, maps: Array, path_of: PathOf) -> dict[str, Any]:
    space, grid = fitted.space, fitted.space.grid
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


def _of_timecourses(fitted: Fitted, path_of: PathOf) -> dict[str, Any]:
    members, n = fitted.study.members, len(fitted.components)
    timed = [member for member in members if member.tr]
    if len(timed) < len(members):
        log.warning(
            "%d runs have no known TR, so they have no spectra. Set `input.tr`.", len(members) - len(timed)
        )
    share = {member: 1 / len(own) for own in by_subject(timed) for member in own}
    nyquist = min((0.5 / member.tr for member in members if member.tr), default=0)
    fine = np.linspace(0, nyquist, 65)
    bands = np.arange(max(1, int(min(nyquist, TOP_BAND) / BAND_WIDTH + 1e-6)) + 1) * BAND_WIDTH
    spectrum, summaries = np.zeros((len(fine) - 1, n)), {}

    def band_power(member: Member) -> Array:
        courses = fitted.timecourses(member)
        motion = read_matrix(fitted.output.root / volumes_file(member))[:, 2:]
        summary = summaries[member] = np.full((4, n), np.nan)
        if motion.size:
            summary[0] = networks.motion_fit(courses[1:], motion[1:])
        if not member.tr:
            return np.full(n * (len(bands) - 1), np.nan)
        frequencies, power = spectra.multitaper(courses, member.tr, member.frames)
        summary[1], summary[2] = spectra.dynamic_range(power), spectra.low_high_ratio(frequencies, power)
        summary[3] = spectra.low_high_ratio(frequencies, np.ones_like(power))
        spectrum[:] += share[member] * spectra.rebin(frequencies, power, fine)
        log_power = np.log10(np.maximum(spectra.rebin(frequencies, power, bands), LEAST_SHARE))
        return np.where(fitted.unseen(member), np.nan, log_power).T.ravel()

    labels = [(name, f"{low:g}-{low + BAND_WIDTH:g}") for name in fitted.components for low in bands[:-1]]
    write_levels(path_of, "spectra", members, ("component", "band", "log_power"), labels, band_power)
    if timed:
        table = np.c_[(fine[1:] + fine[:-1]) / 2, spectrum / sum(share.values())]
        write_matrix(path_of(names.TABLES["spectrum"]), table, ["frequency", *fitted.components])
    motion, dynamic_range, ratio, white = mean_of_subjects(summaries)
    return {
        "motion": motion,
        "dynamic_range": dynamic_range,
        "low_high_ratio": ratio,
        "white_ratio": white[0],
    }
