"""labels.tsv: the user's own labels and choices. groupica creates it blank, and leaves it once edited."""

from pathlib import Path
from typing import Any

import numpy as np

from groupica.config import Config
from groupica.errors import GroupICAError, listing
from groupica.io import names
from groupica.io.cache import key_of
from groupica.io.output import Output
from groupica.io.tables import MISSING, read_table, require_one_spelling, tidy
from groupica.io.tsv import write_table
from groupica.progress import log
from groupica.steps.decomposition import Decomposition

COLUMNS = ("component", "label", "domain", "network", "notes")
ANSWERS = dict.fromkeys(("true", "yes", "y", "1", "network", "signal"), True) | dict.fromkeys(
    ("false", "no", "n", "0", "artefact", "artifact", "noise"), False
)

Choices = dict[str, dict[str, Any]]


def component_name(text: str) -> str:
    """ic007 from ic007, IC7 or 7."""
    digits = text.strip().lower().removeprefix("ic")
    return f"ic{int(digits):03}" if digits.isdecimal() and len(digits) < 9 else text


def read_choices(path: Path) -> Choices:
    if not path.exists():
        return {}
    table, choices = read_table(path, COLUMNS), Choices()
    if unknown := [name for name in table.columns if name and name not in COLUMNS]:
        raise GroupICAError(f"{path} has a column '{unknown[0]}'; its columns are {listing(COLUMNS)}.")
    for name, record in zip(map(component_name, table.text("component")), table.records(), strict=True):
        given: dict[str, Any] = {
            key: tidy(record[key]) for key in COLUMNS[1:] if record.get(key, "").lower() not in MISSING
        }
        if "network" in given:
            if given["network"].lower() not in ANSWERS:
                raise GroupICAError(
                    f"{path}: `network` of {name} should be yes or no, not '{given['network']}'."
                )
            given["network"] = ANSWERS[given["network"].lower()]
        if given and choices.setdefault(name, given) != given:
            raise GroupICAError(f"{path} has two different rows for {name}.")
    require_one_spelling(
        (row["domain"] for row in choices.values() if "domain" in row), f"`domain` in {path}"
    )
    return choices


def meaning(config: Config, decomposition: Decomposition) -> str:
    """What fixes the meaning of ic001: the maps or, whatever the mask and the runs, their template."""
    template = config.ica.template
    if template is None:
        return decomposition.identity
    return key_of(np.fromfile(template, np.uint8)) if Path(template).is_absolute() else template


def current_choices(output: Output, identity: str, components: list[str]) -> Choices:
    """The rows that were written for these maps. In other maps, ic001 meant something else."""
    path, memory = output.root / names.CHOICES, output.remembered
    choices, known = read_choices(path), memory.get("choices", {})
    # A row that is new or changed describes the results that were in the folder when it was edited.
    keys = {name: key_of(name, choice) for name, choice in choices.items()}
    memory["choices"] = {key: known.get(key, memory.get("maps", identity)) for key in keys.values()}
    memory["maps"] = identity
    if stale := [name for name, key in keys.items() if memory["choices"][key] != identity]:
        log.warning(
            "In %s, %s describe an earlier decomposition and are ignored. Edit a row, if only its notes, to "
            "use it.",
            path,
            listing(stale),
        )
    choices = {name: choice for name, choice in choices.items() if name not in stale}
    if unknown := sorted(choices.keys() - set(components)):
        raise GroupICAError(f"{path} names {unknown[0]}, but the components are ic001 to {components[-1]}.")
    blank = memory.get("blank", "")
    if not path.exists() or (path.read_bytes() == blank.encode() and blank.count("ic") != len(components)):
        write_table(path, [{"component": name} for name in components], COLUMNS)
        memory["blank"] = path.read_text()
    return choices


def apply_choices(records: list[dict[str, Any]], choices: Choices, which: str) -> list[int]:
    """Updates the records, and returns the components to analyse, ordered by domain."""
    for record in records:
        chosen = choices.get(record["component"], {})
        record.update(chosen)
        record["analysed"] = chosen.get("network", which == "all" or record["network"])
    domains = list(dict.fromkeys(record["domain"] for record in records if record["domain"])) + [None]
    analysed = [k for k, record in enumerate(records) if record["analysed"]]
    return sorted(analysed, key=lambda k: domains.index(records[k]["domain"]))
