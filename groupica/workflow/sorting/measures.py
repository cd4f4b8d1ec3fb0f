"""Measures of each component's map and time courses, by which it is judged."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from groupica.analysis import networks, spectra
from groupica.compute.graphs import batches, compute, task, tree_reduce
from groupica.compute.progress import stage
from groupica.files.keys import key_of
from groupica.files.table_writer import read_matrix, write_matrix
from groupica.ica import excess_kurtosis, mutual_information, negentropy
from groupica.images.anatomy import mni_tissues, network_nodes, values_at
from groupica.images.space import Space
from groupica.inputs.study import StudyMember, by_subject
from groupica.linalg import Array, present_mean, reciprocal
from groupica.store import names
from groupica.store.output import Output
from groupica.workflow.back_reconstruct import FittedStudy
from groupica.workflow.quality import quality_key

EDGE_MM = 6
MOST_EDGE = 0.8  # of a mask; in one that is nearly all edge, lying on it says nothing
CLUSTER_VOXELS = 1.5  # the FWHM of the smoothing that a cluster survives and a lone voxel does not
SPECTRUM_BINS = 64
MEASURES = (
    "kurtosis",
    "negentropy",
    "mutual_information",
    "dynamic_range",
    "low_high_ratio",
    "grey_matter",
    "white_matter",
    "csf",
    "brainstem",
    "rim",
    "node_peak",
    "edge",
    "negative",
    "clustering",
    "motion",
)
OF_TIMECOURSES = ("motion", "dynamic_range", "low_high_ratio", "slowness")
RELATIVE = ("edge_excess", "slowness")  # `edge` and `low_high_ratio`, beside what they would be in noise


def measure_components(output: Output, fitted: FittedStudy) -> list[dict[str, float]]:
    """Each component's measures, with NaN for those that do not apply."""
    study = fitted.study
    surface = study.grid.surface_points()
    key = key_of(fitted.key, quality_key(fitted.reduced), study.in_mni, surface)
    product = output.product("components", key).ensure(partial(_write_measures, fitted, surface))
    table = read_matrix(product.folder / names.COMPONENT_MEASURES)
    return [dict(zip((*MEASURES, *RELATIVE), row, strict=True)) for row in table.tolist()]


def measure_maps(maps: Array, space: Space, in_mni: bool) -> dict[str, Array]:
    """What z maps show by themselves."""
    weights, grid = networks.peak_weights(maps), space.grid.lattice
    found = {"kurtosis": excess_kurtosis(maps), "negentropy": negentropy(maps)}
    found["negative"] = networks.negative_share(maps)
    if grid is None:
        return found
    mask = space.mask.reshape(grid.canonical.shape, order="F")
    depth = max(1, round(EDGE_MM * space.scale / min(grid.voxel_size)))
    regions = {"edge": networks.edge_of(mask, depth).ravel("F")[space.mask]}
    share = regions["edge"].mean()
    if in_mni:
        coordinates = grid.coordinates(space.positions)
        regions |= vars(mni_tissues(space)) | {"brainstem": networks.brainstem(coordinates)}
        regions["csf"] = regions["csf"] * networks.central(coordinates)
        regions["white_matter"] = np.where(networks.deep_nuclei(coordinates), 0, regions["white_matter"])
        for name in ("edge", "rim"):
            regions[name] = np.where(networks.occipital_pole(coordinates), 0, regions[name])
        at_nodes = values_at(maps, space, network_nodes().coordinates)
        found["node_peak"] = at_nodes.max(axis=1) * reciprocal(maps.max(axis=1))
    found |= {name: networks.overlap(weights, region) for name, region in regions.items()}
    if share < MOST_EDGE:
        found["edge_excess"] = (found["edge"] - share) / (1 - share)
    found["clustering"] = networks.clustering(maps, weights, space.smoother(CLUSTER_VOXELS)(maps))
    return found


def _write_measures(fitted: FittedStudy, surface: Array | None, folder: Path) -> None:
    space = fitted.space
    with stage("Component measures"):
        if surface is not None:
            space.write(
                folder / (names.GROUP_IMAGES["surface"] + space.grid.suffix), surface[:, space.mask], "xyz"
            )
        found = _measures(fitted, folder)
    columns = [*MEASURES, *RELATIVE]
    table = np.full((len(fitted.components), len(columns)), np.nan)
    for j, name in enumerate(columns):
        table[:, j] = found.get(name, np.nan)
    write_matrix(folder / names.COMPONENT_MEASURES, table, columns)


def _measures(fitted: FittedStudy, folder: Path) -> dict[str, Any]:
    """Those of the time courses are the group's means. It also writes the group's spectrum."""
    study = fitted.study
    edges = np.linspace(0, study.nyquist, SPECTRUM_BINS + 1)
    subjects = [
        {member: fitted.files(member)["timecourses"] for member in own} for own in by_subject(study.members)
    ]
    parts = [task(_of_subjects, fitted.folder, edges, batch)() for batch in batches(subjects)]
    of_maps, (totals, counts) = compute(task(_of_maps, fitted, folder)(), tree_reduce(np.add, parts))
    means = totals / np.where(counts, counts, np.nan)
    if study.nyquist:
        table = np.c_[(edges[1:] + edges[:-1]) / 2, means[len(OF_TIMECOURSES) :]]
        write_matrix(folder / names.TABLES["spectrum"], table, ["frequency", *fitted.components])
    return of_maps | dict(zip(OF_TIMECOURSES, means, strict=False))


def _of_maps(fitted: FittedStudy, folder: Path) -> dict[str, Any]:
    maps = fitted.group_maps()
    information = mutual_information(maps)
    write_matrix(folder / names.TABLES["mutual_information"], information, fitted.components)
    return measure_maps(maps, fitted.space, fitted.study.in_mni) | {
        "mutual_information": information.max(axis=1)
    }


def _of_subjects(folder: Path, edges: Array, subjects: Sequence[dict[StudyMember, str]]) -> Array:
    """The subjects' sums, and the counts of those with a value. A run comes with its time courses' file."""
    sums = []
    for runs in subjects:
        found = [_of_run(member, read_matrix(folder / file), edges) for member, file in runs.items()]
        own = present_mean(found)
        sums.append(np.array([np.nan_to_num(own), ~np.isnan(own)]))
    return np.sum(sums, axis=0)


def _of_run(member: StudyMember, courses: Array, edges: Array) -> Array:
    """A row for each of `OF_TIMECOURSES`, and then the spectrum's."""
    found = np.full((len(OF_TIMECOURSES) + SPECTRUM_BINS, courses.shape[1]), np.nan)
    if member.used.motion:
        motion = np.column_stack(list(member.used.motion.values()))
        found[0] = networks.motion_fit(courses[1:], motion[1:])
    if member.tr:
        frequencies, power = spectra.multitaper(courses, member.tr, member.frames)
        found[1], found[2] = spectra.dynamic_range(power), spectra.low_high_ratio(frequencies, power)
        found[3] = found[2] / spectra.low_high_ratio(frequencies, np.ones_like(power))
        binned = spectra.rebin(frequencies, power, edges)
        # A shorter TR's further frequencies must not dilute the rest.
        found[4:] = binned * reciprocal(binned.sum(axis=0))
    return found
