"""labels.tsv: the user's own labels and choices, which groupica creates empty and never writes again."""

from pathlib import Path
from typing import Any

from groupica.errors import GroupICAError
from groupica.io import names
from groupica.io.cache import key_of
from groupica.io.output import Output
from groupica.io.tables import MISSING, read_table, write_table
from groupica.progress import log

COLUMNS = ("component", "label", "domain", "network")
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
    if unknown := [name for name in table.columns if name and name not in (*COLUMNS, "notes")]:
        raise GroupICAError(
            f"{path} has a column '{unknown[0]}'; its columns are {', '.join(COLUMNS)} and notes."
        )
    for name, record in zip(map(component_name, table.text("component")), table.records(), strict=True):
        given: dict[str, Any] = {
            key: record[key] for key in COLUMNS[1:] if record.get(key, "").lower() not in MISSING
        }
        if "network" in given:
            if given["network"].lower() not in ANSWERS:
                raise GroupICAError(
                    f"{path}: `network` of {name} should be yes or no, not '{given['network']}'."
                )
            given["network"] = ANSWERS[given["network"].lower()]
        if given and choices.setdefault(name, given) != given:
            raise GroupICAError(f"{path} has two different rows for {name}.")
    return choices


def current_choices(output: Output, identity: str, components: list[str]) -> Choices:
    """The table's choices, unless they were made for other maps, in which ic001 meant something else."""
    path, memory = output.root / names.CHOICES, output.remembered
    choices = read_choices(path)
    if memory.get("choices", [None])[0] != key_of(choices):
        memory["choices"] = [key_of(choices), memory.get("maps", identity)]
    memory["maps"] = identity
    if choices and memory["choices"][1] != identity:
        log.warning("%s was written for an earlier decomposition, so it is ignored until you edit it.", path)
        return {}
    if unknown := sorted(choices.keys() - set(components)):
        raise GroupICAError(f"{path} names {unknown[0]}, but the components are ic001 to {components[-1]}.")
    if not path.exists():
        write_table(path, [{"component": name} for name in components], COLUMNS)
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
