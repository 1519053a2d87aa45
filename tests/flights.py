"""Small flights over the generated town, with their true depth."""

from dataclasses import dataclass
from functools import cache

from geosplat.capture import Capture, View
from geosplat.geo.frame import SceneFrame
from geosplat.synthetic import generate_town, photograph, survey


@dataclass(frozen=True)
class Flown:
    capture: Capture
    depths: list
    held_out: list


@cache
def town():
    return generate_town(0)


@cache
def flown(kind, size=(192, 144)):
    """In metres, which the methods must take as well as any other unit."""
    flight = survey(town(), kind, size=size, held_out=2)
    photos = [(camera, photograph(town(), camera)) for camera in (*flight.training, *flight.held_out)]
    views = [View(str(index), camera, photo.rgb) for index, (camera, photo) in enumerate(photos)]
    capture = Capture(tuple(views[:3]), frame=SceneFrame(town().origin))
    return Flown(capture, [photo.depth for _, photo in photos[:3]], views[3:])
