"""The main job: 20 runs of 53x63x52x150 float32 .nii.gz with 25 sources, and N = 25."""

import json

import nibabel as nib

from benchmarks.measure import DEFAULTS, Timing, best, faster, floor, nilearn, process, run, simulate, slower
from groupica.stages.arrange import match_components

TRIMMED = {"preprocess": {}, "subject_pca": {"n_components": 50}}
UNCLEANED = {"preprocess": {"normalize": "voxel_mean", "confounds": []}}
BAYES = {"back_reconstruction": {"method": "bayes"}}
SMOOTHED = {"preprocess": {"smoothing_fwhm": 6, "confounds": ["motion24"], "high_pass": 0.01}}
STATISTICS = {"analysis": {"statistics": {"formula": "group", "features": "maps", "permutations": 1000}}}
# Each has our settings, and the flags that give nilearn the same work.
JOBS = [
    ("The defaults, with the report", DEFAULTS, ("confounds", "restarts")),
    ("L = 2N, one restart, no report", TRIMMED, ("confounds",)),
    ("... with `bayes`", TRIMMED | BAYES, ("confounds",)),
    ("... with no confounds and no noise weights", UNCLEANED, ()),
    ("... with neither, and `bayes`", UNCLEANED | BAYES, ()),
    ("One restart, no report, 6 mm smoothing, motion24 and a high-pass", SMOOTHED, ("confounds", "smooth")),
]
MAPS_TIMED = 2


def recovery(study, maps):
    mask = nib.load(next(study.glob("sub-*/func/*_mask.nii.gz"))).get_fdata() > 0
    truth, found = (
        nib.load(path).get_fdata()[mask].T for path in (study / "sourcedata/truth/networks.nii.gz", maps)
    )
    r = match_components(truth, found)[2]
    return f"{r.mean():.3f}"


def against_the_truth(folder, study):
    ours = recovery(study, folder / "ours/group/components.nii.gz")
    return f"r to the truth {ours}; nilearn's {recovery(study, folder / 'theirs/components.nii.gz')}"


def whole_study(folder, study, decomposing):
    """nilearn tests a few of its own subjects' maps, in the masks of ours that match them."""
    ours = run(folder, study, 25, **DEFAULTS, **STATISTICS)
    process("-m", "benchmarks.nilearn_tfce", study, folder / "ours", folder / "theirs", MAPS_TIMED)
    testing = json.loads((folder / "theirs/tfce.json").read_text())
    theirs = Timing(decomposing.seconds + testing["seconds"] * testing["maps"] / MAPS_TIMED)
    notes = (
        f"{ours}; nilearn's TFCE is scaled from 200 permutations of {MAPS_TIMED} of {testing['maps']} maps"
    )
    return faster(
        "The whole study: the defaults, and 1,000 TFCE permutations", ours, "nilearn", theirs, notes
    )


def rows(folder):
    study, peers = simulate(folder / "study", voxel_size=3, networks=25), {}
    for case, sections, flags in JOBS:
        turns = [(floor(study), run(folder, study, 25, **sections)) for _ in range(3)]
        inflating, ours = map(best, zip(*turns, strict=True))
        notes = f"{ours.seconds / inflating.seconds:.1f}x the time of inflating; {ours}"
        if flags not in peers:
            peers[flags] = nilearn(folder, study, 25, *flags)
            notes += f" against {peers[flags]}; {against_the_truth(folder, study)}"
        yield faster(case, ours, "nilearn", peers[flags], notes)
        if sections is DEFAULTS:
            same = run(folder, study, 25, fresh=False, **sections)
            yield slower("... again, unchanged", same, "the first run", ours)
            yield slower(
                "... again with N = 20",
                run(folder, study, 20, fresh=False, **sections),
                "the first run",
                ours,
            )
            yield whole_study(folder, study, peers[flags])
