"""The layers that a user asks a parser for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from geosplat.camera import Camera
from geosplat.errors import InputError
from geosplat.geo.frame import SceneFrame
from geosplat.geo.plane import Plane
from geosplat.maps.addresses import is_remote, resolve
from geosplat.maps.footprint import footprint_grid
from geosplat.maps.layers import Heights, Imagery, MapLayers
from geosplat.progress import stage

_BASEMAP_SIDE_PX = 2048
_DEM_SIDE_PX = 1024
_MARGIN = 0.5
_MARGIN_M = 30.0


@dataclass(frozen=True, repr=False)
class LayerRequest:
    """Sources as `geosplat.maps.reader` takes them, and credits that replace the sources' own."""

    basemap: str | None = None
    dem: str | None = None
    basemap_credit: str | None = None
    dem_credit: str | None = None

    def files(self) -> list[Path]:
        """The sources that are local files."""
        return [
            Path(name) for name in (self.basemap, self.dem) if name and not is_remote(name) and Path(name).is_file()
        ]

    def check(self) -> None:
        """Refuse a missing file or variable now, rather than after the poses have been solved."""
        for option, source in (("--basemap", self.basemap), ("--dem", self.dem)):
            if source is None:
                continue
            from geosplat.maps.tiles import find_service

            source = resolve(source)
            is_service = find_service(source, "imagery" if option == "--basemap" else "heights") is not None
            # GDAL also opens names such as /vsizip/maps.zip/dem.tif and NETCDF:file:variable.
            is_plain_path = not source.startswith("/vsi") and ":" not in source[2:]
            if not is_service and is_plain_path and not (source and Path(source).exists()):
                raise InputError(
                    f"There is no file {source!r}. Give {option} a raster, a tile URL or a service's name."
                )

    def read(self, cameras: Sequence[Camera], frame: SceneFrame) -> MapLayers:
        """The layers round what the scene-frame training cameras see. The ground is taken to lie near z = 0."""
        if not (self.basemap or self.dem):
            return MapLayers()
        if frame.origin is None:
            raise InputError(
                f"{'--basemap' if self.basemap else '--dem'} needs a georeferenced scene, and nothing says where this "
                "one lies on Earth. Give the photos' positions or an enu_origin, or leave the option out."
            )
        from geosplat.maps.reader import read_heights, read_imagery

        level = Plane(np.zeros(3), np.array([0.0, 0.0, 1.0]))
        imagery = heights = None
        with stage("Reading the map layers"):
            if self.basemap:
                grid = footprint_grid(cameras, frame, level, _MARGIN, _MARGIN_M, _BASEMAP_SIDE_PX)
                imagery = read_imagery(self.basemap, grid, enlarge=False)
                imagery = replace(imagery, credit=self.basemap_credit or imagery.credit)
            if self.dem:
                heights = read_heights(
                    self.dem, footprint_grid(cameras, frame, level, _MARGIN, _MARGIN_M, _DEM_SIDE_PX)
                )
                heights = replace(heights, credit=self.dem_credit or heights.credit)
        return MapLayers(imagery, heights)


def describe(layers: MapLayers) -> Iterator[str]:
    """One sentence for each layer."""
    if imagery := layers.imagery:
        yield f"Basemap: {_extent(imagery)}. Credit: {imagery.credit}."
    if heights := layers.heights:
        yield f"DEM: {_extent(heights)}; unit: {heights.unit}; datum: {heights.datum}. Credit: {heights.credit}."


def _extent(layer: Imagery | Heights) -> str:
    grid = layer.grid
    return (
        f"{layer.resolution_m:.2f} m per pixel, covering {layer.valid.mean():.0%} of the "
        f"{grid.width * grid.pixel_m:.0f} x {grid.height * grid.pixel_m:.0f} m round the scene"
    )
