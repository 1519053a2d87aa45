"""The reader for COLMAP projects, which is also one of LEVIR-NVS's layouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from dataparsers.projects.colmap_model import ColmapModel
from dataparsers.projects.shots import child, common_files, survey_of
from dataparsers.survey import Survey


@dataclass(frozen=True)
class ColmapProject:
    expects: ClassVar[str] = "a COLMAP model in sparse/, beside images/"
    root: Path
    models: tuple[ColmapModel, ...]
    """COLMAP writes one for each group of photos that it could connect."""

    @classmethod
    def recognise(cls, data: Path) -> "ColmapProject | None":
        """`data` is the project, or one model's folder within it."""
        if model := ColmapModel.find(data):
            places = (data, *data.resolve().parents[:3])
            return cls(next((place for place in places if child(place, "images")), data), (model,))
        for sparse in (data / "sparse", data / "colmap" / "sparse"):
            if models := tuple(filter(None, map(ColmapModel.find, [sparse, *sorted(sparse.glob("[!.]*"))]))):
                return cls(data, models)
        return None

    def files(self) -> list[Path]:
        return [*(path for model in self.models for path in model.files()), *common_files(self.root)]

    def read(self, train_indices: Sequence[int] | None) -> Survey:
        model, shots = max(((model, model.shots()) for model in self.models), key=lambda pair: len(pair[1]))
        found = [f"Read poses from the COLMAP model in {model.folder}."]
        if len(self.models) > 1:
            found.append(f"It is the largest of {len(self.models)}. To use another, point --data at its folder.")
        return survey_of(shots, model.points, self.root, model.path("images"), train_indices, found)
