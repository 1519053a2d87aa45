import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS, Geod, Transformer

from geosplat.errors import InputError
from geosplat.geo import geodesy
from geosplat.geo.frame import EnuOrigin

AUSTIN = EnuOrigin(30.17, -98.09, 310.0)
POINTS = np.array([[0.0, 0.0, 0.0], [1200.0, -800.0, 35.0], [-0.01, 0.0, 0.0]])
US_FOOT = 1200 / 3937


@given(st.floats(-89, 89), st.floats(-180, 180), st.floats(-400, 5000))
def test_enu_agrees_with_projs_topocentric_frame(latitude, longitude, height):
    origin = EnuOrigin(latitude, longitude, height)
    topocentric = Transformer.from_pipeline(
        "+proj=pipeline +step +proj=cart +ellps=WGS84 "
        f"+step +proj=topocentric +ellps=WGS84 +lat_0={latitude} +lon_0={longitude} +h_0={height}"
    )
    geodetic = geodesy.geodetic_from_enu(POINTS, origin)
    np.testing.assert_allclose(np.transpose(topocentric.transform(*geodetic.T)), POINTS, atol=1e-5)
    np.testing.assert_allclose(geodesy.enu_from_geodetic(geodetic, origin), POINTS, atol=1e-5)


def test_ten_metres_east_measure_ten_metres_on_the_ellipsoid():
    longitude, latitude, _ = geodesy.geodetic_from_enu(np.array([10.0, 0.0, 0.0]), EnuOrigin(52.0, 21.0, 0.0))
    azimuth, _, distance = Geod(ellps="WGS84").inv(21.0, 52.0, longitude, latitude)
    assert (azimuth, distance) == pytest.approx((90, 10), abs=1e-5)


@pytest.mark.parametrize("name", ["EPSG:4326", "EPSG:32614", "EPSG:2277", "EPSG:2277+6360", "EPSG:3857", "ECEF"])
def test_points_a_centimetre_apart_survive_any_crs(name):
    crs = geodesy.parse_crs(name)
    mapped = geodesy.crs_from_enu(POINTS.astype(np.float32), crs, AUSTIN)
    np.testing.assert_allclose(geodesy.enu_from_crs(mapped, crs, AUSTIN), POINTS, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "metres"),
    [("EPSG:32614+5773", 1), ("EPSG:2277", US_FOOT), ("EPSG:32614+6360", US_FOOT), ("EPSG:2277+5703", 1)],
)
def test_heights_change_unit_but_never_datum(name, metres):
    assert geodesy.crs_from_enu(np.zeros(3), CRS(name), AUSTIN)[2] == pytest.approx(310 / metres, abs=1e-5)


def test_longitude_comes_first_whatever_the_crs_declares():
    np.testing.assert_allclose(geodesy.crs_from_enu(np.zeros(3), CRS(4326), AUSTIN), [-98.09, 30.17, 310], atol=1e-6)


def test_the_height_datum_is_stated_when_the_crs_has_one():
    datums = [geodesy.height_datum_of(CRS(name)) for name in ("EPSG:32614+5773", "EPSG:4979", "EPSG:32614")]
    assert datums == ["EGM96 height", "ellipsoid", "unspecified"]


def test_an_unknown_datum_shift_is_refused_rather_than_ignored():
    with pytest.raises(InputError, match="No accurate transformation"):
        geodesy.crs_from_enu(POINTS, CRS("+proj=utm +zone=14 +ellps=bessel"), AUSTIN)
    assert np.isfinite(geodesy.crs_from_enu(POINTS, CRS("+proj=utm +zone=14 +ellps=GRS80"), AUSTIN)).all()


@pytest.mark.parametrize(
    "text",
    ["EPSG:32711", "epsg:32711", " 32711\r\n", "WGS84 UTM 11S", "utm 11s", "WGS 84 / UTM zone 11S",
     "+proj=utm +zone=11 +south +datum=WGS84 +units=m +no_defs\t", CRS(32711).to_wkt()],
)  # fmt: skip
def test_a_crs_is_read_as_people_type_it(text):
    assert geodesy.parse_crs(text).to_epsg() == 32711


@pytest.mark.parametrize("text", ["", "EPSG:99999", "UTM 61N", "EPSG:5703", "UTM", "foo", "DJI_0001.JPG 1 2 3"])
def test_what_is_no_crs_is_refused(text):
    with pytest.raises(InputError, match=r"geo\.txt: .*EPSG code"):
        geodesy.parse_crs(text, "geo.txt")


@pytest.mark.parametrize(
    ("latitude", "longitude", "epsg"), [(30.2, -98.1, 32614), (-33.9, 151.2, 32756), (10, 180, 32601), (-85, 0, 5042)]
)
def test_the_local_utm_zone(latitude, longitude, epsg):
    assert geodesy.utm_crs(EnuOrigin(latitude, longitude, 0.0)).to_epsg() == epsg
