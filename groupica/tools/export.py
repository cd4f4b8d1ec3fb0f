"""`groupica export`: the results under the names that GIFT's and MELODIC's users expect."""

import io
import os
from collections.abc import Callable
from itertools import starmap
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from groupica.errors import GroupICAError, suggest
from groupica.graphs import batches, fold
from groupica.io.files import atomic, write_text
from groupica.io.output import locked
from groupica.io.tsv import read_matrix, write_table
from groupica.linalg import Array
from groupica.results import Results
from groupica.scheduling import scheduled
from groupica.stages.summarize import Moments
from groupica.steps.machine import available_cores

PREFIX = "groupica"
MOST_WORKERS = 4  # beyond a few, the disk is the limit
GIFT_FILES = ("_subjects.tsv", "Mask.nii", "_agg__component_ica_.nii")

Claim = Callable[..., list[Path]]  # enters any number of names in the ledger at once, and gives their paths


def export(results: str | os.PathLike, format: str) -> Path:
    """Writes into the results' export/ folder, and returns the folder that it made there."""
    if format not in FORMATS:
        raise GroupICAError(f"Unknown format '{format}'. {suggest(format, FORMATS)}")
    found = Results(results)
    if found.fit["suffix"] != ".nii.gz":
        raise GroupICAError("The GIFT and MELODIC layouts hold volumes, and these results are CIFTI.")
    folder, write = FORMATS[format]
    with (
        locked(found.path) as output,
        output.writing(format, str(output.key("index"))),
        scheduled("threads", min(available_cores(), MOST_WORKERS)),
    ):
        write(found, lambda *names: output.claim(format, *(f"{folder}/{name}" for name in names)))
    return found.path / folder


def _melodic(results: Results, claim: Claim) -> None:
    """As in MELODIC's group mode, the mixing matrix is the runs' time courses end to end."""
    for name, image in (("melodic_IC", "components"), ("mask", "mask"), ("mean", "anatomy")):
        with atomic(claim(f"{name}.nii.gz")[0]) as stream:
            stream.write(Path(results.group_image(image).get_filename()).read_bytes())
    courses = [read_matrix(results.path / name) for name in results.runs["timecourses"].dropna()]
    mixing = np.concatenate([course - course.mean(axis=0) for course in courses])
    power = np.abs(np.fft.rfft(mixing, len(mixing) + len(mixing) % 2, axis=0)[1:]) ** 2
    shares = 100 * results.components["variance_explained"].to_numpy()
    for name, values in (
        ("melodic_mix", mixing),
        ("melodic_FTmix", power),
        ("melodic_ICstats", np.c_[100 * shares / shares.sum(), shares]),
    ):
        text = io.StringIO()
        np.savetxt(text, values, "%.8g", "  ")
        write_text(claim(name)[0], text.getvalue())


def _gift(results: Results, claim: Claim) -> None:
    """GIFT numbers the subjects, and calls each of a subject's runs a session."""
    space, runs = results.space, results.runs[results.runs["status"] == "ok"].copy()
    runs["subject"], runs["session"] = runs["sub"].factorize()[0] + 1, runs.groupby("sub").cumcount() + 1
    table, mask, aggregate = claim(*(PREFIX + name for name in GIFT_FILES))
    write_table(table, runs[["subject", "session", "sub", "name"]].to_dict("records"))
    _save(mask, space.image(np.ones(space.size, np.float32)))
    _save(aggregate, space.image(results.group_matrix("components")))

    def write_mean(session: str, maps: Array, rows: Any) -> None:
        courses = [read_matrix(results.path / name) for name in rows["timecourses"]]
        shortest = min(map(len, courses))
        mean = np.mean([course[:shortest] for course in courses], axis=0)
        _save_pair(claim(*_gift_names("mean", session)), space.image(maps), mean)

    def write_run(row: dict[str, Any], paths: list[Path]) -> Array:
        maps = results.read(row["maps"])
        _save_pair(paths, space.image(maps), read_matrix(results.path / row["timecourses"]))
        return results.read(row["unshrunk"]) if "unshrunk" in row else maps

    write_mean("s_all", results.group_matrix("mean"), runs)
    for session, group in runs.groupby("session"):
        paths = claim(*(name for k in group["subject"] for name in _gift_names(f"sub{k:03}", f"s{session}")))
        work = [(row, paths[2 * i : 2 * i + 2]) for i, row in enumerate(group.to_dict("records"))]
        moments = fold(Moments.merge, lambda batch: Moments.of(starmap(write_run, batch)), batches(work))
        write_mean(f"s{session}", moments.mean, group)
        for who, maps in {"std": moments.std, "tmap": moments.t}.items() if len(group) > 1 else ():
            _save(claim(_gift_names(who, f"s{session}")[0])[0], space.image(maps))


def _gift_names(who: str, session: str) -> list[str]:
    return [f"{PREFIX}_{who}_{kind}_ica_{session}_.nii" for kind in ("component", "timecourses")]


def _save_pair(paths: list[Path], maps: nib.Nifti1Image, courses: Array) -> None:
    _save(paths[0], maps)
    _save(paths[1], nib.Nifti1Image(courses.astype(np.float32), np.eye(4)))


def _save(path: Path, image: nib.Nifti1Image) -> None:
    with atomic(path) as stream:
        image.to_stream(stream)


FORMATS: dict[str, tuple[str, Callable[[Results, Claim], None]]] = {
    "gift": ("export/gift", _gift),
    "melodic": ("export/melodic.ica", _melodic),
}
