import io
import re
import shutil
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.tools.runs import TIMEOUT_S, finish, read_until, start

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")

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


def wait_for_the_town(page, screenshot):
    """Wait until roofs, paving and grass fill part of the canvas, which is grey or blue while empty."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        canvas = Image.open(io.BytesIO(page.screenshot(path=screenshot))).convert("RGB").crop((0, 60, 560, 500))
        _, green, blue = np.asarray(canvas, int).T
        share = np.mean(green > blue + 10)
        if share > 0.05:
            return
        assert time.monotonic() < deadline, f"the town fills only {share:.1%} of {screenshot}"
        page.wait_for_timeout(500)


def test_ns_viewer_shows_the_scene_on_loopback(tiny_run, tmp_path):
    with viewer_page("ns-viewer", "--load-config", tiny_run.config, cwd=tmp_path) as (_, page):
        page.get_by_role("button", name="Hide Train Cams").click()
        wait_for_the_town(page, tmp_path / "viewer.png")
        expect(page.get_by_text(re.compile(r"Resolution: [1-9]"))).to_be_visible()


def test_training_can_be_watched_and_still_exits(tiny_run, tmp_path):
    training = ("geoprop-gs", "--load-dir", tiny_run.folder, "--start-paused", "True", "--max-num-iterations", 80)
    with viewer_page("ns-train", *training, cwd=tmp_path) as (process, page):
        page.get_by_role("button", name="Hide Train Cams").click()
        wait_for_the_town(page, tmp_path / "training.png")
        page.get_by_role("button", name="Resume Training").click()
        assert "Step 80 of 80" in finish(process)
