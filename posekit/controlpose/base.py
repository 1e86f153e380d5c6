"""Loading Stable Diffusion and its ControlNet into a stock diffusers pipeline."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import safe_open

from posekit.controlpose.skeleton import Sticks
from posekit.errors import PosekitError, unknown_name
from posekit.runtime.device import pick_dtype
from posekit.runtime.hub import loading, reachable

NO_CONTROLNET = "none"

_BASES = {
    "sd15": "stable-diffusion-v1-5/stable-diffusion-v1-5",
    "sdxl": "stabilityai/stable-diffusion-xl-base-1.0",
}
_CONTROLNETS = {  # by the width of the base's text embeddings
    768: "lllyasviel/control_v11p_sd15_openpose",
    2048: "xinsir/controlnet-openpose-sdxl-1.0",
}
_SCHEDULERS: dict[str, tuple[str, dict[str, Any]]] = {
    "ddim": ("DDIMScheduler", {"clip_sample": False}),
    "dpm++": ("DPMSolverMultistepScheduler", {}),
    "dpm++-karras": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
    "lcm": ("LCMScheduler", {}),
    "pndm": ("PNDMScheduler", {"skip_prk_steps": True}),
    "unipc": ("UniPCMultistepScheduler", {}),
}
_SHARED_WITH_CONTROLNET = (
    "in_channels", "block_out_channels", "layers_per_block", "cross_attention_dim",
)  # fmt: skip


def generation_dtype(precision: str, device: torch.device) -> torch.dtype:
    """On CUDA "auto" is fp16: finer than bf16, and what these models are used in."""
    half = precision == "auto" and device.type == "cuda"
    return pick_dtype("fp16" if half else precision, device)


def load_base(base: str | Path, dtype: torch.dtype) -> tuple[Any, str]:
    """The pipeline of a hub id, a folder or a single file, and its full name."""
    name = _BASES.get(str(base), str(base))
    with loading(name, "--base"):
        source = _source(name)
        pipeline = _load(_pipeline_class(source), source, dtype)
    if pipeline.unet.config.in_channels != pipeline.vae.config.latent_channels:
        raise PosekitError(f"{name} edits images. Give --base a text-to-image model.")
    return pipeline, name


def load_controlnet(
    pipeline: Any, base: str, controlnet: str | Path | None, dtype: torch.dtype
) -> tuple[Any, str]:
    """The pipeline with a ControlNet added, and that ControlNet's name.

    Args:
        controlnet: None is the public OpenPose one for this base; "none" leaves it out.
    """
    unet = pipeline.unet.config
    name = str(controlnet or _CONTROLNETS.get(unet.cross_attention_dim, ""))
    if not name:
        raise PosekitError(
            f"posekit knows no OpenPose ControlNet for {base}. Name one with "
            "--controlnet."
        )
    if name == NO_CONTROLNET:
        return pipeline, name
    with loading(name, "--controlnet"):
        model = _load(diffusers.ControlNetModel, _source(name), dtype)
    for key in _SHARED_WITH_CONTROLNET:
        if not np.array_equal(model.config[key], unet[key]):
            raise PosekitError(
                f"The ControlNet {name} does not fit {base}: its {key} is "
                f"{model.config[key]}, not {unet[key]}. Give one made for that base."
            )
    return add_controlnet(pipeline, model), name


def add_controlnet(pipeline: Any, controlnet: Any) -> Any:
    """The ControlNet pipeline of the same components, safety checker included."""
    if is_sdxl(pipeline):
        kind, key = (
            "StableDiffusionXLControlNetPipeline",
            "force_zeros_for_empty_prompt",
        )
    else:
        kind, key = "StableDiffusionControlNetPipeline", "requires_safety_checker"
    options = {key: pipeline.config[key]}
    return getattr(diffusers, kind)(
        **pipeline.components, controlnet=controlnet, **options
    )


def controlnet_of(pipeline: Any) -> Any | None:
    return pipeline.components.get("controlnet")


def is_sdxl(pipeline: Any) -> bool:
    return pipeline.unet.config.addition_embed_type == "text_time"


def native_size(pipeline: Any) -> int:
    """The side of the square images that the base was trained on."""
    return int(np.max(pipeline.unet.config.sample_size)) * pipeline.vae_scale_factor


def default_sticks(pipeline: Any, controlnet: str) -> Sticks:
    """No config tells how a ControlNet's skeletons were drawn, so go by its name."""
    thin = any(word in controlnet.lower() for word in ("thibaud", "openposexl2"))
    return "xinsir" if is_sdxl(pipeline) and not thin else "openpose"


def check_scheduler(name: str) -> None:
    if name not in (*_SCHEDULERS, "model"):
        raise unknown_name("scheduler", name, [*_SCHEDULERS, "model"])


def set_scheduler(pipeline: Any, name: str) -> None:
    """Choose the sampler. "model" keeps the one that came with the base."""
    check_scheduler(name)
    if name != "model":
        kind, options = _SCHEDULERS[name]
        config = pipeline.scheduler.config
        pipeline.scheduler = getattr(diffusers, kind).from_config(config, **options)


def fuse_loras(pipeline: Any, loras: Iterable[str | Path]) -> None:
    """Merge LoRAs, each NAME or NAME:STRENGTH, into the base, so they cost no time."""
    for lora in map(str, loras):
        name, _, strength = lora.rpartition(":")
        try:
            scale = float(strength) if name else 1.0
        except ValueError:
            name, scale = "", 1.0
        name = name or lora
        with loading(name, "--lora"):
            path = Path(name)
            if path.is_file():
                pipeline.load_lora_weights(str(path.parent), weight_name=path.name)
            else:
                pipeline.load_lora_weights(name)
            if not any(pipeline.get_list_adapters().values()):
                raise PosekitError(f"{name} holds no LoRA weights for this base.")
            pipeline.fuse_lora(lora_scale=scale)
            pipeline.unload_lora_weights()


def _source(name: str) -> str:
    """`name`, or its cached folder without a network, sparing diffusers' retries."""
    try:
        return name if Path(name).is_file() else reachable(name)
    except ConnectionError:
        # A pipeline has this file in place of the config.json that was looked for.
        if isinstance(index := try_to_load_from_cache(name, "model_index.json"), str):
            return str(Path(index).parent)
        raise


def _pipeline_class(base: str) -> Any:
    if Path(base).is_file():
        sdxl = any(key.startswith("conditioner.") for key in _checkpoint_keys(base))
    else:
        index = diffusers.DiffusionPipeline.load_config(base)
        if "unet" not in index or "text_encoder" not in index:
            raise PosekitError(
                f"{base} is a {index.get('_class_name')}. Give --base a model of the "
                "Stable Diffusion 1.5 or SDXL family."
            )
        sdxl = "text_encoder_2" in index
    name = "StableDiffusionXLPipeline" if sdxl else "StableDiffusionPipeline"
    return getattr(diffusers, name)


def _checkpoint_keys(path: str) -> list[str]:
    if path.endswith(".safetensors"):
        with safe_open(path, "pt") as file:
            return list(file.keys())
    state = torch.load(path, map_location="meta", weights_only=True)
    return list(state.get("state_dict", state))


def _load(kind: Any, name: str, dtype: torch.dtype) -> Any:
    if Path(name).is_file():
        return kind.from_single_file(name, dtype=dtype)
    # Half-size files exist for some models only, and some folders hold nothing else.
    first, second = (None, "fp16") if dtype == torch.float32 else ("fp16", None)
    try:
        return kind.from_pretrained(name, dtype=dtype, variant=first)
    except (OSError, ValueError) as error:
        try:
            return kind.from_pretrained(name, dtype=dtype, variant=second)
        except (OSError, ValueError):
            if first is None:
                raise error from None
            raise
