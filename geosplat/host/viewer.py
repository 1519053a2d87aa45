"""Keeping nerfstudio's viewer on this computer, connected, and quick to start."""

import asyncio
import tarfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nerfstudio.configs.base_config import ViewerConfig
from viser import _client_autobuild, _gui_api, _gui_handles, _icons
from viser.infra import _infra

from geosplat.host.process import flag_value

LOOPBACK = "127.0.0.1"


class PropertiesUnlisted:
    """Hides a module's properties from the viewer, which would evaluate each several times in search of controls."""

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if not isinstance(getattr(type(self), name, None), property)]


def on_loopback(config: ViewerConfig) -> ViewerConfig:
    """Replace nerfstudio's default host, every interface, unless the command line asks for it."""
    if config.websocket_host == ViewerConfig.websocket_host and flag_value("--viewer.websocket-host") is None:
        return replace(config, websocket_host=LOOPBACK)
    return config


def prepare_viser() -> None:
    """Mend three habits of viser 0.2.7, the release that nerfstudio pins."""
    # It downloads Node to rebuild its web page if copying the environment has changed the files' dates.
    if (_client_autobuild.build_dir / "index.html").exists():
        _client_autobuild.ensure_client_is_built = lambda: None
    # It reads through its whole archive of icons for every button.
    _gui_api.svg_from_icon = _gui_handles.svg_from_icon = lambda icon_name: _svg_icons()[icon_name]
    # Two of its tasks send on each socket, and recent websockets drops the connection if both must wait for room.
    _infra.WebSocketServerProtocol.drain = _drain_in_turn  # type: ignore[method-assign, assignment]


async def _drain_in_turn(socket: Any) -> None:
    async with vars(socket).setdefault("_turn_to_drain", asyncio.Lock()):
        await super(_infra.WebSocketServerProtocol, socket).drain()


@cache
def _svg_icons() -> dict[str, str]:
    with tarfile.open(_icons.ICONS_DIR / "tabler-icons.tar") as archive:
        return {
            Path(entry.name).stem: file.read().decode() for entry in archive if (file := archive.extractfile(entry))
        }
