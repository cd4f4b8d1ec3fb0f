"""The images that the page draws from. Each is embedded once, and assets/brain.js unpacks it when needed."""

import zlib
from base64 import b64encode
from typing import Any

import numpy as np

from groupica.figures.canvases.canvas import Canvas
from groupica.figures.canvases.grayordinates import Flat
from groupica.figures.canvases.slices import Slices, on_white
from groupica.figures.style import COLD_HOT
from groupica.linalg import Array

MOST_FINE_VALUES, MOST_WHOLE_VALUES = 3e6, 15e6  # of all the maps together


def pack(values: Array, decimals: int = 0) -> dict[str, Any]:
    """Rounded values as 0, -1, 1, -2, ... counted from 0, with each of their bytes in a plane of its own.

    Most values are small, so the higher planes are nearly all 0 and deflate to almost nothing. In a smooth
    image the steps from one value to the next are smaller still, and are stored instead.
    """
    if decimals:
        values = np.round(values * 10**decimals)
    size = 2 if values.dtype.itemsize == 1 else 4  # bytes enough for any step between two values
    whole = values.astype(f"<i{size}").ravel("F")
    steps = np.diff(whole, prepend=whole.dtype.type(0))
    summed = bool(np.abs(steps).sum() < np.abs(whole).sum())
    if summed:
        whole = steps
    codes = (whole << 1) ^ (whole >> (8 * size - 1))
    planes = max(-(-int(codes.max()).bit_length() // 8), 1)
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    packed = packer.compress(codes.view(np.uint8).reshape(-1, size).T[:planes].tobytes()) + packer.flush()
    return {"planes": planes, "decimals": decimals, "summed": summed, "text": b64encode(packed).decode()}


def pack_maps(maps: Array) -> dict[str, dict[str, Any]]:
    """A large study keeps one decimal. A very large one keeps less of its background, which is noise."""
    decimals, packed = 2 if maps.size <= MOST_FINE_VALUES else 1, {}
    for k, values in enumerate(maps):
        if maps.size > MOST_WHOLE_VALUES:
            values = np.where(np.abs(values) < 1, np.round(values * 5) / 5, values)
        packed[f"map-{k}"] = pack(values, decimals)
    return packed


def pack_canvas(canvas: Canvas) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """What the script needs to know of the geometry, and the images that go with it."""
    facts: dict[str, Any] = {"colours": COLD_HOT(np.arange(256), bytes=True)[:, :3].tolist()}
    if isinstance(canvas, Flat):
        facts["views"] = [
            {"caption": view.caption, "shape": index.shape[::-1]}
            for view, index in zip(canvas.all_views, canvas.indices, strict=True)
        ]
        images = {f"index-{i}": pack(index.ravel()) for i, index in enumerate(canvas.indices)}
        return facts, images | {f"shade-{i}": pack(shade.ravel(), 2) for i, shade in enumerate(canvas.shades)}
    assert isinstance(canvas, Slices)
    anatomy = canvas.anatomy
    facts |= {
        "grid": {"shape": canvas.shape, "origin": canvas.origin.tolist(), "step": canvas.step.tolist()},
        "anatomy": {
            "shape": anatomy.data.shape,
            "origin": anatomy.origin.tolist(),
            "step": anatomy.step.tolist(),
        },
        "affine": canvas.affine.tolist(),
        "bounds": canvas.bounds.tolist(),
        "axes": canvas.axes,
        "greys": np.round(255 * on_white(np.arange(256))).tolist(),
    }
    levels = ((anatomy.data + np.int16(3)) >> 2).astype(np.uint8)  # 64 greys pack to half the size
    return facts, {"mask": pack(canvas.space.mask), "anatomy": pack(levels)}
