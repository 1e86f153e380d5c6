import json
import os
import re
import shutil
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load, save_file

from posekit import PoseGenerator, PosekitError
from posekit.benchmarks.generation import random_text_encoder
from posekit.controlpose.conditioning.control import make_conditioning
from posekit.controlpose.conditioning.scene import PoseScene
from posekit.controlpose.model.adapter import AdapterSettings, PoseAdapter
from posekit.controlpose.pipelines.families.base import as_batch
from posekit.controlpose.pipelines.families.unet import UNetFamily
from posekit.controlpose.pipelines.loading import controlnets, parts
from posekit.controlpose.pipelines.loading import stable_diffusion as base
from posekit.controlpose.pipelines.sampling import Sampling

CPU = torch.device("cpu")


def test_sdxl_without_steering_is_the_stock_pipeline(tiny_sdxl, person):
    plain, name = base.load_base(tiny_sdxl / "base", torch.float32)
    pipeline, _ = controlnets.load_controlnet(
        plain, name, tiny_sdxl / "controlnet", torch.float32
    )
    conditioning = make_conditioning(
        PoseScene([person(16, 0, 24)], 32, 24), "xinsir", "keep"
    )
    stock = pipeline(
        "a park",
        image=as_batch([conditioning.skeletons], CPU),
        num_inference_steps=2,
        guidance_scale=7.5,
        generator=torch.Generator().manual_seed(3),
    ).images[0]
    [(ours, _)] = UNetFamily(pipeline, None, CPU).sample(
        [conditioning], ["a park"], [3], Sampling(steps=2)
    )
    assert np.abs(ours.astype(int) - np.array(stock)).max() <= 1


def test_a_controlnet_of_another_family_is_refused(figures, tiny_sdxl, tmp_path):
    with pytest.raises(PosekitError, match=r"does not fit .* in_channels is 4, not 8"):
        PoseGenerator.from_pretrained(figures / "base", tiny_sdxl / "controlnet")
    bare = shutil.copytree(figures / "base", tmp_path / "base")
    (bare / "posekit.json").unlink()
    with pytest.raises(PosekitError, match="knows no OpenPose ControlNet"):
        PoseGenerator.from_pretrained(bare)


def test_half_size_files_are_used_if_there_and_not_required(figures, tmp_path):
    folder = shutil.copytree(figures / "base", tmp_path / "base")
    for path in (*folder.glob("unet/*.safetensors"), *folder.glob("text*/model.*")):
        path.rename(path.with_suffix(".fp16.safetensors"))
    for dtype in (torch.float32, torch.float16):
        pipeline, _ = base.load_base(folder, dtype)
        assert pipeline.unet.dtype == pipeline.text_encoder.dtype == dtype
        assert pipeline.vae.dtype == dtype


@pytest.mark.parametrize("variant", ["fp16.", ""])
def test_a_hub_id_downloads_one_file_for_each_model(
    figures, tmp_path, monkeypatch, variant
):
    """The repository is laid out like SD1.5's, or has no half-size files."""
    from diffusers.pipelines import pipeline_utils as hub
    from huggingface_hub.utils import filter_repo_objects

    own = (path for path in (figures / "base").rglob("*") if path.is_file())
    files = {path.relative_to(figures / "base").as_posix(): path for path in own}
    for name in [name for name in files if name.endswith(".safetensors")]:
        stem = name.removesuffix("safetensors")
        for end in ("bin", f"{variant}bin", f"{variant}safetensors", "non_ema.bin"):
            files[stem + end] = files[name]
    files["v1-5-pruned.safetensors"] = figures / "estimator.safetensors"

    def download(_, allow_patterns, ignore_patterns=None, **__):
        patterns = {
            "allow_patterns": allow_patterns,
            "ignore_patterns": ignore_patterns,
        }
        for name in filter_repo_objects(files, **patterns):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            shutil.copy(files[name], tmp_path / name)
        return str(tmp_path)

    def one_file(repository, name, **_):
        return f"{download(repository, [name])}/{name}"

    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=n) for n in files])
    monkeypatch.setattr(base, "reachable", str)
    monkeypatch.setattr(hub, "_resolve_revision", lambda *_, **__: None, raising=False)
    monkeypatch.setattr(hub, "model_info", lambda *_, **__: listing)
    monkeypatch.setattr(hub, "snapshot_download", download)
    monkeypatch.setattr(hub, "hf_hub_download", one_file)
    monkeypatch.setattr(
        "diffusers.configuration_utils.hf_hub_download",
        lambda repository, filename, **_: one_file(repository, filename),
    )
    base.load_base("sd15", torch.float32)
    fetched = [p for p in tmp_path.rglob("*") if p.suffix in (".bin", ".safetensors")]
    assert sorted((p.parent.name, p.name.partition(".")[2]) for p in fetched) == [
        (part, f"{variant}safetensors") for part in ("text_encoder", "unet", "vae")
    ]


@pytest.mark.parametrize("variant", ["fp16.", ""])
def test_a_hub_controlnet_may_lack_half_size_files(
    figures, tmp_path, monkeypatch, variant
):
    repository, commit = tmp_path / "models--someone--control", "0" * 40
    folder = shutil.copytree(figures / "controlnet", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    [path] = folder.glob("*.safetensors")
    path.rename(path.with_suffix(f".{variant}safetensors"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(controlnets, "reachable", str)
    monkeypatch.setattr(parts, "file_exists", lambda _, name: (folder / name).exists())
    plain, name = base.load_base(figures / "base", torch.float16)
    pipeline, _ = controlnets.load_controlnet(
        plain, name, "someone/control", torch.float16
    )
    assert pipeline.controlnet.dtype == torch.float16


@pytest.mark.parametrize(
    "part",
    ["base/text_encoder", "base/text_encoder_2", "base/unet", "base/vae", "controlnet"],
)
def test_a_part_that_lacks_a_weight_is_refused(tiny_sdxl, tmp_path, part):
    folder = shutil.copytree(tiny_sdxl, tmp_path / "models")
    [path] = (folder / part).glob("*.safetensors")
    weights = load(path.read_bytes())
    del weights[max(weights)]
    save_file(weights, path)
    with pytest.raises(PosekitError, match=f"{part}' lacks 1 of the weights"):
        PoseGenerator.from_pretrained(folder / "base", folder / "controlnet")


def test_the_older_key_names_of_published_files_count_as_whole(figures, tmp_path):
    folder = shutil.copytree(figures / "base", tmp_path / "base")
    path = folder / "vae/diffusion_pytorch_model.safetensors"
    weights = load(path.read_bytes())
    older = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    pattern = re.compile("|".join(older))
    save_file(
        {pattern.sub(lambda m: older[m[0]], key): w for key, w in weights.items()}, path
    )
    pipeline, _ = base.load_base(folder, torch.float16)
    torch.testing.assert_close(dict(pipeline.vae.state_dict()), weights)


def test_a_tokenizer_without_its_files_is_refused(figures, tmp_path):
    folder = shutil.copytree(figures / "base", tmp_path / "base")
    for name in ("vocab.json", "merges.txt"):
        (folder / "tokenizer" / name).unlink()
    with pytest.raises(PosekitError, match="has no vocabulary"):
        base.load_base(folder, torch.float32)


def test_a_refiner_is_refused(tiny_sdxl, tmp_path):
    index = json.loads((tiny_sdxl / "base/model_index.json").read_text())
    index["text_encoder"] = index["tokenizer"] = [None, None]
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(PosekitError, match="Give --base a text-to-image model"):
        base.load_base(tmp_path, torch.float32)


@pytest.mark.parametrize(
    ("key", "script"),
    [
        ("_class_name", "own.py"),
        ("scheduler", "scheduler/own.py"),
        ("unet", "unet/own.py"),
    ],
)
def test_a_folder_cannot_run_its_own_code(figures, tmp_path, key, script):
    folder = shutil.copytree(figures / "base", tmp_path / "base")
    (folder / script).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {key: ["own", "Own"]}))
    with pytest.raises(PosekitError, match="Cannot load"):
        base.load_base(folder, torch.float32)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("role", ["base", "controlnet", "loras", "part"])
def test_a_checkpoint_cannot_run_code(figures, tmp_path, role):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "model.ckpt"
    models = {"base": figures / "base", "controlnet": "none"}
    if role == "part":
        models["base"] = shutil.copytree(figures / "base", tmp_path / "base")
        (tmp_path / "base/text_encoder/model.safetensors").unlink()
        path = tmp_path / "base/text_encoder/pytorch_model.bin"
    else:
        models[role] = [path] if role == "loras" else path
    torch.save({"state_dict": Payload()}, path)
    with pytest.raises(PosekitError, match=re.escape(str(tmp_path))):
        PoseGenerator.from_pretrained(**models)
    assert not (tmp_path / "ran").exists()


def test_the_safety_checker_stays_on(posekit, figures, tmp_path):
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
    from transformers import CLIPConfig, CLIPImageProcessor

    tower = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
    }
    checker = StableDiffusionSafetyChecker(
        CLIPConfig(text_config=tower, vision_config=tower)
    )
    checker.concept_embeds_weights.data.fill_(-2)  # Every image passes this threshold.
    folder = shutil.copytree(figures / "base", tmp_path / "base")
    checker.save_pretrained(folder / "safety_checker")
    # SD1.5's file names them as an older transformers did.
    published = {
        re.sub(r"^(vision_model\.)+", "vision_model." * 2, key): weight
        for key, weight in checker.state_dict().items()
    }
    save_file(published, folder / "safety_checker/model.safetensors")
    CLIPImageProcessor().save_pretrained(folder / "feature_extractor")
    index = json.loads((folder / "model_index.json").read_text())
    index["safety_checker"] = ["stable_diffusion", "StableDiffusionSafetyChecker"]
    index["feature_extractor"] = ["transformers", "CLIPImageProcessor"]
    (folder / "model_index.json").write_text(json.dumps(index))
    done = posekit(
        *("generate", "--pose", figures / "pose.json", "--base", folder, "--steps", 1),
        *("--controlnet", figures / "controlnet", "--out", tmp_path / "a.png"),
    )
    assert done.code == 1 and "safety checker" in done.err
    assert not np.array(Image.open(tmp_path / "a.png")).any()


def test_without_a_network_the_cache_serves_or_the_model_is_named(
    posekit, figures, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    pose = "--pose", figures / "pose.json", "--out", tmp_path / "a.png"
    done = posekit("generate", *pose)
    assert done.code == 2
    assert "stable-diffusion-v1-5" in done.err and "--base" in done.err

    cached, commit = tmp_path / "models--someone--model", "0" * 40
    shutil.copytree(figures / "base", cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    assert base.load_base("someone/model", torch.float32)[1] == "someone/model"


def random_model(kind, config, dtype, device):
    """Full size without a full-size copy in fp32, and quicker than the usual init."""
    with torch.device("meta"):
        model = kind.from_config(config).to(dtype)
    model.to_empty(device=device)
    values = (0.02 * torch.randn(2**20)).to(device, dtype)
    for name, weight in model.named_parameters():
        for chunk in weight.data.view(-1).split(len(values)):
            chunk.copy_(values[: len(chunk)])
        if "norm" in name and name.endswith("weight"):
            weight.data += 1
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "parameters", "layers"),
    [("sd15", 859_520_964, 16), ("sdxl", 2_567_463_684, 11)],
)
def test_one_step_at_full_size(shared, person, family, parameters, layers):
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

    configs = shared / "model-configs"
    cuda = torch.cuda.is_available()
    device, side = torch.device("cuda" if cuda else "cpu"), 512 if cuda else 64
    dtype = torch.float32 if family == "sd15" and not cuda else torch.float16

    def config(part):
        return json.loads((configs / part / "config.json").read_text())

    def text_model(kind, part):
        return kind(CLIPTextConfig(**config(f"{family}/{part}"))).to(dtype)

    tokenizer = random_text_encoder(64, 1)["tokenizer"]
    models = {
        "tokenizer": tokenizer,
        "text_encoder": text_model(CLIPTextModel, "text_encoder"),
    }
    if family == "sdxl":
        kind, control = diffusers.StableDiffusionXLPipeline, config("sdxl/unet")
        models["text_encoder_2"] = text_model(
            CLIPTextModelWithProjection, "text_encoder_2"
        )
        models["tokenizer_2"] = tokenizer
    else:
        kind, control = (
            diffusers.StableDiffusionPipeline,
            config("control_v11p_sd15_openpose"),
        )
        models |= {"safety_checker": None, "feature_extractor": None}
    models["unet"] = random_model(
        diffusers.UNet2DConditionModel, config(f"{family}/unet"), dtype, device
    )
    models["vae"] = random_model(
        diffusers.AutoencoderKL, config(f"{family}/vae"), dtype, device
    )
    scheduler = diffusers.DDIMScheduler.from_pretrained(configs / family / "scheduler")
    controlnet = random_model(diffusers.ControlNetModel, control, dtype, device)
    pipeline = controlnets.add_controlnet(
        kind(scheduler=scheduler, **models), controlnet
    )
    adapter = PoseAdapter(pipeline.unet, AdapterSettings()).eval()
    assert (
        pipeline.unet.num_parameters() == parameters and len(adapter.layers) == layers
    )

    calls = []
    for layer in adapter.layers:
        layer.register_forward_hook(
            lambda *call: calls.append(call[-1].isfinite().all())
        )
    people = [
        person(side * x, 0, side, caption=c) for x, c in ((0.3, "red"), (0.7, "blue"))
    ]
    conditioning = make_conditioning(
        PoseScene(people, side + 8, side), "openpose", "auto"
    )
    [(pixels, _)] = UNetFamily(pipeline, adapter, device).sample(
        [conditioning], ["a park"], [0], Sampling(steps=1)
    )
    assert pixels.shape == (side, side + 8, 3)
    assert len(calls) == layers and all(calls)
