"""The demo, and the paper's recipe."""

import re
import shlex
from pathlib import Path

from geosplat.gaussians import Origin
from tests.tiny_models import save_depth_network, save_pipeline
from tests.tools.runs import Run, command, only_run


def test_the_demo_scores_held_out_views_and_names_the_viewer_command(tmp_path):
    log = command("geosplat", "demo", "--photos", 3, "--width-px", 128, cwd=tmp_path)
    assert float(re.search(r"Held-out views: PSNR ([\d.]+)", log)[1]) > 20
    assert Path(shlex.split(re.search(r"ns-viewer .*", log)[0])[-1]).is_file()


def test_the_papers_recipe_stops_before_stereo_without_its_models(tiny_scene, tmp_path):
    log = command("ns-train", "geoprop-gs-flux", "--data", tiny_scene, cwd=tmp_path, status=1)
    assert "FLUX.1-Kontext" in log and "stereo" not in log


def test_the_papers_recipe_trains_with_models_from_folders(tiny_scene, tmp_path):
    save_depth_network(tmp_path / "depth")
    save_pipeline(tmp_path / "painter", "StableDiffusionInpaintPipeline")
    options = ["--pipeline.model.depth-model", "depth", "--pipeline.model.inpainter", "painter"]
    options += ["--max-num-iterations", 4, "--pipeline.model.sh-degree-interval", 1]
    log = command("ns-train", "geoprop-gs-flux", "--data", tiny_scene, *options, cwd=tmp_path)
    tensors = Run(only_run(tmp_path)).tensors()
    assert "kept for 3 photos" in log
    assert (tensors["_model.splat.origins"] == Origin.INVENTED).any() and (tensors["_model.splat.shares"] == 1).all()
    assert tensors["_model.splat.table.features_rest"][:, -1].any()
