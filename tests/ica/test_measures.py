import numpy as np
import pytest
from scipy import stats

from groupica.ica import amari_distance, excess_kurtosis, mutual_information, negentropy
from groupica.ica.stability import icasso, similarity_of

rng = np.random.default_rng(0)
SOURCES = np.array([rng.standard_normal(20000), rng.laplace(size=20000), rng.uniform(size=20000)])


def test_kurtosis_and_negentropy():
    np.testing.assert_allclose(excess_kurtosis(SOURCES), stats.kurtosis(SOURCES, axis=1))
    gaussian, laplacian, _ = negentropy(SOURCES)
    assert gaussian < 1e-3
    assert laplacian == pytest.approx(0.5 * np.log(np.pi / np.e), abs=0.03)


def test_mutual_information_of_gaussians():
    other = np.random.default_rng(1).standard_normal(20000)
    information = mutual_information([SOURCES[0], 0.6 * SOURCES[0] + 0.8 * other, SOURCES[1]])
    assert information[0, 1] == pytest.approx(-0.5 * np.log(1 - 0.36), rel=0.15)
    assert information[0, 2] < 1e-3


def test_amari_distance_ignores_order_and_scale():
    assert amari_distance(np.eye(3)[[2, 0, 1]] * [2, -1, 5], np.eye(3)) == 0
    assert amari_distance(np.ones((3, 3)), np.eye(3)) == 1


def test_components_that_wander_have_low_stability():
    restarts = np.tile(np.eye(8), (10, 1, 1))
    restarts[:, 2:, 2:] = stats.ortho_group.rvs(6, 10, random_state=0)
    found = icasso(similarity_of(restarts), 8)
    np.testing.assert_allclose(found.index[found.clusters[0, :2]], 1)
    assert found.index[found.clusters[0, 2:]].max() < 0.7


def test_rounding_does_not_choose_between_two_restarts():
    rng = np.random.default_rng(0)
    first = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    fits = np.array([first, first + 0.1 * rng.standard_normal((6, 6))])
    nudged = (fits + 1e-9 * rng.standard_normal(fits.shape) for _ in range(20))
    assert np.ptp([icasso(similarity_of(own), 6).scores for own in nudged], axis=0).max() < 1e-6
