"""The one table of output names, relative to the output folder."""

from collections.abc import Mapping

FORMAT_VERSION = 1

LEDGER = ".groupica/ledger.json"
LOCK = ".groupica/lock"
CACHE = "cache"
EDITED = "edited"
LOG = "groupica.log"
DESCRIPTION = "dataset_description.json"
CONFIG = "config.yaml"
RUNS = "runs.tsv"
COMPONENTS = "components.tsv"
CHOICES = "labels.tsv"
REPORT = "report.html"

FIT = "group/fit.json"
GROUP_IMAGES = {
    "mask": "group/mask",
    "anatomy": "group/boldref",
    "coverage": "group/coverage",
    "surface": "group/surface",
    "components": "group/components",
    "mean": "group/desc-mean_components",
    "std": "group/desc-std_components",
    "t": "group/desc-t_components",
}
RUN_IMAGES = {
    "maps": "components",
    "unshrunk": "desc-unshrunk_statmap",
    "sd": "desc-posteriorsd_statmap",
}
TIMECOURSES, VOLUMES = "mixing.tsv", "volumes.tsv"

# Each of these is written for runs, subjects and the group: see `level_table`.
MEASURES = {"fnc": "connectivity", "spectra": "spectra", "states": "dynamics", "task": "task"}
LEVELS = ("runs", "subjects", "group")
# The other tables, by the name that `Results.table` takes.
TABLES = {
    "scree": "group/scree.tsv",
    "mutual_information": "group/mutual_information.tsv",
    "shared_timecourses": "group/mixing.tsv",
    "spectrum": "spectra/spectrum.tsv",
    "centroids": "dynamics/centroids.tsv",
    "windows": "dynamics/windows.tsv",
    "choice_of_k": "dynamics/choice_of_k.tsv",
    "task_fit": "task/fit.tsv",
    "design": "statistics/design.tsv",
    "left_out": "statistics/left_out.tsv",
}
ORDERS_TABLE, ORDERS_PLOT = "orders/orders.tsv", "orders/orders.png"


def level_table(measure: str, level: str) -> str:
    return f"{MEASURES[measure]}/{level}.tsv"


def statistics_table(feature: str) -> str:
    return f"statistics/{feature}.tsv"


def statistics_image(term: str, quantity: str, suffix: str) -> str:
    return f"statistics/maps/contrast-{term}_stat-{quantity}_statmap{suffix}"


def component_names(count: int) -> list[str]:
    return [f"ic{k + 1:03}" for k in range(count)]


def run_file(entities: Mapping[str, str], stem: str, ending: str) -> str:
    session = f"ses-{entities['ses']}/" if "ses" in entities else ""
    return f"sub-{entities['sub']}/{session}func/{stem}_{ending}"
