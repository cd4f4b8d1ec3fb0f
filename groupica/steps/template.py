"""A template stands in for group PCA and group ICA: its maps are the group's components."""

import numpy as np

from groupica.errors import GroupICAError
from groupica.io.atlases import read_atlas
from groupica.io.space import Space
from groupica.linalg import zscore
from groupica.steps.decomposition import Decomposition
from groupica.steps.job import Job


def from_template(job: Job, space: Space) -> Decomposition:
    atlas = read_atlas(str(job.config.ica.template), space)
    maps = zscore(atlas.maps)
    if (empty := np.flatnonzero(~maps.any(axis=1))).size:
        raise GroupICAError(
            f"`ica.template`: map {empty[0] + 1} is empty inside the mask, so it cannot be fitted."
        )
    texts = {"labels": atlas.labels, "domains": atlas.domains}
    fields = {name: np.array([text or "" for text in values]) for name, values in texts.items()}
    entry = job.cache.entry("components", "group", maps, fields)
    return Decomposition.open(entry) if entry.exists() else Decomposition.save(entry, maps, fields)
