import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from scipy.signal import lfilter
from scipy.signal.windows import dpss
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from groupica.analysis.connectivity import despike, fnc
from groupica.analysis.dynamics import state_measures, taper, window_starts, windowed_fnc
from groupica.analysis.spectra import multitaper, rebin, slepians
from groupica.analysis.states import distances, fit_states, score_states

COURSES = np.random.default_rng(0).standard_normal((200, 5)) @ (np.eye(5) + 0.2)


def test_partial_correlation_is_nilearns():
    standard = (COURSES - COURSES.mean(axis=0)) / COURSES.std(axis=0)
    expected = ConnectivityMeasure(kind="partial correlation").fit_transform([standard])[0] - np.eye(5)
    np.testing.assert_allclose(np.tanh(fnc(COURSES, "partial")), expected, atol=1e-8)


def test_despiking_takes_spikes_and_spares_noise():
    spiked = COURSES.copy()
    spiked[50] += 15
    assert np.abs(despike(spiked)[50]).max() < 3
    assert (despike(COURSES) != COURSES).mean() < 0.005


def test_windows_are_weighted_correlations_that_span_no_gap():
    frames = np.delete(np.arange(60), [25])
    starts = window_starts(frames, 20)
    assert frames[starts].tolist() == [*range(6), *range(26, 41)]
    covariance = np.cov(COURSES[30:50].T, aweights=taper(20))
    expected = (covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))))[
        np.triu_indices(5, 1)
    ]
    np.testing.assert_allclose(np.tanh(windowed_fnc(COURSES, np.array([30]), 20)[0]), expected, atol=1e-5)


def test_a_gap_ends_a_stay_and_is_no_transition():
    found = state_measures(np.array([0, 0, 1, 1, 1, 0]), np.array([0, 1, 2, 3, 10, 20]), 3)
    assert found.occupancy.tolist() == [0.5, 0.5, 0]
    assert found.dwell == pytest.approx([1.5, 1.5, np.nan], nan_ok=True)
    assert found.transitions[:2, :2].tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(("distance", "centre"), [("cityblock", np.median), ("euclidean", np.mean)])
def test_states(distance, centre):
    rng = np.random.default_rng(0)
    windows = (
        rng.standard_normal((4, 30))[rng.integers(4, size=600)] + rng.standard_normal((600, 30))
    ).astype("f4")
    centroids = fit_states(windows, 4, distance)
    gaps = distances(windows, centroids, distance)
    np.testing.assert_allclose(gaps, cdist(windows, centroids, distance), rtol=1e-4)
    np.testing.assert_allclose(centroids[0], centre(windows[gaps.argmin(axis=1) == 0], axis=0), atol=1e-5)
    assert (
        adjusted_rand_score(gaps.argmin(axis=1), KMeans(4, n_init=10, random_state=0).fit_predict(windows))
        > 0.98
    )
    assert max(range(2, 8), key=lambda k: score_states(windows, k, distance).silhouette) == 4


def test_spectra_find_a_tone():
    assert rebin(np.linspace(0, 1, 9), np.ones((9, 1)), np.linspace(0, 1, 17)) == pytest.approx(1 / 16)
    np.testing.assert_allclose(np.abs(slepians(90)), np.abs(dpss(90, 3, 5)), atol=1e-9)
    frequencies, power = multitaper(np.sin(2 * np.pi * 0.06 * 2 * np.arange(300))[:, None], 2.0)
    assert rebin(frequencies, power, np.array([0, 0.05, 0.07, 0.25]))[:, 0] == pytest.approx(
        [0, 1, 0], abs=0.01
    )


@pytest.mark.parametrize("censored", [np.arange(80, 110), np.arange(5, 190, 9)])
@pytest.mark.parametrize("autocorrelation", [0, 0.6])
def test_censoring_does_not_bias_spectra(censored, autocorrelation):
    noise = lfilter([1], [1, -autocorrelation], np.random.default_rng(0).standard_normal((200, 500)), axis=0)
    frames, edges = np.delete(np.arange(200), censored), np.linspace(0, 0.25, 6)
    whole, gapped = (
        rebin(*spectrum, edges).mean(axis=1)
        for spectrum in (multitaper(noise, 2), multitaper(noise[frames], 2, frames))
    )
    np.testing.assert_allclose(gapped, whole, rtol=0.05)
