from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from geoprop_ns.diffusion import DiffusionInpainter, load_inpainter
from geosplat.errors import ModelUnavailableError
from tests.tiny_models import save_pipeline

RGB = np.random.default_rng(0).uniform(0.3, 0.7, (37, 51, 3)).astype(np.float32)
HOLES = np.zeros((37, 51), bool)
HOLES[5:25, 30:] = True


@pytest.mark.parametrize(
    ("saved_as", "runs_as", "non_commercial"),
    [
        ("FluxKontextPipeline", "FluxKontextInpaintPipeline", True),
        ("FluxFillPipeline", "FluxFillPipeline", True),
        ("Flux2KleinPipeline", "Flux2KleinInpaintPipeline", False),
        ("StableDiffusionInpaintPipeline", "StableDiffusionInpaintPipeline", False),
    ],
)
def test_each_pipeline_paints_only_the_holes_and_repeatably(tmp_path, capsys, saved_as, runs_as, non_commercial):
    inpainter = load_inpainter(save_pipeline(tmp_path, saved_as), "cpu")
    assert type(inpainter.pipeline).__name__ == runs_as
    assert ("non-commercial" in capsys.readouterr().out) == non_commercial
    inpainter = replace(inpainter, settings={**inpainter.settings, "num_inference_steps": 2})
    if "Kontext" not in saved_as:
        inpainter = replace(inpainter, side_px=64)

    painted = inpainter.inpaint(RGB, HOLES)
    assert painted.shape == RGB.shape and painted.dtype == np.float32
    assert np.array_equal(painted[~HOLES], RGB[~HOLES])
    assert painted.min() >= 0 and painted.max() <= 1 and np.abs(painted - RGB)[HOLES].mean() > 0.01
    assert np.array_equal(inpainter.inpaint(np.where(HOLES[..., None], np.float32("nan"), RGB), HOLES), painted)


def test_distilled_klein_runs_four_whole_steps_without_guidance(tmp_path):
    inpainter = load_inpainter(save_pipeline(tmp_path, "Flux2KleinPipeline", is_distilled=True), "cpu")
    replace(inpainter, side_px=64).inpaint(RGB, HOLES)
    assert (inpainter.pipeline.num_timesteps, inpainter.pipeline.guidance_scale) == (4, 1)


def painter(paint, **result):
    def pipeline(image, mask_image, width, height, **_):
        assert image.size == mask_image.size == (width, height) and width % 16 == height % 16 == 0
        return SimpleNamespace(images=[paint(np.array(image) / 255, np.array(mask_image) > 127)], **result)

    return DiffusionInpainter("stand-in", type("Pipeline", (), {"__call__": staticmethod(pipeline)})(), {}, 256)


def test_paint_lands_in_the_holes_without_the_autoencoders_tint():
    grey = np.full_like(RGB, 0.4)
    assert np.allclose(painter(lambda rgb, mask: rgb + 0.1).inpaint(grey, HOLES), grey, atol=0.005)
    painted = painter(lambda rgb, mask: rgb + 0.4 * mask[..., None]).inpaint(grey, HOLES)
    assert np.allclose(painted[HOLES], 0.8, atol=0.08)


def test_withheld_and_overflowed_images_are_not_pasted(capsys):
    filtered = painter(lambda rgb, mask: 0 * rgb, nsfw_content_detected=[True])
    assert np.allclose(filtered.inpaint(RGB, HOLES)[HOLES], 0.5, atol=0.1)
    assert "content filter" in capsys.readouterr().out
    with pytest.raises(ModelUnavailableError, match="overflowed"):
        painter(lambda rgb, mask: np.nan * rgb).inpaint(RGB, HOLES)
