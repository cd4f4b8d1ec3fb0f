"""ICA of any mixtures: sound, EEG or a matrix of maps."""

import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from groupica.errors import GroupICAError, suggest
from groupica.ica.fastica import CONTRASTS
from groupica.ica.solution import Options
from groupica.ica.solvers import SOLVERS, solve
from groupica.linalg import Array, column_blocks, mix, principal_axes, reciprocal, skew_signs

CHOICES = {
    "optimizer": ("lbfgs", "natural_gradient"),
    "contrast": tuple(CONTRASTS),
    "mode": ("parallel", "deflation"),
}


@dataclass(frozen=True)
class Fit:
    """sources = unmixing @ (x - mean), and x is about mixing @ sources + mean."""

    sources: Array
    mixing: Array
    unmixing: Array
    mean: Array
    converged: bool
    n_iter: int


def unmix(
    x: ArrayLike,
    algorithm: str = "infomax",
    n_components: int | None = None,
    seed: int = 0,
    *,
    workers: int | None = None,
    **options: Any,
) -> Fit:
    """Separates `x`, (signals, samples), into unit-variance, positively skewed sources, largest first.

    For `iva`, `x` is (datasets, signals, samples) and every result has that leading axis too.
    The options are `optimizer`, `contrast`, `mode`, `max_iter` and `tolerance`.
    """
    _check_options(algorithm, options)
    _check_numbers(n_components=n_components, seed=seed, workers=workers, **options)
    joint = SOLVERS[algorithm].joint
    try:
        x = np.asarray(x)
    except ValueError:
        raise GroupICAError("The signals, and any datasets, must all be of one length.") from None
    if x.ndim != 2 + joint or not 0 < x.shape[-2] < x.shape[-1] or x.dtype.kind not in "fiu":
        layout = "(datasets, signals, samples)" if joint else "(signals, samples)"
        raise GroupICAError(
            f"{algorithm} needs real numbers of shape {layout}, with more samples than signals; "
            f"got {x.dtype} of shape {x.shape}."
        )
    datasets = x if joint else x[None]
    whitened = [whiten(dataset, n_components) for dataset in datasets]
    white, whiteners, loadings, means = map(np.stack, zip(*whitened, strict=True))
    with threadpool_limits(1, "blas"):
        threads = workers or os.cpu_count() or 1
        fit = solve(white if joint else white[0], algorithm, Options(**options), seed, threads)
    rotation = fit.unmixing if joint else fit.unmixing[None]
    sources = mix(rotation, white)
    mixing = loadings @ np.linalg.inv(rotation)
    signs = skew_signs(sources.mean(axis=0))
    order = np.argsort(-np.square(mixing).sum(axis=(0, 1)), kind="stable")
    sources *= signs[:, None].astype(np.float32)
    parts = (
        sources[:, order],
        (mixing * signs)[..., order],
        (signs[:, None] * rotation @ whiteners)[:, order],
        means,
    )
    sources, mixing, unmixing, means = (part if joint else part[0] for part in parts)
    return Fit(sources, mixing, unmixing, means, fit.converged, fit.n_iter)


def whiten(x: Array, n_components: int | None = None) -> tuple[Array, Array, Array, Array]:
    """The leading principal components as white float32 rows, the matrices to and from them, the mean."""
    mean = x.mean(axis=1, keepdims=True, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise GroupICAError("The mixtures hold NaN or infinite values; remove or fill them first.")
    covariance = np.zeros((len(x), len(x)))
    for block in column_blocks(x):
        centred = x[:, block] - mean
        covariance += centred @ centred.T
    covariance /= x.shape[1] - 1
    n = len(x) if n_components is None else n_components
    # Without a reduction the signals' units do not matter, so they should not affect the rank.
    scale = reciprocal(np.sqrt(np.diag(covariance))) if n == len(x) else np.ones(len(x))
    values, axes = principal_axes(covariance * np.outer(scale, scale), 1e-12)
    if not 1 <= n <= len(values):
        raise GroupICAError(
            f"Cannot find {n} components in mixtures of rank {len(values)}; "
            f"set n_components between 1 and {len(values)}."
        )
    whitener = (axes[:, :n] / np.sqrt(values[:n])).T * scale
    white = np.empty((n, x.shape[1]), np.float32)
    for block in column_blocks(x):
        white[:, block] = whitener @ (x[:, block] - mean)
    return white, whitener, covariance @ whitener.T, mean


def _check_options(algorithm: str, options: dict[str, Any]) -> None:
    if algorithm not in SOLVERS:
        raise GroupICAError(f"Unknown algorithm '{algorithm}'. {suggest(str(algorithm), SOLVERS)}")
    known = (*SOLVERS[algorithm].options, "max_iter", "tolerance")
    for name, value in options.items():
        if name not in known:
            raise GroupICAError(f"{algorithm} has no option '{name}'. {suggest(name, known)}")
        if name in CHOICES and value not in CHOICES[name]:
            raise GroupICAError(f"Unknown {name} '{value}'. {suggest(str(value), CHOICES[name])}")


def _check_numbers(tolerance: Any = None, **others: Any) -> None:
    if not (tolerance is None or (isinstance(tolerance, Real) and float(tolerance) > 0)):
        raise GroupICAError(f"`tolerance` should be a number above 0; got {tolerance!r}.")
    for name, least in {"n_components": 1, "seed": 0, "workers": 1, "max_iter": 1}.items():
        value = others.get(name, least)
        optional = value is None and name != "max_iter"
        if not (optional or (isinstance(value, Integral) and int(value) >= least)):
            raise GroupICAError(f"`{name}` should be an integer of at least {least}; got {value!r}.")
