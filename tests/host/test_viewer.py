import socket
import sys
import time

import msgspec
import numpy as np
import pytest
import viser
import yaml
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.viewer.utils import parse_object
from nerfstudio.viewer.viewer_elements import ViewerCheckbox, ViewerElement
from viser import _client_autobuild, _gui_api, _icons
from websockets.sync.client import connect

from geosplat.host.viewer import prepare_viser
from tests.host.toy import ready, toy_config


@pytest.mark.parametrize(("flags", "host"), [([], "127.0.0.1"), (["--viewer.websocket-host", "0.0.0.0"], "0.0.0.0")])
def test_ns_viewer_leaves_loopback_only_when_told_to(tiny_scene, tmp_path, monkeypatch, flags, host):
    saved = toy_config(tiny_scene, tmp_path)
    saved.save_config()
    monkeypatch.setattr(sys, "argv", ["ns-viewer", *flags])
    config = yaml.load((saved.run_dir / "config.yml").read_text(), yaml.Loader)
    config.viewer = ViewerConfig()
    assert config.viewer.websocket_host == host


def test_the_search_for_controls_finds_them_without_computing_anything(tiny_scene, tmp_path):
    pipeline = ready(toy_config(tiny_scene, tmp_path)).pipeline
    pipeline.model.switch = ViewerCheckbox("Switch", False)
    pipeline.model.gaussians = pipeline.datamanager._load_images = lambda *_, **__: pytest.fail("work was done")
    assert [control for _, control in parse_object(pipeline, ViewerElement, "")] == [pipeline.model.switch]


def test_a_page_that_looks_stale_is_not_rebuilt(monkeypatch):
    prepare_viser()
    monkeypatch.setattr(_client_autobuild, "_modified_time_recursive", lambda _: pytest.fail("dates were compared"))
    assert _client_autobuild.ensure_client_is_built() is None


def test_a_slow_browser_gets_little_before_its_first_frame_and_stays_connected(tiny_scene, tmp_path):
    viewer = ready(toy_config(tiny_scene, tmp_path, vis="viewer")).viewer_state
    server, kinds = viewer.viser_server, []
    link = socket.create_connection(("127.0.0.1", server.get_port()))
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    options = {"max_size": None, "max_queue": 0, "compression": None, "close_timeout": 0}
    with connect(f"ws://127.0.0.1:{server.get_port()}", sock=link, **options) as page:
        # The page reads nothing for now, so this fills the link, and the first frame must queue behind it.
        for _ in range(2):
            server.scene.add_mesh_simple("/ballast", np.zeros((1_000_000, 3)), np.zeros((1, 3), int))
            time.sleep(0.1)
        pose = {"wxyz": (0, 1, 0, 0), "position": (0, 0, 8), "look_at": (0, 0, 0), "up_direction": (0, 1, 0)}
        page.send(msgspec.msgpack.encode({"type": "ViewerCameraMessage", "fov": 1.0, "aspect": 1.5, **pose}))
        time.sleep(0.5)
        while "BackgroundImageMessage" not in kinds:
            kinds += [message["type"] for message in msgspec.msgpack.decode(page.recv(timeout=60))]
        renderers = list(viewer.render_statemachines.values())
    for renderer in renderers:
        renderer.running = False
        renderer.join()
    server.stop()
    assert "MeshMessage" in kinds and "PointCloudMessage" not in kinds


def test_icons_are_visers_own():
    prepare_viser()
    assert _gui_api.svg_from_icon(viser.Icon.CAMERA) == _icons.svg_from_icon(viser.Icon.CAMERA)
