"""Gaussian smoothing as three small matrix products, which BLAS does faster than a filter loop."""

from collections.abc import Sequence

import numpy as np

from groupica.linalg import Array, Smoother


def gaussian_smoother(shape: Sequence[int], voxel_size: Sequence[float], fwhm: float) -> Smoother:
    """Smooths (volumes, voxels) rows with x varying fastest, as nilearn's `smooth_img` does."""
    sigmas = fwhm / np.sqrt(8 * np.log(2)) / np.asarray(voxel_size)
    along_x, along_y, along_z = (_axis_matrix(n, sigma) for n, sigma in zip(shape, sigmas, strict=True))
    nx, ny, nz = shape

    def smooth(volumes: Array) -> Array:
        out = volumes.reshape(-1, nx) @ along_x.T
        out = along_y @ out.reshape(-1, ny, nx)
        return (along_z @ out.reshape(-1, nz, ny * nx)).reshape(len(volumes), -1)

    return smooth


def _axis_matrix(length: int, sigma: float) -> Array:
    """A kernel cut at four sigmas, reflected at the edges."""
    radius = int(4 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    reflected = np.pad(np.arange(length), radius, mode="symmetric")
    sources = np.lib.stride_tricks.sliding_window_view(reflected, len(kernel))
    matrix = np.zeros((length, length), np.float32)
    np.add.at(matrix, (np.arange(length)[:, None], sources), kernel / kernel.sum())
    return matrix
