import numpy as np
import pytest

from groupica import GroupICAError
from groupica.files.disk_matrix import DiskMatrix
from groupica.stages.concatenate import Stack
from groupica.stages.group_pca import exact_is_cheaper, group_pca
from groupica.stages.krylov import RESIDUAL


def slowly_decaying(runs, voxels):
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((150, voxels)) * np.arange(1, 151)[:, None] ** -0.5
    parts = [rng.standard_normal((12, 150)) @ shared + rng.standard_normal((12, voxels)) for _ in range(runs)]
    return [(part - part.mean(axis=1, keepdims=True)).astype(np.float32) for part in parts]


@pytest.mark.parametrize(("voxels", "exact"), [(2000, True), (300, True), (2000, False), (13_000, False)])
def test_each_method_gives_the_svd_in_any_order(voxels, exact):
    parts = slowly_decaying(60, voxels)
    _, singular, axes = np.linalg.svd(np.concatenate(parts).astype(float), full_matrices=False)
    for ordered in (parts, parts[::-1]):
        found = group_pca(Stack(ordered), 10, exact)
        np.testing.assert_allclose(found.eigenvalues[:10], singular[:10] ** 2 / (voxels - 1), rtol=1e-4)
        np.testing.assert_allclose(np.cov(found.white), np.eye(10), atol=1e-5)
        assert np.abs(np.vecdot(found.white, axes[:10])).min() / np.sqrt(voxels - 1) > 0.9999
        assert found.total_variance == pytest.approx((singular**2).sum() / (voxels - 1), rel=1e-5)
        assert found.passes <= 4
        assert found.residual <= RESIDUAL


@pytest.mark.parametrize(("voxels", "exact"), [(500, True), (500, False), (200, False)])
def test_too_many_components_states_the_rank(voxels, exact):
    with pytest.raises(GroupICAError, match="rank 12"):
        group_pca(Stack(slowly_decaying(1, voxels) * 5), 15, exact)


def test_large_stacks_are_never_decomposed_exactly():
    assert exact_is_cheaper((800, 70_000), 20)
    assert exact_is_cheaper((3000, 70_000), 150)
    assert not exact_is_cheaper((50_000, 70_000), 50)


def test_the_stack_is_a_lazy_view_of_files(tmp_path):
    parts = slowly_decaying(5, 100)
    stack = Stack([DiskMatrix(tmp_path / str(i), part.shape) for i, part in enumerate(parts)])
    lazy = [stack.as_dask(axis) for axis in (0, 1)]  # the files do not exist yet
    for i, part in enumerate(parts):
        part.tofile(tmp_path / str(i))
    for array in lazy:
        np.testing.assert_array_equal(array.compute(), np.concatenate(parts))


def test_the_loadings_that_come_free_are_the_stacks_regression_on_the_maps():
    parts = slowly_decaying(100, 1500)  # enough rows that only the leading eigenvectors are found
    stack, found = np.concatenate(parts).astype(float), group_pca(Stack(parts), 10, exact=True)
    np.testing.assert_allclose(found.loadings, np.linalg.lstsq(found.white.T, stack.T)[0].T, atol=1e-4)
    np.testing.assert_allclose(found.eigenvalues, np.linalg.eigvalsh(np.cov(stack))[:-51:-1], rtol=1e-4)


@pytest.mark.parametrize("voxels", [2000, 13_000])
def test_the_loadings_after_iterating_are_that_regression_too(voxels):
    parts = slowly_decaying(60, voxels)
    found = group_pca(Stack(parts), 10, exact=False, spare=15)
    maps = np.concatenate([found.white, found.spare]).astype(float)
    np.testing.assert_allclose(
        found.loadings, np.linalg.lstsq(maps.T, np.concatenate(parts).T)[0].T, atol=1e-4
    )


@pytest.mark.parametrize(("order", "iterates"), [(4, True), (12, False)])
def test_an_order_that_reaches_into_the_noise_is_solved_exactly(monkeypatch, order, iterates):
    monkeypatch.setattr("groupica.stages.group_pca.exact_is_cheaper", lambda *_: False)
    rng = np.random.default_rng(0)
    rows = 0.3 * rng.standard_normal((400, 4)) @ rng.standard_normal((4, 4000)) + rng.standard_normal(
        (400, 4000)
    )
    found = group_pca(Stack([(rows - rows.mean(axis=1, keepdims=True)).astype("f4")]), order)
    assert (found.residual > 0) == iterates
