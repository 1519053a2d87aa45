import numpy as np
import pytest
from PIL import Image

from geosplat.depth.monocular import load_depth_prior
from tests.tiny_models import save_depth_network, save_pipeline

RGB = np.random.default_rng(0).integers(256, size=(70, 99, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("kind", "options", "inverse"),
    [
        ("depth_anything", {}, True),
        ("depth_anything", {"depth_estimation_type": "metric"}, False),
        ("dpt", {}, True),
        ("zoedepth", {}, False),
        ("glpn", {}, False),
    ],
)
def test_networks_agree_with_the_pipeline_of_transformers(tmp_path, kind, options, inverse):
    from transformers import pipeline

    folder = save_depth_network(tmp_path, kind, **options)
    prior = load_depth_prior(folder, "cpu")
    expected = pipeline("depth-estimation", folder, device="cpu")(Image.fromarray(RGB))["predicted_depth"].numpy()
    assert expected.shape == RGB.shape[:2] and expected.std() > 0
    np.testing.assert_allclose(prior.predict(RGB), expected, rtol=1e-5)
    assert prior.inverse == inverse


@pytest.mark.parametrize(("space", "inverse"), [("depth", False), ("disparity", True)])
def test_marigold_predicts_the_same_map_each_time(tmp_path, space, inverse):
    defaults = {"default_denoising_steps": 2, "default_processing_resolution": 32}
    prior = load_depth_prior(save_pipeline(tmp_path, "MarigoldDepthPipeline", prediction_type=space, **defaults), "cpu")
    prediction = prior.predict(RGB)
    assert prediction.shape == RGB.shape[:2] and prediction.std() > 0
    assert np.array_equal(prediction, prior.predict(RGB))
    assert prior.inverse == inverse
