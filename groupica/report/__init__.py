"""report.html. It reads finished results and nothing else."""

from pathlib import Path
from time import perf_counter
from uuid import uuid4

from groupica.compute.forks import no_collection
from groupica.compute.progress import log
from groupica.files.disk import write_text
from groupica.files.keys import key_of
from groupica.store import names
from groupica.store.output import Output
from groupica.store.stored_results import StoredResults
from groupica.workflow.sorting.choices import stored_choices


def write_report(output: Output, key: str | None = None) -> None:
    """Draws the report, unless the one in the folder was drawn for this `key` of the results."""
    choices = stored_choices(output.root, output.ledger)

    def write(folder: Path) -> None:
        began = perf_counter()  # not a `stage`: its progress bar is a thread, which would rule out forks
        with no_collection():
            from groupica.report.page import render

        write_text(folder / names.REPORT, render(StoredResults(output.root), choices))
        log.info("Report: %.2f s", perf_counter() - began)

    output.product("report", key_of(key or uuid4().hex, choices), follows={"index": key or ""}).ensure(write)
    output.publish()
