"""The EXIF and XMP that a drone writes into its photos."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from geosplat.camera import Camera
from geosplat.geo.frame import EnuOrigin
from geosplat.geo.geodesy import geodetic_from_enu

_PIXELS_PER_MM = 100


def geotags(camera: Camera, origin: EnuOrigin | None, gimbal: bool = True) -> dict[str, Any]:
    """Options for saving a JPEG with Pillow: the focal length, the position if there is an origin, and DJI's angles."""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {
            ExifTags.Base.FocalLength: camera.fx / _PIXELS_PER_MM,
            ExifTags.Base.FocalPlaneXResolution: _PIXELS_PER_MM * 10.0,
            ExifTags.Base.FocalPlaneResolutionUnit: 3,
            ExifTags.Base.ExifImageWidth: camera.width,
            ExifTags.Base.ExifImageHeight: camera.height,
        }
    )
    if origin:
        longitude, latitude, height = geodetic_from_enu(camera.position, origin).tolist()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update(
            {
                ExifTags.GPS.GPSLatitudeRef: "NS"[latitude < 0],
                ExifTags.GPS.GPSLatitude: _sexagesimal(latitude),
                ExifTags.GPS.GPSLongitudeRef: "EW"[longitude < 0],
                ExifTags.GPS.GPSLongitude: _sexagesimal(longitude),
                ExifTags.GPS.GPSAltitudeRef: bytes([height < 0]),
                ExifTags.GPS.GPSAltitude: abs(height),
            }
        )
    return {"exif": exif, "xmp": _gimbal_xmp(camera)} if gimbal else {"exif": exif}


def _sexagesimal(degrees: float) -> tuple[IFDRational, ...]:
    minutes, microseconds = divmod(round(abs(degrees) * 3600e6), 60_000_000)
    return IFDRational(minutes // 60), IFDRational(minutes % 60), IFDRational(microseconds, 1_000_000)


def _gimbal_xmp(camera: Camera) -> bytes:
    right, down, forward = camera.world_from_camera[:3, :3].T
    angles = {
        "Yaw": np.arctan2(forward[0], forward[1]),
        "Pitch": np.arcsin(forward[2]),
        "Roll": np.arctan2(-right[2], -down[2]),
    }
    if np.hypot(*forward[:2]) < 1e-9:
        angles |= {"Yaw": np.arctan2(-right[1], right[0]), "Roll": 0.0}
    attributes = " ".join(f'drone-dji:Gimbal{axis}Degree="{np.degrees(angle):+.3f}"' for axis, angle in angles.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" {attributes}/></rdf:RDF></x:xmpmeta>'
    ).encode()
