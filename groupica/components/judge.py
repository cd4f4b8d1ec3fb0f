"""This module names each component, and says how likely it is to be a network."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from groupica.analysis import naming, networks
from groupica.components.choices import INHERITED, Choices, stored_choices
from groupica.components.evidence import MEASURES, measure_components
from groupica.compute.progress import log
from groupica.decomposition import Decomposition, Origin
from groupica.errors import GroupICAError, in_words
from groupica.files.entities import name_in_words
from groupica.images.anatomy import network_nodes
from groupica.images.columns import Columns
from groupica.images.space import Space
from groupica.inputs.references.atlases import read_atlas, require_same_space
from groupica.inputs.study import Study
from groupica.linalg import Array
from groupica.settings.fields import NAMED_ATLASES, Section, Texts, location, one_of
from groupica.store.ledger import read_ledger
from groupica.store.names import component_names
from groupica.store.output import Output
from groupica.store.stored_results import StoredResults
from groupica.store.upgrade import tables as old_tables

PEAKS_APART = 30.0  # In a human brain, the listed peaks are at least this many mm apart.
AUTOMATIC = ("auto", "none")
EVIDENCE = {
    "tissue": "their overlap with tissue types",
    "nodes": "their strength at known network nodes (Seitzman et al., 2020)",
    "edge": "their weight on the mask's edge",
    "spectrum": "their spectra",
    "motion": "their relation to head motion",
    "shape": "the shape of their maps",
    "template": "the domains that the template gives them",
    **old_tables.EVIDENCE,
}
# A component keeps these columns when a finished study is the template.
JUDGEMENTS = ("label", "domain", "side", "network", "network_probability", "reasons", "evidence", "notes")
UNJUDGED: dict[str, Any] = {"network": True, "network_probability": None, "reasons": "", "evidence": ""}
NOT_A_NETWORK = re.compile("art[ei]fact|noise", re.IGNORECASE)


class Labelling(Section):
    labels: Annotated[str, location(*AUTOMATIC, *NAMED_ATLASES)] = "auto"
    label_names: Texts = []
    components: Annotated[str, one_of(("all", "networks"))] = "all"

    @property
    def atlas(self) -> str | None:
        return None if self.labels in AUTOMATIC else self.labels


def check_labelling(settings: Labelling, study: Study) -> None:
    if settings.atlas and isinstance(study.grid, Columns):
        raise GroupICAError("`analysis.labels` names maps, so with time courses it needs `input.networks`.")
    if settings.atlas:
        require_same_space(settings.atlas, study, "analysis.labels")
        read_atlas(settings.atlas, Space.sparse(study.grid), settings.label_names)
    elif settings.label_names:
        raise GroupICAError("`analysis.label_names` names an atlas's maps, so set `analysis.labels` to one.")


def describe_components(
    decomposition: Decomposition, settings: Labelling, output: Output
) -> list[dict[str, Any]]:
    """Returns a row of components.tsv for each component."""
    study = decomposition.study
    untimed = sum(not run.tr for run in study.runs)
    if untimed and not study.is_timeless:
        log.warning("%d runs have no known TR, so they have no spectra. Set `input.tr`.", untimed)
    origin = decomposition.origin
    if not study.in_mni and not origin.all_networks:
        log.info("Outside MNI space, networks are told from artefacts without anatomy, and so less surely.")

    space = decomposition.space
    measures = measure_components(decomposition, output)
    maps = decomposition.group_maps.maps() if decomposition.group_maps else None
    if maps is None:
        judgements = [_unnamed() | UNJUDGED for _ in measures]
    elif origin.all_networks:
        judgements = [record | UNJUDGED for record in name_maps(maps, space, study.in_mni, settings)]
    else:
        judgements = judge_maps(maps, space, measures, study.in_mni, settings)
    _apply_origin(judgements, origin)
    diagnostics = decomposition.diagnostics
    coordinates = None if maps is None else space.coordinates()
    rows = []
    for k, name in enumerate(decomposition.components):
        suggested = judgements[k].get(INHERITED, {}).get("network", judgements[k]["network"])
        row = {
            "component": name,
            "variance_explained": None if diagnostics.explained is None else diagnostics.explained[k],
            "stability": None if diagnostics.stability is None else diagnostics.stability[k],
            "stability_over": decomposition.stability_over,
            **judgements[k],
            "suggestion": "network" if suggested else "artefact",
            **{measure: measures[k][measure] for measure in MEASURES},
            "converged": diagnostics.converged,
        }
        if maps is not None and coordinates is not None:
            row |= _peaks(maps[k], coordinates, space.scale)
        rows.append(row)
    return rows


def _peaks(values: Array, coordinates: Array, scale: float) -> dict[str, Any]:
    """Returns the columns that locate a map's peaks."""
    indices = networks.peaks(values, coordinates, apart=PEAKS_APART * scale)
    peaks = np.round(coordinates[indices], 1) + 0.0  # Adding 0 turns -0 into 0.
    columns = dict(zip(("peak_x", "peak_y", "peak_z"), peaks[0], strict=True))
    return columns | {"peaks": "; ".join("({:g}, {:g}, {:g})".format(*peak) for peak in peaks)}


def _unnamed() -> dict[str, Any]:
    return {"label": None, "domain": None, "side": None}


def name_maps(maps: Array, space: Space, in_mni: bool, settings: Labelling) -> list[dict[str, Any]]:
    """Returns a record for each z map, with its label, its domain and its side."""
    weights = networks.peak_weights(maps)
    coordinates = space.coordinates()
    records = [_unnamed() for _ in maps]
    if in_mni and coordinates is not None:
        for record, side in zip(records, naming.sides(weights, coordinates), strict=True):
            record["side"] = side
        if settings.labels == "auto":
            nodes = network_nodes()
            named = naming.name_networks(weights, coordinates, nodes.coordinates, nodes.networks)
            for record, (label, domain) in zip(records, named, strict=True):
                record.update(label=label, domain=domain)
    if settings.atlas:
        atlas = read_atlas(settings.atlas, space, settings.label_names)
        for record, correlations in zip(records, atlas.correlations(maps), strict=True):
            best = correlations.argmax()
            r = correlations.max()
            name = atlas.labels[best] or f"map {best + 1}"
            if r >= networks.MIN_MATCH:
                record.update(label=name, domain=atlas.domains[best] or name)
            record.update(match=name, match_r=r)
    return records


def judge_maps(
    maps: Array, space: Space, measures: list[dict[str, float]], in_mni: bool, settings: Labelling
) -> list[dict[str, Any]]:
    """Returns a record for each z map, which names it and says whether it is a network and why."""
    weights = networks.peak_weights(maps)
    coordinates = space.coordinates()
    records = name_maps(maps, space, in_mni, settings)
    for record, measured, weight in zip(records, measures, weights, strict=True):
        verdict = networks.judge(measured)
        record["network"] = verdict.probability >= 0.5
        record["network_probability"] = verdict.probability
        record["reasons"] = "; ".join(verdict.reasons)
        record["evidence"] = ", ".join(verdict.evidence)
        if record["network"]:
            continue
        if in_mni and coordinates is not None and settings.labels != "none":
            label = networks.locate_artefact(verdict.artefact, weight, coordinates)
            record.update(label=label, domain=naming.ARTEFACT)
        else:
            record.update(label=None, domain=None)
    return records


def _apply_origin(records: list[dict[str, Any]], origin: Origin) -> None:
    """Overrules the automatic judgements with what a template says of its maps."""
    if origin.study:
        earlier = StoredResults(origin.study)
        choices = earlier_choices(earlier)
        components = component_names(len(records))
        for record, name, judgement in zip(records, components, earlier_judgements(earlier), strict=True):
            record.update(judgement)
            record[INHERITED] = choices.get(name, {})
    elif origin.labels:
        for record, label, domain in zip(records, origin.labels, origin.domains, strict=True):
            if label and record["domain"] == naming.ARTEFACT:
                record["domain"] = None
            record.update(label=label or record["label"], domain=domain or record["domain"])
            if domain:  # The template's makers classed this map on far more data than one study has.
                record.update(network=not NOT_A_NETWORK.search(domain), evidence="template", reasons="")


def earlier_judgements(earlier: StoredResults) -> list[dict[str, Any]]:
    """Returns each component's name, and whether it is a network, as an earlier study had them."""
    table = earlier.components
    table = table[[column for column in JUDGEMENTS if column in table]]
    return table.astype(object).where(table.notna(), None).to_dict("records")


def earlier_choices(earlier: StoredResults) -> Choices:
    """Returns an earlier study's present labels.tsv, with the choices that the study itself inherited."""
    table = earlier.components
    choices = stored_choices(earlier.path, read_ledger(earlier.path))
    if earlier.config["analysis"]["components"] == "all":
        for name in table["component"][~table["analysed"]]:
            choices.setdefault(name, {}).setdefault("network", False)
    return choices


def describe_networks(results: StoredResults) -> Iterator[str]:
    """Yields the methods paragraph's sentences on how the components were judged, named and chosen."""
    table = results.components
    template = results.config["ica"]["template"]
    atlas = results.config["analysis"]["labels"]
    count = int((table["suggestion"] == "network").sum())
    if results.recipe["inherited"]:
        yield f"Components kept the names and the classification that they had in {name_in_words(template)}."
    else:
        kinds = dict.fromkeys(", ".join(table["evidence"].dropna()).split(", "))
        bases = [phrase for kind, phrase in EVIDENCE.items() if kind in kinds]
        if bases:
            some = f"Of the {len(table)} components, {count} {'was' if count == 1 else 'were'}"
            if count == len(table):
                some = f"All {count} components were"
            kind = "a network" if count == 1 else "networks"
            yield f"{some} classed automatically as {kind}, by {in_words(bases)}."
        if atlas == "auto" and results.record.mni and set(table["evidence"]) != {"template"}:
            yield "Networks were named after the nodes of Seitzman et al. (2020) that they covered."
        elif atlas and atlas not in AUTOMATIC:
            yield f"Each was named after the most similar map of the atlas {name_in_words(atlas)}."
    overruled = int((table["network"] != (table["suggestion"] == "network")).sum())
    if overruled:
        yield f"That classification was changed on review for {overruled} of them."
    if table["analysed"].all():
        yield "All components were analysed."
    else:
        yield f"The analyses used {table['analysed'].sum()} of the components."
