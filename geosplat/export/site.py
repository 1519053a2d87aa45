"""The area and the pixel size that the orthophoto and the surface model share."""

import numpy as np

from geosplat.export import selection
from geosplat.export.map_frame import MapFrame
from geosplat.export.options import ExportOptions
from geosplat.export.raster import RasterGrid
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.source_photos import fineness
from geosplat.gaussians import Origin

_SAMPLES = 20_000


def plan_map(reconstruction: Reconstruction, options: ExportOptions) -> tuple[RasterGrid, Reconstruction]:
    """The grid, and the Gaussians on it: all of them if `options` includes the inferred, and else those seen."""
    map_frame = MapFrame.choose(reconstruction.frame, options.crs)
    box = selection.site_box(reconstruction, with_map=options.include_inferred)
    site = selection.within(reconstruction, box, Origin.INVENTED if options.include_inferred else Origin.ONE_PHOTO)
    resolution = options.resolution or float(f"{_photo_pixel_size(site) / site.frame.scale:.2g}")
    return RasterGrid.covering(map_frame, box, resolution), site


def _photo_pixel_size(site: Reconstruction) -> float:
    """What a pixel of the sharpest original photo spans, at a typical point. In scene units."""
    seen = site.gaussians.means[site.origins <= Origin.ONE_PHOTO].numpy()
    points = seen[:: len(seen) // _SAMPLES + 1]
    finest = np.full(len(points), np.inf)
    for index, camera in enumerate(site.cameras):
        pixels, depth = camera.project(points)
        sizes = camera.pixel_size(depth) / fineness(site, index)
        finest = np.where(camera.contains(pixels, depth), np.minimum(finest, sizes), finest)
    finest = finest[np.isfinite(finest)]
    return float(np.median(finest)) if len(finest) else selection.typical_spacing(site)
