"""The ICBM 2009 templates that come with nilearn. Its own loaders would cost two seconds of imports."""

from importlib.util import find_spec
from pathlib import Path

from groupica.io.headers import open_scan
from groupica.io.space import Space
from groupica.linalg import Array, reciprocal


def mni_template(kind: str, space: Space) -> Array:
    """`t1` or `gm` at the space's points, from 0 to 1."""
    spec = find_spec("nilearn")
    assert spec and spec.origin, "nilearn is a dependency"
    path = (
        Path(spec.origin).parent
        / "datasets"
        / "data"
        / f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    )
    values = space.read(open_scan(path), nearest=True)[0]
    return values * reciprocal(values.max())
