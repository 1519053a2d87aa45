"""The folder layout of a street scene, and writing its table and rasters. `dataparsers.street` reads it."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from geosplat.maps.layers import Heights, Imagery

TABLE = "views.csv"
TILE = "satellite.tif"
DSM = "dsm.tif"
TRUE_TABLE = "true_views.csv"
TRUE_HEIGHTS = "true_heights.tif"
PHOTOS = "images"
MASKS = "masks"
DEPTH = "depth"
SKY = "sky"

COLUMNS = ("file", "latitude", "longitude", "altitude", "heading", "pitch", "roll", "hfov", "camera_height", "split")
PANORAMA_HFOV_DEG = 360.0

_ENU_FROM_NED = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
_BODY_FROM_CAMERA = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])


@dataclass(frozen=True)
class Bearing:
    """Which way a photo faces, as a viewer shows it. For a panorama, that is its middle."""

    heading_deg: float
    """Clockwise from true north."""
    pitch_deg: float = 0.0
    """Upward from the horizon."""
    roll_deg: float = 0.0
    """Clockwise, as seen from behind the camera."""

    @property
    def enu_from_camera(self) -> Float[np.ndarray, "3 3"]:
        turn = Rotation.from_euler("ZYX", [self.heading_deg, self.pitch_deg, self.roll_deg], degrees=True)
        return _ENU_FROM_NED @ turn.as_matrix() @ _BODY_FROM_CAMERA

    def pose_at(self, position: Float[np.ndarray, "3"]) -> Float[np.ndarray, "4 4"]:
        return np.vstack([np.column_stack([self.enu_from_camera, position]), [0.0, 0.0, 0.0, 1.0]])

    @classmethod
    def of(cls, enu_from_camera: Float[np.ndarray, "3 3"]) -> "Bearing":
        turn = Rotation.from_matrix(_ENU_FROM_NED @ enu_from_camera @ _BODY_FROM_CAMERA.T)
        heading, pitch, roll = turn.as_euler("ZYX", degrees=True).tolist()
        return cls(heading % 360, pitch, roll)


@dataclass(frozen=True)
class Shot:
    """One photo or panorama, and where it was taken: a row of the table."""

    path: Path
    latitude_deg: float
    longitude_deg: float
    altitude_m: float | None
    """The camera's. None where it is to be placed `camera_height_m` above the ground."""
    bearing: Bearing
    hfov_deg: float
    camera_height_m: float
    trains: bool = True

    @property
    def is_panorama(self) -> bool:
        return self.hfov_deg == PANORAMA_HFOV_DEG


def write_table(path: Path, shots: Iterable[Shot]) -> None:
    """Write shots whose paths are relative to the table's folder."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for shot in shots:
            angles = (shot.bearing.heading_deg, shot.bearing.pitch_deg, shot.bearing.roll_deg, shot.hfov_deg)
            writer.writerow(
                [
                    shot.path.as_posix(),
                    f"{shot.latitude_deg:.9f}",
                    f"{shot.longitude_deg:.9f}",
                    "" if shot.altitude_m is None else f"{shot.altitude_m:.4f}",
                    *(f"{angle:.4f}" for angle in angles),
                    f"{shot.camera_height_m:.4f}",
                    "train" if shot.trains else "test",
                ]
            )


def write_layer(path: Path, layer: Imagery | Heights) -> None:
    """Write a GeoTIFF without resampling: an orthographic projection about the origin has east and north axes."""
    import rasterio

    from geosplat.geo.geodesy import geodetic_from_enu

    grid, origin = layer.grid, layer.grid.origin
    projection = f"+proj=ortho +lat_0={origin.latitude_deg:.12f} +lon_0={origin.longitude_deg:.12f} +datum=WGS84"
    options: dict[str, str | int]
    if isinstance(layer, Imagery):
        bands, options = np.dstack([layer.rgb, layer.valid * np.uint8(255)]), {"photometric": "RGB", "alpha": "YES"}
    else:
        east_north = grid.east_north(grid.camera(0.0).pixel_centres())
        heights_m = geodetic_from_enu(np.dstack([east_north, np.nan_to_num(layer.up_m)]), origin)[..., 2:]
        bands, options = np.where(layer.valid[..., None], heights_m, -9999).astype(np.float32), {"nodata": -9999}
    # The projection measures on the ellipsoid, where lengths are a little shorter than at the ground's height.
    shrink = 1 / (1 + (origin.height_m + grid.up_m) / 6_371_000)
    transform = rasterio.Affine.scale(shrink) * rasterio.Affine(
        grid.pixel_m, 0, grid.west_m, 0, -grid.pixel_m, grid.north_m
    )
    with rasterio.open(
        path, "w", "GTiff", grid.width, grid.height, bands.shape[2], projection, transform, bands.dtype,
        compress="deflate", **options,
    ) as dataset:  # fmt: skip
        dataset.write(np.moveaxis(bands, 2, 0))
        dataset.update_tags(TIFFTAG_COPYRIGHT=layer.credit)
