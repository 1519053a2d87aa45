"""Niantic's compressed splat format, in version 3, which both SuperSplat and CesiumJS read."""

import gzip
import json
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt32

from geosplat.export.options import ExportOptions
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.splat_frame import SplatFrame
from geosplat.files import written_whole
from geosplat.gaussians import Gaussians, Origin
from geosplat.progress import say

_MAGIC, _VERSION = b"NGSP", 3
_LARGEST_FIXED = 2**23 - 1
_MOST_FRACTIONAL_BITS = 20
_POSITION_STEPS_PER_SIGMA = 32
_LEAST_LOG_SCALE, _LARGEST_LOG_SCALE = -10.0, 255 / 16 - 10


def write(reconstruction: Reconstruction, path: Path, options: ExportOptions) -> str:
    frame = SplatFrame(reconstruction.frame)
    gaussians = frame.gaussians(_with_backdrop_drawn_in(reconstruction))
    largest = gaussians.scales.amax(dim=1)
    if clipped := int(((largest > _LARGEST_LOG_SCALE + 0.1) | (largest < _LEAST_LOG_SCALE)).sum()):
        say(f"{clipped:,} Gaussians were resized, as SPZ holds only sizes from 0.00005 to 380 units. PLY holds any.")
    record_path = path.with_name(f"{path.name}.json")
    with written_whole(path) as draft, written_whole(record_path) as record:
        draft.write_bytes(encode(gaussians))
        record.write_text(json.dumps(frame.record(reconstruction.map_credits()), indent=1), encoding="utf-8")
    return f"{len(gaussians):,} Gaussians {frame.describe()} {record_path.name} records that."


def encode(gaussians: Gaussians) -> bytes:
    """The axes stay as they are. The step of positions follows the Gaussians' size, or their range if that is wider."""
    means, scales = gaussians.means.numpy().astype(np.float64), gaussians.scales.numpy()
    fitting_bits = np.floor(np.log2(_LARGEST_FIXED / max(np.abs(means).max(), 1e-6)))
    useful_bits = np.ceil(np.log2(_POSITION_STEPS_PER_SIGMA) - np.percentile(scales.max(axis=1), 10) / np.log(2))
    bits = int(np.clip(min(fitting_bits, max(useful_bits, 12)), 0, _MOST_FRACTIONAL_BITS))
    fixed = np.rint(means * 2**bits).clip(-_LARGEST_FIXED, _LARGEST_FIXED).astype("<i4", order="C")
    sections = [
        struct.pack("<4sIIBBBB", _MAGIC, _VERSION, len(gaussians), gaussians.sh_degree, bits, 0, 0),
        fixed.view(np.uint8).reshape(-1, 4)[:, :3].tobytes(),
        # Decoders take the logit, which is infinite at both ends.
        _bytes((255 * gaussians.opacities.sigmoid().numpy()).clip(1, 254)),
        _bytes(255 * (0.15 * gaussians.features_dc.numpy() + 0.5)),
        _bytes(16 * (scales - _LEAST_LOG_SCALE)),
        _smallest_three(gaussians.quats.numpy()[:, [1, 2, 3, 0]]).tobytes(),
        _bytes(128 * (gaussians.features_rest.numpy() + 1)),
    ]
    return gzip.compress(b"".join(sections), compresslevel=3, mtime=0)


def _with_backdrop_drawn_in(reconstruction: Reconstruction) -> Gaussians:
    """Shrink toward the scene's centre what is too large for the format, as a distant sky is. It looks the same."""
    gaussians = reconstruction.gaussians
    excess = gaussians.scales.amax(dim=1) - (_LARGEST_LOG_SCALE + np.log(reconstruction.frame.scale))
    backdrop = (reconstruction.origins != Origin.MEASURED) & (gaussians.means.norm(dim=1) > 4)
    shrink = torch.where(backdrop, -excess.clamp(min=0), 0)[:, None]
    return replace(gaussians, means=gaussians.means * shrink.exp(), scales=gaussians.scales + shrink)


def _bytes(levels: np.ndarray) -> bytes:
    return np.rint(levels).clip(0, 255).astype(np.uint8).tobytes()


def _smallest_three(xyzw: Float[np.ndarray, "n 4"]) -> UInt32[np.ndarray, "n"]:
    """Two bits name the largest part of a unit quaternion, which is made positive; each other has a sign and nine."""
    largest = np.abs(xyzw).argmax(axis=1)
    signs = np.sign(np.take_along_axis(xyzw, largest[:, None], axis=1))
    others = (xyzw * signs)[np.arange(4) != largest[:, None]].reshape(-1, 3)
    fields = np.rint(np.abs(others) * (511 * np.sqrt(2))).clip(0, 511).astype(np.int64) | (others < 0) << 9
    return (largest << 30 | fields[:, 0] << 20 | fields[:, 1] << 10 | fields[:, 2]).astype("<u4")
