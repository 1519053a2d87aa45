"""An ODM project's up axis against its own surface model: `python -m benchmarks.projects DATA/raw/tuniu_odm`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from scipy.optimize import least_squares

from dataparsers.layouts import read_survey
from dataparsers.prepare import prepare_scene
from geosplat.geo.geodesy import crs_from_enu, parse_crs
from geosplat.scene_folder import read_scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        prepare_scene(read_survey(data, None), Path(scratch) / "scene", 256)
        scene = read_scene(Path(scratch) / "scene")
    with rasterio.open(data / "odm_dem" / "dsm.tif") as dsm:
        world = scene.frame.world_from_scene(scene.points.xyz)
        places = crs_from_enu(world, parse_crs(dsm.crs.to_wkt()), scene.frame.origin)[:, :2]
        reference_m = np.ravel(list(dsm.sample(places)))
    known = np.isfinite(reference_m)
    points_m = scene.points.xyz[known] / scene.frame.scale
    terms, errors_m = np.insert(points_m[:, :2], 2, 1, axis=1), points_m[:, 2] - reference_m[known]
    plane = least_squares(lambda plane: terms @ plane - errors_m, (0, 0, np.median(errors_m)), loss="cauchy").x
    print(
        f"The scene's z axis is {np.degrees(np.arctan(np.hypot(*plane[:2]))):.3f}° from the surface model's, over "
        f"{known.sum()} points whose median error is {np.median(np.abs(errors_m - np.median(errors_m))):.2f} m"
    )


if __name__ == "__main__":
    main()
