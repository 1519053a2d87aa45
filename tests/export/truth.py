"""Exported maps against the generated town's exact geometry. PROJ places the town, not our own geodesy."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
from pyproj import CRS, Transformer

from geosplat.synthetic import Town, surface_height
from geosplat.synthetic.town import MARKER_SIZE_M


def geodetic_from_enu(origin) -> Transformer:
    return Transformer.from_pipeline(
        f"+proj=pipeline +step +inv +proj=topocentric +ellps=WGS84 +lon_0={origin.longitude_deg} "
        f"+lat_0={origin.latitude_deg} +h_0={origin.height_m} +step +inv +proj=cart +ellps=WGS84 "
        "+step +proj=unitconvert +xy_in=rad +xy_out=deg"
    )


def map_from_enu(origin, crs, points: np.ndarray) -> np.ndarray:
    """Heights stay metres."""
    longitude, latitude, height = geodetic_from_enu(origin).transform(*points.T)
    onto_map = Transformer.from_crs(4326, CRS.from_user_input(crs).to_2d(), always_xy=True)
    return np.column_stack([*onto_map.transform(longitude, latitude), height])


def east_north_of_pixels(town: Town, raster, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    off_map = Transformer.from_crs(CRS.from_user_input(raster.crs).to_2d(), 4326, always_xy=True)
    places = off_map.transform(*(raster.transform * (columns + 0.5, rows + 0.5)))
    heights = np.full(rows.shape, town.origin.height_m)
    return np.stack(geodetic_from_enu(town.origin).transform(*places, heights, direction="inverse")[:2], axis=-1)


def height_errors_m(town: Town, path: Path, unit_m: float = 1.0) -> tuple[np.ndarray, float]:
    """At a sample of the pixels that have a height, and the share that do."""
    with rasterio.open(path) as dsm:
        heights = dsm.read(1, masked=True)
        rows, columns = (indices[:: heights.count() // 20_000 + 1] for indices in np.nonzero(~heights.mask))
        truth = town.origin.height_m + surface_height(town, east_north_of_pixels(town, dsm, rows, columns))
    return heights.data[rows, columns] * unit_m - truth, heights.count() / heights.size


def marker_errors_px(town: Town, path: Path) -> list[float]:
    """How far the crossing of each marker that an orthophoto shows lies from its surveyed place."""
    with rasterio.open(path) as ortho:
        grey, opaque = ortho.read([1, 2, 3]).mean(axis=0).astype(np.float32), ortho.dataset_mask() > 0
        centres = np.array([marker.position_enu for marker in town.markers])
        places, edges = (
            np.column_stack(~ortho.transform * map_from_enu(town.origin, ortho.crs, points).T[:2]) - 0.5
            for points in (centres, centres + np.array([MARKER_SIZE_M / 2, 0, 0]))
        )
    errors = []
    for place, edge, centre in zip(places, edges, centres, strict=True):
        radius = round(0.8 * np.linalg.norm(edge - place))
        column, row = np.rint(place).astype(int)
        window = opaque[max(row - radius, 0) : max(row + radius, 0), max(column - radius, 0) : max(column + radius, 0)]
        around = centre[:2] + MARKER_SIZE_M / 2 * np.array([(0, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])
        if window.sum() < 4 * radius**2 or (surface_height(town, around) > centre[2] + 1).any():
            continue
        # The search starts more than a pixel off, so one that finds nothing fails.
        start = np.float32([[np.add(place, (1.0, -0.8))]])
        found = cv2.cornerSubPix(grey, start, (radius, radius), (-1, -1), (cv2.TERM_CRITERIA_COUNT, 50, 0))
        errors.append(float(np.linalg.norm(found[0, 0] - place)))
    return errors
