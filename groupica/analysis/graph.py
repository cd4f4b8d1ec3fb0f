"""Weighted graph measures (Rubinov and Sporns 2010), of symmetric weights of 0 or more."""

import numpy as np

from groupica.linalg import Array, reciprocal


def positive_weights(fisher_z: Array) -> Array:
    return np.maximum(np.tanh(fisher_z), 0)


def clustering(weights: Array) -> Array:
    """Each node's mean geometric intensity of triangles, by Onnela's definition."""
    roots, degrees = np.cbrt(weights * reciprocal(weights.max())), np.count_nonzero(weights, axis=1)
    return np.vecdot(roots @ roots, roots) * reciprocal(degrees * (degrees - 1))


def efficiency(weights: Array) -> Array:
    """Each node's mean inverse distance to the others, where an edge is as long as its weight's inverse."""
    from scipy.sparse.csgraph import shortest_path

    distances = shortest_path(reciprocal(weights), method="FW", directed=False)  # half the edges exist
    return reciprocal(distances).sum(axis=1) / (len(weights) - 1)


def modularity(weights: Array, modules: Array) -> float:
    """Newman's Q for the given module of each node."""
    shares = weights * reciprocal(weights.sum())
    excess = shares - np.outer(shares.sum(axis=0), shares.sum(axis=0))
    return float(excess[modules[:, None] == modules].sum())


def find_modules(weights: Array) -> Array:
    """Each node's module, from 1, by Clauset, Newman and Moore's greedy search."""
    import networkx as nx

    modules = np.arange(1, len(weights) + 1)
    if weights.any():
        found = nx.community.greedy_modularity_communities(nx.from_numpy_array(weights), weight="weight")
        for number, nodes in enumerate(found, 1):
            modules[list(nodes)] = number
    return modules
