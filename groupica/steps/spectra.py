"""Writes the components' spectra, and measures their time courses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from groupica.analysis import networks, spectra
from groupica.io import names
from groupica.io.output import PathOf
from groupica.io.tsv import write_matrix
from groupica.linalg import Array, reciprocal
from groupica.steps.fitted import Fitted, mean_of_subjects, write_levels
from groupica.steps.study import Member, by_subject

FILES = (names.TABLES["spectrum"], *(names.level_table("spectra", level) for level in names.LEVELS))
LEAST_SHARE = 1e-4  # of the power: below this a band holds only leakage
BAND_WIDTH, TOP_BAND = 0.025, 0.25  # Hz
FINE_BINS = 64


def write_spectra(fitted: Fitted, path_of: PathOf) -> dict[str, Any]:
    """Returns the group's mean of each measure of the time courses."""
    members, n = fitted.study.members, len(fitted.components)
    timed = [member for member in members if member.tr]
    share = {member: 1 / len(own) for own in by_subject(timed) for member in own}
    fine, bands = _edges(timed)
    spectrum, summaries = np.zeros((FINE_BINS, n)), {}

    def band_power(member: Member) -> Array:
        courses = fitted.timecourses(member)
        summary = summaries[member] = np.full((4, n), np.nan)
        if motion := list(member.nuisance.motion.values()):
            summary[0] = networks.motion_fit(courses[1:], np.column_stack(motion)[1:])
        if not member.tr:
            return np.full(n * (len(bands) - 1), np.nan)
        frequencies, power = spectra.multitaper(courses, member.tr, member.frames)
        summary[1], summary[2] = spectra.dynamic_range(power), spectra.low_high_ratio(frequencies, power)
        summary[3] = spectra.low_high_ratio(frequencies, np.ones_like(power))
        binned = spectra.rebin(frequencies, power, fine)
        scale = reciprocal(binned.sum(axis=0))  # a shorter TR's further frequencies must not dilute the rest
        spectrum[:] += share[member] * binned * scale
        log_power = np.log10(np.maximum(spectra.rebin(frequencies, power, bands) * scale, LEAST_SHARE))
        return np.where(fitted.unseen(member), np.nan, log_power).T.ravel()

    labels = [(name, f"{low:g}-{low + BAND_WIDTH:g}") for name in fitted.components for low in bands[:-1]]
    write_levels(path_of, "spectra", members, ("component", "band", "log_power"), labels, band_power)
    if timed:
        table = np.c_[(fine[1:] + fine[:-1]) / 2, spectrum / sum(share.values())]
        write_matrix(path_of(names.TABLES["spectrum"]), table, ["frequency", *fitted.components])
    motion, dynamic_range, ratio, white = mean_of_subjects(summaries)
    return {
        "motion": motion,
        "dynamic_range": dynamic_range,
        "low_high_ratio": ratio,
        "white_ratio": white[0],
    }


def _edges(members: Sequence[Member]) -> tuple[Array, Array]:
    """Of the group spectrum's bins, and of the bands that are tested. Every run reaches them all."""
    nyquist = min((0.5 / member.tr for member in members if member.tr), default=0)
    bands = max(1, int(min(nyquist, TOP_BAND) / BAND_WIDTH + 1e-6))
    return np.linspace(0, nyquist, FINE_BINS + 1), np.arange(bands + 1) * BAND_WIDTH
