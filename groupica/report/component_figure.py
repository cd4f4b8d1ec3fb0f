"""One component: its map, one run's time course, and the group's spectrum."""

import numpy as np
from matplotlib.figure import Figure

from groupica.io import names
from groupica.io.tables import read_matrix
from groupica.report.brain import Structures, canvas_for
from groupica.report.style import colour, colour_limit, new_figure, styled
from groupica.results import Results


class ComponentPainter:
    """Reads what all components' figures need, once."""

    def __init__(self, results: Results) -> None:
        self.canvas, self.maps = canvas_for(results), results.group_matrix("components")
        run = results.runs[results.runs["status"] == "ok"].iloc[0]
        self.subject, self.courses = run["sub"], read_matrix(results.path / run["timecourses"])
        volumes, times = read_matrix(results.path / run["volume_table"])[:, :2].T
        self.timed = not np.isnan(times[0])
        self.times = times if self.timed else volumes
        self.gaps = np.flatnonzero(np.diff(self.times) > 1.5 * np.diff(self.times).min()) + 1
        spectrum = names.TABLES["spectrum"]
        self.spectrum = read_matrix(results.path / spectrum) if results.has(spectrum) else None

    @styled
    def figure(self, k: int) -> Figure:
        # Fixed positions, as automatic layout would double the time that a gallery takes.
        figure, limit = new_figure(9.6, 2.7, layout="none"), colour_limit(self.maps[k])
        box = (0.055, 0.17, 0.49, 0.78) if isinstance(self.canvas, Structures) else (0.005, 0.02, 0.55, 0.96)
        self.canvas.draw(figure.add_axes(box), self.maps[k], limit)

        bar = figure.add_axes((0.563, 0.17, 0.011, 0.66), facecolor="0.8")
        scale = colour(np.linspace(limit, -limit, 200)[:, None], limit)
        bar.imshow(scale, aspect="auto", extent=(0, 1, -limit, limit), interpolation="nearest")
        bar.yaxis.tick_right()
        bar.set(xticks=[], yticks=[-limit, 0, limit])
        bar.text(0.5, 1.05, "z", ha="center", transform=bar.transAxes)
        bar.spines[:].set_visible(False)

        course = figure.add_axes((0.66, 0.65, 0.33, 0.25))
        course.plot(
            *(np.insert(v, self.gaps, np.nan) for v in (self.times, self.courses[:, k])), linewidth=0.9
        )
        unit = "s" if self.timed else "volumes"
        figure.text(0.66, 0.93, f"Time course of sub-{self.subject} ({unit})", fontsize=8.5)
        plots = [course]
        if self.spectrum is not None:
            plots.append(figure.add_axes((0.66, 0.1, 0.33, 0.3)))
            plots[1].fill_between(self.spectrum[:, 0], 100 * self.spectrum[:, k + 1], alpha=0.8, linewidth=0)
            plots[1].set_ylim(bottom=0)
            figure.text(0.66, 0.43, "Group spectrum (% of power, by Hz)", fontsize=8.5)
        for axes in plots:
            axes.margins(x=0)
            axes.locator_params(axis="x", nbins=4)
            axes.locator_params(axis="y", nbins=2)
            axes.tick_params(labelsize=8)
        return figure
