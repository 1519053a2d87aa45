"""The smallest method that the host can train: a sheet of Gaussians in front of each photo."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from nerfstudio.configs.base_config import MachineConfig
from torch import nn

from dataparsers.aerial import AerialDataParserConfig
from geosplat.gaussians import SH_DC, Gaussians, Origin
from geosplat.host.config import SplatTrainerConfig
from geosplat.host.datamanager import SplatDataManagerConfig
from geosplat.host.model import SplatModel, SplatModelConfig
from geosplat.host.optimisers import DecaySchedulerConfig, FusedAdamConfig
from geosplat.host.pipeline import SplatPipelineConfig
from geosplat.host.trainer import SplatTrainer

SHEET_DEPTH = 1.0
SPACING_PX = 4


@dataclass
class ToyModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: ToyModel)


class ToyModel(SplatModel):
    def populate_modules(self):
        super().populate_modules()
        self.captures = []
        self.photos_seen = []
        self.params = nn.ParameterDict(self.sheet(np.zeros((0, 3)), np.zeros((0, 3)), 1.0).attributes())
        self.register_buffer("labels", torch.zeros(0, dtype=torch.int64))

    def sheet(self, means, colours, size):
        count = len(means)
        return Gaussians(
            means=torch.tensor(means, dtype=torch.float32),
            scales=torch.full((count, 3), size).log(),
            quats=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
            opacities=torch.full((count, 1), 2.0),
            features_dc=torch.tensor((colours - 0.5) / SH_DC, dtype=torch.float32),
            features_rest=torch.zeros(count, (self.config.sh_degree + 1) ** 2 - 1, 3),
        )

    def initialise(self, capture):
        self.captures.append(capture)
        sheets = []
        for view in capture.views:
            pixels = view.camera.pixel_centres()[::SPACING_PX, ::SPACING_PX].reshape(-1, 2)
            means = view.camera.unproject(pixels, np.full(len(pixels), SHEET_DEPTH))
            colours = view.rgb[::SPACING_PX, ::SPACING_PX].reshape(-1, 3) / 255
            sheets.append(self.sheet(means, colours, 0.7 * SPACING_PX * SHEET_DEPTH / view.camera.fx))
        self.params.update(Gaussians.concatenate(sheets).attributes())
        self.labels = torch.arange(len(self.params["means"]))

    def gaussians(self):
        return Gaussians(**self.params)

    def origins(self):
        """Each origin in turn, in bands across the sheets."""
        count = len(self.params["means"])
        return (torch.arange(count) * len(Origin) // count).to(torch.uint8)

    def get_param_groups(self):
        return {name: [parameter] for name, parameter in self.params.items()}

    def training_outputs(self, camera, photo_index):
        self.photos_seen.append(photo_index)
        return super().training_outputs(camera, photo_index)


def toy_config(data: Path | None, output_dir: Path, parser=None, **options) -> SplatTrainerConfig:
    rates = {"scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "features_dc": 2e-2, "features_rest": 1e-4}
    optimisers = {name: {"optimizer": FusedAdamConfig(lr=rate), "scheduler": None} for name, rate in rates.items()}
    optimisers["means"] = {"optimizer": FusedAdamConfig(lr=1e-4), "scheduler": DecaySchedulerConfig(max_steps=20)}
    pipeline = SplatPipelineConfig(
        datamanager=SplatDataManagerConfig(dataparser=parser or AerialDataParserConfig()), model=ToyModelConfig()
    )
    # nerfstudio loads only runs that bear a registered method's name.
    defaults = {"method_name": "geoprop-gs", "timestamp": "first", "vis": "tensorboard", "max_num_iterations": 6}
    defaults["machine"] = MachineConfig(device_type="cpu")
    return SplatTrainerConfig(
        data=data, output_dir=output_dir, pipeline=pipeline, optimizers=optimisers, **(defaults | options)
    )


def ready(config: SplatTrainerConfig) -> SplatTrainer:
    trainer = config.setup()
    trainer.setup()
    return trainer


def trained(config: SplatTrainerConfig) -> SplatTrainer:
    trainer = ready(config)
    trainer.train()
    return trainer
