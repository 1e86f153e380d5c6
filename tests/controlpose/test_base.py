import json
import os
import shutil

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from posekit import PoseGenerator, PosekitError
from posekit.controlpose import base
from posekit.controlpose.adapter import AdapterSettings, PoseAdapter
from posekit.controlpose.benchmark import random_text_encoder
from posekit.controlpose.guide import make_guide
from posekit.controlpose.sampler import Sampler, as_batch
from posekit.controlpose.scene import Scene
from posekit.controlpose.shots import Sampling

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", [*base._SCHEDULERS, "model"])
def test_each_scheduler_repeats_itself(pipeline, person, name):
    base.set_scheduler(pipeline, name)
    sampler = Sampler(pipeline, None, CPU)
    guide = make_guide(Scene([person(12, 0, 24)], 24, 24), "openpose", "keep")
    images = sampler([guide] * 3, [""] * 3, [1, 2, 1], Sampling(steps=3, guidance=1))
    a, b, c = (pixels.astype(int) for pixels, _ in images)
    assert np.abs(a - c).max() <= 1 < np.abs(a - b).max()


def test_sdxl_without_steering_is_the_stock_pipeline(tiny_sdxl, person):
    plain, name = base.load_base(tiny_sdxl / "base", torch.float32)
    pipeline, _ = base.load_controlnet(
        plain, name, tiny_sdxl / "controlnet", torch.float32
    )
    guide = make_guide(Scene([person(16, 0, 24)], 32, 24), "xinsir", "keep")
    stock = pipeline(
        "a park",
        image=as_batch([guide.skeletons], CPU),
        num_inference_steps=2,
        guidance_scale=7.5,
        generator=torch.Generator().manual_seed(3),
    ).images[0]
    [(ours, _)] = Sampler(pipeline, None, CPU)(
        [guide], ["a park"], [3], Sampling(steps=2)
    )
    assert np.abs(ours.astype(int) - np.array(stock)).max() <= 1


def test_a_controlnet_of_another_family_is_refused(figures, tiny_sdxl):
    with pytest.raises(PosekitError, match=r"does not fit .* in_channels is 4, not 8"):
        PoseGenerator.from_pretrained(figures / "base", tiny_sdxl / "controlnet")
    with pytest.raises(PosekitError, match="knows no OpenPose ControlNet"):
        PoseGenerator.from_pretrained(figures / "base")


def test_a_lora_is_merged_at_its_strength(pipeline, tmp_path):
    name = "mid_block.attentions.0.transformer_blocks.0.attn2.to_k"
    down, up = torch.randn(2, 64), torch.randn(128, 2)
    lora = {f"unet.{name}.lora_A.weight": down, f"unet.{name}.lora_B.weight": up}
    save_file(lora, tmp_path / "style.safetensors")
    before = pipeline.unet.get_submodule(name).weight.clone()
    base.fuse_loras(pipeline, [f"{tmp_path / 'style.safetensors'}:0.5"])
    after = pipeline.unet.get_submodule(name).weight
    assert torch.allclose(after, before + 0.5 * up @ down, atol=1e-5)
    with pytest.raises(PosekitError, match="--lora"):
        base.fuse_loras(pipeline, [tmp_path / "absent.safetensors"])


def test_half_size_files_are_used_if_there_and_not_required(figures, tmp_path):
    folder = shutil.copytree(figures / "controlnet", tmp_path / "only-fp16")
    name = "diffusion_pytorch_model{}.safetensors"
    (folder / name.format("")).rename(folder / name.format(".fp16"))
    assert (
        base._load(diffusers.ControlNetModel, str(folder), torch.float32).dtype
        == torch.float32
    )
    pipeline, _ = base.load_base(figures / "base", torch.float16)
    assert pipeline.unet.dtype == pipeline.text_encoder.dtype == torch.float16


@pytest.mark.parametrize("suffix", [".safetensors", ".ckpt"])
@pytest.mark.parametrize(
    ("key", "kind"),
    [
        ("cond_stage_model.transformer.weight", "StableDiffusionPipeline"),
        ("conditioner.embedders.1.model.weight", "StableDiffusionXLPipeline"),
    ],
)
def test_a_single_files_family_is_told_from_its_keys(tmp_path, suffix, key, kind):
    path, state = tmp_path / f"model{suffix}", {key: torch.zeros(1)}
    torch.save({"state_dict": state}, path) if suffix == ".ckpt" else save_file(
        state, path
    )
    assert base._pipeline_class(str(path)).__name__ == kind


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Payload()}, tmp_path / "model.ckpt")
    with pytest.raises(PosekitError, match=r"model\.ckpt"):
        base.load_base(tmp_path / "model.ckpt", torch.float32)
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
    parts = {
        "tokenizer": tokenizer,
        "text_encoder": text_model(CLIPTextModel, "text_encoder"),
    }
    if family == "sdxl":
        kind, control = diffusers.StableDiffusionXLPipeline, config("sdxl/unet")
        parts["text_encoder_2"] = text_model(
            CLIPTextModelWithProjection, "text_encoder_2"
        )
        parts["tokenizer_2"] = tokenizer
    else:
        kind, control = (
            diffusers.StableDiffusionPipeline,
            config("control_v11p_sd15_openpose"),
        )
        parts |= {"safety_checker": None, "feature_extractor": None}
    parts["unet"] = random_model(
        diffusers.UNet2DConditionModel, config(f"{family}/unet"), dtype, device
    )
    parts["vae"] = random_model(
        diffusers.AutoencoderKL, config(f"{family}/vae"), dtype, device
    )
    scheduler = diffusers.DDIMScheduler.from_pretrained(configs / family / "scheduler")
    controlnet = random_model(diffusers.ControlNetModel, control, dtype, device)
    pipeline = base.add_controlnet(kind(scheduler=scheduler, **parts), controlnet)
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
    guide = make_guide(Scene(people, side + 8, side), "openpose", "auto")
    [(pixels, _)] = Sampler(pipeline, adapter, device)(
        [guide], ["a park"], [0], Sampling(steps=1)
    )
    assert pixels.shape == (side, side + 8, 3)
    assert len(calls) == layers and all(calls)
