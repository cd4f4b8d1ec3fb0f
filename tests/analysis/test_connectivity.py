import networkx as nx
import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import run_glm
from scipy.signal import detrend, lfilter
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from groupica.analysis import graph
from groupica.analysis.connectivity import clean_timecourses, despike, fnc
from groupica.analysis.dynamics import (
    MetaStates,
    nearest_windows,
    state_measures,
    stationary_surrogate,
    taper,
    window_starts,
    windowed_fnc,
)
from groupica.analysis.spectra import multitaper, rebin
from groupica.analysis.states import distances, fit_states, score_states
from groupica.analysis.task import drift_regressors, fit_task
from groupica.stages.clean import cleaning_operator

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


def test_windows_are_weighted_correlations_of_the_uncensored_volumes():
    frames = np.delete(np.arange(90), [25, *range(50, 60)])
    assert window_starts(frames, 20).tolist() == [*range(37), *range(54, 71)]  # 6 of the 20 may be censored
    kept = (frames >= 20) & (frames < 40)
    covariance = np.cov(COURSES[:79][kept].T, aweights=np.delete(taper(20), 5))
    expected = (covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))))[
        np.triu_indices(5, 1)
    ]
    found = windowed_fnc(COURSES[:79], np.array([20]), 20, frames)
    np.testing.assert_allclose(np.tanh(found[0]), expected, atol=1e-5)


def test_a_gap_does_not_end_a_stay():
    states, starts = np.array([0, 0, 1, 1, 1, 0]), np.array([0, 1, 2, 3, 8, 9])
    found = state_measures(states[nearest_windows(starts, np.arange(10))], 3)
    assert found.dwell == pytest.approx([1.5, 7, np.nan], nan_ok=True)
    assert found.transitions[:2, :2].tolist() == [[1, 1], [1, 6]]


def test_surrogates_keep_spectra_and_correlations():
    surrogate = stationary_surrogate(COURSES, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(surrogate.T), np.cov(COURSES.T))
    np.testing.assert_allclose(np.abs(np.fft.rfft(surrogate.T)), np.abs(np.fft.rfft(COURSES.T)))
    assert abs(np.corrcoef(surrogate[:, 0], COURSES[:, 0])[0, 1]) < 0.3


def test_meta_states_count_and_measure_a_path():
    meta = MetaStates.fit(np.linspace(-1, 1, 800)[:, None] * [1, -1], np.eye(2))
    grades = meta.grades(np.array([[-0.9, 0.1], [-0.8, 0.2], [0.3, 0.6], [-0.9, 0.1]]))
    assert grades.tolist() == [[-4, 1], [-4, 1], [2, 3], [-4, 1]]
    assert MetaStates.measures(grades).tolist() == [2, 2, 8, 16]


def test_a_filter_does_not_bring_confounds_back():
    confounds, frames = np.cumsum(np.random.default_rng(1).standard_normal((200, 24)), axis=0), np.arange(200)
    confounds[:, 12:] = np.diff(confounds[:, :12], axis=0, prepend=0)
    courses = cleaning_operator(frames, confounds=confounds) @ COURSES
    filtered = cleaning_operator(frames, low_pass=0.1, tr=2) @ detrend(confounds, axis=0)

    def share(**options):
        cleaned = clean_timecourses(courses, tr=2, low_pass=0.1, **options)
        return np.square(filtered @ np.linalg.lstsq(filtered, cleaned)[0]).sum() / np.square(cleaned).sum()

    assert share() > 0.05
    assert share(confounds=confounds) < 1e-12


def test_graph_measures_are_networkxs():
    weights = graph.positive_weights(fnc(np.random.default_rng(0).standard_normal((30, 12))))
    network, modules = nx.from_numpy_array(weights), graph.find_modules(weights)
    np.testing.assert_allclose(
        graph.clustering(weights), list(nx.clustering(network, weight="weight").values())
    )
    lengths = dict(nx.all_pairs_dijkstra_path_length(network, weight=lambda a, b, edge: 1 / edge["weight"]))
    expected = [sum(1 / length for length in lengths[node].values() if length) / 11 for node in network]
    np.testing.assert_allclose(graph.efficiency(weights), expected)
    parts = [np.flatnonzero(modules == module) for module in set(modules)]
    assert graph.modularity(weights, modules) == pytest.approx(nx.community.modularity(network, parts))
    assert len(parts) > 1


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


def test_the_task_fit_is_nilearns():
    rng = np.random.default_rng(0)
    regressors, drifts = rng.standard_normal((300, 2)), drift_regressors(np.arange(300), 2.0)
    noise = [lfilter([1], [1, -rho], rng.standard_normal(300)) for rho in (-0.4, 0, 0.3, 0.31, 0.9)]
    courses = np.transpose(noise) + regressors @ rng.standard_normal((2, 5)) + 100
    fit = fit_task(courses, regressors, np.gradient(regressors, axis=0), drifts, np.array([[1.0, -1]]))
    weights = np.r_[1, -1, np.zeros(drifts.shape[1])]
    theirs = compute_contrast(*run_glm(courses, np.c_[regressors, drifts], "ar1"), weights)
    np.testing.assert_allclose(fit.effects[0], theirs.effect_size(), rtol=1e-8)
    np.testing.assert_allclose(fit.t[0], theirs.stat(), rtol=1e-8)
