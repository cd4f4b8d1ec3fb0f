"""Group tests of the measures and the maps, under any number of statistical models."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from groupica.compute.memory import Need, Sizes
from groupica.errors import GroupICAError
from groupica.images.space import Space
from groupica.inference.adjust import adjust_in_study
from groupica.inference.harmonize import read_sites
from groupica.inference.harmonized_tests import ModelSites, with_fixed_site
from groupica.inference.map_tests import TestedMaps
from groupica.inference.memory import maps_disk, model_memory
from groupica.inference.methods_text import describe_model
from groupica.inference.model_step import TestModel
from groupica.inference.relatives import with_families_by_site
from groupica.inference.settings import SECTION, ModelSettings, models_of
from groupica.inference.study_model import (
    MEASURED_LATER,
    Measures,
    Sample,
    StudyModel,
    build_model,
    read_sample,
)
from groupica.inputs.references.atlases import read_atlas, require_same_space
from groupica.inputs.study import Study
from groupica.measures.analysis import AnalysedStudy, Analysis, Drawing, describe_together
from groupica.measures.scale import IN_UNITS, gain_evidence
from groupica.store.steps import OutputStep
from groupica.store.stored_results import StoredResults

FEATURES_KEY = "`analysis.statistics.features`"


class Statistics(Analysis):
    name = "statistics"
    has_paragraph = True
    section = SECTION, None
    needs = ()
    least_components = 0
    _checked: Sequence[StudyModel] = ()  # The models as `check` found them.

    @property
    def models(self) -> list[ModelSettings]:
        return models_of(self.settings)

    def check_settings(self, lacks: Mapping[str, str]) -> None:
        if "maps" in self.tested_features and "maps" in lacks:
            raise GroupICAError(f"{FEATURES_KEY}: maps {lacks['maps']}")
        self.require_measures(self.tested_features - {"maps"}, FEATURES_KEY, lacks)

    def check(self, study: Study) -> None:
        known = [{**run.facts, "volumes": len(run.frames)} for run in study.runs]
        # Measures that need the images get stand-ins, so that the rest of the model can be checked now.
        rng = np.random.default_rng(0)
        measures = [facts | {name: rng.random() for name in MEASURED_LATER} for facts in known]
        for settings in self.models:
            settings.require_packages()
            sample = read_sample(study, measures, settings, stand_ins=MEASURED_LATER)
            model = build_model(self._adjusted(sample, study, measures))
            if settings.atlas:
                require_same_space(settings.atlas, study, "analysis.statistics.atlas")
                read_atlas(settings.atlas, Space.sparse(study.grid))
            if not set(MEASURED_LATER) & set(model.covariates):
                study.notes.extend([*model.confounded(), *model.absences()])
            study.notes.extend(model.description())
            self._checked = [*self._checked, model]

    def memory(self, sizes: Sizes) -> list[Need]:
        return [need for model in self._checked for need in model_memory(model, sizes)]

    def disk(self, sizes: Sizes) -> float:
        return maps_disk(self._checked, sizes)

    def steps(self, study: AnalysedStudy) -> Iterator[OutputStep]:
        if not study.chosen:
            raise GroupICAError("`analysis.statistics`: no component is left to analyse.")
        described = {
            name: measure for analysis in self.earlier for name, measure in analysis.measures.items()
        }
        for settings in self.models:
            sample = read_sample(study.decomposition.study, study.decomposition.quality, settings)
            sample = self._adjusted(sample, study.decomposition.study, study.decomposition.quality)
            measures = [feature for feature in settings.features if feature != "maps"]
            measures += [source for feature in measures if (source := described[feature].averages)]
            for feature in measures:
                if feature not in study.measures:
                    raise GroupICAError(
                        f"{FEATURES_KEY} has {feature}, but that analysis had nothing to work on."
                    )
            yield TestModel(
                sample=sample,
                names=study.names,
                measures={feature: described[feature] for feature in measures},
                measure_folders={feature: study.measures[feature] for feature in measures},
                maps=TestedMaps.of(study, sample) if "maps" in settings.features else None,
                has_neighbours=study.decomposition.space.has_neighbours,
                seed=study.seed,
                gains=gain_evidence(study) if IN_UNITS & set(settings.features) else None,
                sites=self.model_sites(study, sample),
            )

    def model_sites(self, study: AnalysedStudy, sample: Sample) -> ModelSites | None:
        settings = self.options.harmonize
        if not settings:
            return None
        sites = read_sites(study.decomposition.study, study.decomposition.quality, settings)
        return ModelSites.of(sites, settings.site, sample.used)

    def _adjusted(self, sample: Sample, study: Study, measures: Measures) -> Sample:
        if self.options.harmonize:
            sample = with_fixed_site(sample, self.options.harmonize.site, study, measures)
        return with_families_by_site(adjust_in_study(sample, study, measures), study, measures)

    @staticmethod
    def figures() -> dict[str, Drawing]:
        from groupica.inference.figures.statistics import FIGURES

        return FIGURES

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        models = [list(describe_model(results, results.model(name))) for name in results.models]
        yield from describe_together(models, "The following applied to every model.")
