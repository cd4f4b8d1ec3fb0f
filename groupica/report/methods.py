"""A methods paragraph from the settings that were used."""

import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import numpy as np

from groupica.ica.solvers import SOLVERS
from groupica.io import names
from groupica.io.files import read_json
from groupica.results import Results
from groupica.stages.back_reconstruct import METHODS

NORMALIZATIONS = {
    "voxel_mean": "Each voxel's mean was removed",
    "timepoint_mean": "Each volume's mean was removed",
    "intensity": "Each voxel was scaled to a mean of 100",
    "variance": "Each voxel was detrended and scaled to unit variance",
}
FEATURES = {
    "fnc": "connectivity",
    "spectra": "band power",
    "states": "state measures",
    "task": "task effects",
    "maps": "voxelwise maps",
}
SCALINGS = {
    "zscore": "converted to z scores",
    "none": "left unscaled",
    "percent": "scaled to percent signal change",
}


def methods(results: Results) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    text = " ".join([*_data(results), *_decomposition(results), *_analyses(results)])
    references = (files(__package__) / "assets" / "references.txt").read_text("utf-8").splitlines()
    return text, [entry for entry in references if re.split(r"(?<=\d{4})\.", entry)[0] in text]


def _span(values: Any) -> str:
    return f"{values.min():g}" if values.min() == values.max() else f"{values.min():g} to {values.max():g}"


def _band(settings: Mapping[str, Any]) -> str:
    edges = [
        f"{kind}-pass at {settings[f'{kind}_pass']:g} Hz"
        for kind in ("high", "low")
        if settings[f"{kind}_pass"]
    ]
    return f"filtered (fifth-order Butterworth, {' and '.join(edges)})" if edges else ""


def _data(results: Results) -> Iterator[str]:
    used, cleaning = results.runs[results.runs["status"] == "ok"], results.config["preprocess"]
    version = read_json(results.path / names.DESCRIPTION)["GeneratedBy"][0]["Version"]
    points = "voxels" if results.fit["suffix"] == ".nii.gz" else "grayordinates"
    subjects = used["sub"].nunique()
    yield (
        f"Group independent component analysis (ICA) was run with groupica {version} on {len(used)} "
        f"run{'s' * (len(used) > 1)} of {subjects} subject{'s' * (subjects > 1)} ({_span(used['volumes'])} "
        f"volumes used per run; {results.fit['voxels']:,} {points})."
    )
    if excluded := len(results.runs) - len(used):
        yield f"{excluded} further run{'s were' if excluded > 1 else ' was'} excluded."
    if used["dropped"].any():
        yield f"{_span(used['dropped'])} initial volumes were discarded per run."
    if results.config["input"]["resample"] != "none":
        yield "Runs were brought to a common grid by trilinear interpolation."
    steps = [
        cleaning["smoothing_fwhm"] and f"smoothed ({cleaning['smoothing_fwhm']:g} mm FWHM)",
        cleaning["detrend"] and "linearly detrended",
        _band(cleaning),
        cleaning["confounds"]
        and f"cleared of {_span(used['regressors'])} confounds ({', '.join(cleaning['confounds'])})",
    ]
    if steps := [step for step in steps if step]:
        yield f"Data were {', '.join(steps[:-1])}{' and ' * (len(steps) > 1)}{steps[-1]}."
    if cleaning["fd_threshold"]:
        yield f"Volumes with a framewise displacement above {cleaning['fd_threshold']:g} mm were censored."
    yield f"{NORMALIZATIONS[cleaning['normalize']]}."


def _decomposition(results: Results) -> Iterator[str]:
    config, fit = results.config, results.fit
    ica, model, order = config["ica"], fit["model"], fit["n_components"]
    reduced = f"Each run was reduced to {_span(results.runs['n_components'].dropna())} principal components"
    solver = SOLVERS[ica["algorithm"]].description
    if ica["optimizer"] == "lbfgs" and "optimizer" in SOLVERS[ica["algorithm"]].options:
        solver += ", optimised by preconditioned L-BFGS (Ablin et al., 2018)"
    if model == "template":
        yield f"The {order} maps of the template {ica['template'].rpartition('/')[2]} served as references."
    elif model == "joint":
        yield f"{reduced}, and all runs were decomposed jointly by {solver}."
    else:
        joined = (
            "spatially (Svensén et al., 2002)" if model == "shared_time" else "in time (Calhoun et al., 2001)"
        )
        yield f"{reduced}; these were concatenated {joined} and reduced to {order}."
        how = "Temporally" if model == "temporal" else "Spatially"
        yield f"{how} independent components were estimated by {solver}."
    if model != "template":
        if not isinstance(rule := config["group_pca"]["n_components"], int):
            named = {"mdl": "minimum description length", "kaiser": "Kaiser's rule"}.get(
                rule
            ) or f"{rule:.0%} of the variance"
            yield f"The order was the median of the runs' estimates by {named}."
        if ica["restarts"] > 1:
            varied = (
                "bootstrap samples of the subjects" if ica["resampling"] == "bootstrap" else "random starts"
            )
            yield f"ICASSO (Himberg et al., 2004) assessed stability over {ica['restarts']} {varied}."
        if not fit["converged"]:
            yield "The solver did not converge."
    source = METHODS[fit["method"]].description if fit["method"] else "the decomposition itself"
    scaling = SCALINGS[config["back_reconstruction"]["scaling"]]
    yield f"Each run's maps and time courses came from {source} and were {scaling}."


def _analyses(results: Results) -> Iterator[str]:
    analysis = results.config["analysis"]
    if not (analysed := results.components["analysed"]).all():
        yield f"{analysed.sum()} components were kept for analysis."
    if results.has(names.level_table("fnc", "group")):
        settings = analysis["connectivity"]
        steps = ", ".join(filter(None, ["detrended", settings["despike"] and "despiked", _band(settings)]))
        kind = "Ledoit-Wolf partial" if settings["kind"] == "partial" else "Pearson"
        yield f"Connectivity was the Fisher-transformed {kind} correlation of the {steps} time courses."
    if results.has(names.TABLES["centroids"]):
        settings = analysis["dynamics"]
        yield (
            f"Connectivity in tapered {settings['window']:g} s windows was clustered into "
            f"{results.table('centroids')['state'].max()} states by k-means with {settings['distance']} "
            "distance (Allen et al., 2014)."
        )
    if results.has(names.TABLES["task_fit"]):
        yield (
            f"Time courses were regressed on the task, convolved with the {analysis['task']['hrf']} response "
            "function, with AR(1) errors, using nilearn (Abraham et al., 2014)."
        )
    if settings := analysis["statistics"]:
        features = " and ".join(FEATURES[feature] for feature in settings["features"])
        permuted = (
            f", and the family-wise error by {settings['permutations']} permutations (Winkler et al., 2014)"
        )
        yield (
            f"The linear model ~ {settings['formula']} was fitted to {features} in "
            f"{results.table('design')['sub'].nunique()} subjects, each subject's runs averaged first."
        )
        tables = {feature: results.statistics(feature) for feature in settings["features"]}
        if weighted := [FEATURES[name] for name, table in tables.items() if np.any(table.get("weighted"))]:
            yield (
                f"For {' and '.join(weighted)}, groups whose variances differed were weighted by their "
                "inverse variances, pooled over the tests."
            )
        yield (
            "The false discovery rate was controlled (Benjamini and Hochberg, 1995)"
            f"{permuted * bool(settings['permutations'])}."
        )
