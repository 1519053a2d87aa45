import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import constants

from geoprop_ns.diffusion import load_inpainter
from geosplat import pretrained
from geosplat.depth.monocular import DEFAULT_DEPTH_MODEL, load_depth_prior
from geosplat.errors import ModelUnavailableError
from geosplat.pretrained import find_model
from tests.tiny_models import save_depth_network, save_pipeline

NETWORK = {"config.json": b"{}", "model.safetensors": b"weights"}
SHARDS = [f"unet/diffusion_pytorch_model-0000{n}-of-00002.safetensors" for n in (1, 2)]
PIPELINE = {
    "model_index.json": json.dumps(
        {"_class_name": "FluxFillPipeline", "unet": ["a", "B"], "tokenizer": ["a", "B"], "extra": [None, None]}
    ).encode(),
    **{name: name.encode() for name in ("unet/config.json", "tokenizer/merges.txt", *SHARDS)},
}


def test_the_default_model_is_downloaded_once_and_then_needs_no_network(hub, tmp_path):
    save_depth_network(tmp_path / "net")
    hub.publish(tmp_path / "net")
    rgb = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    first = load_depth_prior(None, "cpu")
    hub.requests.clear()
    assert np.array_equal(load_depth_prior(None, "cpu").predict(rgb), first.predict(rgb))
    assert first.name == DEFAULT_DEPTH_MODEL
    assert not hub.requests


def test_only_one_set_of_weights_is_fetched_and_no_code(hub):
    needless = ["whole.safetensors", "pipeline.py", "unet/unet.py", "extra/config.json", "extra/model.safetensors"]
    needless += ["unet/diffusion_pytorch_model.bin", "unet/diffusion_pytorch_model.fp16.safetensors"]
    hub.files = PIPELINE | dict.fromkeys(needless, b"x")
    model = find_model("a/b")
    assert hub.downloads == {"model_index.json"}
    assert (model.fetch() / SHARDS[1]).read_bytes() == PIPELINE[SHARDS[1]]
    assert hub.downloads == set(PIPELINE)


def test_an_interrupted_download_is_finished(hub):
    hub.files = PIPELINE
    shard = find_model("a/b").fetch() / SHARDS[1]
    shard.resolve().unlink()
    shard.unlink()
    hub.requests.clear()
    find_model("a/b").fetch()
    assert hub.downloads == {SHARDS[1]}


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((401, "GatedRepo"), "gated. Accept its terms at https://huggingface.co/a/b.*hf auth login"),
        ((404, "RepoNotFound"), "Check the name"),
        ((403, ""), "HTTP 403.*hf download a/b"),
    ],
)
def test_a_refusal_says_what_to_do_before_any_download(hub, refusal, advice):
    hub.files, hub.refusal = NETWORK, refusal
    with pytest.raises(ModelUnavailableError, match=advice):
        load_depth_prior("a/b", "cpu")
    assert not hub.downloads


def test_offline_mode_is_obeyed(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelUnavailableError, match="HF_HUB_OFFLINE"):
        find_model("a/b")
    assert not hub.requests


def test_a_silent_hub_costs_the_default_model_one_line_and_no_import(hub, tmp_path):
    hub.awake.clear()
    script = (
        "import sys; from geosplat.depth.monocular import load_depth_prior\n"
        "assert load_depth_prior(None, 'cpu') is None and 'transformers' not in sys.modules"
    )
    env = {**os.environ, "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    (line,) = done.stdout.splitlines()
    assert "without monocular depth" in line and "did not answer" in line


def test_a_dead_connection_is_not_retried(hub, caplog):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelUnavailableError, match=r"could not be downloaded.*hf download"):
        find_model("a/b")
    assert "Retrying" not in caplog.text


def test_a_model_too_large_for_memory_or_disk_is_not_downloaded(hub):
    hub.files, hub.claimed_sizes = PIPELINE, {SHARDS[0]: 10**16}
    with pytest.raises(ModelUnavailableError, match=r"GB of memory.*smaller model"):
        load_inpainter("a/b", "cpu")
    with pytest.raises(ModelUnavailableError, match=r"GB of disk.*HF_HOME"):
        find_model("a/b").fetch()
    assert hub.downloads == {"model_index.json"}


@pytest.mark.parametrize(
    ("files", "load", "fault"),
    [
        (NETWORK, load_depth_prior, "does not estimate depth"),
        (PIPELINE, load_depth_prior, "does not estimate depth"),
        (NETWORK, load_inpainter, "flux2-klein"),
        ({"depth_anything_v2_vits.pth": b"x"}, load_depth_prior, "converted copy"),
    ],
)
def test_the_wrong_kind_of_model_is_refused_before_its_weights(hub, files, load, fault):
    hub.files = files
    with pytest.raises(ModelUnavailableError, match=fault):
        load("a/b", "cpu")
    assert hub.downloads <= {"config.json", "model_index.json"}


def test_a_missing_extra_is_named_before_the_weights(hub, monkeypatch):
    hub.files = PIPELINE
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(ModelUnavailableError, match=r"nerfstudio-geosplat\[diffusion\]"):
        load_inpainter("flux-fill", "cpu")
    assert ("GET", "/api/models/black-forest-labs/FLUX.1-Fill-dev") in hub.requests
    assert hub.downloads == {"model_index.json"}


@pytest.mark.parametrize(("licence", "mentioned"), [("cc-by-nc-4.0", True), ("apache-2.0", False), ("[", False)])
def test_a_non_commercial_licence_is_mentioned(hub, capsys, licence, mentioned):
    hub.files = NETWORK | {"README.md": f"---\nlicense: {licence}\n---\n".encode()}
    find_model("a/b").mention_licence()
    assert ("non-commercial" in capsys.readouterr().out) == mentioned


@pytest.mark.parametrize("name", ["", "./absent", "/absent/model", "a/b/c", "two words"])
def test_a_mistyped_folder_is_not_sought_on_the_hub(hub, name):
    with pytest.raises(ModelUnavailableError, match="neither a folder nor a hub name"):
        find_model(name)
    assert not hub.requests


def test_damaged_folders_are_named(tmp_path):
    folder = save_depth_network(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelUnavailableError, match="could not be loaded"):
        load_depth_prior(folder, "cpu")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ModelUnavailableError, match="no whole model"):
        find_model(folder)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ModelUnavailableError, match=r"config\.json is not"):
        find_model(folder)


def test_code_in_a_pipelines_folder_is_not_run(tmp_path):
    folder = save_pipeline(tmp_path, "StableDiffusionInpaintPipeline")
    index = tmp_path / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"unet": ["own", "Network"]}))
    (tmp_path / "unet/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ModelUnavailableError, match="their own code"):
        load_inpainter(folder, "cpu")
    assert not (tmp_path / "ran").exists()


def test_a_copy_with_only_half_precision_files_loads(tmp_path):
    folder = save_pipeline(tmp_path, "StableDiffusionInpaintPipeline")
    for path in list(tmp_path.rglob("*.safetensors")):
        path.rename(path.with_suffix(".fp16.safetensors"))
    assert load_inpainter(folder, "cpu").pipeline.dtype == torch.float32


@pytest.mark.parametrize(
    ("device", "free_gb", "dtype", "placement"),
    [
        ("cpu", 80, torch.float32, "cpu"),
        ("cpu", 40, torch.bfloat16, "cpu"),
        ("cuda", 80, torch.bfloat16, "cuda"),
        ("cuda", 32, torch.bfloat16, "model"),
        ("cuda", 24, torch.bfloat16, "layer"),
    ],
)
def test_precision_and_offloading_follow_the_memory(tmp_path, monkeypatch, device, free_gb, dtype, placement):
    monkeypatch.setattr(pretrained.memory, "free_bytes", lambda where: 1e9 * (free_gb if where.type == device else 64))
    calls = []

    def from_pretrained(folder, dtype, **_):
        calls.append(dtype)
        return SimpleNamespace(
            components={"transformer": torch.nn.Linear(120_000, 100_000, device="meta", dtype=dtype)},
            to=lambda device: calls.append(device.type),
            set_progress_bar_config=lambda **_: None,
            enable_model_cpu_offload=lambda device: calls.append("model"),
            enable_sequential_cpu_offload=lambda device: calls.append("layer"),
        )

    flux = pretrained.PretrainedModel("flux", tmp_path, {"_class_name": "Flux"}, {"weights": 34 * 10**9}, {})
    flux.load_pipeline(SimpleNamespace(from_pretrained=from_pretrained), device)
    assert calls == [dtype, placement]
