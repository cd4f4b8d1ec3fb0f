"""Stage results, each stored under a key made from its inputs and its own settings."""

import json
import os
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from groupica import __version__
from groupica.io.disk_matrix import DiskMatrix
from groupica.io.files import atomic, remove_partials
from groupica.linalg import Array

OWN_FILE = re.compile(r"(?P<slot>.+)\.(?P<key>[0-9a-f]{24})\.(npz|\w+\.f32)")


def key_of(*parts: Any) -> str:
    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return [value.shape, sha256(value.tobytes()).hexdigest()]
        return value.model_dump() if hasattr(value, "model_dump") else str(value)

    return sha256(json.dumps(parts, default=encode).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Entry:
    """Small arrays in one file, and large matrices beside it. The small file is written last."""

    folder: Path
    slot: str
    key: str

    def _path(self, ending: str = "npz") -> Path:
        return self.folder / f"{self.slot}.{self.key}.{ending}"

    def exists(self) -> bool:
        try:
            sizes = {self._path(f"{name}.f32"): 4 * r * c for name, (r, c) in self.shapes.items()}
            return self._path().exists() and all(path.stat().st_size == size for path, size in sizes.items())
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return False

    def save(self, matrices: dict[str, Array] | None = None, **arrays: Any) -> None:
        for name, matrix in (matrices or {}).items():
            with atomic(self._path(f"{name}.f32")) as stream:
                stream.write(np.ascontiguousarray(matrix, np.float32).reshape(-1).data)
        shapes = vars(self)["shapes"] = {name: matrix.shape for name, matrix in (matrices or {}).items()}
        given = {name: array for name, array in arrays.items() if array is not None}
        with atomic(self._path()) as stream:
            np.savez(stream, shapes=json.dumps(shapes), **given)

    def load(self, *names: str) -> dict[str, Any]:
        """The named arrays, or all; one of no dimensions comes back as a Python value."""
        with self._path().open("rb") as stream, np.load(stream) as stored:
            arrays = {name: stored[name] for name in names or set(stored) - {"shapes"}}
        return {name: array if array.ndim else array.item() for name, array in arrays.items()}

    def matrix(self, name: str, rows: int | None = None) -> DiskMatrix:
        """A stored matrix, or its first rows."""
        length, width = self.shapes[name]
        return DiskMatrix(self._path(f"{name}.f32"), (length if rows is None else min(rows, length), width))

    @cached_property
    def shapes(self) -> dict[str, list[int]]:
        return json.loads(self.load("shapes")["shapes"])


class Cache:
    """`earlier` is another cache's folder, whose entries are used where they are up to date."""

    def __init__(self, root: Path, prefix: str = "", earlier: Path | None = None) -> None:
        self.root, self.prefix, self.earlier = root, prefix, earlier
        self._used: set[Entry] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker's copy leaves out the entries in use, which grow with the study."""
        return Cache, (self.root, self.prefix, self.earlier)

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"

    def entry(self, stage: str, slot: str, *key_parts: Any) -> Entry:
        """`slot` names what the entry is of, such as a run; a new key for a slot supersedes the old."""
        entry = Entry(
            self.root / (self.prefix + stage), slot[:150], key_of(__version__, stage, slot, *key_parts)
        )
        if self.earlier and (found := replace(entry, folder=self.earlier / entry.folder.name)).exists():
            return found
        self._used.add(entry)
        return entry

    def prune(self, everything: bool = False) -> int:
        """Deletes superseded entries, or all, and never a file of another name. Returns the bytes freed."""
        slots, freed = {(entry.folder, entry.slot) for entry in self._used}, 0
        for folder in filter(Path.is_dir, self.root.glob("*")):
            remove_partials(folder)
            for match in filter(None, map(OWN_FILE.fullmatch, os.listdir(folder))):  # noqa: PTH208
                entry = Entry(folder, match["slot"], match["key"])
                if everything or (entry not in self._used and (folder, entry.slot) in slots):
                    freed += (folder / match[0]).stat().st_size
                    (folder / match[0]).unlink()
            with suppress(OSError):
                folder.rmdir()
        return freed
