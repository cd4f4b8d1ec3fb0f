"""`groupica export`: the results under the names that GIFT's and MELODIC's users expect."""

import io
import os
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np

from groupica.errors import GroupICAError, suggest
from groupica.io.files import atomic, write_text
from groupica.io.output import PathOf, locked
from groupica.io.tables import read_matrix, write_table
from groupica.linalg import Array
from groupica.results import Results
from groupica.stages.summarize import Moments

PREFIX = "groupica"


def export(results: str | os.PathLike, format: str) -> Path:
    """Writes into the results' export/ folder, and returns the folder that it made there."""
    if format not in FORMATS:
        raise GroupICAError(f"Unknown format '{format}'. {suggest(format, FORMATS)}")
    found = Results(results)
    if found.fit["suffix"] != ".nii.gz":
        raise GroupICAError("The GIFT and MELODIC layouts hold volumes, and these results are CIFTI.")
    folder, write = FORMATS[format]
    with locked(found.path) as output, output.writing(format, str(output.key("index"))) as path_of:
        write(found, lambda name: path_of(f"{folder}/{name}"))
    return found.path / folder


def _melodic(results: Results, path_of: PathOf) -> None:
    """As in MELODIC's group mode, the mixing matrix is the runs' time courses end to end."""
    for name, image in (("melodic_IC", "components"), ("mask", "mask"), ("mean", "anatomy")):
        with atomic(path_of(f"{name}.nii.gz")) as stream:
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
        write_text(path_of(name), text.getvalue())


def _gift(results: Results, path_of: PathOf) -> None:
    """GIFT numbers the subjects, and calls each of a subject's runs a session."""
    space, runs = results.space, results.runs[results.runs["status"] == "ok"].copy()
    runs["subject"], runs["session"] = runs["sub"].factorize()[0] + 1, runs.groupby("sub").cumcount() + 1
    write_table(
        path_of(f"{PREFIX}_subjects.tsv"), runs[["subject", "session", "sub", "name"]].to_dict("records")
    )

    def save(name: str, image: nib.Nifti1Image) -> None:
        with atomic(path_of(f"{PREFIX}{name}.nii")) as stream:
            image.to_stream(stream)

    def save_pair(who: str, session: str, maps: Array, courses: Array | None = None) -> Array:
        save(f"_{who}_component_ica_{session}_", space.image(maps))
        if courses is not None:
            save(f"_{who}_timecourses_ica_{session}_", nib.Nifti1Image(courses.astype(np.float32), np.eye(4)))
        return maps

    def mean_courses(names: list[str]) -> Array:
        courses = [read_matrix(results.path / name) for name in names]
        shortest = min(map(len, courses))
        return np.mean([course[:shortest] for course in courses], axis=0)

    save("Mask", space.image(np.ones(space.size, np.float32)))
    save("_agg__component_ica_", space.image(results.group_matrix("components")))
    save_pair(
        "mean",
        "s_all",
        results.group_matrix("mean"),
        mean_courses(list(runs["timecourses"])),
    )
    for session, group in runs.groupby("session"):

        def written(row: dict, session: int = session) -> Array:
            maps = results.read(row["maps"])
            save_pair(
                f"sub{row['subject']:03}", f"s{session}", maps, read_matrix(results.path / row["timecourses"])
            )
            return results.read(row["unshrunk"]) if "unshrunk" in row else maps

        moments = Moments.of(map(written, group.to_dict("records")))
        save_pair("mean", f"s{session}", moments.mean, mean_courses(list(group["timecourses"])))
        if len(group) > 1:
            save_pair("std", f"s{session}", moments.std)
            save_pair("tmap", f"s{session}", moments.t)


FORMATS: dict[str, tuple[str, Callable[[Results, PathOf], None]]] = {
    "gift": ("export/gift", _gift),
    "melodic": ("export/melodic.ica", _melodic),
}
