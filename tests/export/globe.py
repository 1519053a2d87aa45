"""CesiumJS in headless Chromium, served from this machine alone."""

import io
import shutil
import threading
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from pyproj import Transformer

from geosplat.camera import Camera
from geosplat.geo.frame import EnuOrigin
from tests.export.truth import geodetic_from_enu
from tests.tools.test_viewer import CHROMIUM


@dataclass(frozen=True)
class Globe:
    page: Page
    folder: Path
    """Served: put tilesets here."""
    errors: list[str]

    def load(self, name: str) -> None:
        self.page.evaluate("url => load(url)", f"{name}/tileset.json")

    def look(self, camera: Camera, origin: EnuOrigin) -> tuple[np.ndarray, int]:
        """What a centred east-north-up camera sees, and the number of Gaussians drawn. `origin` is ellipsoidal."""
        steps = camera.position + np.array([np.zeros(3), camera.forward, -camera.world_from_camera[:3, 1]])
        ecef = Transformer.from_crs(4979, 4978, always_xy=True).transform(
            *geodetic_from_enu(origin).transform(*steps.T)
        )
        position, ahead, above = np.column_stack(ecef)
        direction, up = ((point - position) / np.linalg.norm(point - position) for point in (ahead, above))
        fov = 2 * np.arctan(max(camera.width, camera.height) / 2 / camera.fx)
        self.page.set_viewport_size({"width": camera.width, "height": camera.height})
        url, count = self.page.evaluate(
            "values => look(...values)", [position.tolist(), direction.tolist(), up.tolist(), fov]
        )
        assert not self.errors
        return np.asarray(Image.open(io.BytesIO(b64decode(url.partition(",")[2]))).convert("RGB")), count


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_) -> None:
        pass


@contextmanager
def cesium(node_modules: Path, folder: Path):
    (folder / "cesium").symlink_to(node_modules / "cesium" / "Build" / "Cesium")
    shutil.copy(Path(__file__).with_name("cesium.html"), folder / "index.html")
    (folder / "favicon.ico").touch()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, errors = f"http://127.0.0.1:{server.server_port}/", []
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"])
                page = browser.new_page(viewport={"width": 64, "height": 64})
                page.route(lambda address: not address.startswith((url, "blob:", "data:")), lambda route: route.abort())
                page.on("pageerror", lambda error: errors.append(str(error)))
                page.on("console", lambda message: message.type == "error" and errors.append(message.text))
                page.goto(url, timeout=120_000)
                yield Globe(page, folder, errors)
        finally:
            server.shutdown()
