"""The exported dataset, as stock nerfstudio reads it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.models.splatfacto import SplatfactoModelConfig

from dataparsers.layouts import read_survey
from geosplat.errors import InputError
from geosplat.export import ExportOptions, export
from geosplat.gaussians import Gaussians, Origin
from geosplat.host.cameras import camera_from_nerfstudio
from geosplat.metrics import psnr, to_8_bits
from geosplat.render import render


def parsed(folder, split):
    return NerfstudioDataParserConfig(data=folder, load_3D_points=True).setup().get_dataparser_outputs(split)


def test_splatfacto_starts_from_a_cloud_that_already_shows_the_photos(surveyed, tmp_path, monkeypatch):
    site = surveyed.only(surveyed.gaussians.means[:, 2] < 10)
    export(site, "dataset", tmp_path, ExportOptions(hide_invented=True))
    outputs = parsed(tmp_path, "train")
    assert (len(outputs.image_filenames), len(parsed(tmp_path, "val").image_filenames)) == (3, 1)

    # Splatfacto's constructor needs CUDA and downloads LPIPS weights, and its renderer needs CUDA.
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    monkeypatch.setattr("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", torch.nn.Identity)
    seeds = outputs.metadata["points3D_xyz"], outputs.metadata["points3D_rgb"]
    model = SplatfactoModelConfig().setup(scene_box=outputs.scene_box, num_train_data=3, seed_points=seeds)
    assert model.num_points == (site.origins != Origin.INVENTED).sum()
    start = Gaussians(**model.gauss_params).map(torch.Tensor.detach)
    for index in range(3):
        drawn = render(start, camera_from_nerfstudio(outputs.cameras[index : index + 1]))
        photo = InputDataset(outputs).get_numpy_image(index)
        assert psnr(photo, to_8_bits(drawn.rgb / drawn.alpha[..., None].clamp(min=1e-3))) > 21


def test_our_own_parser_finds_the_same_place_and_split(surveyed, tmp_path):
    export(surveyed, "dataset", tmp_path)
    survey = read_survey(tmp_path, None, None)
    assert survey.origin == surveyed.frame.origin
    training = [photo.world_from_camera[:3, 3] for photo in survey.photos if photo.splits == ("train",)]
    np.testing.assert_allclose(training, [surveyed.frame.world_from_scene(c.position) for c in surveyed.cameras])


def test_views_without_a_split_all_train_with_their_masks(surveyed, tmp_path):
    first, *others = (replace(surveyed.view(index), name="same.jpg") for index in range(3))
    first = replace(first, mask=first.camera.pixel_centres()[..., 0] < 50)
    export(replace(surveyed, scene=None, views=(first, *others)), "dataset", tmp_path)
    dataset = InputDataset(parsed(tmp_path, "train"))
    assert len(dataset) == 3 and len(parsed(tmp_path, "test").image_filenames) == 3
    np.testing.assert_array_equal(dataset[0]["mask"][..., 0], first.mask)
    assert dataset[1]["mask"].all()


def test_satellite_views_are_refused(surveyed, tmp_path):
    view = surveyed.view(0)
    view = replace(view, camera=replace(view.camera, orthographic=True))
    with pytest.raises(InputError, match="perspective"):
        export(replace(surveyed, scene=None, views=(view,)), "dataset", tmp_path)
