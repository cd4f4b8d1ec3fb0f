"""GIFTI data: a file for each hemisphere. The left one's path stands for the pair."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from nibabel.gifti import GiftiDataArray
from nibabel.gifti.parse_gifti_fast import read_data_block

from groupica.errors import GroupICAError
from groupica.files.disk import atomic, require_file
from groupica.files.keys import file_checksum, fingerprint
from groupica.images.grayordinates import CORTEX, Grayordinates
from groupica.linalg import Array

# How fMRIPrep, HCP and FreeSurfer mark a hemisphere.
SIDE = re.compile(r"(?<=hemi-)[LR](?![^_.])|(?<=\.)[LR](?=\.)|(?<![^_.])[lr]h(?![^_.])")
STRUCTURES = ("CortexLeft", "CortexRight")
WRITTEN = "Base64Binary"  # compressing would take most of the time, and save a tenth of the size


def is_gifti(path: Path) -> bool:
    return path.suffix == ".gii"


def hemisphere_files(path: Path) -> tuple[Path, Path]:
    """The left and the right, from either."""
    if not SIDE.search(path.name):
        raise GroupICAError(
            f"{path} does not say which hemisphere it is. Name each pair of GIFTI files alike, "
            "but for `hemi-L` and `hemi-R`."
        )
    left = SIDE.sub(lambda side: side[0].translate(str.maketrans("Rr", "Ll")), path.name)
    right = SIDE.sub(lambda side: side[0].translate(str.maketrans("Ll", "Rr")), path.name)
    return path.with_name(left), path.with_name(right)


class Hemispheres(Grayordinates):
    """Every vertex of the left cortex, then of the right."""

    suffix = series_suffix = "_hemi-L.func.gii"
    points = "vertices"

    @classmethod
    @lru_cache(maxsize=8)
    def with_sizes(cls, left: int, right: int) -> Grayordinates:
        surface = nib.cifti2.BrainModelAxis.from_surface
        axis = surface(np.arange(left), left, CORTEX[0]) + surface(np.arange(right), right, CORTEX[1])
        return cls.of(axis.to_mapping(1).to_xml())

    def __str__(self) -> str:
        return "{:,} left and {:,} right GIFTI vertices".format(*map(self.axis.nvertices.get, CORTEX))

    def save(
        self,
        path: Path,
        volumes: Iterable[Array],
        count: tuple[int, ...],
        names: Sequence[str],
        tr: float | None,
    ) -> None:
        values = np.array([volume.copy() for volume in volumes])
        halves = np.split(values, [self.axis.nvertices[CORTEX[0]]], axis=1)
        facts = [{"Name": name} for name in names] or [{}] * len(values)
        intent = "none"
        if tr:
            intent, facts = "time series", [{"TimeStep": f"{1000 * tr:g}"}] * len(values)
        # The left is written last, so that where it exists the pair is whole.
        for file, structure, half in reversed(
            [*zip(hemisphere_files(path), STRUCTURES, halves, strict=True)]
        ):
            image = nib.GiftiImage(
                meta=nib.gifti.GiftiMetaData(AnatomicalStructurePrimary=structure),
                darrays=[
                    GiftiDataArray(row, intent, encoding=WRITTEN, meta=own)
                    for row, own in zip(half, facts, strict=True)
                ],
            )
            with atomic(file) as stream:
                stream.write(image.to_xml())


@dataclass(frozen=True)
class GiftiHeader:
    vertices: int
    volumes: int
    time_step: float  # as written: FreeSurfer's is in ms
    structure: str


def read_header(path: Path) -> GiftiHeader:
    """Reads no further than the first array."""
    require_file(path)
    with _parsing(path):
        root, array = next(_arrays(path))
        facts = {
            entry.findtext("Name"): entry.findtext("Value") or "" for entry in root.findall("MetaData/MD")
        }
        facts |= {entry.findtext("Name"): entry.findtext("Value") or "" for entry in array.iter("MD")}
        if array.get("Intent") in ("NIFTI_INTENT_POINTSET", "NIFTI_INTENT_TRIANGLE"):
            raise GroupICAError(f"{path} is a mesh, not data on one. Meshes go in `input.surfaces`.")
        vertices, *rest = _dimensions(array)
        volumes = int(root.attrib["NumberOfDataArrays"]) * int(np.prod(rest))
        step = float(facts.get("TimeStep") or 0)
    return GiftiHeader(vertices, volumes, step, facts.get("AnatomicalStructurePrimary", ""))


@dataclass(frozen=True)
class GiftiPair:
    """With the methods of `StoredArray`. nibabel decodes the arrays, one at a time."""

    paths: tuple[Path, Path]
    sizes: tuple[int, int]
    length: int

    def chunks(self, stop: int) -> Iterator[Array]:
        left, right = map(_volumes, self.paths, self.sizes)
        for _ in range(min(stop, self.length)):
            yield np.concatenate([next(left), next(right)])[None]

    def content_key(self, cheap: bool) -> object:
        return [fingerprint(path) if cheap else file_checksum(path) for path in self.paths]

    def scaled(self, raw: Array) -> Array:
        return raw.astype(np.float32, copy=False)


def _volumes(path: Path, size: int) -> Iterator[Array]:
    with _parsing(path):
        for _, element in _arrays(path):
            given = element.attrib
            array = GiftiDataArray(
                datatype=given["DataType"],
                encoding=given["Encoding"],
                endian=given["Endian"],
                ordering=given["ArrayIndexingOrder"],
                ext_fname=given.get("ExternalFileName", ""),
                ext_offset=int(given.get("ExternalFileOffset") or 0),
            )
            array.dims = _dimensions(element)
            if array.dims[0] != size:
                raise ValueError("its arrays differ in length")
            yield from read_data_block(array, str(path), element.findtext("Data"), False).reshape(size, -1).T
        raise ValueError("it has fewer arrays than its header says")


def _arrays(path: Path) -> Iterator[tuple[ElementTree.Element, ElementTree.Element]]:
    """The document's root with each data array, which is then let go."""
    with path.open("rb") as stream:
        events = ElementTree.iterparse(stream, ("start", "end"))
        _, root = next(events)
        for event, element in events:
            if event == "end" and element.tag == "DataArray":
                yield root, element
                element.clear()


def _dimensions(array: ElementTree.Element) -> list[int]:
    return [int(array.attrib[f"Dim{axis}"]) for axis in range(int(array.attrib["Dimensionality"]))]


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except (GroupICAError, MemoryError):
        raise
    except Exception as error:  # XML, base64, zlib and nibabel each have their own
        raise GroupICAError(f"{path} is not a readable GIFTI file ({error}). Copy it again.") from None
