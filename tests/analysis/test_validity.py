"""A quick, seeded form of each case in benchmarks/validity, whose full table is in docs/accuracy.md."""

import nibabel as nib
import numpy as np
import pytest
from nilearn.maskers import NiftiMasker
from nilearn.mass_univariate import permuted_ols
from scipy.stats import binom

from benchmarks.validity import CASES, designs, rate
from groupica.analysis.statistics import Hypothesis
from groupica.analysis.statistics.family import Family
from groupica.analysis.statistics.neighbourhoods import TFCE, face_neighbours
from tests.helpers import REAL, needs_shared


@pytest.mark.parametrize("name", CASES)
def test_null_studies_seldom_fire_and_planted_effects_are_found(name):
    studies = 24 if name in designs.CASES else 10
    assert rate(CASES[name], studies) * studies <= binom.ppf(0.999, studies, 0.05)
    assert rate(CASES[name], 10, planted=True) > 0


@pytest.mark.parametrize(
    ("better", "plain"),
    [
        ("... by TFCE", "Smooth maps, voxel by voxel"),
        ("... by the network-based statistic", "190 edges, one by one"),
    ],
)
def test_neighbours_find_a_weak_broad_effect_that_single_tests_miss(better, plain):
    assert rate(CASES[better], 30, planted=True) > rate(CASES[plain], 30, planted=True) + 0.2


def test_robustness_costs_little_power_in_a_balanced_design():
    robust, classical = (
        rate(CASES[name], 200, planted=True) for name in ("20 against 20", "... by ordinary least squares")
    )
    assert robust > classical - 0.05


@needs_shared
def test_tfce_of_real_maps_is_nilearns():
    image = nib.load(REAL / "wager30/contrasts.nii.gz").slicer[::3, ::3, ::3]
    volumes = np.nan_to_num(image.get_fdata())
    mask = volumes.all(axis=3)
    masker = NiftiMasker(nib.Nifti1Image(mask.astype("u1"), image.affine), standardize=None).fit()
    values, ones = volumes[mask].T, np.ones((30, 1))
    theirs = permuted_ols(
        ones, values, n_perm=1, masker=masker, tfce=True, random_state=0, verbose=0, output_type="dict"
    )
    neighbours = face_neighbours(np.ravel_multi_index(np.nonzero(mask), mask.shape, order="F"), mask.shape)
    (scores,) = TFCE(neighbours)(Family(values, Hypothesis(ones, ones[:, :0])).statistics(slice(None)))
    assert np.corrcoef(scores, np.abs(theirs["tfce"][0]))[0, 1] > 0.999
