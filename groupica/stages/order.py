"""How many components a run holds, from its eigenvalues (descending, all above rounding error)."""

import numpy as np

from groupica.linalg import Array


def estimate_order(eigenvalues: Array, n_voxels: int, rule: str | float) -> int:
    """`rule` is "mdl", "kaiser", or the fraction of the variance to keep."""
    if rule == "mdl":
        return mdl_order(eigenvalues, n_voxels)
    if rule == "kaiser":
        return max(1, int((eigenvalues > eigenvalues.mean()).sum()))
    share = np.cumsum(eigenvalues) / eigenvalues.sum()
    return min(int(np.searchsorted(share, float(rule))) + 1, len(eigenvalues))


def mdl_order(eigenvalues: Array, n_voxels: int) -> int:
    """Minimum description length, counting only as many voxels as are effectively independent.

    By the Marchenko-Pastur law, p noise eigenvalues from n independent samples have a variance of p / n
    times their squared mean. That gives n from the noise alone, whatever made it smooth. The split
    between signal and noise and the estimate of n are refined in turn, starting from a generous order.
    """
    order = len(eigenvalues) // 2
    while order > 1:
        noise = eigenvalues[order:]
        spread = max(noise.var() / noise.mean() ** 2, len(noise) / n_voxels)
        best = int(mdl_curve(eigenvalues, max(len(noise) / spread, len(eigenvalues))).argmin()) + 1
        if best >= order:
            break
        order = best
    return max(order, 1)


def mdl_curve(eigenvalues: Array, samples: float) -> Array:
    """The criterion of Wax and Kailath (1985) for orders 1 to p - 1."""
    p = len(eigenvalues)
    k = np.arange(1, p)
    arithmetic = np.cumsum(eigenvalues[::-1])[::-1][1:] / (p - k)
    log_geometric = np.cumsum(np.log(eigenvalues[::-1]))[::-1][1:] / (p - k)
    misfit = samples * (p - k) * (np.log(arithmetic) - log_geometric)
    return (misfit + (1 + k * (2 * p - k + 1) / 2) * np.log(samples)) / 2
