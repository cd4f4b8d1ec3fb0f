"""The report's figures other than each component's, by the name that `Results.plot` takes."""

from collections.abc import Callable

from matplotlib.figure import Figure

from groupica.report.analysis_figures import connectivity, map_statistics, maps, states, statistics, task
from groupica.report.quality_figures import mask, quality, scree, stability
from groupica.results import Results

FIGURES: dict[str, Callable[[Results], Figure | None]] = {
    "maps": maps,
    "mask": mask,
    "quality": quality,
    "scree": scree,
    "stability": stability,
    "connectivity": connectivity,
    "states": states,
    "task": task,
    "statistics": statistics,
    "map_statistics": map_statistics,
}
