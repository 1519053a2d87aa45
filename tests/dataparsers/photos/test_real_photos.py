"""Real flights, from their photos alone."""

import re

import numpy as np
import pytest
import rasterio

from dataparsers.bare_photos import BarePhotos
from dataparsers.layouts import find_reader
from dataparsers.listing import list_photos
from dataparsers.poses import features
from geosplat.geo.geodesy import crs_from_enu, parse_crs
from geosplat.geo.plane import dominant_plane


@pytest.fixture
def solve(real_data):
    def solved(name):
        folder = real_data / "raw" / name
        survey = BarePhotos(folder, list_photos(folder)).read(None)
        assert survey.origin and not survey.left_out and not any("Matching failed" in line for line in survey.found)
        return survey

    return solved


@pytest.fixture
def coarsely(monkeypatch):
    monkeypatch.setattr(features, "LONG_SIDE_PX", 800)
    monkeypatch.setattr(features, "_MOST_FEATURES", 1500)


def tilt_deg(survey, reference):
    """The angle between up in the survey and in reference poses of the same photos."""
    theirs = {photo.path.stem: photo.world_from_camera[2, :3] for photo in reference.photos}
    up = np.mean([photo.world_from_camera[:3, :3] @ theirs[photo.path.stem] for photo in survey.photos], axis=0)
    return np.degrees(np.arctan2(np.hypot(*up[:2]), up[2]))


def test_brighton_meets_its_surface_model(solve, real_data):
    survey = solve("brighton_dji")
    assert len(survey.photos) == 7 and survey.photos[0].lens.fx == pytest.approx(925, rel=0.02)
    assert tilt_deg(survey, find_reader(real_data / "aerial/brighton_beach").read(None)) < 1
    with rasterio.open(real_data / "raw/brighton_dji/reference_dsm.tif") as dsm:
        points = crs_from_enu(survey.points.xyz, parse_crs(dsm.crs.to_wkt()), survey.origin)
        errors = (points[:, 2] - np.ma.concatenate(list(dsm.sample(points[:, :2], masked=True)))).compressed()
    assert len(errors) > 1000 and np.median(np.abs(errors - np.median(errors))) < 0.1


def test_caliterra_stays_level_despite_its_altitudes(solve, coarsely):
    survey = solve("caliterra_canon")
    cameras = np.array([photo.world_from_camera[:3, 3] for photo in survey.photos])
    assert dominant_plane(survey.points.xyz, cameras, 0.5)[0].normal[2] > np.cos(np.radians(3))


@pytest.mark.parametrize(("name", "limit_m"), [("copr_gcp", 0.7), ("tuniu_odm", 0.2), ("garfield_parrot", 12)])
def test_residuals(solve, coarsely, name, limit_m):
    horizontal, vertical = re.search(r"Residual: (\S+) m horizontal and (\S+) m", " ".join(solve(name).found)).groups()
    assert np.hypot(float(horizontal), float(vertical)) < limit_m
