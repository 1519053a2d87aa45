"""A generated, georeferenced town, photographed by a ray caster that shares nothing with the splat renderer.

Its exact depths, heights and marker positions are the truth that tests compare reconstructions with. Coordinates are
east-north-up metres about `Town.origin`.
"""

from geosplat.synthetic.dataset import write_dataset
from geosplat.synthetic.flight import Flight, survey
from geosplat.synthetic.photography import Photograph, photograph, surface_height
from geosplat.synthetic.street import write_street_scene, write_street_scenes
from geosplat.synthetic.town import Daylight, Marker, Town, generate_town

__all__ = [
    "Daylight",
    "Flight",
    "Marker",
    "Photograph",
    "Town",
    "generate_town",
    "photograph",
    "surface_height",
    "survey",
    "write_dataset",
    "write_street_scene",
    "write_street_scenes",
]
