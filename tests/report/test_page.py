import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from geosplat.camera import Camera
from geosplat.capture import View
from geosplat.gaussians import Origin
from geosplat.geo.frame import EnuOrigin, SceneFrame
from geosplat.lens import Lens
from geosplat.overview import ORIGIN_KEYS
from geosplat.progress import Stage
from geosplat.report.contents import MOST_PICTURES, HeldOut, Run
from geosplat.report.journal import SETTING_UP
from geosplat.report.page import write_report
from geosplat.report.pictures import PICTURE_PX, DepthMap
from geosplat.report.plan import COVERAGE_KEYS, Plan, footprint
from geosplat.scene_folder import LeftOut, Original, Points, PreparedScene, PreparedView
from tests.browser import CHROMIUM, needs_chromium
from tests.sheets import labelled, looking_down, sheet

PLACED = SceneFrame(EnuOrigin(46.8, -92.0, 200.0, "EGM96"), scale=0.01)
PHOTO = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
RESIDUAL = "Placed by 3 positions from GPS. Residual: 0.41 m horizontal."


def run_of(cameras, name="photo.jpg", frame=PLACED, left_out=1):
    """Ground 200 m square, measured in the west and invented in the east, under a sky."""
    gaussians, origins = labelled((sheet(0.0), Origin.MEASURED), (sheet(9.0, half_side=20), Origin.INVENTED))
    origins[gaussians.means[:, 0] > 0.6] = Origin.INVENTED
    original = Original(Path(name), Lens(64, 48, 64, 64, 32, 24))
    views = tuple(PreparedView(name, camera, ("train",), original) for camera in cameras)
    missing = (LeftOut(Path(name), f"{name} is blurred"),) * left_out
    scene = PreparedScene(Path(), frame, views, Points.none(), (f"Read {name}.", RESIDUAL), missing)
    return Run(
        name=name,
        method="a-method",
        device="CPU",
        steps=9,
        planned_steps=9,
        gaussians=gaussians,
        origins=origins,
        frame=frame,
        names=[name] * len(cameras),
        cameras=cameras,
        view=lambda index: View(name, cameras[index], PHOTO),
        journal=Stage("Run", events=[Stage(SETTING_UP, 2.0, [Stage(name, 1.0, [name])])]),
        held_out=[HeldOut(name, {"psnr": 20.0, "ssim": 0.5}, (PHOTO, PHOTO)), HeldOut(name, {"psnr": 23, "ssim": 0.7})],
        held_out_count=2,
        scene=scene,
        options={"model": name},
    )


def colour_at(url, x, y):
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    return image.getpixel((int(x * image.width / PICTURE_PX), int(y * image.height / PICTURE_PX)))


@needs_chromium
def test_the_page_keeps_names_as_text_and_asks_for_nothing(tmp_path):
    name = "<img src=x.png> \"a\" & 'b' {{ 7 * 7 }} <b>Zürich.jpg"
    frame = replace(PLACED, origin=replace(PLACED.origin, height_datum=name))
    address = write_report(run_of([looking_down(0, 0)], name, frame), tmp_path).as_uri()
    with sync_playwright() as playwright:
        page, requests, complaints = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address] and not complaints
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 4
        assert page.locator("#left-out td").all_text_contents() == [name, f"{name} is blurred"]
        for place in ("h1", "svg title", "#used td", "#priors li", "#held-out b", "#depth b"):
            assert page.locator(place).first.text_content() == name
        facts = page.locator("#georeferencing dd").all_text_contents()
        assert facts[2:] == ["WGS 84 / UTM zone 15N (EPSG:32615)", name, RESIDUAL]
        assert "Mean of 2: PSNR 21.50 dB, SSIM 0.600." in page.locator("#held-out").inner_text()


def test_the_plan_puts_cameras_coverage_and_origins_where_they_are():
    plan = Plan.of(run_of([looking_down(-0.3, 0), looking_down(0.2, 0.2)]))
    first, second = plan.training
    px_per_m = plan.bar_px / plan.bar_length
    assert (second.x - first.x, second.y - first.y) == pytest.approx((50 * px_per_m, -20 * px_per_m), abs=0.2)
    assert plan.pixel_size == pytest.approx(100 / 64)

    def pixel(east_m, north_m):
        return first.x + (east_m + 30) * px_per_m, first.y - north_m * px_per_m

    for place, photos in (((-60, 0), 1), ((0, 10), 2), ((0, 50), 1), ((0, -50), 0), ((80, 20), 0)):
        assert colour_at(plan.coverage_url, *pixel(*place)) == COVERAGE_KEYS[photos].rgb
    for place, origin in (((0, 0), Origin.MEASURED), ((80, 0), Origin.INVENTED)):
        expected = 0.9 * np.array(ORIGIN_KEYS[origin].rgb)
        np.testing.assert_allclose(colour_at(plan.origin_url, *pixel(*place)), expected, atol=15)


def test_footprints_meet_the_ground_or_stop_short_of_the_horizon():
    camera = looking_down(1, 2, height=3)
    outline = footprint(camera, ground_z=1.0, reach=50)
    np.testing.assert_allclose([outline.min(axis=0), outline.max(axis=0)], [(0, 1.25, 1), (2, 2.75, 1)])
    level = Camera.looking_at(np.array([0, 1.0, 1]), np.array([0, 0, 1.0]), width=64, height=48, focal_px=64)
    outline = footprint(level, ground_z=0.0, reach=50)
    assert outline[:, 1].min() == pytest.approx(64 / 24) and np.hypot(*outline.T[:2]).max() == pytest.approx(50)


def test_a_leaning_satellite_is_marked_where_it_looks():
    size = {"width": 64, "height": 48, "focal_px": 64, "up": (0, 1, 0), "orthographic": True}
    plan = Plan.of(run_of([Camera.looking_at(np.zeros(3), np.array([3.0, 0, 9]), **size), looking_down(0, 0)]))
    satellite, drone = plan.training
    assert (satellite.x, satellite.y) == pytest.approx((drone.x, drone.y), abs=0.2)
    assert colour_at(plan.coverage_url, drone.x, drone.y) == COVERAGE_KEYS[2].rgb


def test_depth_is_labelled_in_metres_and_may_be_empty():
    assert DepthMap.of(View("", looking_down(0, 0, 1.2), PHOTO), sheet(0), 0.01).limits == pytest.approx((120, 120))
    assert DepthMap.of(View("", looking_down(9, 9), PHOTO), sheet(0), 0.01).limits is None


def test_a_local_scene_gets_no_place_north_or_metres(tmp_path):
    page = write_report(run_of([looking_down(0, 0)], frame=SceneFrame()), tmp_path).read_text("utf-8")
    assert "This scene is local" in page
    assert not re.search(r"latitude|EPSG|N ↑|\d m<", page)


def test_a_name_that_is_not_unicode_is_still_listed(tmp_path):
    assert "caf\\udce9.jpg" in write_report(run_of([looking_down(0, 0)], "caf\udce9.jpg"), tmp_path).read_text("utf-8")


def test_thousands_of_photos_make_a_small_page(tmp_path):
    cameras = [looking_down(x, y, 0.1) for x in np.linspace(-1, 1, 50) for y in np.linspace(-1, 1, 30)]
    run, loaded = run_of(cameras, left_out=5000), []
    run.journal.stages[0].events += ["A line."] * 100_000
    path = write_report(replace(run, view=lambda index: loaded.append(index) or run.view(index)), tmp_path)
    assert len(loaded) == MOST_PICTURES and path.stat().st_size < 1_000_000
    assert "And 4000 more." in path.read_text("utf-8")
