"""report.html. It reads finished results and nothing else."""

from groupica.io import names
from groupica.io.cache import key_of
from groupica.io.files import write_text
from groupica.io.output import Output
from groupica.progress import stage
from groupica.results import Results

SHOWN = ("index", "maps", "describe", "connectivity", "dynamics", "task", "statistics")


def refresh_report(output: Output, wanted: bool = True, force: bool = False) -> None:
    """Draws the report unless it is up to date. One that shows other results is removed in any case."""
    key = key_of([output.key(product) for product in SHOWN])
    if force or output.key("report") != key:
        output.drop("report")
    if wanted and not output.is_current("report", key):
        with stage("Report"), output.writing("report", key) as path_of:
            from groupica.report.page import render

            write_text(path_of(names.REPORT), render(Results(output.root)))
