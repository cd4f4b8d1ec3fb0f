import pickle

import nibabel as nib
import numpy as np
import pytest
from nilearn.maskers import NiftiMapsMasker, NiftiMasker
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from groupica import GroupICA, GroupICAError
from tests.helpers import AFFINE, MASK, blobs, cifti_study, make_run, match, paired_r, rows

IMAGES = [nib.Nifti1Image(make_run(i)[0], AFFINE) for i in range(4)]
MASK_IMAGE = nib.Nifti1Image(MASK.astype("u1"), AFFINE)


def test_it_gives_the_commands_result(clean):
    for images in (IMAGES, list(clean.runs["source"]), str(clean.path.parent / "data/*/func/*bold.nii.gz")):
        ica = GroupICA(4, mask=MASK_IMAGE, n_init=1).fit(images)
        np.testing.assert_allclose(rows(ica.components_img_), rows(clean.maps), atol=1e-5)
    np.testing.assert_allclose(ica.transform(IMAGES)[1], clean.timecourses(sub="02"), atol=1e-5)
    np.testing.assert_allclose(
        rows(ica.subject_maps(IMAGES[2])[0]), rows(clean.subject_maps(sub="03")), atol=1e-4
    )
    np.testing.assert_array_equal(ica.masker_.transform(ica.components_img_), ica.components_)


@pytest.mark.parametrize("method", ["gica", "gica3", "bayes"])
def test_it_clones_pickles_and_applies_to_new_subjects(method):
    ica = clone(GroupICA(4, n_init=2, back_reconstruction=method))
    with pytest.raises(NotFittedError):
        ica.transform(IMAGES)
    ica = pickle.loads(pickle.dumps(ica.fit(IMAGES)))
    data, courses = make_run(50, 90)
    order, _ = match(blobs(), rows(ica.components_img_))
    assert paired_r(ica.transform(nib.Nifti1Image(data, AFFINE))[0].T[order], courses.T).min() > 0.95


def test_canicas_arguments_and_confounds():
    confounds = list(np.random.default_rng(0).standard_normal((4, 60, 3)))
    ica = GroupICA(
        n_components=4, mask=NiftiMasker(MASK_IMAGE), smoothing_fwhm=4, standardize="zscore_sample",
        threshold=1.0, n_init=1, random_state=None, memory=None, memory_level=2, n_jobs=-1, verbose=0,
    )  # fmt: skip
    courses = ica.fit_transform(IMAGES, confounds=confounds)
    np.testing.assert_allclose(courses[1].T @ confounds[1], 0, atol=1e-3)
    assert (ica.components_ != 0).mean() == pytest.approx(0.25, abs=0.01)
    assert ica.inverse_transform(courses)[0].shape == IMAGES[0].shape
    with pytest.raises(GroupICAError, match="2 sets of confounds"):
        ica.fit(IMAGES, confounds=confounds[:2])


def test_cifti_images_in_memory(tmp_path):
    planted, paths = cifti_study(tmp_path), sorted(tmp_path.rglob("*.nii"))
    ica = GroupICA(4, n_init=1).fit(map(nib.load, paths))
    assert match(planted, ica.components_img_.get_fdata())[1].min() > 0.95
    np.testing.assert_allclose(ica.transform(nib.load(paths[0])), ica.transform(paths[0]), atol=1e-5)


def test_results_go_straight_into_nilearn(clean):
    signals = NiftiMapsMasker(clean.maps, clean.mask, standardize=None).fit_transform(IMAGES[0])
    assert paired_r(signals.T, clean.timecourses(sub="01").to_numpy().T).min() > 0.999
    assert "ic004" in clean._repr_html_()
    with pytest.raises(GroupICAError, match="4 runs match"):
        clean.timecourses()
    with pytest.raises(GroupICAError, match="No run has sub=1.*01"):
        clean.subject_maps(sub=1)


def test_a_masker_brings_its_cleaning():
    direct = GroupICA(4, mask=MASK_IMAGE, n_init=1, smoothing_fwhm=8, detrend=True).fit(IMAGES)
    masker = NiftiMasker(MASK_IMAGE, smoothing_fwhm=8, detrend=True)
    np.testing.assert_array_equal(
        GroupICA(4, mask=masker, n_init=1).fit(IMAGES).components_, direct.components_
    )


@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({"n_init": 0}, IMAGES, "`n_init`"),
        ({"high_pass": 0.01}, IMAGES, "Set `t_r`"),
        ({"threshold": -1}, IMAGES, "threshold"),
        ({}, [MASK], "got ndarray"),
    ],
)
def test_mistakes_are_named_by_parameter(options, images, message):
    with pytest.raises(GroupICAError, match=message):
        GroupICA(4, random_state=np.random.default_rng(0), **options).fit(images)


def test_iva_is_sent_to_the_pipeline_however_it_is_spelt():
    with pytest.raises(GroupICAError, match=r"groupica\.run"):
        GroupICA(4, algorithm="I_VA").fit(IMAGES)
