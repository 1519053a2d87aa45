"""Which way a photo says its camera faced."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from jaxtyping import Float
from pygeomag import GeoMag, decimal_year_from_date
from scipy.spatial.transform import Rotation

from dataparsers.metadata.position import Fix
from dataparsers.metadata.tags import Tags

_ENU_FROM_NED = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
_MAGNETIC_MODEL_YEARS = (2010, 2029)


@dataclass(frozen=True, eq=False)
class Attitude:
    enu_from_camera: Float[np.ndarray, "3 3"]
    """In OpenCV axes, for the stored pixels."""
    tilt_sigma_deg: float
    """The usual error of its vertical. Its heading comes from a compass, and may be wrong by any amount."""

    @classmethod
    def of_gimbal(cls, yaw_deg: float, pitch_deg: float, roll_deg: float) -> "Attitude":
        """DJI's angles: with all three zero the camera faces north, and pitch -90 looks down."""
        return cls(_enu_from_body(yaw_deg, pitch_deg, roll_deg)[:, [1, 2, 0]], 1.0)

    @classmethod
    def of_airframe(cls, yaw_deg: float, pitch_deg: float, roll_deg: float) -> "Attitude":
        """Pix4D's and ODM's angles: with all three zero the camera looks down, with the image's top to the north."""
        return cls(_enu_from_body(yaw_deg, pitch_deg, roll_deg)[:, [1, 0, 2]] * (1, -1, 1), 4.0)

    @property
    def up_in_camera(self) -> Float[np.ndarray, "3"]:
        return self.enu_from_camera[2]


def read_attitude(tags: Tags) -> Attitude | None:
    gimbal = [angle for axis in ("Yaw", "Pitch", "Roll") for angle in tags.numbers(f"dji:Gimbal{axis}Degree")]
    # Several small models write three zeros, wherever they point.
    if len(gimbal) == 3 and any(gimbal):
        return Attitude.of_gimbal(*gimbal)
    airframe = [angle for axis in ("Yaw", "Pitch", "Roll") for angle in tags.numbers(f"Camera:{axis}")]
    if len(airframe) == 3:
        yaw, pitch, roll = airframe
        return Attitude.of_airframe(yaw, pitch, -roll if tags.text("Make").lower() == "sensefly" else roll)
    return None


def read_heading_deg(tags: Tags, fix: Fix | None, taken: datetime | None) -> float | None:
    """From true north. A magnetic heading without a position cannot be corrected, and so counts as absent."""
    heading = tags.number("GPSImgDirection")
    if heading is None:
        attitude = read_attitude(tags)
        if attitude is None:
            return None
        # The line of sight plus the image's top points ahead, from level to straight down.
        east, north, _ = attitude.enu_from_camera @ (0, -1, 1)
        heading = float(np.degrees(np.arctan2(east, north)))
    elif tags.text("GPSImgDirectionRef").upper().startswith("M"):
        if fix is None:
            return None
        heading += _declination_deg(fix, taken)
    return heading % 360


def _declination_deg(fix: Fix, taken: datetime | None) -> float:
    """The nearest model is extrapolated for a few years. A clock that is further out was never set."""
    first, last = _MAGNETIC_MODEL_YEARS
    year = decimal_year_from_date(taken) if taken and first - 9 <= taken.year <= last + 10 else last - 4.0
    model = GeoMag(base_year=min(max(int(year), first), last))
    return float(model.calculate(fix.latitude_deg, fix.longitude_deg, 0, year, allow_date_outside_lifespan=True).d)


def _enu_from_body(yaw_deg: float, pitch_deg: float, roll_deg: float) -> np.ndarray:
    """Columns are the body's forward, right and down. The raw angles need no special case at nadir."""
    return _ENU_FROM_NED @ Rotation.from_euler("ZYX", [yaw_deg, pitch_deg, roll_deg], degrees=True).as_matrix()
