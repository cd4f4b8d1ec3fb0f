"""Which components look like networks: measures of their maps and time courses, and a probability."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from groupica.linalg import Array, column_basis, reciprocal

ACTIVE = 2.0  # z
MIN_MATCH = 0.25
PRIOR_ODDS = 3.0  # the log odds of a network that no measure speaks against
MOST_CREDIT = 1.0  # in log odds, for a time course that is clearly slow
SLOW, VERY_SLOW = (
    3.5,
    7.0,
)  # times white noise's ratio of low to high power: where that credit starts and ends
LEAST_REASON = 1.0  # in log odds


@dataclass(frozen=True)
class Objection:
    """A measure counts against a component from `starts` on, and by `decides` it makes the odds even."""

    measure: str
    starts: float
    decides: float
    evidence: str
    reason: str
    artefact: str  # the name that it gives


OBJECTIONS = (
    Objection("csf", 0.09, 0.16, "tissue", "lies in the ventricles or cisterns", "vessels or CSF"),
    Objection("brainstem", 0.25, 0.48, "tissue", "lies in and around the brainstem", "vessels or CSF"),
    Objection("white_matter", 0.48, 0.64, "tissue", "lies in white matter", "white matter"),
    Objection("rim", 0.18, 0.5, "tissue", "lies on or outside the brain's edge", "edge"),
    Objection("node_peak", 0.68, 0.35, "nodes", "peaks away from known network nodes", "noise"),
    Objection("edge_excess", 0.55, 0.95, "edge", "lies on the mask's edge", "edge"),
    Objection("slowness", 3.0, 1.3, "spectrum", "has too much high-frequency power", "noise"),
    Objection("motion", 0.1, 0.25, "motion", "follows head motion", "motion"),
    Objection("negative", 0.12, 0.5, "shape", "has strong lobes of both signs", "noise"),
    Objection("clustering", 0.45, 0.3, "shape", "is scattered over single voxels", "noise"),
    Objection("kurtosis", 1.0, 0.5, "shape", "has no distinct peaks", "noise"),
)
# Without a template, the mask's edge is all that is known of the brain's.
EDGE_ALONE = Objection("edge_excess", 0.5, 0.85, "edge", "lies on the mask's edge", "edge")


@dataclass(frozen=True)
class Verdict:
    probability: float
    reasons: list[str]  # against, the strongest first
    evidence: list[str]  # the kinds that there were to go by
    artefact: str  # what it is, if it is not a network


def judge(measures: Mapping[str, float]) -> Verdict:
    """Adds up the evidence against a component, in log odds. A measure that is NaN or absent gives none."""
    known = {name: value for name, value in measures.items() if not np.isnan(value)}
    against = {}
    for objection in OBJECTIONS:
        if objection.measure == EDGE_ALONE.measure and "rim" not in known:
            objection = EDGE_ALONE
        if objection.measure in known:
            way = (known[objection.measure] - objection.starts) / (objection.decides - objection.starts)
            against[objection] = PRIOR_ODDS * min(max(way, 0), 4)
    credit = np.interp(known.get("slowness", 0), (SLOW, VERY_SLOW), (0, MOST_CREDIT))
    odds = PRIOR_ODDS + credit - sum(against.values())
    ranked = sorted(against, key=against.__getitem__, reverse=True)
    # Several weak objections may add up to an artefact, which then needs them as its reasons.
    least = LEAST_REASON if odds >= 0 else LEAST_REASON / 3
    reasons = [objection for objection in ranked if against[objection] >= least]
    specific = (objection.artefact for objection in reasons if objection.artefact != "noise")
    return Verdict(
        float(1 / (1 + np.exp(-odds))),
        [objection.reason for objection in reasons],
        list(dict.fromkeys(objection.evidence for objection in against)),
        next(specific, "noise"),
    )


def brainstem(coordinates: Array) -> Array:
    """The MNI voxels around a line from the midbrain to the medulla, where the pulse moves everything."""
    return distance_to_segment(coordinates, np.array([0, -20, -16]), np.array([0, -42, -50])) < 17


def distance_to_segment(coordinates: Array, start: Array, end: Array) -> Array:
    along = np.clip((coordinates - start) @ (end - start) / np.sum((end - start) ** 2), 0, 1)
    return np.linalg.norm(coordinates - start - np.outer(along, end - start), axis=1)


def occipital_pole(coordinates: Array) -> Array:
    """The MNI voxels of the one well-known network that lies wholly at the brain's surface."""
    return (coordinates[:, 1] < -86) & (np.abs(coordinates[:, 2]) < 16)


def deep_nuclei(coordinates: Array) -> Array:
    """The MNI voxels of the striatum and pallidum, much of which tissue maps count as white matter."""
    mirrored = np.c_[np.abs(coordinates[:, 0]), coordinates[:, 1:]]
    return distance_to_segment(mirrored, np.array([17, 8, 0]), np.array([23, -6, 0])) < 10


def central(coordinates: Array) -> Array:
    """The MNI voxels around the ventricles and cisterns, without the fissure between the hemispheres."""
    x, y, z = coordinates.T
    return (np.abs(x) < 40) & (y > -52) & (y < 30) & (z < 30)


def locate_artefact(kind: str, weights: Array, coordinates: Array) -> str:
    """Tells the eyes from other edges, and the lateral ventricles from other fluid, in MNI space."""
    x, y, z = coordinates.T
    if kind == "edge" and weights @ ((np.abs(x) > 15) & (y > 35) & (z < -24)) > 0.6:
        return "eyes"
    if (
        kind == "vessels or CSF"
        and weights @ ((np.abs(x) < 36) & (y > -60) & (y < 32) & (z > 4) & (z < 32)) > 0.6
    ):
        return "ventricles"
    return kind


def peak_weights(maps: Array) -> Array:
    """How much each voxel matters to a z map: its squared excess over 2, summing to 1 where any has one."""
    weights = np.square(np.maximum(maps - ACTIVE, 0))
    return weights * reciprocal(weights.sum(axis=1, keepdims=True))


def overlap(weights: Array, region: Array) -> Array:
    """The mean of `region`, a mask or a probability, under each map's weights. NaN for a map with none."""
    return np.where(weights.any(axis=1), weights @ region.astype(weights.dtype), np.nan)


def negative_share(maps: Array) -> Array:
    """Of each z map's weight, the part below zero. Movement leaves lobes of both signs side by side."""
    weights = np.square(np.maximum(np.abs(maps) - ACTIVE, 0))
    return np.vecdot(weights, maps < 0) * reciprocal(weights.sum(axis=1))


def clustering(maps: Array, weights: Array, smoothed: Array) -> Array:
    """The share of each map's peaks that smoothing leaves."""
    kept = np.vecdot(weights, smoothed) * reciprocal(np.vecdot(weights, maps))
    return np.where(weights.any(axis=1), kept, np.nan)


def edge_of(mask: Array, depth: int) -> Array:
    """The voxels of a 3D mask within `depth` steps of its outside. The grid's own faces do not count."""
    inner = mask
    for _ in range(depth):
        padded = np.pad(inner, 1, mode="edge")
        shifts = [np.roll(padded, shift, axis) for axis in range(3) for shift in (-1, 1)]
        inner = inner & np.all(shifts, axis=0)[1:-1, 1:-1, 1:-1]
    return mask & ~inner


def motion_fit(timecourses: Array, motion: Array) -> Array:
    """The adjusted R-squared of each time course's changes on those of the motion estimates.

    Changes are used because two slow, unrelated series often correlate by chance.
    """
    changes, moves = np.diff(timecourses, axis=0), np.diff(np.nan_to_num(motion), axis=0)
    changes, basis = changes - changes.mean(axis=0), column_basis(moves - moves.mean(axis=0))
    if len(changes) < 2 * basis.shape[1] + 2:
        return np.full(timecourses.shape[1], np.nan)
    r2 = np.square(basis.T @ changes).sum(axis=0) * reciprocal(np.square(changes).sum(axis=0))
    return 1 - (1 - r2) * (len(changes) - 1) / (len(changes) - 1 - basis.shape[1])


def peaks(values: Array, coordinates: Array, count: int = 3, apart: float = 30.0) -> list[int]:
    """The highest voxel, then other strong ones at least `apart` mm from the rest, up to `count`."""
    candidates = np.flatnonzero(values >= min(max(ACTIVE, values.max() / 2), values.max()))
    found: list[int] = []
    while candidates.size and len(found) < count:
        found.append(int(candidates[values[candidates].argmax()]))
        candidates = candidates[
            np.linalg.norm(coordinates[candidates] - coordinates[found[-1]], axis=1) > apart
        ]
    return found
