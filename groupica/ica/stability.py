"""ICASSO (Himberg, Hyvärinen and Esposito 2004): how well each component repeats across restarts."""

from dataclasses import dataclass

import numpy as np

from groupica.linalg import Array

RELIABLE = 0.7


@dataclass(frozen=True)
class Stability:
    clusters: Array  # (restarts, N): the cluster of each estimate
    index: Array  # (N,) by cluster: mean similarity inside it, less that to everything outside
    scores: Array  # (restarts,): how near each restart comes to the reliable clusters' centres


def similarity_of(unmixings: Array) -> Array:
    """|r| between the sources of (restarts, N, N) unmixing matrices that apply to the same white data."""
    rows = np.concatenate(list(unmixings))
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.abs(rows @ rows.T)


def cluster_index(similarity: Array, members: list[int]) -> float:
    """The mean similarity inside a cluster, less that to everything outside it."""
    size, inside = len(members), similarity[np.ix_(members, members)]
    if size == 1:  # an estimate that appears once has no stability
        return 0.0
    outside = (similarity[members].sum() - inside.sum()) / max(size * (len(similarity) - size), 1)
    return float((inside.sum() - inside.trace()) / (size * (size - 1)) - outside)


def match_with_first(fits: Array) -> Array:
    """(fits, N, K) rows of unit length, with each fit's put in the order of their partners in the first."""
    from scipy.optimize import linear_sum_assignment

    return np.array([fit[linear_sum_assignment(np.abs(fits[0] @ fit.T), maximize=True)[1]] for fit in fits])


def matched_index(matched: Array) -> Array:
    """(N,): the index of each component's cluster of partners.

    Across resamples this foretells replication better than free clustering does, which leaves a component
    that some fits miss in a small and flattering cluster.
    """
    similarity, order = similarity_of(matched), matched.shape[1]
    return np.array([cluster_index(similarity, list(range(k, len(similarity), order))) for k in range(order)])


def icasso(similarity: Array, n_components: int) -> Stability:
    """Clusters all restarts' estimates by average linkage; `similarity` is ordered restart by restart."""
    from scipy.cluster.hierarchy import linkage

    total = len(similarity)
    tree = linkage(np.maximum(1 - similarity, 0)[np.triu_indices(total, 1)], "average")
    groups = {i: [i] for i in range(total)}
    for step, (a, b) in enumerate(tree[: total - n_components, :2].astype(int)):
        groups[total + step] = groups.pop(a) + groups.pop(b)

    clusters = np.empty(total, int)
    index, nearness = np.zeros(n_components), np.zeros((n_components, total // n_components))
    for cluster, members in enumerate(sorted(groups.values(), key=min)):
        clusters[members] = cluster
        inside = similarity[np.ix_(members, members)]
        index[cluster] = cluster_index(similarity, members)
        centre = inside[inside.sum(axis=1).round(6).argmax()]  # in a pair, only rounding would decide
        np.maximum.at(nearness[cluster], np.array(members) // n_components, centre)
    reliable = index >= RELIABLE
    scores = nearness[reliable if reliable.any() else slice(None)].mean(axis=0)
    return Stability(clusters.reshape(-1, n_components), index, scores)
