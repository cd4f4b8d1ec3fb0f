"""Measures of time courses, where 20 subjects were scanned in one way and 20 in another."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.validity.maps import fires
from groupica.analysis.connectivity import clean_timecourses
from groupica.analysis.design import build_design
from groupica.analysis.dynamics import MetaStates, window_starts
from groupica.analysis.spectra import band_shares
from groupica.analysis.stretches import Clock
from groupica.inference.model_scale import scale_for
from groupica.inputs.used_volumes import Censoring
from groupica.measures.dynamics.baseline import Versions, compare_with_baseline
from groupica.measures.dynamics.group_states import GroupStates, fit_shared_states, sample_windows
from groupica.measures.dynamics.visits import Visits
from groupica.measures.dynamics.windows import DynamicsSettings, Windows, plan_windows
from groupica.settings.scans import Preprocess

GROUP = np.repeat([0.0, 1.0], 20)
USUAL = {"seconds": 296, "tr": 2.0, "censored": 0}
TICK = 0.5  # seconds


def scanned(rng, signal, seconds, tr, censored):
    """From a signal at every tick to the uncensored volumes, with white noise, and their frames."""
    volumes = signal[: int(seconds / TICK) : round(tr / TICK)]
    kept = rng.random(len(volumes)) >= censored
    kept[[0, -1]] = True
    return (volumes + 0.3 * rng.standard_normal(volumes.shape))[kept], np.flatnonzero(kept)


def slow(rng, count, memory=0.8):
    signal = lfilter([1], np.poly([memory] * 3), rng.standard_normal((700, count)), axis=0)[100:]
    return signal / signal.std()


def compared(measure, changes, rng, planted, table=np.array):
    other = USUAL | changes
    clock = Clock(min(USUAL["seconds"], other["seconds"]), max(USUAL["tr"], other["tr"]))
    values = [measure(rng, other if second else USUAL, clock, planted and second) for second in GROUP]
    return fires(rng, table(values), "voxel", None, slice(None), GROUP, 200)


def spectra(rng, scan, clock, changed):
    courses, frames = scanned(rng, slow(rng, 4, 0.75 if changed else 0.8), **scan)
    edges = np.arange(int(0.5 / clock.interval / 0.025 + 1e-6) + 1) * 0.025
    return (
        np.log10(np.maximum(band_shares(courses, scan["tr"], frames, clock, edges), 1e-4))
        .mean(axis=0)
        .ravel()
    )


SIGNS = np.array([[1, 1, 1, 1, 1, 1], [1, -1, 1, -1, 1, -1], [1, 1, 1, -1, -1, -1]])
CENTROIDS = np.array([0.6 * np.outer(signs, signs)[np.triu_indices(6, 1)] for signs in SIGNS], np.float32)
STATES = GroupStates(
    CENTROIDS,
    "cityblock",
    [],
    {},
    MetaStates(np.linalg.pinv(CENTROIDS), np.tile(np.linspace(-0.9, 0.9, 7), (3, 1)).T),
)


def states(rng, scan, clock, changed):
    stay = 240 if changed else 60  # seconds
    state = (np.cumsum((rng.random(600) < TICK / stay) * rng.integers(1, 3, 600)) + rng.integers(3)) % 3
    sources = slow(rng, 7)
    courses, frames = scanned(rng, sources[:, :1] * SIGNS[state] + sources[:, 1:], **scan)
    stride = clock.stride(scan["tr"])
    length = round(44 / (scan["tr"] * stride))
    run = SimpleNamespace(frames=frames, subject="")
    windows = Windows(run, clock, scan["tr"], length, 1, window_starts(frames, length, 1, stride))
    return Visits.of(windows, windows.fnc(courses), STATES)


def state_table(runs):
    return np.array([np.r_[visits.row(), visits.meta] for visits in Visits.comparable(runs)])


def group_design(formula="group", **columns):
    table = pd.DataFrame({"sub": np.arange(len(GROUP)), "group": np.where(GROUP, "b", "a"), **columns})
    return build_design(formula, table, ["group"])


def found(rng, design, values):
    """Returns which columns differ between the groups at the family-wise 5% level."""
    (outcome,) = design.test(values, 200, int(rng.integers(2**31))).values()
    return outcome.p_fwe <= 0.05


def without_means(rng, stronger, times=1.5, noise=1.0, gain=1.0):
    """Returns 20 networks' amplitudes and the noise levels of runs with unknown gains.

    In the second group, the first networks are `stronger`, and the noise and the gain may differ too.
    """
    gains = rng.lognormal(0, 0.4, len(GROUP)) * gain**GROUP
    amplitudes = rng.lognormal(0, 0.2, (len(GROUP), 20)) * gains[:, None]
    amplitudes[:, :stronger] *= times ** GROUP[:, None]
    return amplitudes, gains * rng.lognormal(0, 0.1, len(GROUP)) * noise**GROUP


def scaled(stronger, rng, planted, **changes):
    """The null is that of the unchanged networks, and the planted effect is that of the first network."""
    amplitudes, noise = without_means(rng, stronger or planted, **changes)
    design = group_design()
    scale = scale_for(design, list(range(len(GROUP))), np.full(len(GROUP), np.nan), noise, amplitudes)
    values = amplitudes * scale.factors[:, None]
    if scale.in_doubt:
        return False
    return found(rng, design, values[:, :1] if planted else values[:, stronger:]).any()


def jerky(rng, planted, darkened=4, tr=2.0, settings=None, formula="group + mean_fd"):
    """The second group jerks three times as often, and each jerk darkens every network for some volumes."""
    censoring = Censoring.of(settings or Preprocess(), tr)
    volumes = round(300 / tr)
    edges = []
    mean_fd = []
    for second in GROUP:
        jerks = rng.random(volumes) < 0.0075 * tr * 3**second * rng.uniform(0.5, 1.5)
        fd = rng.lognormal(np.log(0.08), 0.3, volumes) + jerks * rng.lognormal(0, 0.5, volumes)
        courses = lfilter([0.8], [1, -0.6], rng.standard_normal((volumes, 8)), axis=0)
        courses[:, 1] += planted * second * 0.3 * courses[:, 0]
        courses -= 2 * np.convolve(jerks * fd, np.ones(darkened))[:volumes, None]
        limit = censoring.limit(SimpleNamespace(censored=None), fd)
        kept = ~censoring.disturbed(fd > (limit or np.inf))
        edges.append(np.arctanh(np.corrcoef(courses[kept].T)[np.triu_indices(8, 1)]))
        mean_fd.append(fd.mean())
    differs = found(rng, group_design(formula, mean_fd=mean_fd), np.array(edges))
    return differs[0] if planted else differs.any()


def against_baseline(courses, rng, frames=None, tr=2.0, count=3):
    """Returns the rows of the test of the dynamics, for (runs, volumes, networks) time courses."""
    frames = frames or [np.arange(len(own)) for own in courses]
    runs = [SimpleNamespace(name=str(i), subject=str(i), tr=tr, frames=own) for i, own in enumerate(frames)]
    plan = plan_windows(runs, DynamicsSettings(states=count))
    seed = int(rng.integers(2**31))
    versions = [
        Versions(partial(clean_timecourses, own[run.frames], run.frames), run, seed)
        for own, run in zip(courses, runs, strict=True)
    ]
    sample, owners = sample_windows(plan, [run.timecourses for run in versions], 4)
    centroids = fit_shared_states(sample, owners, count, "cityblock", seed).centroids
    return compare_with_baseline(plan, versions, GroupStates(centroids, "cityblock"), seed)


def dynamics(rng, planted, people=20, jerks=0.0):
    """Each person has their own correlations. If planted, half of the networks turn over now and then."""
    courses = []
    frames = []
    for _ in range(people):
        sources = slow(rng, 7)[::4] + 0.3 * rng.standard_normal((150, 7))
        state = np.cumsum(rng.random(150) < planted / 30) % 2
        courses.append(sources[:, 1:] + sources[:, :1] * rng.normal(0.7, 0.2, 6) * SIGNS[2 * state])
        frames.append(np.flatnonzero(~Censoring("auto", 4).disturbed(rng.random(150) < jerks)))
    return any(row["p_fwe"] <= 0.05 for row in against_baseline(courses, rng, frames))


CASES = {
    "Dynamics against the stationary baseline, 20 people": dynamics,
    "... 6 people": partial(dynamics, people=6),
    "... 20 people with 10% censored": partial(dynamics, jerks=0.02),
    "FNC, one group jerks three times as often, and a jerk darkens 4 volumes": jerky,
    "... 2 volumes": partial(jerky, darkened=2),
    "... 10 volumes at a TR of 0.8 s": partial(jerky, darkened=10, tr=0.8),
    "Amplitudes without a mean, one group with twice the gain": partial(scaled, 0, gain=2),
    "... one group 30% noisier": partial(scaled, 0, noise=1.3),
    "... 6 of 20 networks 1.5 times as strong": partial(scaled, 6),
    "... 10 of 20": partial(scaled, 10),
    "... 14 of 20": partial(scaled, 14),
    "... 10 of 20, with twice the gain": partial(scaled, 10, gain=2),
    "... 10 of 20, 1.2 times as strong": partial(scaled, 10, times=1.2),
    "... 10 of 20, 1.1 times as strong": partial(scaled, 10, times=1.1),
    "... 6 of 20, in a group that is 30% noisier": partial(scaled, 6, noise=1.3),
    "Spectra, 74 volumes against 148": partial(compared, spectra, {"seconds": 148}),
    "... a TR of 4 s against 2 s": partial(compared, spectra, {"tr": 4.0}),
    "... a TR of 3 s against 2 s": partial(compared, spectra, {"tr": 3.0}),
    "... 10% censored against none": partial(compared, spectra, {"censored": 0.1}),
    "States, 74 volumes against 148": partial(compared, states, {"seconds": 148}, table=state_table),
    "... 50 volumes against 148": partial(compared, states, {"seconds": 100}, table=state_table),
    "... a TR of 1 s against 2 s": partial(compared, states, {"tr": 1.0}, table=state_table),
    "... 5% censored against none": partial(compared, states, {"censored": 0.05}, table=state_table),
}
