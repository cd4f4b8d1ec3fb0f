"""GroupICA: the command's stages as a scikit-learn estimator, in the manner of nilearn's CanICA."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from groupica.config import Config, read_config
from groupica.errors import GroupICAError, Problems
from groupica.graphs import each
from groupica.io.anatomy import mni_template
from groupica.io.cache import Cache
from groupica.io.files import TemporaryFolder
from groupica.io.given import given_runs
from groupica.io.headers import open_scan
from groupica.io.names import component_names
from groupica.io.runs import Found
from groupica.io.space import Space
from groupica.linalg import Array
from groupica.progress import log, logging_to
from groupica.scheduling import cluster_client, scheduled
from groupica.stages.back_reconstruct import shrinks
from groupica.steps.budget import GUESSED_ORDER, make_plan
from groupica.steps.decompose import decompose
from groupica.steps.decomposition import Decomposition
from groupica.steps.estimates import Estimates
from groupica.steps.job import Job
from groupica.steps.masking import expected_voxels
from groupica.steps.preflight import check_model
from groupica.steps.reconstruct import Reconstructor, RunFit, fit_shrinkage
from groupica.steps.reduce import reduce_runs, reduce_study
from groupica.steps.reduced import ReducedStudy
from groupica.steps.sizing import Sizing
from groupica.steps.study import Study, report_bad
from groupica.steps.survey import survey

CLEANING = ("smoothing_fwhm", "detrend", "high_pass", "low_pass", "standardize", "t_r")
PARAMETERS = {
    "input.tr": "t_r",
    "input.resample": "mask",
    "subject_pca.n_components": "subject_components",
    "ica.restarts": "n_init",
    "back_reconstruction.method": "back_reconstruction",
    "seed": "random_state",
    "compute.workers": "n_jobs",
}


class GroupICA(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Spatial group ICA of 4D images, given as paths or in memory. docs/python.md lists the parameters.

    After `fit` it has `components_` (N, V), `components_img_`, `mask_img_`, `masker_`,
    `variance_explained_`, `stability_`, `converged_` and `n_iter_`.
    """

    def __init__(
        self,
        n_components: int | float | str = 20,
        *,
        mask: Any = None,
        smoothing_fwhm: float | None = None,
        standardize: bool | str | None = False,
        detrend: bool = False,
        high_pass: float | None = None,
        low_pass: float | None = None,
        t_r: float | None = None,
        subject_components: int | float | str = "auto",
        algorithm: str = "infomax",
        n_init: int = 10,
        back_reconstruction: str = "auto",
        scaling: str = "zscore",
        threshold: float | str | None = None,
        mask_strategy: str | None = None,
        random_state: Any = 0,
        memory: Any = None,
        memory_level: int = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.mask = mask
        self.smoothing_fwhm = smoothing_fwhm
        self.standardize = standardize
        self.detrend = detrend
        self.high_pass = high_pass
        self.low_pass = low_pass
        self.t_r = t_r
        self.subject_components = subject_components
        self.algorithm = algorithm
        self.n_init = n_init
        self.back_reconstruction = back_reconstruction
        self.scaling = scaling
        self.threshold = threshold
        self.mask_strategy = mask_strategy
        self.random_state = random_state
        self.memory = memory
        self.memory_level = memory_level
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, imgs: Any, y: Any = None, confounds: Any = None) -> Self:
        """`confounds` has an array, DataFrame or table's path for each image. All columns are used."""
        if y is not None and confounds is None:
            warnings.warn("GroupICA ignores `y`. Pass confounds by name: confounds=...", stacklevel=2)
        folder = TemporaryFolder(self._scratch())
        with self._job(imgs, confounds, self.mask, Cache(folder.path)) as (job, study):
            check_model(job.config, study)
            reduced = reduce_study(job, study)
            found = decompose(job, reduced)
            estimates = Estimates.of(job, reduced.space, found)
            self._prior = fit_shrinkage(estimates, reduced) if shrinks(job.config.method) else None
            self._space, self._maps, self._mixing_gram = reduced.space, found.maps(), found.mixing_gram
        self._fitted_runs = folder
        self.variance_explained_, self.stability_ = found.explained, found.stability
        self.converged_, self.n_iter_ = found.converged and found.pca_converged, found.n_iter
        if not self.converged_:
            log.warning("GroupICA did not converge. Try fewer components.")
        self.components_ = self._thresholded()[:, self._space.nilearn_order()]
        return self

    def transform(self, imgs: Any, confounds: Any = None) -> list[Array]:
        """Each image's (T, N) time courses. The images may be of new subjects."""
        return self._reconstruct(imgs, confounds, lambda fit: fit.timecourses)

    def fit_transform(self, imgs: Any, y: Any = None, confounds: Any = None) -> list[Array]:
        imgs = list(imgs) if isinstance(imgs, Iterator) else imgs
        return self.fit(imgs, y, confounds).transform(imgs, confounds)

    def subject_maps(self, imgs: Any, confounds: Any = None) -> list[Any]:
        """Each image's own maps, as a 4D image."""
        maps = self._reconstruct(imgs, confounds, lambda fit: fit.images["maps"])
        return [self._space.image(rows, component_names(len(rows))) for rows in maps]

    def inverse_transform(self, loadings: Sequence[Array]) -> list[Any]:
        check_is_fitted(self)
        loadings = list(loadings)
        if any(np.shape(courses)[1:] != (len(self._maps),) for courses in loadings):
            raise GroupICAError(
                f"Expected a list of (volumes, {len(self._maps)}) arrays, as `transform` gives."
            )
        return [self._space.image(np.asarray(courses, np.float32) @ self._maps) for courses in loadings]

    @property
    def components_img_(self) -> Any:
        check_is_fitted(self)
        return self._space.image(self._thresholded(), component_names(len(self._maps)))

    @property
    def mask_img_(self) -> Any:
        check_is_fitted(self)
        return self._space.image(np.ones(self._space.size, np.uint8))

    @property
    def masker_(self) -> Any:
        """A NiftiMasker whose voxels are the columns of `components_`."""
        from nilearn.maskers import NiftiMasker

        return NiftiMasker(self.mask_img_, standardize=None).fit()

    def _thresholded(self) -> Array:
        """CanICA's rule: keep `threshold` times as many values, over all maps, as there are voxels."""
        if self.threshold is None:
            return self._maps
        share = (1.0 if self.threshold == "auto" else float(self.threshold)) / len(self._maps)
        return self._maps * (np.abs(self._maps) >= np.quantile(np.abs(self._maps), max(1 - share, 0)))

    def _reconstruct(self, imgs: Any, confounds: Any, pick: Callable[[RunFit], Array]) -> list[Array]:
        check_is_fitted(self)
        space, order = self._space, len(self._maps)
        folder = TemporaryFolder(self._scratch())
        cache = Cache(folder.path, earlier=self._fitted_runs.path)
        with folder, self._job(imgs, confounds, self.mask_img_, cache) as (job, study):
            entry = job.cache.entry("components", "given", self._maps)
            found = Decomposition.save(entry, self._maps, {"mixing_gram": self._mixing_gram})
            runs, bad = reduce_runs(job, space, study.members, Sizing(job.config, space.size, order), found)
            report_bad(bad, False, problems := Problems())
            problems.raise_any()
            reconstruct = Reconstructor.of(job, ReducedStudy(study, space, runs, order), found, self._prior)
            return each(lambda run: pick(reconstruct(run, found.group())), runs)

    def _scratch(self) -> Path | None:
        parent = getattr(self.memory, "location", self.memory)
        return Path(parent) if parent else None

    @contextmanager
    def _job(self, imgs: Any, confounds: Any, mask: Any, cache: Cache) -> Iterator[tuple[Job, Study]]:
        with (
            _in_own_terms(),
            logging_to(None, logging.INFO if self.verbose else logging.WARNING),
            cluster_client("threads") as client,
        ):
            config, problems = self._config(cache.root, mask), Problems()
            if config.model == "joint":
                raise GroupICAError("IVA has no model to apply to new subjects; run it with groupica.run().")
            study = survey(config, Found(given_runs(imgs, confounds)), problems)
            problems.raise_any()
            assert study
            if mask is None and self.mask_strategy in ("whole-brain-template", "gm-template"):
                config = self._config(cache.root, _template_mask(study, self.mask_strategy))
            order = self.n_components if isinstance(self.n_components, int) else GUESSED_ORDER
            plan = make_plan(config, study, expected_voxels(study, config.input.mask), order, client)
            with scheduled("threads", plan.workers, client):
                yield Job(config, cache, plan), study

    def _config(self, folder: Path, mask: Any) -> Config:
        if not (
            self.threshold in (None, "auto") or (isinstance(self.threshold, Real) and self.threshold > 0)
        ):
            raise GroupICAError(f"`threshold` should be None, 'auto' or above 0; got {self.threshold!r}.")
        # As in CanICA, a masker brings its own cleaning.
        cleaning = {name: getattr(self.mask, name, None) or getattr(self, name) for name in CLEANING}
        standardize, tr, path = cleaning.pop("standardize"), cleaning.pop("t_r"), _mask_file(mask, folder)
        normalize = "intensity" if standardize == "psc" else "variance" if standardize else "voxel_mean"
        resample = "none" if path is None or ".dscalar" in str(path) else "mask"
        seed = self.random_state
        return read_config(
            {
                "input": {"files": ["-"], "mask": path, "tr": tr, "resample": resample},
                "output": folder,
                "preprocess": cleaning | {"normalize": normalize, "drop_volumes": 0},
                "subject_pca": {"n_components": self.subject_components},
                "group_pca": {"n_components": self.n_components},
                "ica": {"algorithm": self.algorithm, "restarts": self.n_init},
                "back_reconstruction": {"method": self.back_reconstruction, "scaling": self.scaling},
                "report": False,
                "compute": {
                    "workers": "auto" if isinstance(self.n_jobs, Real) and self.n_jobs < 1 else self.n_jobs
                },
                "seed": seed if isinstance(seed, Real | str) else np.random.default_rng(seed).integers(2**31),
            }
        )


@contextmanager
def _in_own_terms() -> Iterator[None]:
    """The steps name config keys; here the user set parameters."""
    try:
        yield
    except GroupICAError as error:
        message = re.sub(
            r"`([\w.]+)`", lambda key: f"`{PARAMETERS.get(key[1], key[1].rpartition('.')[2])}`", str(error)
        )
        raise GroupICAError(message) from None


def _mask_file(mask: Any, folder: Path) -> Any:
    mask = getattr(mask, "mask_img_", None) or getattr(mask, "mask_img", mask)  # a nilearn masker
    if mask is None or isinstance(mask, str | os.PathLike):
        return mask
    scan = open_scan(mask)
    whole, path = Space.whole(scan.grid), folder / f"mask{scan.grid.suffix}"
    whole.write(path, whole.read(scan))
    return path


def _template_mask(study: Study, strategy: str) -> Any:
    whole = Space.whole(study.grid)
    return whole.image(
        (mni_template("gm" if strategy == "gm-template" else "t1", whole) > 0.2).astype(np.uint8)
    )
