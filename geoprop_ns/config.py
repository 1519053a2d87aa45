"""The `geoprop-gs` method, as nerfstudio discovers it."""

from typing import Any

from nerfstudio.plugins.types import MethodSpecification

from dataparsers.aerial import AerialDataParserConfig
from geoprop_ns.model import GeoPropModelConfig
from geosplat.host.config import SplatTrainerConfig
from geosplat.host.datamanager import SplatDataManagerConfig
from geosplat.host.optimisers import DecaySchedulerConfig, FusedAdamConfig
from geosplat.host.pipeline import SplatPipelineConfig


def _adam(rate: float, decay: DecaySchedulerConfig | None = None) -> dict[str, Any]:
    return {"optimizer": FusedAdamConfig(lr=rate), "scheduler": decay}


geoprop_gs = MethodSpecification(
    description="GeoProp-GS: a Gaussian splat from a few aerial photos, on a CPU or a GPU.",
    config=SplatTrainerConfig(
        method_name="geoprop-gs",
        max_num_iterations=300,
        pipeline=SplatPipelineConfig(
            datamanager=SplatDataManagerConfig(dataparser=AerialDataParserConfig()),
            model=GeoPropModelConfig(),
        ),
        optimizers={
            "means": _adam(1.6e-4, DecaySchedulerConfig()),
            "scales": _adam(5e-3),
            "quats": _adam(1e-3),
            "opacities": _adam(5e-2),
            "features_dc": _adam(2.5e-3),
            "features_rest": _adam(2.5e-3 / 20),
        },
    ),
)
