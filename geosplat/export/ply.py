"""The PLY file of 3DGS, which every splat viewer reads."""

import json
from pathlib import Path

import numpy as np
import torch
from plyfile import PlyData, PlyElement

from geosplat.export.options import ExportOptions
from geosplat.export.reconstruction import Reconstruction
from geosplat.export.splat_frame import SplatFrame
from geosplat.files import written_whole


def write(reconstruction: Reconstruction, path: Path, options: ExportOptions) -> str:
    frame = SplatFrame(reconstruction.frame)
    gaussians = frame.gaussians(reconstruction.gaussians)
    numbered = {
        "f_dc": gaussians.features_dc,
        # All of red's harmonics come first, then green's.
        "f_rest": gaussians.features_rest.mT.flatten(1),
        "scale": gaussians.scales,
        "rot": gaussians.quats,
    }
    groups = {tuple(f"{name}_{k}" for k in range(part.shape[1])): part for name, part in numbered.items()}
    names = [*"xyz", *(name for group in groups for name in group), "opacity", "origin"]
    # Some viewers take every property for a float, so the origin is one too.
    table = torch.cat([gaussians.means, *groups.values(), gaussians.opacities, reconstruction.origins[:, None]], dim=1)
    vertices = table.numpy().view(np.dtype([(name, "f4") for name in names]))[:, 0]
    record = json.dumps(frame.record(reconstruction.map_credits()))
    comments = [f"geosplat {record}", *(["Vertical Axis: z"] if frame.frame.origin else [])]
    with written_whole(path) as draft:
        PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<", comments=comments).write(str(draft))
    return f"{len(gaussians):,} Gaussians {frame.describe()}"
