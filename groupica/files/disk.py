"""Reads small files with clear errors, and writes any file atomically."""

import glob
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from groupica.errors import GroupICAError

MAX_TEXT_BYTES = 100 * 2**20
MAX_SIDECAR_BYTES = 10 * 2**20
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
PLACEHOLDER = re.compile(r"\{(\w+)\}")
PARTIAL = re.compile(r"\..*\.[0-9a-f]{32}\.partial")


def require_file(path: Path) -> int:
    """Returns a file's size in bytes. It raises a clear error if the file is missing or empty."""
    if path.is_symlink() and not path.exists():
        raise GroupICAError(f"{path} is a link to missing content. In a DataLad dataset, run `datalad get`.")
    if not path.is_file():
        raise GroupICAError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    size = path.stat().st_size
    if not size:
        raise GroupICAError(f"{path} is empty.")
    return size


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    if require_file(path) > limit:
        raise GroupICAError(f"{path} is larger than the limit of {limit // 2**20} MB for such a file.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise GroupICAError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    from charset_normalizer import from_bytes

    # Editors and Excel write one of `ENCODINGS`, and the first that fits is right. By default, the library
    # also judges how much the text looks like a language, and so rejects a table that is full of symbols.
    # The other arguments switch that judgement off.
    content = read_bytes(path, limit)
    match = from_bytes(
        content, steps=1, chunk_size=1, threshold=99, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise GroupICAError(f"{path} is not readable text. Save it again as plain text, in UTF-8.")
    return str(match)


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    content = read_text(path, limit)
    try:
        value = json.loads(content, object_pairs_hook=_one_value_a_key)
    except (ValueError, RecursionError) as error:
        raise GroupICAError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise GroupICAError(f"{path} should hold a JSON object, with keys and values.")
    return value


def _one_value_a_key(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for key, value in pairs:
        if value is not values[key] and value != values[key]:
            raise ValueError(f"'{key}' is given twice")
    return values


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.lexists(folder))


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:150]}.{uuid4().hex}.partial")


def remove_partials(folder: Path) -> None:
    """Deletes what a killed process left half-written."""
    if not folder.is_dir():
        return
    for name in os.listdir(folder):  # noqa: PTH208
        if PARTIAL.fullmatch(name):
            (folder / name).unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for writing, so that it appears under its name only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        with partial.open("wb") as stream:
            yield stream
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_text(path: Path, text: str) -> None:
    with atomic(path) as stream:
        stream.write(text.encode("utf-8", "replace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


class TemporaryFolder:
    """Makes a folder that is deleted with this object, or when its `with` block ends.

    A pickle or a copy of the object has no path.
    """

    def __init__(self, parent: Path | None = None) -> None:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        self.path = Path(tempfile.mkdtemp(prefix="groupica-", dir=parent)).absolute()
        self._remove = weakref.finalize(self, _remove_if_owner, self.path, os.getpid())

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self._remove()

    def __getstate__(self) -> dict[str, Any]:
        return {"path": None}


def _remove_if_owner(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child shares the object, but must not delete the folder.
        shutil.rmtree(folder, ignore_errors=True)


def absolute_pattern(pattern: str, base: Path) -> str:
    path = Path(pattern).expanduser()
    if is_pattern(pattern) and not os.path.lexists(base / path):
        base = Path(escape_pattern(str(base)))
    return os.path.normpath(base / path)


def is_pattern(text: str) -> bool:
    """Returns whether the text has a wildcard, or a placeholder such as {sub}."""
    return glob.has_magic(text) or bool(PLACEHOLDER.search(text))


def escape_pattern(text: str) -> str:
    return glob.escape(text).replace("{", "[{]")
