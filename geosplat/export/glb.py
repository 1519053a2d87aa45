"""One tile's content: binary glTF that holds Gaussians as SPZ, in the form that CesiumJS draws."""

import json
import struct
from typing import Any

from geosplat.export import spz
from geosplat.gaussians import Gaussians

_SPLATS = "KHR_gaussian_splatting"
_COMPRESSION = "KHR_gaussian_splatting_compression_spz_2"
EXTENSIONS = {"extensionsUsed": [_SPLATS, _COMPRESSION], "extensionsRequired": [_SPLATS, _COMPRESSION]}
_FLOAT, _UNSIGNED_BYTE, _POINTS = 5126, 5121, 0


def encode(gaussians: Gaussians, credits: str) -> bytes:
    """`gaussians` are in glTF's axes, with y up."""
    payload = spz.encode(gaussians)
    bounds = {"min": gaussians.means.amin(dim=0).tolist(), "max": gaussians.means.amax(dim=0).tolist()}
    # Colour and opacity go through COLOR_0. CesiumJS tells the degree by counting harmonics, the constant left out.
    accessors: dict[str, dict[str, Any]] = {
        "POSITION": {"type": "VEC3", **bounds},
        "COLOR_0": {"type": "VEC4", "componentType": _UNSIGNED_BYTE, "normalized": True},
        f"{_SPLATS}:ROTATION": {"type": "VEC4"},
        f"{_SPLATS}:SCALE": {"type": "VEC3"},
    }
    for degree in range(1, gaussians.sh_degree + 1):
        accessors |= {f"{_SPLATS}:SH_DEGREE_{degree}_COEF_{k}": {"type": "VEC3"} for k in range(2 * degree + 1)}
    splats = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display", "extensions": {_COMPRESSION: {"bufferView": 0}}}
    primitive = {
        "mode": _POINTS,
        "attributes": {name: index for index, name in enumerate(accessors)},
        "extensions": {_SPLATS: splats},
    }
    document = {
        "asset": {"version": "2.0", "generator": "nerfstudio-geosplat"} | ({"copyright": credits} if credits else {}),
        **EXTENSIONS,
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": [{"componentType": _FLOAT, "count": len(gaussians), **fields} for fields in accessors.values()],
        "bufferViews": [{"buffer": 0, "byteLength": len(payload)}],
        "buffers": [{"byteLength": len(payload)}],
    }
    chunks = _chunk(b"JSON", json.dumps(document).encode(), b" ") + _chunk(b"BIN\0", payload, b"\0")
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def _chunk(kind: bytes, data: bytes, padding: bytes) -> bytes:
    data += padding * (-len(data) % 4)
    return struct.pack("<I4s", len(data), kind) + data
