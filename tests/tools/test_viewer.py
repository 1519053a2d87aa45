import io
import re
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from geosplat.geo.geodesy import enu_from_geodetic
from geosplat.synthetic import generate_town, surface_height
from tests.browser import CHROMIUM, needs_chromium
from tests.tools.runs import TIMEOUT_S, finish, read_until, start

pytestmark = needs_chromium

PATIENCE_S = TIMEOUT_S / 4


@contextmanager
def viewer_page(*arguments, cwd):
    """Start a command that serves the viewer, and yield its process and the page in a browser."""
    process = start(*arguments, cwd=cwd)
    try:
        url = re.search(r"http://[\d.]+:\d+", read_until(process, "http://")).group()
        sockets = psutil.Process(process.pid).net_connections()
        assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"])
            page = browser.new_page(viewport={"width": 900, "height": 560})
            page.set_default_timeout(PATIENCE_S * 1000)
            # The page asks other sites for a logo and analytics.
            page.route(lambda address: not address.startswith((url, "blob:", "data:")), lambda route: route.abort())
            page.goto(url)
            yield process, page
    finally:
        process.kill()
        process.wait()


def wait_for(page, screenshot, looks_right):
    """Wait until the canvas's red, green and blue pass a test."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        canvas = Image.open(io.BytesIO(page.screenshot(path=screenshot))).convert("RGB").crop((0, 60, 560, 500))
        if looks_right(*np.asarray(canvas, int).T):
            return
        assert time.monotonic() < deadline, f"{screenshot} does not pass {looks_right.__name__}"
        page.wait_for_timeout(500)


def shows_the_town(red, green, blue):
    """Roofs, paving and grass fill much of the canvas, which is grey or blue while empty."""
    return np.mean(green > blue + 10) > 0.3


def shows_measured_and_invented(red, green, blue):
    return np.mean((green > red + 40) & (blue > red + 30)) > 0.05 and np.mean((red > blue) & (blue > green + 30)) > 0.05


def shows_measured_alone(red, green, blue):
    return np.mean((green > red + 40) & (blue > red + 30)) > 0.05 and np.mean((red > blue) & (blue > green + 30)) == 0


def use_tool(page, button, clicks, answer):
    """Click a spot after each prompt, and return the numbers of the answer."""
    page.get_by_role("button", name=button).click()
    for prompt, spot in clicks.items():
        page.get_by_text(prompt).wait_for()
        page.mouse.click(*spot)
    return [float(number) for number in re.findall(r"-?\d+\.\d+", page.get_by_text(answer).inner_text())]


def test_ns_viewer_opens_on_the_town_locates_measures_and_shows_origins(tiny_run, tmp_path):
    # The market square and a roundabout.
    town, spots = generate_town(0), [(300, 245), (180, 332)]
    with viewer_page("ns-viewer", "--load-config", tiny_run.config, cwd=tmp_path) as (_, page):
        page.get_by_role("button", name="Hide Train Cams").click()
        wait_for(page, tmp_path / "viewer.png", shows_the_town)

        places = np.array([use_tool(page, "Locate a Point", {"Click a point": spot}, "Latitude") for spot in spots])
        points_m = enu_from_geodetic(places[:, [1, 0, 2]], town.origin)
        # From photos this small, single places are reconstructed metres too high or low.
        assert np.abs(points_m[:, 2] - surface_height(town, points_m[:, :2])).min() < 2
        assert points_m[1, 0] < points_m[0, 0] and points_m[1, 1] < points_m[0, 1], "north is not up"
        clicks = dict(zip(("Click the first", "Click the second"), spots, strict=True))
        distance_m, _, _ = use_tool(page, "Measure a Distance", clicks, "Horizontal")
        assert distance_m == pytest.approx(np.linalg.norm(points_m[1] - points_m[0]), abs=0.05)

        page.get_by_role("button", name="Clear", exact=True).click()
        page.get_by_label("Colour by origin").click()
        wait_for(page, tmp_path / "origins.png", shows_measured_and_invented)
        page.get_by_label("Invented").click()
        wait_for(page, tmp_path / "hidden.png", shows_measured_alone)


def test_training_can_be_watched_and_still_exits(tiny_run, tmp_path):
    training = ("geoprop-gs", "--load-dir", tiny_run.folder, "--start-paused", "True", "--max-num-iterations", 80)
    with viewer_page("ns-train", *training, cwd=tmp_path) as (process, page):
        page.get_by_role("button", name="Hide Train Cams").click()
        wait_for(page, tmp_path / "training.png", shows_the_town)
        page.get_by_role("button", name="Resume Training").click()
        assert "Step 80 of 80" in finish(process)
