"""How non-Gaussian and how independent sources are. Rows are sources."""

import numpy as np

from groupica.linalg import Array, inner, spans, zscore

GAUSSIAN_LOG_COSH = 0.3745672075


def excess_kurtosis(sources: Array) -> Array:
    """0 for a Gaussian, 3 for a Laplacian and -1.2 for a uniform source."""
    squares = np.square(zscore(np.asarray(sources)))
    return np.square(squares).mean(axis=-1) / squares.mean(axis=-1) ** 2 - 3


def negentropy(sources: Array) -> Array:
    """Hyvärinen's (1998) maximum-entropy approximation, in nats: 0 for a Gaussian."""
    z = zscore(np.asarray(sources))
    bell = np.exp(np.minimum(z * z, 100) * -0.5)
    asymmetry = 36 / (8 * np.sqrt(3) - 9) * (z * bell).mean(axis=-1) ** 2
    sparsity = 24 / (16 * np.sqrt(3) - 27) * (bell.mean(axis=-1) - np.sqrt(0.5)) ** 2
    return asymmetry + sparsity


def mutual_information(sources: Array, bins: int = 8, most_samples: int = 20_000) -> Array:
    """Between each pair of sources, in nats, with 0 on the diagonal.

    It is estimated from equally filled bins on evenly spaced samples, less the Miller-Madow bias.
    """
    sources = np.asarray(sources)
    sources = sources[:, :: -(-sources.shape[1] // most_samples)]
    n, size = sources.shape
    edges = np.sort(sources, axis=1)[:, np.arange(1, bins) * size // bins]
    codes = np.zeros(sources.shape, np.uint8)
    for edge in edges.T:
        codes += sources >= edge[:, None]
    counts = np.zeros((n * bins, n * bins))
    for block in spans(size, 2048):
        members = (codes[:, None, block] == np.arange(bins)[:, None]).astype(np.float32).reshape(n * bins, -1)
        counts += inner(members, members)
    joint = counts / size
    expected = np.outer(np.diag(joint), np.diag(joint))
    ratio = np.divide(joint, expected, out=np.ones_like(joint), where=joint > 0)
    information = (joint * np.log(ratio)).reshape(n, bins, n, bins).sum(axis=(1, 3))
    return np.maximum(information - (bins - 1) ** 2 / (2 * size), 0) * (1 - np.eye(n))


def amari_distance(unmixing: Array, mixing: Array) -> float:
    """0 when `unmixing` inverts `mixing` up to order and scale, and at most 1."""
    product = np.abs(np.asarray(unmixing) @ np.asarray(mixing))
    n = len(product)
    spread = sum((product.sum(axis) / product.max(axis) - 1).sum() for axis in (0, 1))
    return float(spread / (2 * n * max(n - 1, 1)))
