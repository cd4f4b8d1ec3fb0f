"""This module writes the output folder.

Products are made in a hidden folder, and moved into place when all are finished, so the last results stay
whole until then. A file that is not in the ledger is never touched.
"""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from uuid import uuid4
from warnings import catch_warnings

from groupica import __version__
from groupica.compute.progress import collecting_warnings, log
from groupica.errors import GroupICAError, listing
from groupica.files.disk import remove_partials
from groupica.files.keys import KeyedFile, key_of
from groupica.store import names
from groupica.store.cache import Cache
from groupica.store.ledger import Ledger, Listing, is_intact, read_ledger, stamps
from groupica.store.lock import lock
from groupica.store.steps import OutputStep, Workspace

# These messages are about the folder, so the results do not record them.
notice = logging.getLogger("groupica.output")


@contextmanager
def locked(root: Path, workspace: Workspace | None = None) -> Iterator["Output"]:
    """Opens the folder for this process alone."""
    with lock(root):
        output = Output(
            root, read_ledger(root), workspace or Workspace.with_memory(Cache(root / names.CACHE))
        )
        output.ledger.save(root)
        output.finish_moving()
        yield output
        output.sweep()


def refuse_foreign(root: Path, ledger: Ledger, files: Iterable[str]) -> None:
    records = [*ledger.products.values(), *(ledger.staged[name] for name in ledger.arriving)]
    ours = {name for record in records for name in record.files}
    if "log" in ledger.products:
        ours.add(names.LOG)
    foreign = [name for name in files if name not in ours and os.path.lexists(root / name)]
    if foreign:
        raise GroupICAError(
            f"`output`: {root} already holds {listing(foreign, 3)}, which groupica did not write "
            "and will not overwrite. Choose another folder."
        )


@dataclass(frozen=True)
class Product:
    """A product is the files that a step wrote. They lie in `folder` until the results are published."""

    step: OutputStep
    record: Listing
    folder: Path

    def has(self, name: str) -> bool:
        return name in self.record.files

    def file(self, name: str) -> KeyedFile:
        """Returns one of the files, or a folder of them, in a form that a later step can hold as an input."""
        return KeyedFile(self.folder / name, f"{self.record.key} {name}")


class Output:
    """An output folder. It also uses the up-to-date products of an `earlier` one, which it never changes."""

    def __init__(
        self, root: Path, ledger: Ledger, workspace: Workspace, earlier: "Output | None" = None
    ) -> None:
        self.root = root
        self.ledger = ledger
        self.workspace = workspace
        self.earlier = earlier
        self._wanted: dict[str, Product] = {}

    def ensure(
        self,
        step: OutputStep,
        follows: Mapping[str, str] | None = None,
        costly: bool = False,
        again: bool = False,
    ) -> Product:
        """Runs a step, unless its files are whole and were made from the same inputs.

        The files are part of the results. With `follows`, they are an extra, such as an export, which stays
        for as long as the results keep those keys. Files that were `costly` are set aside rather than deleted
        when they are outdated. With `again`, the step runs in any case.
        """
        record = Listing(key_of(__version__, step), costly=costly)
        if follows is not None:
            record.follows = dict(follows)
        product = None if again else self._finished(step, record.key)
        self._wanted[step.product] = product or self._make(step, record)
        return self._wanted[step.product]

    def _finished(self, step: OutputStep, key: str) -> Product | None:
        """Returns the product of an earlier job if its files are whole, and repeats its warnings."""
        staging = self._staging(step.product, key)
        for records, folder in ((self.ledger.products, self.root), (self.ledger.staged, staging)):
            known = records.get(step.product)
            if known and known.key == key and known.is_intact(folder):
                for warning in known.warnings:
                    log.warning("%s", warning)
                return Product(step, known, folder)
        return self.earlier._finished(step, key) if self.earlier else None

    def _make(self, step: OutputStep, record: Listing) -> Product:
        folder = self._prepare(step.product, record.key)
        timing = self.workspace.stage(step.title) if step.title else nullcontext()
        # Libraries change the warning filters for a while, and on several threads may leave them changed.
        with collecting_warnings() as warnings, timing, catch_warnings():
            step.write(folder, self.workspace)
        record = replace(record, files=stamps(folder, ["**/*"]), warnings=warnings)
        self.ledger.staged[step.product] = record
        self.ledger.save(self.root)
        return Product(step, record, folder)

    def _prepare(self, product: str, key: str) -> Path:
        """Returns the folder to write into, which starts with whatever is still sound from an earlier try."""
        staging = self._staging(product, key)
        damaged = self.ledger.staged.pop(product, None)
        for folder in staging.parent.glob(f"{product}.*"):
            if damaged or folder != staging:
                shutil.rmtree(folder)
        self.ledger.save(self.root)
        staging.mkdir(parents=True, exist_ok=True)
        for unfinished in list(staging.rglob(".*.partial")):  # An earlier try may have been killed.
            unfinished.unlink()
        known = self.ledger.products.get(product)
        if known and known.key == key:  # Only some of its files are missing or changed.
            for name, stamp in known.files.items():
                if is_intact(self.root / name, stamp):
                    (staging / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(self.root / name, staging / name)
        return staging

    def results(self) -> list[Product]:
        """Returns the parts of the results that have been asked for so far."""
        return [product for product in self._wanted.values() if product.record.follows is None]

    def log_file(self) -> Path:
        self.ledger.products["log"] = Listing("log", follows={})
        self.ledger.save(self.root)
        return self.root / names.LOG

    def publish(self, keys: Mapping[str, str] | None = None) -> None:
        """Moves the new products into place. Given the `keys` of new results, it removes outdated ones."""
        ledger = self.ledger
        arriving = [name for name, product in self._wanted.items() if product.folder != self.root]
        files = (file for name in arriving for file in ledger.staged[name].files if file != names.CHOICES)
        refuse_foreign(self.root, ledger, files)
        for name, record in ledger.products.items():
            outdated = keys is not None and (record.follows is None or record.follows.items() - keys.items())
            if name in arriving or (outdated and name not in self._wanted):
                ledger.leaving.append(name)
        ledger.arriving = arriving
        self._wanted = {}
        if keys is not None:
            ledger.ignored_choices = []
        ledger.save(self.root)
        self.finish_moving()
        if keys is not None:
            for folder in list((self.root / names.STAGING).glob("*")):
                self._discard(folder)
            ledger.staged.clear()
            ledger.save(self.root)
        for folder in (self.root, (self.root / names.LEDGER).parent):
            remove_partials(folder)

    def _discard(self, path: Path) -> None:
        """Puts a file or folder out of the way, for `sweep` to delete."""
        spent = self.root / names.SPENT
        with suppress(FileNotFoundError):
            spent.mkdir(exist_ok=True)
            path.rename(spent / uuid4().hex)

    def sweep(self) -> None:
        """Deletes what publishing has discarded. On some disks that is slow, so other work may go on."""
        for path in list((self.root / names.SPENT).glob("*")):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def finish_moving(self) -> None:
        """Carries out the moves that the ledger lists, including any that a killed command left undone.

        Every move can safely be repeated. The dataset description leaves first and arrives last, because
        nothing takes a folder without it for results.
        """
        ledger = self.ledger
        if not (ledger.leaving or ledger.arriving):
            return
        for name in sorted(
            ledger.leaving, key=lambda name: names.DESCRIPTION not in ledger.products[name].files
        ):
            self._remove(name, ledger.products.pop(name))
        ledger.leaving = []
        ledger.save(self.root)
        for name in sorted(ledger.arriving, key=lambda name: names.DESCRIPTION in ledger.staged[name].files):
            record = ledger.products[name] = ledger.staged.pop(name)
            self._move_in(self._staging(name, record.key), record)
        ledger.arriving = []
        ledger.save(self.root)

    def _staging(self, name: str, key: str) -> Path:
        return self.root / names.STAGING / f"{name}.{key}"

    def _move_in(self, folder: Path, record: Listing) -> None:
        # labels.tsv belongs to the user, so the ledger never lists it, and an earlier one is set aside.
        if (folder / names.CHOICES).exists() and (self.root / names.CHOICES).exists():
            kept = self._set_aside(names.EDITED, [names.CHOICES])
            notice.info("%s now follows the new components; the earlier one is in %s.", names.CHOICES, kept)
        # A whole folder is moved where it can be, as making and deleting folders is slow on some disks.
        for inner in filter(Path.is_dir, folder.glob("sub-*")):
            if not os.path.lexists(self.root / inner.name):
                inner.rename(self.root / inner.name)
        for name in sorted(record.files, key=lambda name: name == names.DESCRIPTION):
            if (folder / name).exists():
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).replace(self.root / name)
        record.files.pop(names.CHOICES, None)
        self._discard(folder)

    def _remove(self, product: str, record: Listing) -> None:
        ordered = sorted(record.files, key=lambda name: name != names.DESCRIPTION)
        present = [name for name in ordered if (self.root / name).is_file()]
        edited = [name for name in present if not is_intact(self.root / name, record.files[name])]
        if record.costly and present:
            kept = self._set_aside(names.OUTDATED, present)
            notice.warning(
                "The earlier %s files are replaced or outdated; they are now in %s.", product, kept
            )
        elif edited:
            kept = self._set_aside(names.EDITED, edited)
            notice.warning("You changed %s; your version is now in %s.", listing(edited, 3), kept)
        for name in present:
            self._discard(self.root / name)
            with suppress(OSError):
                for folder in Path(name).parents[:-1]:
                    (self.root / folder).rmdir()
        if present and product in names.EXPORTS and product not in self.ledger.arriving:
            notice.warning(
                "The %s export was of the earlier results. `groupica export` makes it again.", product
            )

    def _set_aside(self, folder: str, files: list[str]) -> Path:
        places = (self.root / folder / str(number) for number in count(1))
        place = next(place for place in places if not place.exists())
        for name in files:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).rename(place / name)
        return place
