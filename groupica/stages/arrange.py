"""The order, sign and scale of the components, which ICA leaves open."""

from dataclasses import dataclass

import numpy as np

from groupica.linalg import Array, correlate, mix, skew_signs


@dataclass(frozen=True)
class Components:
    maps: Array  # (N, V): unit variance, positive skew, largest first
    variance_explained: Array
    transform: Array  # (N, N): from the maps as found to these
    order: Array  # where each was among those found


def arrange(maps: Array, explained: Array) -> Components:
    spread = np.sqrt(np.vecdot(maps, maps) / (maps.shape[1] - 1))
    order = np.argsort(-explained, kind="stable")
    transform = np.diag(skew_signs(maps) / spread)[order]
    return Components(mix(transform, maps), explained[order], transform, order)


def match_components(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The one-to-one pairing of two sets of maps with the largest total |r|: both indices, and |r|."""
    from scipy.optimize import linear_sum_assignment

    similarity = np.abs(correlate(a, b))
    rows, columns = linear_sum_assignment(similarity, maximize=True)
    return rows, columns, similarity[rows, columns]
