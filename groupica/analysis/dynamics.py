"""Dynamic connectivity: sliding windows, and how each run moves among the states that they cluster in."""

from dataclasses import dataclass

import numpy as np

from groupica.analysis.connectivity import fisher_z
from groupica.linalg import Array, reciprocal, spans, zscore

TAPERED = 0.15  # of the window, at each end


@dataclass(frozen=True)
class StateMeasures:
    occupancy: Array  # (k,) the share of the windows
    dwell: Array  # (k,) the mean stay in windows; NaN for a state that is never entered
    transitions: Array  # (k, k) counts from the row's state to the column's, between adjacent windows


def taper(length: int) -> Array:
    """Weights that sum to 1: flat, with raised-cosine ends."""
    edge = np.minimum(np.arange(length) + 0.5, np.arange(length)[::-1] + 0.5) / (TAPERED * length)
    weights = 1 - np.cos(np.pi * np.minimum(edge, 1))
    return weights / weights.sum()


def window_starts(frames: Array, length: int, step: int = 1) -> Array:
    """The rows at which a window of consecutive volumes begins; none spans a censored volume."""
    starts = np.arange(max(len(frames) - length + 1, 0))
    whole = frames[starts + length - 1] - frames[starts] == length - 1
    return starts[whole & ((frames[starts] - frames[:1]) % step == 0)]


def windowed_fnc(timecourses: Array, starts: Array, length: int) -> Array:
    """(windows, pairs) of weighted Pearson correlations as Fisher z, in the order of np.triu_indices."""
    n = timecourses.shape[1]
    pairs = np.ravel_multi_index(np.triu_indices(n, 1), (n, n))
    weights = taper(length).astype(np.float32)
    series = zscore(timecourses, axis=0).astype(np.float32)
    out = np.empty((len(starts), len(pairs)), np.float32)
    for span in spans(len(starts), 32):
        windows = series[starts[span, None] + np.arange(length)]
        windows -= (weights @ windows)[:, None]
        windows *= np.sqrt(weights)[:, None]
        windows *= reciprocal(np.sqrt(np.einsum("wtn,wtn->wn", windows, windows)))[:, None]
        products = np.ascontiguousarray(windows.mT) @ windows
        out[span] = fisher_z(np.take(products.reshape(len(windows), -1), pairs, axis=1))
    return out


def state_measures(states: Array, onsets: Array, n_states: int, step: int = 1) -> StateMeasures:
    """`onsets` are the windows' first volumes. A gap ends a stay, and is not a transition."""
    adjacent = np.diff(onsets) == step
    transitions = np.zeros((n_states, n_states))
    np.add.at(transitions, (states[:-1][adjacent], states[1:][adjacent]), 1)
    counts = np.bincount(states, minlength=n_states)
    stays = counts - np.diag(transitions)
    return StateMeasures(
        counts / len(states), np.where(counts > 0, counts * reciprocal(stays), np.nan), transitions
    )
