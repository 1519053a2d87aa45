"""Keeping nerfstudio's viewer on this computer."""

from dataclasses import replace

from nerfstudio.configs.base_config import ViewerConfig
from viser import _client_autobuild

from geosplat.host.process import flag_value

LOOPBACK = "127.0.0.1"


def on_loopback(config: ViewerConfig) -> ViewerConfig:
    """Replace nerfstudio's default host, every interface, unless the command line asks for it."""
    if config.websocket_host == ViewerConfig.websocket_host and flag_value("--viewer.websocket-host") is None:
        return replace(config, websocket_host=LOOPBACK)
    return config


def use_shipped_client() -> None:
    """Stop viser from downloading Node to rebuild its web page, as it does when a copy has changed its file dates."""
    if (_client_autobuild.build_dir / "index.html").exists():
        _client_autobuild.ensure_client_is_built = lambda: None
