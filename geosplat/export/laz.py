"""The Gaussians' centres as a coloured point cloud, in LAS 1.4."""

import json
from pathlib import Path

import laspy
import numpy as np
from laspy.vlrs.known import WktCoordinateSystemVlr
from lazrs import LazrsError

from geosplat.export import selection
from geosplat.export.colours import plain_colours
from geosplat.export.map_frame import MapFrame
from geosplat.export.options import ExportOptions
from geosplat.export.reconstruction import Reconstruction
from geosplat.files import written_whole
from geosplat.gaussians import Origin

_BATCH = 500_000
_STEP_M = 0.001
_LOCAL_STEP_SCENE_UNITS = 1e-5
_COLOURED_POINTS = 7
_UNCLASSIFIED = 1


def write(reconstruction: Reconstruction, path: Path, options: ExportOptions) -> str:
    frame = reconstruction.frame
    map_frame = MapFrame.choose(frame, options.crs)
    box = selection.site_box(reconstruction, with_map=options.include_inferred)
    site = selection.within(reconstruction, box, Origin.INVENTED if options.include_inferred else Origin.MEASURED)
    if not options.include_inferred:
        selection.require_measured(site)
    # Points need no levelling, so those of a local scene go back to the input's frame.
    placed = map_frame.map_from_scene if map_frame.crs else frame.world_from_scene

    header = laspy.LasHeader(version="1.4", point_format=_COLOURED_POINTS)
    header.generating_software = "nerfstudio-geosplat"
    header.global_encoding.wkt = True
    step = np.append(map_frame.units_per_length, 1) * (
        _STEP_M if map_frame.crs else _LOCAL_STEP_SCENE_UNITS / frame.scale
    )
    header.scales = 10 ** np.floor(np.log10(step) + 1e-9)
    header.offsets = np.round(placed(box.mean(axis=0)) / (1000 * header.scales)) * 1000 * header.scales
    if map_frame.crs:
        # LAS 1.4 prescribes the first version of WKT, which cannot express every system.
        crs = map_frame.crs if map_frame.crs.is_compound else map_frame.crs.to_2d()
        header.vlrs.append(WktCoordinateSystemVlr(crs.to_wkt("WKT1_GDAL") or crs.to_wkt()))
    record = map_frame.tags(site.map_credits())
    header.vlrs.append(laspy.VLR("geosplat", 1, "Height datum and credit", json.dumps(record).encode()))
    if options.include_inferred:
        header.add_extra_dim(laspy.ExtraBytesParams("origin", "u1", "0 measured 1 photo 2 map 3 guess"))

    with written_whole(path) as draft:
        try:
            with laspy.open(draft, "w", header=header, do_compress=path.suffix.lower() == ".laz") as file:
                for start in range(0, len(site.gaussians), _BATCH):
                    gaussians, origins = (
                        site.gaussians[start : start + _BATCH],
                        site.origins[start : start + _BATCH].numpy(),
                    )
                    points = laspy.ScaleAwarePointRecord.zeros(len(gaussians), header=header)
                    points.x, points.y, points.z = placed(gaussians.means.numpy()).T
                    points.red, points.green, points.blue = plain_colours(gaussians, site.cameras).T.astype("u2") * 257
                    points.return_number[:] = points.number_of_returns[:] = 1
                    points.classification[:] = _UNCLASSIFIED
                    if options.include_inferred:
                        points.origin, points.synthetic = origins, origins != Origin.MEASURED
                    file.write_points(points)
        except LazrsError as error:
            raise OSError(str(error)) from error
    return f"{len(site.gaussians):,} points {map_frame.describe(levelled=False)}"
