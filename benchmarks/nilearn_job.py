"""The job as a nilearn user would write it: CanICA, dual regression, and the same files.

Arguments: study, output, order, and optionally `clean` and `restarts`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.decomposition import CanICA
from nilearn.interfaces.fmriprep import load_confounds
from nilearn.maskers import NiftiMasker
from nilearn.masking import intersect_masks


def main(study, output, order, *flags):
    output.mkdir(exist_ok=True)
    runs = sorted(map(str, study.glob("sub-*/func/*_bold.nii*")))
    mask = intersect_masks(sorted(map(str, study.glob("sub-*/func/*_mask.nii.gz"))), threshold=0.5)
    cleaning, confounds = {"smoothing_fwhm": None}, None
    if "clean" in flags:
        # The high-pass is by cosines: nilearn's Butterworth filter loops over voxels, and takes many minutes.
        cleaning = {"smoothing_fwhm": 6}
        confounds, _ = load_confounds(runs, strategy=["motion", "high_pass"], motion="full")
    restarts = 10 if "restarts" in flags else 1
    ica = CanICA(mask, order, n_init=restarts, n_jobs=2, threshold=None, random_state=0, **cleaning)
    ica.fit(runs, confounds=confounds)
    ica.components_img_.to_filename(output / "components.nii.gz")
    mask.to_filename(output / "mask.nii.gz")

    masker, filters, subjects = (
        NiftiMasker(mask, standardize=None, **cleaning).fit(),
        np.linalg.pinv(ica.components_),
        [],
    )
    for i, run in enumerate(runs):
        data = masker.transform(run, confounds=confounds and confounds[i])
        data -= data.mean(axis=0)
        courses = data @ filters
        maps = np.linalg.pinv(courses) @ data
        subjects.append((maps / maps.std(axis=1, keepdims=True)).astype(np.float32))
        masker.inverse_transform(subjects[-1]).to_filename(output / f"{i}_components.nii.gz")
        pd.DataFrame(courses).to_csv(output / f"{i}_mixing.tsv", sep="\t", index=False)
    mean, std = np.mean(subjects, axis=0), np.std(subjects, axis=0, ddof=1)
    for name, values in (("mean", mean), ("std", std), ("t", mean / std * np.sqrt(len(runs)))):
        masker.inverse_transform(values).to_filename(output / f"{name}.nii.gz")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])
