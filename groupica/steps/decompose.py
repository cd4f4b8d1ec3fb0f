"""From the reduced runs to the group's components, under each model."""

from collections.abc import Callable, Sequence

import numpy as np

from groupica.errors import GroupICAError
from groupica.graphs import each, fold
from groupica.ica.mixtures import whiten
from groupica.linalg import Array, mix
from groupica.progress import log, stage
from groupica.stages.arrange import arrange
from groupica.stages.concatenate import Stack
from groupica.stages.models import explained_by, relative, shared_axes
from groupica.steps.budget import SHARED_TIME_SAMPLES
from groupica.steps.decomposition import Decomposition, Fields
from groupica.steps.group_space import principal_maps, principal_timecourses, timecourse_covariance
from groupica.steps.job import Job
from groupica.steps.reduced import ReducedStudy, Reduction
from groupica.steps.restarts import Chosen, from_bootstrap, from_random_starts


def decompose(job: Job, reduced: ReducedStudy) -> Decomposition:
    config = job.config
    if reduced.template:
        return reduced.template
    entry = job.cache.entry(
        "components", "group", reduced.key, reduced.order, config.model, config.ica, config.seed
    )
    if not entry.exists():
        return Decomposition.save(entry, *MODELS[config.model](job, reduced))
    log.info("The group's components are already fitted with these runs and settings.")
    return Decomposition.open(entry)


def _concatenated(job: Job, reduced: ReducedStudy) -> tuple[Array, Fields]:
    """Spatial or temporal ICA. Either ends as an unmixing of the group's principal maps."""
    with stage("Group PCA"):
        principal = principal_maps(job.cache, "group", reduced.runs, reduced.order)
        covariance = timecourse_covariance(job.cache, principal, reduced.runs)
    white, pca = principal.matrix("white"), principal.load()
    with stage("ICA"):
        if job.config.model == "temporal":
            courses = principal_timecourses(principal, reduced.runs)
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
        values, axes = shared_axes((relative(run.basis(), run.fluctuation) for run in runs), order)
        if axes.shape[1] < order:
            raise GroupICAError(
                f"`group_pca.n_components` is {order}, but the runs have rank {axes.shape[1]}."
            )
        weights = [axes.T @ relative(run.basis(), run.fluctuation) for run in runs]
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
    own = [transform @ w * np.sqrt(run.fluctuation) for w, run in zip(unmixing, runs, strict=True)]
    return maps, fields | {
        "run_unmixing": _padded(own),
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
            relative(run.basis(), run.fluctuation) @ np.linalg.inv(w)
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
    pairs = zip(unmixing, runs, strict=True)
    return fold(np.add, lambda pair: mix(pair[0], pair[1].data[...]), pairs) / len(runs)


def _padded(matrices: Sequence[Array]) -> Array:
    width = max(matrix.shape[1] for matrix in matrices)
    return np.array([np.pad(matrix, ((0, 0), (0, width - matrix.shape[1]))) for matrix in matrices])
