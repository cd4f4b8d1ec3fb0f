"""From the reduced runs to the group's components, under each model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from groupica.errors import GroupICAError
from groupica.ica.mixtures import whiten
from groupica.io.atlases import read_atlas
from groupica.io.cache import Entry, key_of
from groupica.linalg import Array, mix, zscore
from groupica.progress import log, stage
from groupica.scheduling import each, task
from groupica.stages.arrange import arrange
from groupica.stages.back_reconstruct.records import Group
from groupica.stages.concatenate import Stack
from groupica.stages.fold import batches, tree_reduce
from groupica.stages.models import explained_by, relative, shared_axes
from groupica.steps.budget import SHARED_TIME_SAMPLES
from groupica.steps.group_space import principal_maps, run_timecourses, timecourse_covariance
from groupica.steps.job import Job
from groupica.steps.reduce import ReducedStudy, Reduction
from groupica.steps.restarts import Chosen, from_bootstrap, from_random_starts

Fields = dict[str, Any]


@dataclass(frozen=True)
class Decomposition:
    entry: Entry  # holds the maps and their filters, for the workers to read
    identity: str  # of the content, so that results are tied to these very maps
    explained: Array | None = None
    stability: Array | None = None
    converged: bool = True
    n_iter: int = 0
    unconverged_restarts: int = 0
    pca_converged: bool = True
    eigenvalues: Array | None = None
    total_variance: float | None = None
    mixing_gram: Array | None = None
    run_unmixing: Array | None = None  # (runs, N, L), where the model itself gives each run's maps
    timecourses: Array | None = None  # (T, N), where all runs share them
    labels: Array | None = None
    domains: Array | None = None

    def group(self) -> Group:
        return Group(self.entry.matrix("maps")[...], self.entry.matrix("filters")[...], self.mixing_gram)


def decompose(job: Job, reduced: ReducedStudy) -> Decomposition:
    config = job.config
    if config.model == "template":
        maps, fields = _template(job, reduced)
        return store_decomposition(job.cache.entry("components", "group", maps, fields), maps, fields)
    entry = job.cache.entry(
        "components", "group", reduced.key, reduced.order, config.model, config.ica, config.seed
    )
    if not entry.exists():
        return store_decomposition(entry, *MODELS[config.model](job, reduced))
    log.info("The group's components are already fitted with these runs and settings.")
    return Decomposition(entry, **entry.load())


def store_decomposition(entry: Entry, maps: Array, fields: Fields) -> Decomposition:
    entry.save({"maps": maps, "filters": Group.of(maps).filters}, identity=key_of(maps), **fields)
    return Decomposition(entry, **entry.load())


def _template(job: Job, reduced: ReducedStudy) -> tuple[Array, Fields]:
    atlas = read_atlas(str(job.config.ica.template), reduced.space)
    maps = zscore(atlas.maps)
    if (empty := np.flatnonzero(~maps.any(axis=1))).size:
        raise GroupICAError(
            f"`ica.template`: map {empty[0] + 1} is empty inside the mask, so it cannot be fitted."
        )
    texts = {"labels": atlas.labels, "domains": atlas.domains}
    return maps, {name: np.array([text or "" for text in values]) for name, values in texts.items()}


def _concatenated(job: Job, reduced: ReducedStudy) -> tuple[Array, Fields]:
    """Spatial or temporal ICA. Either ends as an unmixing of the group's principal maps."""
    with stage("Group PCA"):
        principal = principal_maps(job.cache, "group", reduced.runs, reduced.order)
        covariance = timecourse_covariance(job.cache, principal, reduced.runs)
    white, pca = principal.matrix("white"), principal.load()
    with stage("ICA"):
        if job.config.model == "temporal":
            courses = chain(*each(partial(run_timecourses, white), batches(reduced.runs)))
            chosen, separating = _unmix(job, np.concatenate([c * np.sqrt(len(c)) for c in courses]).T)
            unmixing = np.linalg.inv(separating).T
            unmixing /= np.linalg.norm(unmixing, axis=1, keepdims=True)
        else:
            bootstrap = job.config.ica.resampling == "bootstrap"
            chosen = from_bootstrap(job, reduced, white) if bootstrap else from_random_starts(job, white)
            unmixing = chosen.solution.unmixing
        explained = explained_by(np.linalg.inv(unmixing), covariance)
        maps, transform, fields = _arranged(mix(unmixing, white[...]), explained, chosen)
    mixing = np.linalg.inv(transform @ unmixing)
    return maps, fields | {
        "mixing_gram": mixing.T * pca["eigenvalues"][: reduced.order] @ mixing,
        "eigenvalues": pca["eigenvalues"],
        "total_variance": pca["total"],
        "pca_converged": pca["converged"],
    }


def _shared_time(job: Job, reduced: ReducedStudy) -> tuple[Array, Fields]:
    """Spatial concatenation: the runs lie side by side, and share their time courses."""
    runs, order = reduced.runs, reduced.order
    with stage("Group PCA"):
        scales = np.sqrt([run.value("fluctuation") for run in runs])
        values, axes = shared_axes(
            (relative(run.basis(), s**2) for run, s in zip(runs, scales, strict=True)), order
        )
        if axes.shape[1] < order:
            raise GroupICAError(
                f"`group_pca.n_components` is {order}, but the runs have rank {axes.shape[1]}."
            )
        weights = [axes.T @ relative(run.basis(), s**2) for run, s in zip(runs, scales, strict=True)]
        stride = -(-len(runs) * reduced.space.size // SHARED_TIME_SAMPLES)
        picks = [
            (run, w, slice(i % stride, None, stride))
            for i, (run, w) in enumerate(zip(runs, weights, strict=True))
        ]
        samples = np.hstack(each(lambda pick: mix(pick[1], pick[0].data[...][:, pick[2]]), picks))
    with stage("ICA"):
        chosen, separating = _unmix(job, samples)
        unmixing = [separating @ w for w in weights]
        timecourses = axes @ np.linalg.inv(separating)
        explained = np.square(timecourses).sum(axis=0)
        maps, transform, fields = _arranged(_mean_maps(runs, unmixing), explained, chosen)
    return maps, fields | {
        "run_unmixing": _padded([transform @ w * scale for w, scale in zip(unmixing, scales, strict=True)]),
        "timecourses": timecourses @ np.linalg.inv(transform),
        "eigenvalues": values,
        "total_variance": float(len(runs)),
    }


def _joint(job: Job, reduced: ReducedStudy) -> tuple[Array, Fields]:
    """IVA: every run has its own unmixing matrix."""
    runs = reduced.runs
    with stage("IVA"):
        white = Stack([run.data for run in runs])[:, :].reshape(len(runs), reduced.order, -1)
        chosen = from_random_starts(job, white, together=False)
        unmixing = list(chosen.solution.unmixing)
        courses = (
            relative(run.basis(), float(run.value("fluctuation"))) @ np.linalg.inv(w)
            for run, w in zip(runs, unmixing, strict=True)
        )
        explained = np.mean([np.square(c).sum(axis=0) for c in courses], axis=0)
        maps, transform, fields = _arranged(_mean_maps(runs, unmixing), explained, chosen)
    return maps, fields | {"run_unmixing": transform @ np.array(unmixing)}


MODELS: dict[str, Callable[[Job, ReducedStudy], tuple[Array, Fields]]] = {
    "spatial": _concatenated,
    "temporal": _concatenated,
    "shared_time": _shared_time,
    "joint": _joint,
}


def _unmix(job: Job, mixtures: Array) -> tuple[Chosen, Array]:
    """The chosen restart, and the matrix that separates the mixtures as given."""
    white, whitener, _, _ = whiten(mixtures)
    entry = job.cache.entry("components", "mixtures", white)
    entry.save({"white": white})

    chosen = from_random_starts(job, entry.matrix("white"))
    return chosen, chosen.solution.unmixing @ whitener


def _arranged(maps: Array, explained: Array, chosen: Chosen) -> tuple[Array, Array, Fields]:
    found = arrange(maps, explained)
    fields = {
        "explained": found.variance_explained,
        "stability": None if chosen.stability is None else chosen.stability[found.order],
        "converged": chosen.solution.converged,
        "n_iter": chosen.solution.n_iter,
        "unconverged_restarts": chosen.unconverged,
    }
    return found.maps, found.transform, fields


def _mean_maps(runs: Sequence[Reduction], unmixing: Sequence[Array]) -> Array:
    parts = [task(lambda run, w: mix(w, run.data[...]), *pair) for pair in zip(runs, unmixing, strict=True)]
    return tree_reduce(np.add, parts).compute() / len(runs)


def _padded(matrices: Sequence[Array]) -> Array:
    width = max(matrix.shape[1] for matrix in matrices)
    return np.array([np.pad(matrix, ((0, 0), (0, width - matrix.shape[1]))) for matrix in matrices])
