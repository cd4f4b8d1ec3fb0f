"""The group's components, however they were found."""

from dataclasses import dataclass
from typing import Any

from groupica.io.cache import Entry, key_of
from groupica.linalg import Array
from groupica.stages.back_reconstruct.records import Group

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

    @classmethod
    def save(cls, entry: Entry, maps: Array, fields: Fields) -> "Decomposition":
        entry.save({"maps": maps, "filters": Group.of(maps).filters}, identity=key_of(maps), **fields)
        return cls.open(entry)

    @classmethod
    def open(cls, entry: Entry) -> "Decomposition":
        return cls(entry, **entry.load())

    def maps(self) -> Array:
        return self.entry.matrix("maps")[...]

    def group(self) -> Group:
        return Group(self.maps(), self.entry.matrix("filters")[...], self.mixing_gram)
