"""The output folder. A ledger says which files are groupica's, what made them, and whether all is done.

A file is entered in the ledger before it is written, and written atomically. So after a kill, every file
that exists is whole and current, and a file that is not in the ledger is never touched.
"""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from isal import isal_zlib

from groupica.errors import GroupICAError, listing
from groupica.io import names
from groupica.io.files import read_json, remove_partials, write_text

PathOf = Callable[[str], Path]

log = logging.getLogger("groupica.output")


def read_ledger(root: Path) -> dict[str, Any]:
    if not (root / names.LEDGER).exists():
        return {"format": names.FORMAT_VERSION, "finished": False, "products": {}}
    ledger = read_json(root / names.LEDGER)
    check_format(ledger.get("format"), root)
    return ledger


def check_format(version: Any, root: Path) -> None:
    if version != names.FORMAT_VERSION:
        raise GroupICAError(
            f"{root} has output format {version}, and this groupica reads format {names.FORMAT_VERSION}. "
            "Upgrade groupica."
        )


@contextmanager
def locked(root: Path) -> Iterator["Output"]:
    """The folder, for this process alone. The system frees the lock if the process dies."""
    from filelock import FileLock, Timeout

    (root / names.LOCK).parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(root / names.LOCK).acquire(timeout=0)
    except Timeout:
        raise GroupICAError(
            f"Another groupica is working in {root}. Wait for it, or choose another `output`."
        ) from None
    with lock:
        yield Output(root)


class Output:
    """Files are grouped in products, each with a key that changes whenever its files would."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._ledger = read_ledger(root)
        self._products: dict[str, Any] = self._ledger["products"]

    def save(self) -> None:
        write_text(self.root / names.LEDGER, json.dumps(self._ledger))

    def refuse_foreign(self, files: Iterable[str]) -> None:
        own = {name for product in self._products.values() for name in product["files"]}
        if foreign := [name for name in files if name not in own and os.path.lexists(self.root / name)]:
            raise GroupICAError(
                f"`output`: {self.root} already holds {listing(foreign, 3)}, which groupica did not write "
                "and will not overwrite. Choose another folder."
            )

    @property
    def products(self) -> list[str]:
        return list(self._products)

    def key(self, product: str) -> str | None:
        return self._products.get(product, {}).get("key")

    def is_current(self, product: str, key: str) -> bool:
        entry = self._products.get(product)
        if not entry or entry["key"] != key or not entry["done"]:
            return False
        return all(self._intact(name, stamp) for name, stamp in entry["files"].items())

    def begin(self, product: str, key: str) -> None:
        """Starts or resumes a product. Files that another key made, or that have changed, go."""
        if self.key(product) != key:
            self.drop(product)
        entry = self._products.setdefault(product, {"key": key, "files": {}})
        for name, stamp in entry["files"].items():
            if stamp and not self._intact(name, stamp):
                self._remove(name, stamp)
        entry["files"] = dict.fromkeys(entry["files"])
        self._sweep(entry["files"])
        entry["done"] = False
        self.save()

    def claim(self, product: str, *files: str) -> list[Path]:
        self.refuse_foreign(files)
        for name in files:
            self._products[product]["files"].setdefault(name, None)
        self.save()
        return [self.root / name for name in files]

    def end(self, product: str) -> None:
        entry = self._products[product]
        written = (name for name in entry["files"] if (self.root / name).exists())
        entry.update(done=True, files={name: self._stamp(name) for name in written})
        self.save()

    def drop(self, *products: str) -> None:
        for product in filter(self._products.__contains__, products):
            files = self._products[product]["files"]
            self._products[product]["done"] = False
            self._sweep(files)
            for name, stamp in files.items():
                self._remove(name, stamp)
            del self._products[product]
            self.save()

    @contextmanager
    def writing(self, product: str, key: str) -> Iterator[PathOf]:
        """Makes a product. What it yields claims a file for it and gives the path."""
        self.begin(product, key)
        yield lambda name: self.claim(product, name)[0]
        self.end(product)

    @property
    def remembered(self) -> dict[str, Any]:
        """Small facts that must outlive the cache. They are stored with the ledger's next change."""
        return self._ledger.setdefault("remembered", {})

    def mark(self, finished: bool) -> None:
        if self._ledger["finished"] != finished:
            self._ledger["finished"] = finished
            self.save()

    def _sweep(self, files: Iterable[str]) -> None:
        for folder in {(self.root / name).parent for name in files}:
            remove_partials(folder)

    def _stamp(self, name: str) -> list[int]:
        checksum, path = 0, self.root / name
        with path.open("rb") as stream:
            while block := stream.read(2**20):
                checksum = isal_zlib.crc32(block, checksum)
        return [path.stat().st_size, path.stat().st_mtime_ns, checksum]

    def _intact(self, name: str, stamp: list[int]) -> bool:
        if not (self.root / name).is_file():
            return False
        stat = (self.root / name).stat()
        # Copying a folder changes the dates alone.
        return stat.st_size == stamp[0] and (stat.st_mtime_ns == stamp[1] or self._stamp(name)[2] == stamp[2])

    def _remove(self, name: str, stamp: list[int] | None) -> None:
        path = self.root / name
        if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
            return
        if stamp and not self._intact(name, stamp):
            kept = next(p for i in count(1) if not (p := self.root / names.EDITED / str(i) / name).exists())
            kept.parent.mkdir(parents=True, exist_ok=True)
            path.rename(kept)
            log.warning("%s was changed after groupica wrote it; that version is now %s.", name, kept)
        else:
            path.unlink()
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self.root / folder).rmdir()
