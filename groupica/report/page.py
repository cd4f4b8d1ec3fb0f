"""Assembles the page. The template escapes every value, so labels and file names stay text."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from groupica.analysis.statistics import ALPHA
from groupica.errors import counted
from groupica.figures.brain import canvas_for, group_maps
from groupica.figures.quality import outliers, run_measures, stability_over
from groupica.files.keys import key_of
from groupica.ica.stability import RELIABLE
from groupica.report.findings import model_section
from groupica.report.gallery import cards, curve_captions
from groupica.report.methods import methods
from groupica.report.pictures import model_pictures, study_pictures
from groupica.report.privacy import PathHider
from groupica.report.text import cell, message, records
from groupica.report.volumes import pack_canvas, pack_maps
from groupica.store.stored_results import StoredResults
from groupica.workflow.sorting.choices import Choices

RUN_COLUMNS = {
    "name": "Run",
    "tr": "TR (s)",
    "volumes": "Volumes used",
    "censored": "Censored",
    "mean_fd": "Mean FD (mm)",
    "tsnr": "Temporal SNR",
    "coverage": "Mask coverage",
    "mismatch": "Image mismatch",
}


def render(results: StoredResults, choices: Choices) -> str:
    """`choices` are the rows of labels.tsv, which the cards start from."""
    images: dict[str, Any] = {}
    with ThreadPoolExecutor(1) as pool:  # matplotlib keeps to one core, and zlib can use another
        packing_canvas = pool.submit(pack_canvas, canvas_for(results))
        packing_maps = pool.submit(pack_maps, group_maps(results))
        gallery, pictures = cards(results, choices), study_pictures(results)
        models = [
            model_section(results, name, images) | {"pictures": model_pictures(results, name)}
            for name in results.models
        ]
    geometry, anatomy = packing_canvas.result()
    runs, flagged, (paragraph, references) = results.runs, outliers(results), methods(results)
    hide = PathHider([str(results.path), str(Path.home()), results.config, list(runs["source"])])
    stability = results.components["stability"]
    environment = Environment(
        loader=PackageLoader("groupica.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": cell,
        "counted": counted,
        "message": lambda text: message(hide(text or "")),
    }
    return environment.get_template("report.html").render(
        name=hide.name(results.path.name),
        key=key_of(records(results.components), choices),
        fit=results.fit,
        warnings=_other_warnings(results, flagged),
        subjects=results.used_runs["sub"].nunique(),
        runs=records(run_measures(results)[list(RUN_COLUMNS)]),
        run_columns=RUN_COLUMNS,
        excluded=records(runs[runs["status"] != "ok"]),
        outliers=flagged,
        cards=gallery,
        captions=curve_captions(results),
        unstable=list(results.components["component"][stability < RELIABLE]),
        stability_over=stability.notna().any() and stability_over(results),
        pictures=pictures,
        models=models,
        paragraph=hide(paragraph),
        references=references,
        config=yaml.safe_dump(hide(results.config), sort_keys=False, allow_unicode=True),
        geometry=geometry,
        images=anatomy | packing_maps.result() | images,
        alpha=ALPHA,
    )


def _other_warnings(results: StoredResults, flagged: dict[str, Any]) -> list[str]:
    """The page has its own, fuller words for a run that stands out."""
    repeats = tuple(
        f"{name} {start}" for name in flagged for start in ("looks misaligned", "has data in only")
    )
    return [warning for warning in results.record.warnings if not warning.startswith(repeats)]
