"""Which components look like networks: measures of their maps and time courses, and a suggestion."""

from collections.abc import Mapping

import numpy as np

from groupica.linalg import Array, column_basis, correlate, reciprocal

ACTIVE = 2.0  # z
MIN_MATCH = 0.25
MAX_MOTION = 0.25
MIN_GREY = 0.3
CLEAR_MATCH = 0.4  # a map this like an atlas's may lie on the surface, as cortex does
MAX_EDGE_EXCESS = 0.55  # of the way from the edge's share of the mask to all of the map
MIN_SLOWNESS = 1.3  # times the low-to-high ratio of white noise
MIN_KURTOSIS = 0.5


def overlap(maps: Array, region: Array) -> Array:
    """The mean of `region`, a mask or a probability, over each z map's active voxels."""
    shares = np.full(len(maps), np.nan)
    for k, row in enumerate(maps):
        if (active := np.abs(row) > ACTIVE).any():
            shares[k] = region[active].mean()
    return shares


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


def best_matches(maps: Array, atlas: Array) -> tuple[Array, Array]:
    """For each map, the atlas map that it correlates with most, and that correlation."""
    r = correlate(maps, atlas)
    return r.argmax(axis=1), r.max(axis=1)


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


def objections(measures: Mapping[str, float], edge_share: float, white_ratio: float) -> list[str]:
    """Why a component may be an artefact. A measure that is NaN raises none."""
    on_edge = measures["edge"] > edge_share + MAX_EDGE_EXCESS * (1 - edge_share)
    tests = {
        "follows head motion": measures["motion"] > MAX_MOTION,
        "lies on the brain's edge": on_edge and measures.get("match_r", 0) < CLEAR_MATCH,
        "lies mostly outside grey matter": measures["grey_matter"] < MIN_GREY,
        "has too much high-frequency power": measures["low_high_ratio"] < MIN_SLOWNESS * white_ratio,
        "has no distinct peaks": measures["kurtosis"] < MIN_KURTOSIS,
    }
    return [reason for reason, failed in tests.items() if failed]
