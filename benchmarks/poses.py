"""Pose solving and georeferencing: accuracy on real flights and on the town, time for 7 and 70 photos, and memory."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio
import tyro
from PIL import Image
from scipy.optimize import least_squares

from dataparsers.bare_photos import BarePhotos
from dataparsers.listing import list_photos
from dataparsers.survey import Survey
from geosplat.camera import Camera
from geosplat.geo.geodesy import crs_from_enu, parse_crs, utm_crs
from geosplat.geo.plane import dominant_plane
from geosplat.synthetic import Town, generate_town, photograph, survey
from geosplat.synthetic.geotags import geotags

_FLIGHTS = {
    "brighton_dji": "reference_dsm.tif",
    "tuniu_odm": "odm_dem/dsm.tif",
    "caliterra_canon": None,
    "copr_gcp": None,
    "garfield_parrot": None,
}
_PREPARE = """
import sys
from pathlib import Path
from dataparsers.aerial import AerialDataParserConfig
AerialDataParserConfig(data=Path(sys.argv[1]), scene_dir=Path(sys.argv[1]) / "scene").setup().scene
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def solve(folder: Path) -> tuple[Survey, float]:
    """The survey and its CPU-seconds, from the photos alone even where the folder also holds a project."""
    wall, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        solved = BarePhotos(folder, list_photos(folder)).read(None)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{folder.name}: {len(solved.photos)} placed, {len(solved.left_out)} left out, {cpu:.1f} CPU-s, {wall:.1f} s")
    for line in solved.found:
        if line.startswith(("Solved", "The camera", "Placed", "Check", "Matching")):
            print(f"  {line}")
    return solved, cpu


def against_dsm(solved: Survey, path: Path) -> None:
    assert solved.origin
    with rasterio.open(path) as dsm:
        points = crs_from_enu(solved.points.xyz, parse_crs(dsm.crs.to_wkt()), solved.origin)
        errors = points[:, 2] - np.ma.concatenate(list(dsm.sample(points[:, :2], masked=True))).filled(np.nan)
    known = np.isfinite(errors)
    offset, places = np.median(errors[known]), points[known, :2] - points[known, :2].mean(axis=0)
    errors = errors[known] - offset

    def fitted(*columns: np.ndarray) -> np.ndarray:
        terms = np.column_stack([np.ones(len(errors)), *columns])
        return least_squares(lambda k: terms @ k - errors, np.zeros(terms.shape[1]), loss="soft_l1", f_scale=0.1).x

    tilt_deg = np.degrees(np.hypot(*fitted(places)[1:]))
    bowl_m = fitted(places, np.sum((places / 30) ** 2, axis=1))[3]
    print(
        f"  {len(errors)} points against the DSM: offset {offset:.2f} m, median {np.median(np.abs(errors)):.3f} m; "
        f"tilt {tilt_deg:.2f}°; bowl {bowl_m:.2f} m at 30 m from the centre"
    )


def real(data: Path) -> None:
    for name, dsm in _FLIGHTS.items():
        solved, _ = solve(data / "raw" / name)
        if dsm:
            against_dsm(solved, data / "raw" / name / dsm)
        cameras = np.array([photo.world_from_camera[:3, 3] for photo in solved.photos])
        height_m = np.median(cameras[:, 2]) - np.median(solved.points.xyz[:, 2])
        if ground := dominant_plane(solved.points.xyz, cameras, 0.01 * height_m):
            print(f"  The ground slopes {np.degrees(np.arccos(ground[0].normal[2])):.2f}°, {height_m:.1f} m below")


def fly(town: Town, folder: Path, count: int, size: tuple[int, int], gps: bool) -> tuple[Camera, ...]:
    folder.mkdir()
    cameras = survey(town, overlap=0.75, size=size, training=count, held_out=0).training
    for index, camera in enumerate(cameras):
        tags = geotags(camera, town.origin if gps else None, gimbal=gps)
        Image.fromarray(photograph(town, camera).rgb).save(folder / f"{index:03d}.jpg", quality=92, **tags)
    return cameras


def check_points(scratch: Path) -> None:
    """Four outer markers, marked to 0.3 px, place photos without GPS. The other four measure the result."""
    town, rng = generate_town(0), np.random.default_rng(0)
    cameras, crs = fly(town, scratch / "control", 6, (800, 600), gps=False), utm_crs(town.origin)
    outer = sorted(town.markers, key=lambda marker: -np.linalg.norm(marker.position_enu))[:4]
    lines = [crs.to_string()]
    for marker in town.markers:
        label = marker.name if any(marker is other for other in outer) else f"CHK-{marker.name}"
        for index, camera in enumerate(cameras):
            pixel, depth = camera.project(marker.position_enu)
            if camera.contains(pixel, depth):
                values = (*crs_from_enu(marker.position_enu, crs, town.origin), *(pixel - rng.normal(0.5, 0.3, 2)))
                lines.append(" ".join([*map(str, values), f"{index:03d}.jpg", label]))
    (scratch / "control" / "gcp_list.txt").write_text("\n".join(lines))
    solve(scratch / "control")


def scaling(scratch: Path) -> None:
    town, seconds = generate_town(0), []
    for count in (7, 70):
        fly(town, scratch / f"{count} photos", count, (400, 300), gps=True)
        seconds.append(solve(scratch / f"{count} photos")[1])
    print(f"70 photos take {seconds[1] / seconds[0]:.1f} times as long as 7")


def memory(data: Path, scratch: Path) -> None:
    """The parser's peak, on Linux, for three real photos enlarged to 48 megapixels and for those reduced again."""
    folders = {name: scratch / name for name in ("reduced", "JPEG", "TIFF")}
    for folder in folders.values():
        folder.mkdir()
    for path in list_photos(data / "raw/caliterra_canon").photos[:3]:
        with Image.open(path) as image:
            large = image.resize((8000, 6000), Image.Resampling.BILINEAR)
            large.save(folders["JPEG"] / path.name, quality=92, exif=image.getexif())
            large.save(folders["TIFF"] / f"{path.stem}.tif")
            large.reduce(5).save(folders["reduced"] / path.name, quality=92, exif=image.getexif())
    for name, folder in folders.items():
        output = subprocess.check_output([sys.executable, "-c", _PREPARE, folder], text=True)
        print(f"{name}: peak {int(output.split()[-1]) / 1024:.0f} MB")


def main(
    data: Path,
    parts: tuple[Literal["real", "control", "scaling", "memory"], ...] = ("real", "control", "scaling", "memory"),
) -> None:
    """Measure pose solving.

    Args:
        data: The folder of real data.
        parts: What to measure.
    """
    with tempfile.TemporaryDirectory() as name:
        if "real" in parts:
            real(data)
        if "control" in parts:
            check_points(Path(name))
        if "scaling" in parts:
            scaling(Path(name))
        if "memory" in parts:
            memory(data, Path(name))


if __name__ == "__main__":
    tyro.cli(main)
