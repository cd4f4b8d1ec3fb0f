"""The ledger says which files in an output folder are groupica's, and what made them.

Results never depend on it. Where it is missing or damaged, it is made again from the folder.
"""

import json
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from groupica.errors import GroupICAError
from groupica.files.disk import read_json, write_text
from groupica.files.keys import file_checksum
from groupica.store import names, upgrade
from groupica.store.fit import FitRecord, holds_results, read_fit, require_known_format

Stamp = tuple[int, int, int]  # A stamp holds a file's size, date and checksum.
UNKNOWN = "unknown"  # Files get this key when the ledger is rebuilt from the folder.

log = logging.getLogger("groupica.output")


@dataclass
class Listing:
    """Lists a product, which is a set of files made together. Its key changes whenever they would."""

    key: str
    files: dict[str, Stamp] = field(default_factory=dict)
    # An extra, such as an export, needs the results to keep these keys.
    follows: dict[str, str] | None = None
    costly: bool = False  # Costly files are set aside rather than deleted.
    warnings: list[str] = field(default_factory=list)

    def is_intact(self, root: Path) -> bool:
        return all(is_intact(root / name, stamp) for name, stamp in self.files.items())


@dataclass
class Ledger:
    products: dict[str, Listing] = field(default_factory=dict)  # These products are in place.
    staged: dict[str, Listing] = field(default_factory=dict)  # These are finished, and wait to be moved.
    # While products are moved into place, these say what is left to do.
    leaving: list[str] = field(default_factory=list)
    arriving: list[str] = field(default_factory=list)
    ignored_choices: list[str] = field(default_factory=list)  # `upgrade.ledger` explains these.

    def save(self, root: Path) -> None:
        write_text(
            root / names.LEDGER, json.dumps({"format": names.FORMAT_VERSION, **vars(self)}, default=vars)
        )


def stamp_of(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, file_checksum(path)


def is_intact(path: Path, stamp: Stamp) -> bool:
    if not path.is_file() or path.stat().st_size != stamp[0]:
        return False
    # Copying a file changes its date, so the checksum has the last word.
    return path.stat().st_mtime_ns == stamp[1] or file_checksum(path) == stamp[2]


def stamps(root: Path, patterns: Iterable[str]) -> dict[str, Stamp]:
    paths = sorted({path for pattern in patterns for path in root.glob(pattern) if path.is_file()})
    return {path.relative_to(root).as_posix(): stamp_of(path) for path in paths if path.suffix != ".partial"}


def read_ledger(root: Path) -> Ledger:
    if not (root / names.LEDGER).exists():
        return _from_folder(root)
    try:
        stored = read_json(root / names.LEDGER)
        version = int(stored.pop("format"))
        stored = upgrade.ledger(version, stored)
        if version <= names.FORMAT_VERSION:
            for part in ("products", "staged"):
                stored[part] = {name: _checked(Listing(**record)) for name, record in stored[part].items()}
            return Ledger(**stored)
    except (GroupICAError, AttributeError, KeyError, TypeError, ValueError):
        log.warning("%s is damaged, so it is made again from the folder.", root / names.LEDGER)
        return _from_folder(root)
    require_known_format(version, root)
    raise AssertionError("a later format is refused")


def _checked(record: Listing) -> Listing:
    for name, stamp in record.files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts or len(stamp) != 3:
            raise ValueError(name)
    return record


def _from_folder(root: Path) -> Ledger:
    """Rebuilds the ledger from the files in the folder.

    Nothing says whether the user edited them, so the results count as costly and are never deleted.
    """
    if not holds_results(root):
        begun = os.path.lexists(root / names.LEDGER)
        return Ledger({"log": Listing(UNKNOWN, stamps(root, [names.LOG]), {})} if begun else {})
    fit = read_fit(root)
    maps = fit.keys_of_runs
    unmatched_maps = [f"{names.UNMATCHED_MAPS}*", f"{names.UNMATCHED}/maps-*/*"]
    products = {
        "log": Listing(UNKNOWN, stamps(root, [names.LOG]), {}),
        "orders": Listing(UNKNOWN, stamps(root, [names.ORDERS_TABLE, names.ORDERS_PLOT]), {}),
        "choices": Listing(UNKNOWN, stamps(root, [names.UNMATCHED_CHOICES, *unmatched_maps]), {}),
        "report": Listing(UNKNOWN, stamps(root, list(names.REPORT_FILES)), fit.keys),
        "denoised": Listing(UNKNOWN, stamps(root, [f"sub-*/**/*_{names.DENOISED}*"]), maps, costly=True),
    }
    # The user may keep other files among the exports and figures.
    replication = stamps(root, [f"{names.REPLICATION}/*"])
    products[names.REPLICATION] = Listing(UNKNOWN, replication, fit.keys, costly=True)
    for name, folder in names.EXPORTS.items():
        products[name] = Listing(UNKNOWN, stamps(root, [f"{folder}/**/*"]), maps, costly=True)
    for kind in names.FIGURE_KINDS:
        files = stamps(root, [f"{names.FIGURES}/*.{kind}", f"{names.FIGURES}/statistics/**/*.{kind}"])
        products[f"{names.FIGURES}-{kind}"] = Listing(UNKNOWN, files, fit.keys, costly=True)
    for kind, suffixes in names.PAPER_TABLE_KINDS.items():
        files = stamps(root, [f"{names.PAPER_TABLES}/*{suffix}" for suffix in suffixes])
        products[f"{names.PAPER_TABLES}-{kind}"] = Listing(UNKNOWN, files, fit.keys, costly=True)
    for name, stamp in stamps(root, [f"{names.COMPARE}/*.tsv", f"{names.COMPARE}/*.png"]).items():
        product = f"{names.COMPARE}-{Path(name).stem}"
        products.setdefault(product, Listing(UNKNOWN, {}, maps, costly=True)).files[name] = stamp
    results = stamps(root, _result_patterns(fit))
    for name in products["denoised"].files:
        results.pop(name, None)
    return Ledger(products | {"results": Listing(UNKNOWN, results, costly=True)})


def _result_patterns(fit: FitRecord) -> list[str]:
    files = [*fit.tables.values(), names.FIT]
    folders = {*fit.measures.values(), *(Path(name).parts[0] for name in files)}
    top = [names.DESCRIPTION, names.CONFIG, names.RUNS, names.COMPONENTS]
    return [*top, "sub-*/**/func/sub-*", *(f"{folder}/**/*" for folder in folders)]
