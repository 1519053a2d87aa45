"""Camera error and stereo heights: `python -m benchmarks.satellite DATA/satellite/pleiades_triplet`.

Cameras are checked against GDAL's own RPC transformer, at every cell of the reference surface model.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio.transform import RPCTransformer
from scipy.stats import binned_statistic_2d

from dataparsers.rpc.area import Area
from dataparsers.rpc.prepare import SatelliteScene
from dataparsers.rpc.view import SatelliteView
from geosplat.depth.relief import Relief
from geosplat.depth.stereo import measure_depth
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import crs_from_enu, enu_from_geodetic, geodetic_from_crs, parse_crs
from geosplat.scene_folder import read_scene


def report_cameras(scene: SatelliteScene, surface: np.ndarray) -> None:
    points = enu_from_geodetic(surface, scene.site.area.origin)
    for view in scene.training:
        with rasterio.open(view.image.path) as dataset, RPCTransformer(dataset.rpcs) as transformer:
            rows, columns = transformer.rowcol(*surface.T, op=np.positive)
            shift_px = view.image.rpc.pixel_offset - 0.5 - (dataset.rpcs.samp_off, dataset.rpcs.line_off)
        pixels, depth = view.camera.project(points)
        seen = view.camera.contains(pixels, depth)
        misses = view.source_px(pixels[seen]) - shift_px - np.column_stack([columns, rows])[seen]
        errors = np.linalg.norm(misses, axis=1)
        print(f"{view.image.path.name}: camera error {errors.mean():.4f} px on average, {errors.max():.4f} px at most")


def report_large_areas(scene: SatelliteScene, max_size_px: int) -> None:
    """The crop's RPC holds for its whole scene, so it can be tried over imagined mountains, with no pixels."""
    image = scene.training[-1].image
    image = replace(image.shifted(18_000 - image.rpc.project(image.rpc.ground_offset)), width=36_000, height=36_000)
    origin = EnuOrigin(*image.rpc.ground_offset[[1, 0, 2]], "ellipsoid")
    for width_m in (1000, 4000, 12_000):
        east, north = np.random.default_rng(0).uniform(-width_m / 2, width_m / 2, (2, 22_500))
        points = np.column_stack([east, north, 300 * np.sin(east / 700) * np.cos(north / 900)])
        outline = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * width_m / 2
        area = Area(origin, outline, (origin.height_m - 300, origin.height_m + 300))
        view = SatelliteView.plan(image, area, points[:2500], max_size_px)
        print(
            f"{width_m} m across, 600 m of relief: camera error at most {view.errors_px(points[2500:]).max():.4f} px "
            f"on the ground; stated as {view.largest_error_px:.4f} px within {view.relief_m:.0f} m"
        )


def stereo_points_enu(folder: Path) -> np.ndarray:
    capture = read_scene(folder).capture()
    depths = measure_depth(capture.views, Relief.of(capture))
    points = [
        view.camera.unproject(view.camera.pixel_centres(), depth)[np.isfinite(depth)]
        for view, depth in zip(capture.views, depths, strict=True)
    ]
    return capture.frame.world_from_scene(np.concatenate(points))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--max-image-size", type=int, default=1024)
    parser.add_argument("--error-map", type=Path, help="a PNG to write: grey is right, white 3 m high, black 3 m low")
    options = parser.parse_args()
    with rasterio.open(options.data / "reference_dsm.tif") as dataset:
        reference, grid, crs = dataset.read(1), dataset.transform, parse_crs(dataset.crs.to_wkt())
    valid = np.isfinite(reference)

    with tempfile.TemporaryDirectory() as scratch:
        start = time.process_time()
        scene = SatelliteScene.plan(options.data, options.max_image_size)
        scene.write(Path(scratch) / "scene")
        print(f"Prepared in {time.process_time() - start:.1f} CPU seconds")
        rows, columns = np.nonzero(valid)
        cells = np.column_stack([*(grid * (columns + 0.5, rows + 0.5)), reference[valid]])
        report_cameras(scene, geodetic_from_crs(cells, crs))
        report_large_areas(scene, options.max_image_size)
        east, north, heights = crs_from_enu(stereo_points_enu(Path(scratch) / "scene"), crs, scene.site.area.origin).T

    edges = [np.arange(length + 1) for length in reference.shape]
    errors = binned_statistic_2d(*(~grid * (east, north))[::-1], heights, "median", edges).statistic - reference
    offset = np.nanmedian(errors)
    print(
        f"Heights: median error {np.nanmedian(np.abs(errors - offset)):.2f} m after removing an offset of "
        f"{offset:.2f} m, over {np.isfinite(errors).sum() / valid.sum():.1%} of the reference's valid cells"
    )
    if options.error_map:
        grey = np.clip(128 + (errors - offset) * 128 / 3, 0, 255)[..., None]
        Image.fromarray(np.where(np.isnan(grey), (60, 60, 200), grey).astype(np.uint8)).save(options.error_map)


if __name__ == "__main__":
    main()
