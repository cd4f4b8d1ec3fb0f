"""participants.tsv, by ID and as text."""

from pathlib import Path

from groupica.errors import GroupICAError, listing
from groupica.io.entities import bare_label, to_label
from groupica.io.tables import MISSING, read_table

ID_COLUMNS = ("participant_id", "sub", "subject", "subject_id", "participant", "id")
SESSION_COLUMNS = ("session_id", "ses", "session")


def read_participants(path: Path) -> dict[tuple[str, str | None], dict[str, str]]:
    """Rows by subject and, where the table has a row for each session, by session."""
    table = read_table(path, ID_COLUMNS)
    identifier, session = table.first_of(ID_COLUMNS), table.first_of(SESSION_COLUMNS)
    if identifier is None:
        raise GroupICAError(f"{path} needs a participant_id column; it has: {listing(table.columns)}.")
    rows: dict[tuple[str, str | None], dict[str, str]] = {}
    for record in table.records():
        subject = to_label(bare_label("sub", record.pop(identifier)))
        visit = record.pop(session) if session else ""
        key = subject, None if visit.lower() in MISSING else to_label(bare_label("ses", visit))
        if subject and rows.setdefault(key, record) != record:
            raise GroupICAError(f"{path} has two different rows for sub-{subject}.")
    return rows
