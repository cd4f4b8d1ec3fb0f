"""k-means under city-block distance, which scikit-learn lacks, or Euclidean distance."""

from dataclasses import dataclass

import numpy as np

from groupica.linalg import Array, reciprocal, spans

RESTARTS = 10
MAX_STEPS = 100
MOSTLY = 0.5


@dataclass(frozen=True)
class Score:
    dispersion: float  # the mean distance to the nearest centroid
    silhouette: float  # the mean of 1 - nearest / second nearest


def score_states(windows: Array, n_states: int, distance: str = "cityblock", seed: int = 0) -> Score:
    """How well states fitted on alternate stretches of the windows suit the other stretches.

    Overlapping windows are so alike that a score on the fitted ones rises with the number of states.
    """
    held = np.arange(len(windows)) * 8 // len(windows) % 2 == 1
    gaps = distances(windows[held], fit_states(windows[~held], n_states, distance, seed), distance)
    nearest, second = np.sort(gaps, axis=1)[:, :2].T
    return Score(float(nearest.mean()), float(np.mean(1 - nearest * reciprocal(second))))


def fit_states(windows: Array, n_states: int, distance: str = "cityblock", seed: int = 0) -> Array:
    """The (k, features) centroids, the most frequent first.

    The restarts are Euclidean, on the matrix of inner products; the best is refined under `distance`.
    """
    rng = np.random.default_rng(seed)
    sample = windows[:: -(-len(windows) // 1000)]
    centred = sample - sample.mean(axis=0)
    gram = centred @ centred.T
    _, labels = min((_kernel_means(gram, n_states, rng) for _ in range(RESTARTS)), key=lambda fit: fit[0])
    centroids = _centres(sample, labels, sample[:n_states], "euclidean")
    labels = np.full(len(windows), -1)
    for _ in range(MAX_STEPS):
        previous, labels = labels, distances(windows, centroids, distance).argmin(axis=1)
        if (labels != previous).mean() < 1e-3:
            break
        centroids = _centres(windows, labels, centroids, distance)
    return centroids[np.argsort(-np.bincount(labels, minlength=n_states), kind="stable")]


def private_state(states: Array, owners: Array) -> tuple[int, int] | None:
    """A state that is mostly one person's, though they hold few of the windows, and that person."""
    counts = np.zeros((states.max() + 1, owners.max() + 1))
    np.add.at(counts, (states, owners), 1)
    shares = counts * reciprocal(counts.sum(axis=1, keepdims=True))
    shares *= shares > np.maximum(MOSTLY, 3 * counts.sum(axis=0) / len(states))
    state, owner = np.unravel_index(shares.argmax(), shares.shape)
    return (int(state), int(owner)) if shares.any() else None


def distances(windows: Array, centroids: Array, distance: str) -> Array:
    if distance == "euclidean":
        squares = (
            np.vecdot(windows, windows)[:, None] - 2 * windows @ centroids.T + np.vecdot(centroids, centroids)
        )
        return np.sqrt(np.maximum(squares, 0))
    # |a - b| = a + b - 2 min(a, b) leaves one elementwise pass, and the sums to BLAS.
    ones = np.ones(windows.shape[1], windows.dtype)
    out = (windows @ ones)[:, None] + centroids @ ones
    for span in spans(len(windows), 100_000 // windows.shape[1]):
        for k, centroid in enumerate(centroids):
            out[span, k] -= 2 * (np.minimum(windows[span], centroid) @ ones)
    return np.maximum(out, 0)


def _centres(windows: Array, labels: Array, previous: Array, distance: str) -> Array:
    centres = previous.copy()
    for k in np.unique(labels):
        members = np.flatnonzero(labels == k)
        for span in spans(windows.shape[1], 500_000 // len(members)):
            centres[k, span] = _centre(windows[members, span], distance)
    return centres


def _centre(members: Array, distance: str) -> Array:
    if distance == "euclidean":
        return members.mean(axis=0)
    ordered = np.ascontiguousarray(members.T)
    ordered.sort(axis=1)  # sorting is vectorised, and so faster than np.median's partition
    return (ordered[:, (len(members) - 1) // 2] + ordered[:, len(members) // 2]) / 2


def _kernel_means(gram: Array, n_states: int, rng: np.random.Generator) -> tuple[float, Array]:
    """Lloyd's algorithm from a k-means++ start: the summed squared distances, and the labels."""
    norms = np.diag(gram)
    squares = np.empty((0, len(gram)))
    for _ in range(n_states):
        weights = np.maximum(squares.min(axis=0), 0) + 1e-12 if len(squares) else np.ones(len(gram))
        chosen = rng.choice(len(gram), p=weights / weights.sum())
        squares = np.r_[squares, [norms - 2 * gram[chosen] + norms[chosen]]]
    labels = squares.argmin(axis=0)
    for _ in range(MAX_STEPS):
        members = (labels == np.arange(n_states)[:, None]).astype(gram.dtype)
        members *= reciprocal(members.sum(axis=1, keepdims=True))
        products = members @ gram
        squares = norms - 2 * products + np.vecdot(products, members)[:, None]
        previous, labels = labels, squares.argmin(axis=0)
        if np.array_equal(previous, labels):
            break
    return float(squares.min(axis=0).sum()), labels
