import re
import shutil

import pytest
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from geosplat import metrics
from geosplat.host.config import load_run
from geosplat.progress import say, stage
from geosplat.report import page
from tests.host.toy import ToyModel, ready, toy_config, trained
from tests.tools.runs import Run


def section(trainer, name):
    text = (trainer.base_dir / "report.html").read_text("utf-8")
    return re.search(rf'<section id="{name}">(.*?)</section>', text, re.DOTALL)[1]


def test_priors_and_times_reach_the_report_and_survive_resuming(tiny_scene, tmp_path, monkeypatch):
    def initialise(model, capture, plain=ToyModel.initialise):
        with stage("Guessing depth"):
            say("The prior was rejected.")
        plain(model, capture)

    monkeypatch.setattr(ToyModel, "initialise", initialise)
    first = trained(toy_config(tiny_scene, tmp_path))
    resumed = ready(toy_config(None, tmp_path, timestamp="next", max_num_iterations=8, load_dir=first.base_dir))
    shutil.rmtree(first.base_dir)
    resumed.train()
    assert re.findall("<li>(.*?)</li>", section(resumed, "priors")) == ["The prior was rejected."]
    assert re.findall(r'px">(.*?)</td>', section(resumed, "time")) == [
        *("Setting up", "Reading the input", "Preparing the photos", "Guessing depth", "Training"),
        *("Resuming", "Reading the input", "Training"),
    ]


@pytest.mark.parametrize("scored_every", [0, 100])
def test_the_reports_scores_are_those_of_ns_eval_without_lpips(tiny_scene, tmp_path, monkeypatch, scored_every):
    monkeypatch.setattr(metrics, "lpips_network", lambda: pytest.fail("LPIPS was loaded"))
    trainer = trained(toy_config(tiny_scene, tmp_path, steps_per_eval_all_images=scored_every))
    scores = trainer.pipeline.get_average_image_metrics(trainer.pipeline.datamanager.fixed_indices_eval_dataloader, "")
    assert f"PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}." in section(trainer, "held-out")
    assert "held_out_001.png" in section(trainer, "held-out")


def test_a_stopped_run_says_so_in_its_report(tiny_scene, tmp_path):
    trainer = ready(toy_config(tiny_scene, tmp_path))
    trainer.stop_training = True
    trainer.train()
    assert "stopped after 1 of 6 steps" in (trainer.base_dir / "report.html").read_text("utf-8")


def test_nerfstudios_own_parser_gets_a_report_too(tiny_scene, tmp_path):
    trainer = trained(toy_config(tiny_scene, tmp_path, parser=NerfstudioDataParserConfig()))
    assert "This scene is local" in section(trainer, "georeferencing")
    assert section(trainer, "depth").count("<figure>") == 3


def test_neither_a_failed_report_nor_a_damaged_journal_costs_training(tiny_scene, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(page.Plan, "of", lambda _: 1 / 0)
        first = Run(trained(toy_config(tiny_scene, tmp_path)).base_dir)
    assert "Cannot write the report" in capsys.readouterr().out
    assert load_run(first.config).model.step == 5 and not (first.folder / "report.html").exists()
    (first.folder / "journal.json").write_text('{"version": 1, "jour')
    resumed = trained(toy_config(tiny_scene, tmp_path, max_num_iterations=7, load_dir=first.folder))
    assert "will lack the earlier stages" in section(resumed, "time")
