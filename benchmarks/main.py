"""The main job: 20 runs of 53x63x52x150 float32 .nii.gz with 25 sources, and N = 25."""

import nibabel as nib

from benchmarks.measure import best, faster, floor, nilearn, run, simulate, slower
from groupica.stages.arrange import match_components

CLEANING = {"smoothing_fwhm": 6, "confounds": ["motion24"], "high_pass": 0.01}


def recovery(study, maps):
    mask = nib.load(next(study.glob("sub-*/func/*_mask.nii.gz"))).get_fdata() > 0
    truth, found = (
        nib.load(path).get_fdata()[mask].T for path in (study / "sourcedata/truth/networks.nii.gz", maps)
    )
    r = match_components(truth, found)[2]
    return f"r to the truth {r.mean():.3f} (worst {r.min():.3f})"


def compared(case, folder, study, ours, theirs):
    notes = (
        f"{ours}, {recovery(study, folder / 'ours/group/components.nii.gz')}; "
        f"nilearn {theirs}, {recovery(study, folder / 'theirs/components.nii.gz')}"
    )
    return faster(case, ours, "nilearn", theirs, notes)


def rows(folder):
    study = simulate(folder / "study", voxel_size=3, networks=25)
    floors, runs = zip(*((floor(study), run(folder, study, 25)) for _ in range(3)), strict=True)
    theirs = nilearn(folder, study, 25)
    yield slower("20 runs at 3 mm, N = 25", best(runs), "inflating", best(floors))
    yield compared("The same", folder, study, best(runs), theirs)
    yield slower("An unchanged rerun", run(folder, study, 25, fresh=False), "the first run", best(runs))
    ours, theirs = run(folder, study, 25, preprocess=CLEANING), nilearn(folder, study, 25, "clean")
    yield compared("With 6 mm smoothing, motion24 and a high-pass", folder, study, ours, theirs)
