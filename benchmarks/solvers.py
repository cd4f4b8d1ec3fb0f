"""Each solver at N = 100 on 70,000 samples of sparse, map-like sources with noise."""

import os
import warnings

import numpy as np
from mne.preprocessing import infomax
from picard import picard
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

from benchmarks.measure import call, faster
from groupica import unmix
from groupica.ica import amari_distance

REPEATS = 2


def white_mixtures(n=100, samples=70_000):
    rng = np.random.default_rng(0)
    points, centres = rng.random((samples, 3)), rng.random((n, 2, 1, 3))
    sources = np.array([np.exp(-((points - own) ** 2).sum(-1) / 0.003).sum(0) for own in centres])
    sources += 0.02 * rng.standard_normal(sources.shape)
    sources -= sources.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(np.cov(sources))
    mixing = np.linalg.qr(rng.standard_normal((n, n)))[0] @ (vectors / np.sqrt(values)).T
    return mixing @ sources, mixing


def rows(folder):
    warnings.simplefilter("ignore")
    x, mixing = white_mixtures()
    single = x.astype(np.float32)

    def scikit_learn(**options):
        return lambda: FastICA(whiten=False, random_state=0, **options).fit(single.T).components_

    def with_picard(extended):
        return lambda: picard(x, ortho=False, extended=extended, whiten=False, tol=1e-5, random_state=0)[1]

    cases = [
        ("Infomax", {}, "python-picard", with_picard(False)),
        ("Infomax", {}, "MNE", lambda: infomax(x.T, extended=False, verbose=False)),
        ("Extended Infomax", {"algorithm": "extended_infomax"}, "python-picard", with_picard(True)),
        ("FastICA", {"algorithm": "fastica"}, "scikit-learn", scikit_learn()),
        (
            "FastICA, deflation",
            {"algorithm": "fastica", "mode": "deflation"},
            "scikit-learn",
            scikit_learn(algorithm="deflation"),
        ),
        (
            "FastICA, deflation, at the peer's tolerance",
            {"algorithm": "fastica", "mode": "deflation", "tolerance": 1e-4},
            "scikit-learn",
            scikit_learn(algorithm="deflation"),
        ),
        ("Kurtosis", {"algorithm": "kurtosis"}, "scikit-learn's cube", scikit_learn(fun="cube")),
    ]
    for case, options, peer, function in cases:
        with threadpool_limits(os.cpu_count(), "blas"):  # the peers use the cores through BLAS
            ours, fit = call(lambda options=options: unmix(single, **options), REPEATS)
            theirs, unmixing = call(function, REPEATS)
        errors = (amari_distance(matrix, mixing) for matrix in (fit.unmixing, unmixing))
        yield faster(
            f"{case}, N = 100", ours, peer, theirs, "Amari distance {:.4f} against {:.4f}".format(*errors)
        )
