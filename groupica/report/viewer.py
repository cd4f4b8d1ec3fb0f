"""nilearn's interactive viewer. Its page is made once, and the browser swaps in each component's sprite."""

import json
import re
import warnings
from typing import Any

import numpy as np
from PIL import Image

from groupica.io.space import Space
from groupica.linalg import Array
from groupica.report.brain import Slices
from groupica.report.style import DIVERGING, THRESHOLD, colour, colour_limit, encode
from groupica.results import Results


class Viewer:
    def __init__(self, results: Results) -> None:
        from nilearn.plotting import view_img

        self.slices = Slices(results, pixel=2.5)
        grid, anatomy = self.slices.display, self.slices.anatomy.astype(np.float32).ravel("F")
        self.sampler = Space.whole(grid).sampler(results.space.grid)
        with warnings.catch_warnings(action="ignore"):
            page = view_img(
                grid.image(anatomy * 2 * THRESHOLD),
                grid.image(anatomy),
                cut_coords=grid.corners().mean(axis=0).tolist(),
                threshold=THRESHOLD,
                cmap=DIVERGING,
                black_bg=True,
                dim=0.4,
                resampling_interpolation="nearest",
            ).html
        call = re.search(r"brainsprite\((\{\"canvas.*\})\)", page)
        assert call, "nilearn's viewer page has changed"
        self.settings = json.loads(call[1])
        page = page.replace(call[1], "@SETTINGS@")
        for image, placeholder in (("overlayImg", "@SPRITE@"), ("colorMap", "@COLOURS@")):
            page = re.sub(rf'(<img id="{image}[^>]*?src=")[^"]*', rf"\1{placeholder}", page)
        # Its icon would be fetched from the network.
        self.page = re.sub(
            r'<link rel="icon"[^>]*>',
            "<style>body{background:#000;color:#ccc;font:13px sans-serif}</style>",
            page,
        )

    def component(self, values: Array) -> dict[str, Any]:
        slices, limit = self.slices, colour_limit(values)
        volume = self.sampler(slices.space.expand(values)[None])[0].reshape(slices.display.shape, order="F")
        settings = self.settings | {
            "numSlice": dict(zip("XYZ", slices.peak(values).tolist(), strict=True)),
            "colorMap": self.settings["colorMap"] | {"min": -limit, "max": limit},
        }
        scale = np.linspace(-limit, limit, 255)
        palette = colour(scale, limit)
        codes = np.round((np.clip(volume, -limit, limit) + limit) * (127 / limit))
        picture = Image.fromarray(
            sprite(np.where(np.abs(volume) > THRESHOLD, codes, 127).astype(np.uint8), 127)
        )
        picture.putpalette(palette.tobytes(), "RGBA")
        bar = np.where(palette[:, 3:] > 0, palette[:, :3], 128).astype(np.uint8)
        return {
            "settings": settings,
            "sprite": encode(picture, "png"),
            "colours": encode(Image.fromarray(bar[None]), "png"),
        }


def sprite(volume: Array, fill: int) -> Array:
    """The viewer's format: sagittal slices in a nearly square mosaic, row by row."""
    nx, ny, nz = volume.shape
    rows = int(np.ceil(np.sqrt(nx)))
    columns = -(-nx // rows)
    tiles = np.pad(volume, ((0, rows * columns - nx), (0, 0), (0, 0)), constant_values=fill)[..., ::-1]
    return tiles.reshape(rows, columns, ny, nz).transpose(0, 3, 1, 2).reshape(rows * nz, columns * ny)
