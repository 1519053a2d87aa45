"""The `geoprop-gs` methods, as nerfstudio discovers them."""

import math
from typing import Any

from nerfstudio.plugins.types import MethodSpecification

from dataparsers.aerial import AerialDataParserConfig
from geoprop_ns.model import GeoPropModelConfig
from geosplat.host.config import SplatTrainerConfig
from geosplat.host.datamanager import SplatDataManagerConfig
from geosplat.host.optimisers import DecaySchedulerConfig, RowAdamConfig
from geosplat.host.pipeline import SplatPipelineConfig

# Adam would blow the colour regulariser's minute gradient up to full steps, and repaint every unseen proposal.
_ADAM_EPS = 1e-8


def _adam(rate: float, final_ratio: float | None = None) -> dict[str, Any]:
    scheduler = None if final_ratio is None else DecaySchedulerConfig(final_ratio=final_ratio)
    return {"optimizer": RowAdamConfig(lr=rate, eps=_ADAM_EPS), "scheduler": scheduler}


def _pipeline(model: GeoPropModelConfig) -> SplatPipelineConfig:
    return SplatPipelineConfig(datamanager=SplatDataManagerConfig(dataparser=AerialDataParserConfig()), model=model)


# Positions are in pixels' sizes.
_RATES = {"means": 0.09, "scales": 0.012, "quats": 0.004, "opacities": 0.04, "features_dc": 0.01}

geoprop_gs = MethodSpecification(
    description="GeoProp-GS: a Gaussian splat from a few aerial photos, on a CPU or a GPU.",
    config=SplatTrainerConfig(
        method_name="geoprop-gs",
        pipeline=_pipeline(GeoPropModelConfig()),
        optimizers={name: _adam(rate, final_ratio=0.1) for name, rate in _RATES.items()}
        | {"features_rest": _adam(5e-4)},
    ),
)

geoprop_gs_flux = MethodSpecification(
    description="GeoProp-GS as in its paper: FLUX.1 Kontext, monocular depth always, 10,000 steps. Needs a large GPU.",
    config=SplatTrainerConfig(
        method_name="geoprop-gs-flux",
        max_num_iterations=10_000,
        pipeline=_pipeline(
            GeoPropModelConfig(sh_degree=3, monocular="always", inpainter="flux-kontext", anchor_reach_px=math.inf)
        ),
        # 3DGS's rates. For positions that is 1.6e-4 of a scene some 400 pixels in radius.
        optimizers={
            "means": _adam(0.06, final_ratio=0.01),
            "scales": _adam(5e-3),
            "quats": _adam(1e-3),
            "opacities": _adam(5e-2),
            "features_dc": _adam(2.5e-3),
            "features_rest": _adam(2.5e-3 / 20),
        },
    ),
)
