"""The job through Python, and `groupica orders`, on a study that the other suites do not use."""

from benchmarks.measure import best, faster, nilearn, process, run, simulate, slower

ORDER = 30
PREAMBLE = """
import sys, pathlib
study, folder = map(pathlib.Path, sys.argv[1:])
runs = sorted(map(str, study.glob("sub-*/func/*_bold.nii.gz")))
mask = str(next(study.glob("sub-*/func/*_mask.nii.gz")))
"""
RUN = """
import groupica, shutil
shutil.rmtree(folder / "ours")
groupica.run(folder / "config.yaml")
"""
ESTIMATOR = f"""
import numpy as np
from groupica import GroupICA
ica = GroupICA({ORDER}, mask=mask, n_init=1).fit(runs)
ica.components_img_.to_filename(folder / "group.nii.gz")
for i, (maps, courses) in enumerate(zip(ica.subject_maps(runs), ica.transform(runs))):
    maps.to_filename(folder / f"{{i}}.nii.gz")
    np.savetxt(folder / f"{{i}}.tsv", courses)
"""
FIT = f"from groupica import GroupICA; GroupICA({ORDER}, mask=mask, n_init=1).fit(runs)"
CANICA = f"""
from nilearn.decomposition import CanICA
CanICA(mask, {ORDER}, n_init=1, n_jobs=2, smoothing_fwhm=None, random_state=0).fit(runs)
"""


def rows(folder):
    study = simulate(folder / "study", subjects=16, voxel_size=3, volumes=180, networks=ORDER, seed=2)

    def script(code):
        return process("-c", PREAMBLE + code, study, folder)

    def command(*arguments):
        return process("-m", "groupica", *arguments)

    plain, scripted = map(
        best, zip(*((run(folder, study, ORDER), script(RUN)) for _ in range(2)), strict=True)
    )
    theirs = nilearn(folder, study, ORDER)
    yield faster("16 runs at 3 mm, 180 volumes, N = 30, by the command", plain, "nilearn", theirs, plain)
    yield faster("... `groupica.run`", scripted, "nilearn", theirs, scripted)
    ours = script(ESTIMATOR)
    yield faster(
        "... `GroupICA`: fit, maps and time courses, saved by nibabel", ours, "nilearn", theirs, ours
    )
    ours = script(FIT)
    yield faster("... `GroupICA.fit` alone", ours, "`CanICA.fit`", script(CANICA), ours)

    ours = command("orders", folder / "config.yaml", "--orders", "10,20,30")
    yield slower("... `orders`: 3 orders, each on everyone and on 6 halves", ours, "the run", plain, ours)
