"""Reference maps with names: templates to fit, and atlases to label components by."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from groupica.errors import GroupICAError
from groupica.io import names as layout
from groupica.io.files import read_text
from groupica.io.headers import open_scan
from groupica.io.neuromark import NEUROMARK, fetch_neuromark
from groupica.io.space import Space
from groupica.io.tables import MISSING, read_table, unguard
from groupica.linalg import Array

MAX_REGIONS = 2000
SMITH = (
    "medial visual", "occipital pole", "lateral visual", "default mode", "cerebellum", "sensorimotor",
    "auditory", "executive control", "right frontoparietal", "left frontoparietal",
)  # fmt: skip
YEO = (
    "visual",
    "somatomotor",
    "dorsal attention",
    "ventral attention",
    "limbic",
    "frontoparietal",
    "default mode",
)
# nilearn's fetcher and its arguments, by the name that `analysis.labels` takes.
FETCHED: dict[str, tuple[str, dict[str, Any]]] = {
    "smith": ("fetch_atlas_smith_2009", {"dimension": 10, "resting": True}),
    "yeo7": ("fetch_atlas_yeo_2011", {"n_networks": 7, "thickness": "thick"}),
    "yeo17": ("fetch_atlas_yeo_2011", {"n_networks": 17, "thickness": "thick"}),
    "msdl": ("fetch_atlas_msdl", {}),
    "difumo": ("fetch_atlas_difumo", {"dimension": 64}),
    "harvard_oxford": ("fetch_atlas_harvard_oxford", {"atlas_name": "cort-maxprob-thr25-2mm"}),
}
NAMED = (*FETCHED, *NEUROMARK)
NAME_COLUMNS = ("label", "name", "network")


@dataclass(frozen=True)
class Atlas:
    maps: Array  # (K, V)
    labels: list[str | None]
    domains: list[str | None]


def read_atlas(source: str, space: Space, labels: Sequence[str] = ()) -> Atlas:
    """From a name, a 4D image or a label image, resampled to the space."""
    image, known = _locate(source)
    scan = open_scan(image)
    values = space.read(scan, nearest=scan.n_volumes == 1)
    if scan.n_volumes == 1 and np.allclose(values, np.round(values), atol=0.01):
        codes = np.round(values[0]).astype(int)
        # The regions are those of the whole image, so that names still line up where the mask misses some.
        regions = np.unique(np.round(Space.whole(scan.grid).read(scan))).astype(int)
        regions = regions[regions > 0]
        if len(regions) > MAX_REGIONS:
            raise GroupICAError(f"{source} has more than {MAX_REGIONS} distinct values; is it a label image?")
        values = (codes == regions[:, None]).astype(np.float32)
    else:
        regions = np.arange(1, len(values) + 1)
    if not values.any():
        raise GroupICAError(f"{source} has no values inside the mask. Is it in the same space as the runs?")
    if labels and len(labels) != len(regions):
        raise GroupICAError(
            f"`analysis.label_names` has {len(labels)} names for the {len(regions)} maps of {source}."
        )
    described = _describe(image, regions.tolist()) if isinstance(image, Path) else {}
    given = labels or known or ([] if described else _well_known(Path(scan.name).name, len(regions)))
    if len(given) == len(regions):
        described = {
            r: (name, described.get(r, (None, None))[1])
            for r, name in zip(regions.tolist(), given, strict=True)
        }
    found = [described.get(region, (None, None)) for region in regions.tolist()]
    return Atlas(values, [label for label, _ in found], [domain for _, domain in found])


def _locate(source: str) -> tuple[Any, Sequence[str]]:
    if source in NEUROMARK:
        return fetch_neuromark(source), ()
    if source not in FETCHED:
        return Path(source), ()
    from nilearn import datasets

    function, arguments = FETCHED[source]
    try:
        atlas = getattr(datasets, function)(**arguments, verbose=0)
    except OSError as error:
        raise GroupICAError(
            f"nilearn could not fetch the atlas '{source}' ({error}). Give an image's path instead."
        ) from None
    known = {"smith": SMITH, "yeo7": YEO}.get(source)
    if known is None:
        labels = atlas["labels"]["difumo_names"] if source == "difumo" else atlas["labels"]
        known = tuple(str(label) for label in labels if label != "Background")
    return Path(atlas["maps"]) if isinstance(atlas["maps"], str) else atlas["maps"], known


def _well_known(filename: str, count: int) -> Sequence[str]:
    """These two are distributed without a table of names."""
    if count == 10 and re.search("(?i)smith|rsn10", filename):
        return SMITH
    return YEO if count == 7 and "yeo" in filename.lower() else ()


def _describe(image: Path, regions: list[int]) -> dict[int, tuple[str | None, str | None]]:
    """Names and domains from the table beside the image, or from the result that it belongs to."""
    stem = re.sub(r"(\.dscalar|\.dlabel)?\.(nii|img|hdr)(\.gz)?$", "", image.name)
    tables = [image.with_name(stem + ending) for ending in (".tsv", ".csv")]
    if stem.endswith("components") and image.parent.name == "group":
        tables.append(image.parents[1] / layout.COMPONENTS)
    if path := next(filter(Path.exists, tables), None):
        table = read_table(path, (*NAME_COLUMNS, "index"))
        indices = table.numbers("index").astype(int).tolist() if "index" in table else regions
        if len(indices) != len(table.rows):
            raise GroupICAError(
                f"{path} has {len(table.rows)} rows for the {len(regions)} maps of {image.name}."
            )
        if "index" in table and indices == list(range(len(regions))):
            indices = regions  # counted from 0
        labels, domains = (
            [None if cell.lower() in MISSING else unguard(cell) for cell in table.text(column)]
            if column
            else [None] * len(indices)
            for column in (table.first_of(NAME_COLUMNS), table.first_of(["domain"]))
        )
        return dict(zip(indices, zip(labels, domains, strict=True), strict=True))
    path = image.with_name(f"{stem}.txt")
    return _describe_lines(path, regions) if path.exists() else {}


def _describe_lines(path: Path, regions: list[int]) -> dict[int, tuple[str | None, str | None]]:
    """GIFT's format has a line for each domain, with its maps' numbers. Otherwise each line is a name."""
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    domains = [re.fullmatch(r"([^,]+?)\s*,([\d,\s]+)", line) for line in lines]
    if not all(domains):
        return (
            {r: (line, None) for r, line in zip(regions, lines, strict=True)}
            if len(lines) == len(regions)
            else {}
        )
    return {
        int(number): (f"{match[1]} {i}", match[1])
        for match in filter(None, domains)
        for i, number in enumerate(re.findall(r"\d+", match[2]), 1)
    }
