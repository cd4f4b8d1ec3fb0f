"""Finds who belongs with whom: the families that stay together in folds and halves, and the sites."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from groupica.analysis.design.formula import covariate_key, plain_formula, random_parts
from groupica.errors import GroupICAError
from groupica.inference.nuisances import SITE, NuisanceReader
from groupica.inference.settings import ModelSettings
from groupica.inference.study_model import Measures, Sample
from groupica.inference.variables import read_variables
from groupica.inputs.covariates import Sources
from groupica.inputs.study import Study

if TYPE_CHECKING:
    from pandas import Series

FAMILY = re.compile(
    r"((rel|bio|biological|genetic)_)?(family|fam|household|sibship|pedigree|kindred|twin_?pair)"
    r"(_?(id|code|no|nr|num|number|name|label))?"
    r"|(twin|pair|mother|father|mom|dad|parent|sibling|sib)_?(id|code|no|number)|fid"
)
OF_A_PERSON = {"sub", "subject", "participant_id", "ses", "run", "task"}


@dataclass(frozen=True)
class Groupings:
    """Each grouping has a label for every run of the study, or NaN."""

    families: dict[str, "Series"]
    sites: dict[str, "Series"]
    ignored: list[str]  # These columns look like families, but `blocks` is none.


def find_groupings(
    study: Study, measures: Measures, models: Sequence[ModelSettings], key: str, blocks: str = "auto"
) -> Groupings:
    """Looks at `blocks`, the models' groupings and the names of the columns. `key` names who asks."""
    choice = covariate_key(blocks)
    named = [] if choice in ("auto", "none") else [(choice,)]
    declared = [*named, *(grouping for model in models for grouping in _groupings_of(model))]
    used = {grouping[-1] for grouping in declared}
    columns = [name for name in column_names(study, key) if FAMILY.fullmatch(name) or SITE.fullmatch(name)]
    people = len(study.subjects)

    families = {}
    sites = {}
    for grouping in dict.fromkeys([*declared, *((name,) for name in columns if name not in used)]):
        if OF_A_PERSON & set(grouping):
            continue
        table = read_variables(study, measures, dict.fromkeys(grouping, "text"), key).table[list(grouping)]
        labels = table[grouping[-1]]
        for outer in grouping[:-1]:
            labels = table[outer].fillna("") + "/" + labels
        levels = labels.nunique()
        name = grouping[-1]
        if grouping in named or FAMILY.fullmatch(name) or (not SITE.fullmatch(name) and levels**2 > people):
            if levels:
                families[name] = labels
        elif 1 < levels <= max(2, people / 2):
            sites[name] = labels

    sites = dict(sorted(sites.items(), key=lambda site: -site[1].nunique()))
    if choice == "none":
        return Groupings({}, sites, list(families))
    return Groupings(families, sites, [])


def with_families_by_site(sample: Sample, study: Study, measures: Measures) -> Sample:
    """Adds a grouping by site and family where the families' codes seem to start again at each site.

    The codes keep their own random intercept, so the model holds whether they join relatives or strangers.
    """
    groupings = list(_groupings_of(sample.settings))
    alone = {own[0] for own in groupings if len(own) == 1} - {own[-1] for own in groupings if len(own) > 1}
    for column in sample.covariates:
        if covariate_key(column) not in alone or not FAMILY.fullmatch(covariate_key(column)):
            continue
        families = sample.covariates[column]
        with suppress(GroupICAError):  # A site that cannot be read is reported where it is needed.
            for site in NuisanceReader(sample, study, measures).sites():
                homes = site.values.groupby(sample.covariates["sub"]).transform("first")
                is_reused = (homes.groupby(families).nunique() > 1).mean() > 0.5
                if is_reused and (sample.covariates["sub"].groupby([homes, families]).nunique() > 1).any():
                    return _with_grouping(sample, column, site.name, homes)
    return sample


def _with_grouping(sample: Sample, family: str, site: str, homes: "Series") -> Sample:
    settings = sample.settings
    name = covariate_key(f"{family}_within_{site}")
    if settings.blocks == family:
        changes = {"formula": f"{settings.formula} + (1|{covariate_key(family)})", "blocks": name}
    else:
        changes = {"formula": f"{settings.formula} + (1|{name})"}
    families = sample.covariates[family]
    note = (
        f"In {sample.title}, most values of {family} occur at more than one {site}, as if each {site} "
        f"numbered its own. So the model also groups the people who share both, as {name}."
    )
    columns = {covariate_key(family): families, name: homes.fillna("") + "/" + families}
    return replace(
        sample,
        settings=settings.model_copy(update=changes),
        covariates=sample.covariates.assign(**columns),
        notes=[*sample.notes, note],
    )


def _groupings_of(model: ModelSettings) -> Iterator[tuple[str, ...]]:
    """Yields the columns that together make each grouping. `site/family` is the site, and then both."""
    if model.blocks:
        yield (covariate_key(model.blocks),)
    for part in random_parts(plain_formula(model.formula)):
        yield tuple(map(covariate_key, part.grouping))


def column_names(study: Study, key: str) -> list[str]:
    sources = Sources.of(study)
    try:
        tables = [*sources.chief, *sources.further]
    except GroupICAError as error:
        raise GroupICAError(f"{key} looks for families and sites in the tables. {error}") from None
    names = [*sorted(sources.run_variables), *(name for table in tables for name in table.columns)]
    return list(dict.fromkeys(names))
