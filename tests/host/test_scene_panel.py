import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox
from pyproj import Geod

from geosplat.camera import Camera
from geosplat.gaussians import Origin
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.host.cameras import camera_along
from geosplat.host.dataparser import to_nerfstudio
from geosplat.host.display import Style
from geosplat.host.picking import Hit, describe_distance, describe_place, pick
from geosplat.host.viewer_panel import _keep_moving_frames_sharp, markdown_text, opening_position
from geosplat.overview import ORIGIN_KEYS, Subject
from tests.host.toy import ready, toy_config
from tests.sheets import labelled, looking_down, sheet

PLACED = SceneFrame(EnuOrigin(46.8, -92.0, 200.0, "EGM96"), np.array([10.0, 0, 5]), scale=0.01)


@pytest.fixture
def trainer(tiny_scene, tmp_path):
    return ready(toy_config(tiny_scene, tmp_path))


@pytest.fixture
def frame(trainer):
    """Draws the first training view as the viewer's thread does."""
    model, camera = trainer.pipeline.model, trainer.pipeline.datamanager.train_dataset.cameras[0:1]
    with ThreadPoolExecutor(1) as thread:
        thread.submit(model.set_background, torch.zeros(3)).result()
        yield lambda crop=None: thread.submit(model.get_outputs_for_camera, camera, crop).result()


def ray(origin, target):
    step = np.subtract(target, origin)
    return camera_along(np.array(origin, float), step / np.linalg.norm(step), focal_px=500)


@pytest.mark.parametrize("origin", [Origin.MEASURED, Origin.ONE_PHOTO])
def test_an_origin_shown_alone_has_the_legends_hue(trainer, frame, origin):
    whole = frame()["accumulation"].sum()
    trainer.pipeline.model.display.style = Style(by_origin=True, hidden=frozenset(Origin) - {origin})
    outputs = frame()
    assert 0.05 * whole < outputs["accumulation"].sum() < 0.95 * whole
    hues = torch.nn.functional.normalize(outputs["rgb"][outputs["accumulation"][..., 0] > 0.5])
    expected = torch.nn.functional.normalize(torch.tensor([ORIGIN_KEYS[origin].rgb]).float())
    torch.testing.assert_close(hues, expected.expand_as(hues), atol=1e-3, rtol=0)


def test_hiding_everything_empties_the_viewer_and_changes_no_score(trainer, frame):
    scores = trainer.pipeline.get_average_eval_image_metrics(0)
    trainer.pipeline.model.display.style = Style(by_origin=True, hidden=frozenset(Origin))
    assert frame()["accumulation"].max() == 0
    assert trainer.pipeline.get_average_eval_image_metrics(0) == scores


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_gaussians_are_rebuilt_only_when_something_has_changed(trainer, frame):
    model, builds = trainer.pipeline.model, []
    held = model.gaussians
    model.gaussians = lambda: builds.append(1) or held().map(torch.clone)
    first = frame()["rgb"]
    assert torch.equal(frame()["rgb"], first) and len(builds) == 1
    trainer._run_step(0, logged=False)
    assert not torch.equal(frame()["rgb"], first)
    with torch.no_grad():
        model.params["opacities"].fill_(-20)
    assert frame()["accumulation"].max() == 0
    with torch.no_grad():
        model.params["opacities"].fill_(2)
    assert frame()["accumulation"].max() > 0.5
    assert frame(OrientedBox.from_params((9.0, 0.0, 0.0), (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)))["accumulation"].max() == 0


def test_a_click_lands_on_a_translucent_roof_and_not_between_it_and_the_ground():
    scene = labelled((sheet(0.0), Origin.MAP), (sheet(0.3, half_side=0.2, opacity=0.45), Origin.MEASURED))
    for target, origin in (((0.05, 0.1, 0.3), Origin.MEASURED), ((0.63, -0.52, 0.0), Origin.MAP)):
        hit = pick(*scene, ray((0.3, -1.5, 2.0), target))
        np.testing.assert_allclose(hit.point, target, atol=1e-3)
        assert hit.origin is origin
    assert pick(*scene, ray((0.3, -1.5, 2.0), (3.0, 0.0, 0.0))) is None


def test_a_place_agrees_with_a_geodesic_from_the_origin():
    text = " ".join(describe_place(Hit(np.array([0.2, 0.4, 0.1]), Origin.INVENTED), PLACED))
    longitude, latitude, _ = Geod(ellps="WGS84").fwd(-92.0, 46.8, np.degrees(np.arctan2(30, 40)), 50)
    assert [float(number) for number in re.findall(r"(\S+)°", text)] == pytest.approx([latitude, longitude], abs=1e-7)
    assert "Height 215.00 m (datum: EGM96)" in text and "Invented" in text


def test_distances_are_in_metres_only_where_the_scene_is_placed():
    start, end = Hit(np.zeros(3), Origin.MEASURED), Hit(np.array([0.03, 0.04, -0.12]), Origin.MAP)
    assert describe_distance(start, end, PLACED)[:3] == ["Distance 13.00 m", "Horizontal 5.00 m", "Down 12.00 m"]
    local = SceneFrame(scale=0.01)
    assert describe_distance(start, end, local)[0] == "Distance 13 units"
    text = " ".join(describe_place(end, local))
    assert "is local" in text and "x 3.000, y 4.000, z -12.000" in text and "°" not in text


def test_a_datums_name_holds_no_markup():
    assert re.fullmatch(r"(\w|&#\d+;)+", markdown_text("{1 + 1} <b>Höhe</b> ![a](b.png) *x*\n\nexport"))


def test_the_viewer_opens_on_the_ground_and_not_on_sky_or_fill():
    scene = labelled(
        (sheet(0.0, centre=(2, 0)), Origin.MEASURED),
        (sheet(0.0, half_side=10, centre=(30, 0), count=15), Origin.ONE_PHOTO),
        (sheet(15.0, half_side=30, count=60), Origin.ONE_PHOTO),
        (sheet(0.0, half_side=30, centre=(-40, 0), count=80), Origin.INVENTED),
    )
    oblique = Camera.looking_at(np.array([2.0, 0, 0]), np.array([0, 0, 0.3]), width=64, height=48, focal_px=64)
    subject = Subject.of(*scene, oblique.position[None])
    np.testing.assert_allclose(subject.centre, (2, 0, 0), atol=0.2)
    assert 0.8 < subject.radius < 1.5
    for camera, heading in ((oblique, (1, 0)), (looking_down(2, 0), (0, 1))):
        forward = subject.centre - opening_position(subject, to_nerfstudio([camera]).camera_to_worlds.numpy())
        np.testing.assert_allclose(forward[:2] / np.hypot(*forward[:2]), heading, atol=1e-6)
        assert 0.49 < -forward[2] / np.linalg.norm(forward) < 0.87


@pytest.mark.parametrize(("stock", "drawn"), [((30, 60), (256, 512)), ((400, 800), (400, 800))])
def test_moving_frames_keep_half_the_still_size(stock, drawn):
    viewer = SimpleNamespace(control_panel=SimpleNamespace(max_res=1024))
    renderer = SimpleNamespace(viewer=viewer, _calculate_image_res=lambda _: stock)
    _keep_moving_frames_sharp(renderer)
    assert renderer._calculate_image_res(2.0) == drawn
