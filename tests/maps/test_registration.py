from dataclasses import replace

import cv2
import numpy as np
import pytest

from geosplat.capture import Capture, View
from geosplat.geo.frame import SceneFrame
from geosplat.geo.plane import Plane
from geosplat.maps.layers import Heights, Imagery, MapGrid, MapLayers
from geosplat.maps.levelling import fit_ground
from geosplat.maps.registration import register_layers
from geosplat.synthetic import generate_town, photograph, survey


class Flown:
    """The demo town, perfectly reconstructed where a flight saw it, and maps of it."""

    def __init__(self):
        self.town = generate_town(0)
        self.cameras = survey(self.town).training
        self.frame = SceneFrame(self.town.origin, np.array([5.0, -3.0, 2.0]), scale=0.01)
        self.grid = MapGrid.around(self.town.origin, (0, 0), (240, 240), 0.8)
        self.truth = photograph(self.town, self.grid.camera(200))
        self.drawing = None

    def draw(self, camera):
        assert camera.orthographic
        pose = camera.world_from_camera.copy()
        pose[:3, 3] = self.frame.world_from_scene(camera.position)
        camera = replace(camera, world_from_camera=pose, fx=camera.fx * 0.01, fy=camera.fy * 0.01)
        if self.drawing is None or self.drawing[0] != camera.fx:
            self.drawing = camera.fx, photograph(self.town, camera)
        picture = self.drawing[1]
        points = camera.unproject(camera.pixel_centres(), picture.depth)
        seen = np.any([view.contains(*view.project(points)) for view in self.cameras], axis=0)
        return picture.rgb / 255 * seen[..., None], seen, np.where(seen, picture.depth * 0.01, np.nan)

    def shifted(self, east_m, north_m):
        return replace(self.grid, west_m=self.grid.west_m + east_m, north_m=self.grid.north_m + north_m)

    def imagery(self, shift_m=(0, 0), rgb=None, valid=None):
        rgb = self.truth.rgb if rgb is None else rgb.astype(np.uint8)
        return Imagery(self.shifted(*shift_m), rgb, np.ones(rgb.shape[:2], bool) if valid is None else valid, 0.8, "")

    def terrain_m(self, east_north):
        return self.town.terrain.drape(east_north.reshape(-1, 2))[:, 2].reshape(east_north.shape[:-1])

    def register(self, imagery=None, heights=None, draw=None):
        views = tuple(
            View("", self.frame.camera_in_scene(camera), np.zeros((1, 1, 3), np.uint8)) for camera in self.cameras
        )
        capture = Capture(views, frame=self.frame, maps=MapLayers(imagery, heights))
        return register_layers(capture, Plane(np.zeros(3), np.array([0.0, 0.0, 1.0])), draw or self.draw)

    def points_m(self, surface):
        depth = np.ones(surface.rgb_valid.shape) if surface.depth is None else surface.depth
        return self.frame.world_from_scene(surface.camera.unproject(surface.camera.pixel_centres(), depth))

    def misplacement_m(self, surface, true_pixels=None):
        true_pixels = surface.camera.pixel_centres() if true_pixels is None else true_pixels
        return np.linalg.norm(self.points_m(surface)[..., :2] - self.grid.east_north(true_pixels), axis=-1).max()


@pytest.fixture(scope="module")
def flown():
    return Flown()


def tinted(rgb):
    return rgb * (1.0, 0.85, 0.7) + (0, 10, 30)


def test_without_layers_nothing_is_drawn(flown):
    assert flown.register(draw=lambda camera: pytest.fail("drawn")) is None


@pytest.mark.parametrize("shift_m", [(0, 0), (2.2, -2.05), (-8.3, 7.1)])
def test_a_shifted_tinted_map_returns_to_its_place_and_colours(flown, shift_m):
    surface = flown.register(flown.imagery(shift_m, tinted(flown.truth.rgb)))
    assert flown.misplacement_m(surface) < 0.08
    assert np.abs(255 * surface.rgb - flown.truth.rgb).mean() < 1.5
    assert surface.depth is None
    assert "turned" not in surface.accounts[0]


def test_rotation_and_scale_are_found(flown):
    true_from_map = cv2.getRotationMatrix2D((130, 160), 3.0, 0.97)
    rgb = cv2.warpAffine(flown.truth.rgb, true_from_map, (300, 300), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    surface = flown.register(flown.imagery((3, 1), rgb))
    assert flown.misplacement_m(surface, cv2.transform(surface.camera.pixel_centres() - 0.5, true_from_map) + 0.5) < 0.2
    assert "turned +3.0" in surface.accounts[0] or "turned +2.9" in surface.accounts[0]


@pytest.mark.parametrize("kind", ["elsewhere", "featureless", "furrows", "barely overlapping"])
def test_weak_evidence_moves_nothing_and_says_so(flown, kind):
    def furrows(camera):
        rgb, seen, depth = flown.draw(camera)
        east = flown.frame.world_from_scene(camera.unproject(camera.pixel_centres(), np.ones(seen.shape)))[..., :1]
        return np.broadcast_to(0.5 + 0.3 * np.sin(east), rgb.shape), seen, depth

    east = flown.grid.east_north(flown.grid.camera(0).pixel_centres())[..., :1]
    imagery = {
        "elsewhere": flown.imagery(rgb=flown.truth.rgb[::-1]),
        "featureless": flown.imagery(rgb=np.full((300, 300, 3), 90)),
        "furrows": flown.imagery(rgb=np.tile(128 + 70 * np.sin(east + 2), 3)),
        "barely overlapping": flown.imagery(valid=east[..., 0] > 115),
    }[kind]
    surface = flown.register(imagery, draw=furrows if kind == "furrows" else None)
    assert flown.misplacement_m(surface) < 1e-6
    assert "not moved" in surface.accounts[0]
    assert np.isfinite(surface.rgb).all()
    np.testing.assert_array_equal(surface.rgb_valid, imagery.valid)


def test_uneven_exposure_leaves_no_seam_and_changes_do_not_skew_the_colours(flown):
    def shading(camera):
        north = camera.unproject(camera.pixel_centres(), np.ones((camera.height, camera.width)))[..., 1:2]
        return 0.9 + 0.25 * north

    def draw(camera):
        rgb, seen, depth = flown.draw(camera)
        return rgb * shading(camera), seen, depth

    rgb = flown.truth.rgb.copy()
    rgb[140:165, 140:165] = (255, 0, 255)
    surface = flown.register(flown.imagery((2, 2), rgb), draw=draw)
    points = np.dstack([flown.points_m(surface)[..., :2], 200 - flown.truth.depth])
    seen = np.any([view.contains(*view.project(points)) for view in flown.cameras], axis=0)
    border = (cv2.dilate(seen.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0) & ~seen
    photos = flown.truth.rgb * shading(surface.camera)
    assert np.abs(255 * surface.rgb - photos)[border].mean() < 0.25 * np.abs(rgb - photos)[border].mean()


@pytest.mark.parametrize("datum_m", [47.3, -28.0])
def test_a_bare_earth_dem_in_another_datum_meets_the_ground_not_the_roofs(flown, datum_m):
    grid = flown.grid.coarsened(3.0)
    up_m = flown.terrain_m(grid.east_north(grid.camera(0).pixel_centres()) - (4, -3)) + datum_m
    up_m[:5] = np.nan
    surface = flown.register(flown.imagery((4, -3)), Heights(grid, up_m, 3.0, ""))
    points = flown.points_m(surface)
    known = np.isfinite(surface.depth)
    assert not known[:10].any()
    assert known[30:-10, 10:-10].all()
    assert (surface.depth[known] > 0).all()
    assert np.abs(points[known, 2] - flown.terrain_m(points[known, :2])).mean() < 0.1
    assert ("lowered 47." if datum_m > 0 else "raised 28.") in surface.accounts[-1]


def test_a_surface_model_alone_is_placed_by_its_relief(flown):
    surface = flown.register(heights=Heights(flown.shifted(3.3, -5), 230 - flown.truth.depth, 0.8, ""))
    assert surface.rgb is None
    assert not surface.rgb_valid.any()
    assert flown.misplacement_m(surface) < 0.15
    assert np.median(np.abs(flown.points_m(surface)[..., 2] - (200 - flown.truth.depth))) < 0.05


def test_a_dem_whose_datum_cannot_be_reconciled_is_not_used(flown):
    surface = flown.register(heights=Heights(flown.shifted(400, 0), 230 - flown.truth.depth, 0.8, ""))
    assert np.isnan(surface.depth).all()
    assert "not used" in surface.accounts[-1]


def test_the_ground_is_found_under_a_majority_of_roofs_in_a_tilted_reconstruction():
    rng = np.random.default_rng(0)
    roofs = np.kron(rng.random((20, 20)) < 0.65, np.ones((5, 5), bool))
    gap_m = -31 + np.linspace(-2, 2, 100) + 9 * roofs + rng.normal(0, 0.15, (100, 100))
    offset_m, ground = fit_ground(gap_m, np.ones((100, 100), bool), 1.0)
    assert offset_m == pytest.approx(-31, abs=0.05)
    assert np.mean(ground == ~roofs) > 0.99
