"""A template stands in for group PCA and group ICA: its maps are the group's components."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from groupica.errors import GroupICAError, listing
from groupica.files.keys import file_checksum, key_of
from groupica.images.space import Space
from groupica.inputs.references.atlases import read_atlas, require_same_space
from groupica.inputs.study import Study
from groupica.linalg import Array, zscore
from groupica.sections.stages import Stages
from groupica.store.cache import Entry
from groupica.store.stored_results import StoredResults
from groupica.workflow.job import Job
from groupica.workflow.model import Model
from groupica.workflow.procedure import describe_rank, read_procedure
from groupica.workflow.records import Decomposition, Fields, ReducedStudy
from groupica.workflow.sorting.earlier import EarlierStudy


class Template(Model):
    name = "template"
    chosen_by = "`ica.template`"
    default_method = "gig_ica"
    maps_are_given = True

    @classmethod
    def is_chosen(cls, settings: Stages) -> bool:
        return bool(settings.ica.template)

    @cached_property
    def earlier(self) -> EarlierStudy | None:
        return EarlierStudy.at(self.settings.ica.template)

    @property
    def weighs_voxels(self) -> bool:
        if self.earlier is None or self.settings.preprocess.normalize != "noise":
            return False
        return self.earlier.procedure.weighs_voxels

    def common_rank(self, order: int, ranks: Iterable[int]) -> int | None:
        if self.method == "gig_ica" and self.earlier and self.earlier.procedure.common_rank:
            return min([self.earlier.procedure.common_rank, *ranks])
        return super().common_rank(order, ranks)

    def check_settings(self) -> None:
        if self.method == "gica3" and not (self.earlier and self.earlier.procedure.mixing_gram):
            raise GroupICAError(f"`back_reconstruction.method: gica3` does not apply with {self.chosen_by}")
        super().check_settings()

    def check_study(self, study: Study) -> None:
        super().check_study(study)
        if self.earlier is None:
            return
        now = self.settings.preprocess.model_dump() | {"confounds": study.confounds}
        then = self.earlier.settings["preprocess"]
        changed = [f"`preprocess.{key}`" for key in now if now[key] != then.get(key, now[key])]
        if changed:
            study.notes.append(f"These runs differ from the template's study in {listing(changed)}.")

    def order(self, study: Study) -> int:
        if self.earlier:
            if self.earlier.results.record.mni and not study.in_mni:
                raise GroupICAError(
                    "`ica.template` is a study in MNI space, and these runs do not seem to be in it. "
                    "Register them to it or, if they are, set `input.space: mni`."
                )
            return self.earlier.results.record.n_components
        require_same_space(self.settings.ica.template, study, "ica.template")
        return len(read_atlas(self.settings.ica.template, Space.sparse(study.grid)).labels)

    def given_components(self, job: Job, space: Space) -> Decomposition:
        maps, fields = self._read(space)
        maps = zscore(maps)
        empty = np.flatnonzero(~maps.any(axis=1))
        if empty.size:
            raise GroupICAError(
                f"`ica.template`: map {empty[0] + 1} is empty inside the mask, so it cannot be fitted."
            )
        entry = job.cache.entry("components", "group", maps, fields)
        return Decomposition.open(entry.ensure(lambda entry: Decomposition.save(entry, maps, fields)))

    def _read(self, space: Space) -> tuple[Array, Fields]:
        if self.earlier:
            gram, maps = self.earlier.procedure.mixing_gram, self.earlier.maps(space)
            fields: Fields = {"template": key_of(maps), "inherited": True}
            if gram:
                fields["mixing_gram"] = np.array(gram)
            return maps, fields
        source = self.settings.ica.template
        atlas = read_atlas(source, space)
        return atlas.maps, {
            "labels": np.array([label or "" for label in atlas.labels]),
            "domains": np.array([domain or "" for domain in atlas.domains]),
            "template": str(file_checksum(Path(source))) if Path(source).is_absolute() else source,
        }

    def ica(self, job: Job, reduced: ReducedStudy, principal: Entry | None) -> Decomposition:
        assert reduced.template
        return self.at_common_rank(reduced.template, reduced)

    @classmethod
    def describe(cls, results: StoredResults) -> Iterator[str]:
        template = Path(results.config["ica"]["template"]).name
        cited = " (Du et al., 2020)" if "neuromark" in template.lower() else ""
        count, procedure = results.record.n_components, read_procedure(results)
        if procedure.inherited:
            yield f"The {count} maps of the earlier study {template} were the references."
        else:
            yield f"The {count} maps of the template {template}{cited} were the references."
        yield from describe_rank(procedure.common_rank)
