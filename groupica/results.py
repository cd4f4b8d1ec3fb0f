"""Finished results. They need only their own folder: not its old place, the cache or the inputs."""

import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nibabel as nib
import numpy as np
import yaml

from groupica.errors import GroupICAError, listing, suggest
from groupica.io import names
from groupica.io.entities import LONG_NAMES, ORDER, bare_label, comparable
from groupica.io.files import fingerprint, read_bytes, read_json
from groupica.io.headers import open_scan
from groupica.io.output import check_format, read_ledger
from groupica.io.space import Space
from groupica.io.tsv import unguard
from groupica.linalg import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

TEXT_COLUMNS = ("name", "label", "domain", "match", "reason", "reasons", "condition", "term", "contrast")
ENTITY_COLUMNS = (*ORDER, "desc", "reg")


def load(path: str | os.PathLike) -> "Results":
    """Opens the folder that `groupica.run` wrote."""
    return Results(path)


class Results:
    """Component k is volume k of every image, column k of every time course and row k of `components`."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        begun = (self.path / names.LEDGER).exists()
        if begun and not read_ledger(self.path)["finished"]:
            raise GroupICAError(
                f"The results in {self.path} are unfinished. `groupica run` will carry on with them."
            )
        if not all((self.path / name).exists() for name in (names.DESCRIPTION, names.FIT)):
            raise GroupICAError(f"{self.path} does not hold groupica results.")
        check_format(read_json(self.path / names.DESCRIPTION).get("FormatVersion"), self.path)
        self.fit: dict[str, Any] = read_json(self.path / names.FIT)
        self._maps_key = _maps_key(self.path)

    @property
    def converged(self) -> bool:
        return self.fit["converged"]

    @cached_property
    def config(self) -> dict[str, Any]:
        """Every setting, as resolved."""
        return yaml.safe_load(read_bytes(self.path / names.CONFIG))

    @property
    def maps(self) -> Any:
        return self.group_image("components")

    @property
    def mask(self) -> Any:
        return self.group_image("mask")

    def group_image(self, name: str) -> Any:
        """One of components, mean, std, t, mask, coverage and anatomy."""
        return self._image(self._group_file(name))

    def group_matrix(self, name: str) -> Array:
        return self.read(self._group_file(name))

    @cached_property
    def space(self) -> Space:
        """Turns these results' images into (rows, voxels) matrices and back."""
        scan = open_scan(self._require(self._group_file("mask")))
        return Space(scan.grid, Space.whole(scan.grid).read(scan)[0] > 0)

    @cached_property
    def components(self) -> "DataFrame":
        table = self._index(names.COMPONENTS, "component", "stability")
        if list(table["component"]) != names.component_names(self.fit["n_components"]):
            raise self._altered(names.COMPONENTS)
        return table

    @cached_property
    def runs(self) -> "DataFrame":
        return self._index(names.RUNS, "name", "status")

    def subject_maps(self, kind: str = "maps", **entities: Any) -> Any:
        """One run's maps, or the mean over a subject's runs. `bayes` also has `unshrunk` and `sd`."""
        if kind not in names.RUN_IMAGES:
            raise GroupICAError(
                f"The kinds are {listing(names.RUN_IMAGES)}. For a subject, write sub={kind!r}."
            )
        if kind not in (runs := self._select(entities)):
            raise GroupICAError(
                f"These results have no '{kind}' maps. {suggest(kind, set(runs) & set(names.RUN_IMAGES))}"
            )
        if len(runs) == 1 or kind == "sd" or runs["sub"].nunique() > 1:
            return self._image(self._one(runs)[kind])
        total, count = np.zeros((2, self.fit["n_components"], self.space.size), np.float32)
        for name in runs[kind]:
            maps = self.read(name)
            total, count = total + maps, count + maps.any(axis=0)
        return self.space.image(total / np.maximum(count, 1), list(self.components["component"]))

    def timecourses(self, **entities: Any) -> "DataFrame":
        """One run's time courses: a row for each volume used."""
        return self._table(self._one(self._select(entities))["timecourses"])

    def volumes(self, **entities: Any) -> "DataFrame":
        """For each row of a run's time courses: the volume in the source, its time, and the motion."""
        return self._table(self._one(self._select(entities))["volume_table"])

    def measure(self, name: str, level: str = "subjects") -> "DataFrame":
        """The tidy table of fnc, spectra, states or task, for runs, subjects or the group."""
        if name not in names.MEASURES or level not in names.LEVELS:
            raise GroupICAError(
                f"The measures are {listing(names.MEASURES)}, and the levels {listing(names.LEVELS)}."
            )
        return self._table(names.level_table(name, level))

    def connectivity(self, **entities: Any) -> "DataFrame":
        """A square matrix of Fisher z ordered by domain: the group's, or the mean of the matching runs'."""
        if not entities:
            return square(self.measure("fnc", "group"))
        table = self.measure("fnc", "runs")
        table = table[table["name"].isin(self._select(entities)["name"])]
        pair = ["component_a", "component_b"]
        subjects = table.groupby(["sub", *pair], sort=False)["z"].mean()
        return square(subjects.groupby(pair, sort=False).mean().reset_index())

    def statistics(self, feature: str = "fnc") -> "DataFrame":
        """One row a test. For `maps`, one row a component, with its peak and its image."""
        if feature not in (known := (*names.MEASURES, "maps")):
            raise GroupICAError(f"There is no feature '{feature}'. {suggest(str(feature), known)}")
        return self._table(names.statistics_table(feature))

    def table(self, name: str) -> "DataFrame":
        if name not in names.TABLES:
            raise GroupICAError(f"There is no table '{name}'. {suggest(name, names.TABLES)}")
        return self._table(names.TABLES[name])

    def read(self, relative: str, volumes: Array | None = None) -> Array:
        """An image in the folder, or some of its volumes, as a (volumes, voxels) matrix."""
        return self.space.read(open_scan(self._require(relative)), volumes)

    def has(self, relative: str) -> bool:
        return (self.path / relative).exists()

    def plot_component(self, component: int | str) -> "Figure":
        """The map, a time course and the spectrum of a component, by name or by position from 0."""
        from groupica.report.component_figure import ComponentPainter

        known = list(self.components["component"])
        if component not in (*known, *range(len(known))):
            raise GroupICAError(f"There is no component {component!r}; they are {known[0]} to {known[-1]}.")
        return ComponentPainter(self).figure(
            known.index(component) if isinstance(component, str) else int(component)
        )

    def plot(self, name: str) -> "Figure":
        """One of the report's other figures: maps, mask, quality, scree, stability, connectivity, ..."""
        from groupica.report.figures import FIGURES

        if name not in FIGURES:
            raise GroupICAError(f"There is no figure '{name}'. {suggest(name, FIGURES)}")
        if (figure := FIGURES[name](self)) is None:
            raise GroupICAError(f"These results have nothing to draw for '{name}'.")
        return figure

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        used = self.runs[self.runs["status"] == "ok"]
        return (
            f"<groupica.Results: {len(self.components)} components, {len(used)} runs of "
            f"{used['sub'].nunique()} subjects{'' if self.converged else ', NOT converged'}, in {self.path}>"
        )

    def _repr_html_(self) -> str:
        from html import escape

        columns = ["component", "label", "network", "variance_explained", "stability", "reasons"]
        table = self.components[columns].to_html(
            index=False, na_rep="", float_format="{:.3f}".format, max_rows=30
        )
        return f"<p>{escape(repr(self)[1:-1])}</p>{table}"

    def _group_file(self, name: str) -> str:
        if name not in names.GROUP_IMAGES:
            raise GroupICAError(f"There is no group image '{name}'. {suggest(name, names.GROUP_IMAGES)}")
        return names.GROUP_IMAGES[name] + self.fit["suffix"]

    def _require(self, name: str) -> Path:
        # Tables that were read before a rerun must not be paired with maps from after it.
        if self.path.exists() and _maps_key(self.path) != self._maps_key:
            raise GroupICAError(f"A rerun has replaced the maps in {self.path}. Use `groupica.load` again.")
        if not self.has(name):
            raise GroupICAError(
                f"{self.path} has no {name}: that analysis did not run, or the file was removed."
            )
        return self.path / name

    def _image(self, name: str) -> Any:
        return nib.load(self._require(name))

    def _table(self, name: str) -> "DataFrame":
        import pandas as pd

        text = dict.fromkeys((*TEXT_COLUMNS, *ENTITY_COLUMNS), str)
        path = self._require(name)
        try:
            table = pd.read_csv(path, sep="\t", dtype=text, keep_default_na=False, na_values=["n/a"])
        except ValueError:
            raise self._altered(name) from None
        for column in set(TEXT_COLUMNS[1:]) & set(table.columns):
            if table[column].str.startswith("'").any():
                table[column] = table[column].map(unguard, na_action="ignore")
        return table

    def _index(self, name: str, *columns: str) -> "DataFrame":
        if not set(columns) <= set((table := self._table(name)).columns):
            raise self._altered(name)
        return table

    def _altered(self, name: str) -> GroupICAError:
        return GroupICAError(
            f"{self.path / name} is not as groupica wrote it. `groupica run` will restore it."
        )

    def _select(self, entities: dict[str, Any]) -> "DataFrame":
        runs = self.runs
        for key, value in ((LONG_NAMES.get(key, key), value) for key, value in entities.items()):
            if key not in runs:
                raise GroupICAError(
                    f"The runs have no entity '{key}'. {suggest(key, set(runs) & set(ENTITY_COLUMNS))}"
                )
            wanted = comparable(key, bare_label(key, str(value)))
            matches = runs[[comparable(key, str(label)) == wanted for label in runs[key]]]
            if matches.empty:
                raise GroupICAError(
                    f"No run has {key}={value!r}. The values are: {listing(runs[key].dropna().unique())}."
                )
            runs = matches
        if not (runs["status"] == "ok").any():
            raise GroupICAError(f"{runs['name'].iloc[0]} was excluded: {runs['reason'].iloc[0]}")
        return runs[runs["status"] == "ok"]

    @staticmethod
    def _one(runs: "DataFrame") -> Any:
        if len(runs) > 1:
            raise GroupICAError(
                f"{len(runs)} runs match ({listing(runs['name'], 4)}); add `sub`, `ses` or `run`."
            )
        return runs.iloc[0]


def _maps_key(root: Path) -> str | None:
    ledger = root / names.LEDGER
    return _read_maps_key(root, fingerprint(ledger)) if ledger.exists() else None


@lru_cache(maxsize=16)
def _read_maps_key(root: Path, version: object) -> str | None:
    return read_ledger(root)["products"].get("maps", {}).get("key")


def square(pairs: "DataFrame", value: str = "z") -> "DataFrame":
    """A symmetric matrix from a table with component_a and component_b."""
    import pandas as pd

    order = pd.Index(dict.fromkeys([*pairs["component_a"], *pairs["component_b"]]))
    matrix = np.zeros((len(order), len(order)))
    matrix[order.get_indexer(pairs["component_a"]), order.get_indexer(pairs["component_b"])] = pairs[value]
    return pd.DataFrame(matrix + matrix.T, order, order)
