"""nilearn's TFCE test of patients against controls, on the maps that `nilearn_job` wrote.

Arguments: study, groupica's results, nilearn's results, and how many maps to test. The time of the tests
alone goes into tfce.json, so that the peer is not charged for its imports a second time.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from nilearn import image
from nilearn.maskers import NiftiMasker
from nilearn.mass_univariate import permuted_ols

from groupica.stages.arrange import match_components

TIMED, WANTED = 200, 1000  # permutations; the time is scaled from the first to the second


def main(study, ours, theirs, count):
    patients = pd.read_csv(study / "participants.tsv", sep="\t")[["group"]].eq("patient").to_numpy(float)
    tested = image.load_img(next(ours.glob("statistics/maps/*stat-t_statmap.nii.gz")))
    masks, brain = tested.get_fdata() != 0, image.get_data(theirs / "mask.nii.gz") > 0
    partners = match_components(
        *(
            image.get_data(path)[brain].T
            for path in (ours / "group/components.nii.gz", theirs / "components.nii.gz")
        )
    )[1]
    components, seconds = np.flatnonzero(masks.any(axis=(0, 1, 2))), 0
    for k in components[:count]:
        maps = [image.index_img(theirs / f"{i}_components.nii.gz", partners[k]) for i in range(len(patients))]
        began = perf_counter()
        masker = NiftiMasker(image.new_img_like(tested, masks[..., k]), standardize=None).fit()
        permuted_ols(
            patients, masker.transform(maps), masker=masker, tfce=True, n_perm=TIMED, n_jobs=2, random_state=0
        )
        seconds += perf_counter() - began
    (theirs / "tfce.json").write_text(
        json.dumps({"seconds": seconds * WANTED / TIMED, "maps": len(components)})
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
