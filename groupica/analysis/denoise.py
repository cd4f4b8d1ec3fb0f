"""Regressing components out of a run."""

import numpy as np

from groupica.linalg import Array, Matrix, column_blocks, mix, zscore


def remove_components(
    data: Matrix, timecourses: Array, noise: Array, rows: Array, aggressive: bool = False
) -> None:
    """Subtracts the `noise` columns' fit from (T, V) data in place, in the `rows` that have time courses.

    By default all components are fitted together, so variance shared with a kept component stays.
    `aggressive` fits the noise alone. Each voxel keeps its mean, and values that are not finite become 0.
    """
    design = np.zeros((data.shape[0], timecourses.shape[1]))  # a row of zeros neither counts nor changes
    design[rows] = zscore(timecourses, axis=0)
    weights = np.linalg.pinv(design[:, noise]) if aggressive else np.linalg.pinv(design)[noise]
    for block in column_blocks(data):
        part = data[:, block]
        part[~np.isfinite(part)] = 0
        part -= mix(design[:, noise], mix(weights, part - part[rows[0]]))
        data[:, block] = part
