import numpy as np
import pytest

from geosplat.errors import InputError
from geosplat.synthetic import generate_town, photograph, surface_height, survey

PLACES = np.random.default_rng(0).uniform(-150, 150, (4000, 2))


def picture(town):
    return photograph(town, survey(town, "oblique", size=(64, 48), held_out=0).training[1])


def test_a_seed_reproduces_its_town_and_another_differs(town):
    assert np.array_equal(picture(generate_town(0)).rgb, picture(town).rgb)
    assert np.abs(surface_height(generate_town(1), PLACES) - surface_height(town, PLACES)).mean() > 1


@pytest.mark.parametrize("season", ["spring", "autumn"])
def test_a_season_changes_the_colours_but_not_the_geometry(town, season):
    summer, other = picture(town), picture(generate_town(0, season))
    assert np.array_equal(other.depth, summer.depth)
    assert np.abs(other.rgb.astype(int) - summer.rgb).mean() > 2


def test_buildings_and_trees_of_varied_height_stand_on_open_ground(town):
    above_ground_m = surface_height(town, PLACES) - town.terrain.height(PLACES)
    assert above_ground_m.min() > -1e-6
    shares = np.histogram(above_ground_m, [-1, 1e-6, 4, 8, 50])[0] / len(PLACES)
    assert shares[0] > 0.4
    assert shares.min() > 0.02


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_markers_and_street_centres_lie_open_to_the_sky(seed):
    town = generate_town(seed)
    markers = np.array([marker.position_enu for marker in town.markers])
    points = np.concatenate([markers, town.streets_enu.reshape(-1, 3)])
    np.testing.assert_allclose(surface_height(town, points[:, :2]), points[:, 2], atol=1e-6)
    assert len(np.unique(markers.round(), axis=0)) == 8


def test_there_is_no_height_beyond_the_terrain(town):
    heights = surface_height(town, np.array([[[5000.0, -5000.0], [7000.0, 0.0], [np.nan, 0.0]]]))
    assert np.isnan(heights).tolist() == [[False, True, True]]


@pytest.mark.parametrize(("options", "named"), [({"seed": -1}, "seed"), ({"season": "monsoon"}, "monsoon")])
def test_a_bad_option_is_named(options, named):
    with pytest.raises(InputError, match=named):
        generate_town(**options)
