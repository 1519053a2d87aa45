"""The digital surface model: the height of whatever is on top, be it ground, roof or tree."""

from pathlib import Path

import numpy as np

from geosplat.export import selection
from geosplat.export.options import ExportOptions
from geosplat.export.raster import NO_HEIGHT, map_written
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.site import plan_map
from geosplat.export.top_surface import TopSurface
from geosplat.gaussians import Origin


def write(reconstruction: Reconstruction, path: Path, options: ExportOptions) -> str:
    grid, site = plan_map(selection.without_harmonics(reconstruction), options)
    if not options.include_inferred:
        selection.require_measured(site)
        site = site.only(site.origins == Origin.MEASURED)
    with map_written(path, grid, "heights", site, options.include_inferred) as raster:
        for block in TopSurface(site, grid).blocks():
            raster.write(block.window, np.nan_to_num(block.heights, nan=NO_HEIGHT), block.origins)
    return raster.describe()
