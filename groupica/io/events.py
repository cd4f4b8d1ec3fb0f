"""A run's events.tsv."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from groupica.errors import GroupICAError
from groupica.io.tables import MISSING, read_table
from groupica.linalg import Array


@dataclass(frozen=True)
class Events:
    onsets: Array
    durations: Array
    conditions: list[str]


def read_events(path: Path, column: str = "trial_type") -> Events:
    """Rows with no condition are left out, and a missing duration counts as an impulse."""
    table = read_table(path, ("onset", "duration"))
    onsets, durations = table.numbers("onset"), np.nan_to_num(table.numbers("duration"))
    named = column in table or column != "trial_type"
    conditions = table.text(column) if named else ["task"] * len(onsets)
    used = np.array([condition.lower() not in MISSING for condition in conditions], bool)
    if (bad := np.flatnonzero(used & (np.isnan(onsets) | (durations < 0)))).size:
        raise GroupICAError(f"Data row {bad[0] + 1} of {path} has no onset, or a negative duration.")
    return Events(onsets[used], durations[used], [conditions[i] for i in np.flatnonzero(used)])
