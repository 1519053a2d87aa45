"""The coordinates of map formats: a CRS, or for a local scene a level frame that claims no place on Earth."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from pyproj import CRS

from geosplat.errors import InputError
from geosplat.export.splat_frame import RECORD_VERSION
from geosplat.geo import geodesy
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.geo.geoid import vertical_crs
from geosplat.progress import say


@dataclass(frozen=True, eq=False)
class MapFrame:
    """Map points are (x, y, height) in the CRS's units. Those of a local scene are the input's, levelled if need be."""

    frame: SceneFrame
    crs: CRS | None

    @classmethod
    def choose(cls, frame: SceneFrame, crs_text: str | None) -> "MapFrame":
        origin = frame.origin
        if crs_text is None:
            return cls(frame, geodesy.utm_crs(origin) if origin else None)
        if origin is None:
            raise InputError(
                "--crs needs a georeferenced scene, and this one is local. Leave it out. If the input's poses are in "
                "map coordinates, train with `aerial-data --crs`."
            )
        crs = parse_map_crs(crs_text)
        _check_datum(crs, origin)
        _check_area(crs, origin)
        return cls(frame, crs)

    def map_from_scene(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        frame = self.frame
        if self.crs is None or frame.origin is None:
            return points.astype(np.float64) / frame.scale + frame.centre_world
        mapped = geodesy.crs_from_enu(frame.world_from_scene(points), self.crs, frame.origin)
        if self.crs.is_geographic:
            # Keep a scene that straddles the antimeridian in one piece.
            mapped[..., 0] -= 360 * np.round((mapped[..., 0] - frame.origin.longitude_deg) / 360)
        return mapped

    def scene_from_map(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        if self.crs is None or self.frame.origin is None:
            return (points - self.frame.centre_world) * self.frame.scale
        return self.frame.scene_from_world(geodesy.enu_from_crs(points, self.crs, self.frame.origin))

    @property
    def jacobian(self) -> Float[np.ndarray, "3 3"]:
        """Map units per scene unit, at the scene's centre."""
        steps = 0.01 * np.eye(3)
        return (self.map_from_scene(steps) - self.map_from_scene(-steps)).T / 0.02

    @property
    def units_per_length(self) -> Float[np.ndarray, "2"]:
        """What a metre, or a local scene's unit, is along x and y. A projection's own distortion does not count."""
        if self.crs is None:
            return np.ones(2)
        if self.crs.is_geographic:
            return np.linalg.norm(self.jacobian[:2], axis=1) * self.frame.scale
        return np.full(2, 1 / self.crs.axis_info[0].unit_conversion_factor)

    @property
    def height_unit(self) -> str:
        if self.crs is None:
            return ""
        upward = [axis for axis in self.crs.axis_info if axis.direction == "up"]
        return "metre" if self.crs.is_geographic and not upward else (upward or self.crs.axis_info)[0].unit_name

    def tags(self, credits: str) -> dict[str, str]:
        """What a file should record beside its CRS."""
        tags = {"GEOSPLAT_FORMAT_VERSION": str(RECORD_VERSION)} | ({"MAP_CREDIT": credits} if credits else {})
        if self.frame.origin:
            return tags | {"VERTICAL_DATUM": self.frame.origin.height_datum, "VERTICAL_UNIT": self.height_unit}
        return tags | {"GEOREFERENCE": "none"}

    def describe(self, levelled: bool = True) -> str:
        if self.crs is None or self.frame.origin is None:
            turned = levelled and not np.array_equal(self.frame.rotation, np.eye(3))
            axes = "the input's frame, levelled" if turned else "the input's own frame"
            return f"in {axes}. The scene is not georeferenced, so the file has no CRS."
        return f"in {self.crs.name}; heights by the {self.height_unit} (datum: {self.frame.origin.height_datum})."


def parse_map_crs(text: str) -> CRS:
    crs = geodesy.parse_crs(text)
    if crs.is_geocentric:
        raise InputError(f"--crs is {crs.name}, which is Earth-centred and not a map. Give one such as EPSG:32611.")
    if geodesy.metres_per_height_unit(crs) < 0:
        raise InputError(f"--crs is {crs.name}, which counts depths. Give one with heights, or with no vertical part.")
    return crs


def _check_datum(crs: CRS, origin: EnuOrigin) -> None:
    asked, own = geodesy.height_datum_of(crs), origin.height_datum
    own_crs = vertical_crs(own)
    if asked in (EnuOrigin.height_datum, own) or (crs.is_compound and own_crs and _same_datum(crs, own_crs)):
        return
    if own != EnuOrigin.height_datum:
        raise InputError(
            f"--crs has the height datum {asked}, but the scene's is {own}, and heights are never converted. Give the "
            f"horizontal system alone, or if the heights really are {asked}, train with `aerial-data --height-datum`."
        )
    say(f"The scene's height datum is unspecified. Its heights are labelled {asked}, as --crs says, and not converted.")


def _same_datum(compound: CRS, vertical: CRS) -> bool:
    return compound.sub_crs_list[-1].datum == vertical.datum


def _check_area(crs: CRS, origin: EnuOrigin) -> None:
    place = f"latitude {origin.latitude_deg:.2f}, longitude {origin.longitude_deg:.2f}"
    if not np.isfinite(geodesy.crs_from_enu(np.zeros(3), crs, origin)).all():
        raise InputError(f"--crs is {crs.name}, which does not reach the scene at {place}. Leave it out, for UTM.")
    if area := crs.area_of_use:
        within = (origin.longitude_deg - area.west) % 360 <= ((area.east - area.west) % 360 or 360)
        if not (within and area.south <= origin.latitude_deg <= area.north):
            say(f"The scene, at {place}, lies outside the area that {crs.name} is meant for. Check --crs.")
