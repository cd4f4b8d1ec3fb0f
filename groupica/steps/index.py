"""The files that say what a folder holds. They are written last, so only finished results have them."""

from collections.abc import Mapping, Sequence
from typing import Any

from groupica import __version__
from groupica.config import dump_config
from groupica.io import names
from groupica.io.cache import key_of
from groupica.io.entities import ORDER
from groupica.io.files import write_json, write_text
from groupica.io.runs import Run
from groupica.io.tsv import write_table
from groupica.steps.decomposition import Decomposition
from groupica.steps.fitted import Fitted
from groupica.steps.quality import volumes_file

FILES = (names.RUNS, names.COMPONENTS, names.CONFIG, names.FIT, names.DESCRIPTION)
RUN_COLUMNS = ("name", "source", "tr", "volumes", "status", "reason", "maps", "timecourses")
LIBRARIES = ("numpy", "scipy", "nibabel", "nilearn", "dask")


def write_index(
    fitted: Fitted,
    decomposition: Decomposition,
    components: Sequence[Mapping[str, Any]],
    quality: Sequence[Mapping[str, Any]],
    warnings: Sequence[str],
) -> None:
    output, study = fitted.output, fitted.study
    runs = _run_records(fitted, quality)
    fit = {
        "model": fitted.config.model,
        "method": fitted.config.method,
        "n_components": len(components),
        "voxels": fitted.space.size,
        "mni": study.in_mni,
        "suffix": fitted.space.grid.suffix,
        "converged": decomposition.converged,
        "n_iter": decomposition.n_iter,
        "unconverged_restarts": decomposition.unconverged_restarts,
        "notes": [note for note in dict.fromkeys(study.notes) if note not in warnings],
        "warnings": list(dict.fromkeys(warnings)),
    }
    config = dump_config(fitted.config)
    key = key_of(fitted.key, runs, components, fit, config)
    if output.is_current("index", key):
        return
    present = {entity for run in runs for entity in run}
    with output.writing("index", key) as path_of:
        write_json(path_of(names.FIT), fit)
        write_text(path_of(names.CONFIG), config)
        write_table(path_of(names.COMPONENTS), components)
        write_table(
            path_of(names.RUNS), runs, [*(entity for entity in ORDER if entity in present), *RUN_COLUMNS]
        )
        write_json(path_of(names.DESCRIPTION), _description())


def _run_records(fitted: Fitted, quality: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    unconverged = set(fitted.output.remembered["fit"]["unconverged_runs"])
    records = {
        member.run: {
            **member.run.entities,
            **facts,
            **fitted.files(member),
            "name": member.name,
            "source": member.run.source,
            "tr": member.tr,
            "status": "ok",
            "converged": member.name not in unconverged,
            "volume_table": volumes_file(member),
        }
        for member, facts in zip(fitted.study.members, quality, strict=True)
    }
    for run, reason in fitted.study.excluded.items():
        facts = {"name": run.name, "source": run.source, "status": "excluded", "reason": reason}
        records[run] = {**run.entities, **facts}
    return [records[run] for run in sorted(records, key=Run.position)]


def _description() -> dict[str, Any]:
    from importlib.metadata import version

    return {
        "Name": "Group ICA",
        "BIDSVersion": "1.9.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "groupica", "Version": __version__}],
        "FormatVersion": names.FORMAT_VERSION,
        "Libraries": {library: version(library) for library in LIBRARIES},
    }
