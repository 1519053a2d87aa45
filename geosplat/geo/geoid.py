"""How far a height datum lies above the ellipsoid, which Earth-centred coordinates need."""

import re
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from scipy.ndimage import map_coordinates

from geosplat.geo.frame import EnuOrigin

_EGM96_GRID = Path(__file__).with_name("egm96.tif")
"""NGA's public-domain grid, thinned to half a degree."""
_SHORT_NAMES = {"egm96": "EPSG:5773", "egm2008": "EPSG:3855", "navd88": "EPSG:5703"}


def vertical_crs(height_datum: str) -> CRS | None:
    """The vertical CRS that a datum's short name, full name or EPSG code means, if any."""
    try:
        crs = CRS.from_user_input(_SHORT_NAMES.get(re.sub(r"\W", "", height_datum.lower()), height_datum))
    except ProjError:
        return None
    return crs if crs.is_vertical and not crs.is_compound else None


def geoid_height_m(origin: EnuOrigin) -> tuple[float, str]:
    """What to add to heights near `origin` to make them ellipsoidal, and a sentence on how that is known."""
    datum = origin.height_datum
    if "ellipsoid" in datum.lower():
        return 0.0, "Heights are ellipsoidal already."
    if (exact := _from_installed_grid(origin)) is not None:
        return exact, f"The datum {datum} lies {exact:+.2f} m from the ellipsoid here, by PROJ's grid."
    egm96 = egm96_height_m(origin.latitude_deg, origin.longitude_deg)
    if datum == EnuOrigin.height_datum:
        return 0.0, (
            "The height datum is unspecified, and was taken for the ellipsoid. If the heights are above sea level, "
            f"add --geoid-height {egm96:.1f}."
        )
    return egm96, (
        f"PROJ has no grid for the datum {datum}, so it was taken to lie {egm96:+.1f} m from the ellipsoid, by a "
        "coarse grid of EGM96. --geoid-height gives an exact value."
    )


def egm96_height_m(latitude_deg: float, longitude_deg: float) -> float:
    with rasterio.open(_EGM96_GRID) as grid:
        column, row = ~grid.transform * (longitude_deg, latitude_deg)
        return float(map_coordinates(grid.read(1) * grid.scales[0], [[row - 0.5], [column - 0.5]], order=1)[0])


def _from_installed_grid(origin: EnuOrigin) -> float | None:
    vertical = vertical_crs(origin.height_datum)
    if vertical is None or vertical.to_epsg() is None:
        return None
    try:
        # Without its grid, PROJ would otherwise hand the height back unchanged.
        shift = Transformer.from_crs(
            f"EPSG:4326+{vertical.to_epsg()}", "EPSG:4979", allow_ballpark=False, only_best=True
        )
    except ProjError:
        return None
    height_m = shift.transform(origin.latitude_deg, origin.longitude_deg, 0.0)[2]
    return height_m if np.isfinite(height_m) and height_m != 0 else None
