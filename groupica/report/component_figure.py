"""One component: its map, one run's time course, and the group's spectrum."""

import numpy as np
from matplotlib.figure import Figure

from groupica.io import names
from groupica.io.tables import read_matrix
from groupica.report.brain import Structures, canvas_for
from groupica.report.style import BLUE, colour, colour_limit, new_figure, styled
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

    def figure(self, k: int) -> Figure:
        return self.paint(self.frame(), k)

    @styled
    def frame(self) -> Figure:
        """The empty axes. They take longer to make than to paint, so a gallery reuses one frame."""
        figure = new_figure(9.6, 2.7, layout="none")
        figure.add_axes(
            (0.055, 0.17, 0.49, 0.78) if isinstance(self.canvas, Structures) else (0.005, 0.02, 0.55, 0.96)
        )
        bar = figure.add_axes((0.563, 0.17, 0.011, 0.66), facecolor="0.8", xticks=[])
        bar.yaxis.tick_right()
        bar.spines[:].set_visible(False)
        figure.text(0.5685, 0.86, "z", ha="center")
        titles = [f"Time course of sub-{self.subject} ({'s' if self.timed else 'volumes'})"]
        titles += [] if self.spectrum is None else ["Group spectrum (% of power, by Hz)"]
        for title, bottom in zip(titles, (0.62, 0.1), strict=False):
            axes = figure.add_axes((0.66, bottom, 0.33, 0.28), xmargin=0)
            figure.text(0.66, bottom + 0.31, title, fontsize=8.5)
            axes.locator_params(axis="x", nbins=4)
            axes.locator_params(axis="y", nbins=2)
            axes.tick_params(labelsize=8)
        return figure

    @styled
    def paint(self, figure: Figure, k: int) -> Figure:
        for axes in figure.axes:
            for artist in (*axes.images, *axes.texts, *axes.lines, *axes.collections):
                artist.remove()
            axes.relim()
        (brain, bar, course, *spectrum), limit = figure.axes, colour_limit(self.maps[k])
        self.canvas.draw(brain, self.maps[k], limit)
        scale = colour(np.linspace(limit, -limit, 200)[:, None], limit)
        bar.imshow(scale, aspect="auto", extent=(0, 1, -limit, limit), interpolation="nearest")
        bar.set(yticks=[-limit, 0, limit], ylim=(-limit, limit))
        series = (np.insert(values, self.gaps, np.nan) for values in (self.times, self.courses[:, k]))
        course.plot(*series, color=BLUE, linewidth=0.9)
        if self.spectrum is not None:
            power = 100 * self.spectrum[:, k + 1]
            spectrum[0].fill_between(self.spectrum[:, 0], power, color=BLUE, alpha=0.8, linewidth=0)
            spectrum[0].set_ylim(0, 1.1 * power.max() or 1)
        return figure
