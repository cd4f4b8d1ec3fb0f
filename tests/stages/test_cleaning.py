import nibabel as nib
import numpy as np
import pytest
from nilearn import image, signal

from groupica.stages.clean import cleaning_operator
from groupica.stages.smooth import gaussian_smoother


@pytest.mark.parametrize("censored", [[], [0, 1, 30, 31, 50]])
@pytest.mark.parametrize("detrend", [False, True])
@pytest.mark.parametrize(
    "band", [{}, {"high_pass": 0.01}, {"low_pass": 0.1}, {"high_pass": 0.01, "low_pass": 0.1}]
)
def test_the_operator_is_nilearns_cleaning(band, detrend, censored):
    rng = np.random.default_rng(0)
    data, confounds = rng.standard_normal((120, 7)) + 100, np.cumsum(rng.standard_normal((120, 5)), axis=0)
    frames = np.delete(np.arange(120), censored)
    expected = signal.clean(
        data.copy(),
        detrend=detrend,
        standardize=None,
        confounds=confounds,
        t_r=2.0,
        sample_mask=frames.copy(),
        **band,
    )
    if censored and detrend and not band:  # nilearn closes the gaps first, which bends the trend
        design = np.c_[np.ones(len(frames)), frames, confounds[frames]]
        expected = data[frames] - design @ np.linalg.lstsq(design, data[frames])[0]
    operator = cleaning_operator(frames, confounds=confounds[frames], detrend=detrend, tr=2.0, **band)
    np.testing.assert_allclose(operator @ data[frames], expected - expected.mean(axis=0), atol=1e-7)


def test_the_rank_counts_only_confounds_that_remove_something():
    confounds = np.random.default_rng(0).standard_normal((50, 4))
    redundant = np.c_[confounds, 2 * confounds[:, 0], np.zeros(50), np.full(50, 7.0), np.arange(50)]
    assert cleaning_operator(np.arange(50), confounds=redundant, detrend=True).rank() == 50 - 2 - 4
    assert 55 <= cleaning_operator(np.arange(200), high_pass=0.01, low_pass=0.08, tr=2).rank() <= 72


@pytest.mark.parametrize("shape", [(12, 9, 7), (10, 8, 1)])
def test_smoothing_is_nilearns(shape):
    data = np.random.default_rng(0).standard_normal((*shape, 3)).astype(np.float32)
    expected = image.smooth_img(nib.Nifti1Image(data, np.diag([2, 3, 4, 1.0])), 7).get_fdata()
    found = gaussian_smoother(shape, (2, 3, 4), 7)(data.T.reshape(3, -1))
    np.testing.assert_allclose(found, expected.T.reshape(3, -1), atol=1e-5)


def test_filtering_across_a_long_gap_does_not_inflate_the_noise():
    operator = cleaning_operator(np.delete(np.arange(200), np.arange(90, 120)), high_pass=0.01, tr=2)
    assert np.linalg.norm(operator, axis=1)[20:-20].max() < 1.1
