"""Small street scenes, written with pyproj and rasterio alone."""

import csv

import numpy as np
import rasterio
from PIL import ExifTags, Image
from pyproj import Geod, Transformer

LATITUDE, LONGITUDE = 48.2, 17.4
CRS = "EPSG:32633"
"""At this longitude its grid is turned by 1.8° from true north."""
GROUND_M = 150.0
TO_MAP = Transformer.from_crs("EPSG:4326", CRS, always_xy=True)
RED_ROOF_M = (30.0, 20.0)
"""East and north of a building that is 10 m square and 12 m high."""


def place(east_m, north_m):
    """Longitude and latitude."""
    bearing = np.degrees(np.arctan2(east_m, north_m))
    return Geod(ellps="WGS84").fwd(LONGITUDE, LATITUDE, bearing, np.hypot(east_m, north_m))[:2]


def on_map(east_m, north_m):
    return np.array(TO_MAP.transform(*place(east_m, north_m)))


def surface_m(x, y, slope=0.0):
    """Ground that rises by `slope` toward the map's north, and the building."""
    roof = RED_ROOF_M
    on_roof = (np.abs(x - on_map(*roof)[0]) < 5) & (np.abs(y - on_map(*roof)[1]) < 5)
    return GROUND_M + slope * (y - on_map(0, 0)[1]) + 12.0 * on_roof


def write_layers(folder, slope=0.0, half_side_m=200):
    """satellite.tif and dsm.tif, with pixels of 1 m."""
    folder.mkdir(parents=True, exist_ok=True)
    west, north = np.round(on_map(0, 0)) + np.array([-half_side_m, half_side_m])
    steps = np.arange(2 * half_side_m) + 0.5
    x, y = np.meshgrid(west + steps, north - steps)
    colours = np.where(surface_m(x, y) > GROUND_M, np.array([250, 10, 10])[:, None, None], 90).astype(np.uint8)
    for name, bands in (("satellite.tif", colours), ("dsm.tif", surface_m(x, y, slope)[None].astype(np.float32))):
        transform = rasterio.Affine(1, 0, west, 0, -1, north)
        with rasterio.open(folder / name, "w", "GTiff", *x.shape, len(bands), CRS, transform, bands.dtype) as file:
            file.write(bands)


def noise(width=48, height=32, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def write_phone_photo(path, spot_m=(0, 0), heading=0.0, pixels=None, focal_mm=26, orientation=1, **options):
    """A phone's altitude is wrong by tens of metres, as here."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if focal_mm:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = focal_mm
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    if spot_m is not None:
        longitude, latitude = ((d // 1, round(d % 1 * 60, 6), 0) for d in place(*spot_m))
        gps.update({1: "N", 2: latitude, 3: "E", 4: longitude, 6: 190.0 + spot_m[1] % 7})
    if heading is not None:
        gps.update({ExifTags.GPS.GPSImgDirectionRef: "T", ExifTags.GPS.GPSImgDirection: heading})
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise() if pixels is None else pixels).save(path, exif=exif, quality=98, **options)


class Street:
    """Two training photos and a held-out one between them, with a table and layers, for tests to alter."""

    def __init__(self, folder):
        self.folder, self.rows = folder, []
        write_layers(folder)
        self.add("a", (0, 0), heading=90)
        self.add("b", (5, 10), heading=12.5, split="test")
        self.add("c", (10, 20), heading=0, pitch=30)

    def add(self, name, spot_m, pixels=None, **cells):
        (self.folder / "images").mkdir(exist_ok=True)
        pixels = noise(seed=len(self.rows)) if pixels is None else pixels
        Image.fromarray(pixels).save(self.folder / "images" / f"{name}.png")
        longitude, latitude = place(*spot_m)
        row = {"file": f"images/{name}.png", "latitude": round(latitude, 9), "longitude": round(longitude, 9)}
        usual = {"altitude": GROUND_M + 2.5, "heading": 0, "pitch": 0, "roll": 0, "hfov": 90, "camera_height": 2.5}
        self.rows.append(row | usual | {"split": "train"} | cells)

    def write(self):
        with (self.folder / "views.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, self.rows[0])
            writer.writeheader()
            writer.writerows(self.rows)
        return self.folder


def enu_of(scene, view):
    return scene.capture.frame.world_from_scene(view.camera.position)


def value_at(grid, values, east_m, north_m):
    return values[int((grid.north_m - north_m) / grid.pixel_m), int((east_m - grid.west_m) / grid.pixel_m)]
