"""The family of Stable Diffusion 1.5 and SDXL, whose denoiser is a UNet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from posekit.controlpose.conditioning.control import ORDER_SETTLED, Conditioning
from posekit.controlpose.conditioning.pictures import References
from posekit.controlpose.model.adapter import PoseAdapter
from posekit.controlpose.pipelines.cuda_graphs import CudaGraphForward
from posekit.controlpose.pipelines.families.base import (
    AfterStep,
    Family,
    ModelChoice,
    as_batch,
)
from posekit.controlpose.pipelines.hooks import AttentionHooks, HookInputs, overlap_fade
from posekit.controlpose.pipelines.loading import controlnets, ip_adapter, weights
from posekit.controlpose.pipelines.loading import stable_diffusion as loading
from posekit.controlpose.pipelines.loading.lora import fuse_loras
from posekit.controlpose.pipelines.presets import FILE_NAME, Preset
from posekit.controlpose.pipelines.sampling import Sampling
from posekit.controlpose.pipelines.schedulers import on_host, set_scheduler
from posekit.controlpose.pipelines.text import TextEncoder
from posekit.controlpose.recipe import Recipe
from posekit.errors import PosekitError
from posekit.runtime.cuda_graphs import can_replay
from posekit.runtime.device import to_device
from posekit.runtime.recipes import build_recipe
from posekit.runtime.runs import Run


class UNetFamily(Family):
    """Person prompts and the trained adapter act through `hooks`."""

    name = "Stable Diffusion"

    def __init__(
        self,
        pipeline: Any,
        adapter: PoseAdapter | None,
        device: torch.device,
        offload: bool = False,
        *,
        graphs: bool = False,
        cache_gigabytes: float = 0.25,
    ) -> None:
        for model in (pipeline.unet, pipeline.vae, controlnets.controlnet_of(pipeline)):
            if model is not None and device.type != "mps":
                model.to(memory_format=torch.channels_last)
        super().__init__(pipeline, device, offload)
        self.native_size = loading.native_size(pipeline)
        self.t2i_adapter = pipeline.components.get("adapter")
        if self.t2i_adapter is not None:
            self.stride = max(self.stride, self.t2i_adapter.downscale_factor)
        self.takes_references = pipeline.unet.encoder_hid_proj is not None
        if self.takes_references:
            # diffusers gives a batch one mask, and shrinks it well only by halves.
            levels = len(pipeline.unet.config.block_out_channels)
            self.batch_limit, self.stride = 1, self.stride * 2 ** (levels - 1)
        self._inputs_at: Callable[[int], HookInputs] | None = None  # by step
        self.text = TextEncoder(pipeline, device, cache_gigabytes)
        self.hooks = AttentionHooks(
            pipeline.unet, self.controlnet, adapter.to(device) if adapter else None
        )
        for model in filter(None, (pipeline.unet, self.controlnet)):
            model.register_forward_pre_hook(partial(_send_timestep, device))
        if graphs and not offload:
            for model in filter(None, (pipeline.unet, self.controlnet)):
                model.forward = CudaGraphForward(model.forward, self.hooks)

    @classmethod
    def load(cls, choice: ModelChoice) -> tuple[Self, dict[str, Any]]:
        dtype = loading.generation_dtype(choice.precision, choice.device)
        run = (
            Run.find(choice.adapter, "--adapter", FILE_NAME) if choice.adapter else None
        )
        config = weights.run_config(run) if run else None
        base = choice.base or (config.base if config else "sd15")
        pipeline, base = loading.load_base(base, dtype)
        preset, style = Preset.of(base), choice.sticks
        if run and config:
            weights.check_fit(run, config, pipeline, base)
            preset.controlnet = config.controlnet
            preset = preset.under(Preset.of(run.folder))
            style = style or (None if choice.controlnet else config.sticks)
        pipeline, control = controlnets.load_controlnet(
            pipeline, base, choice.controlnet or preset.controlnet, dtype
        )
        fuse_loras(pipeline, choice.loras)
        scheduler = choice.scheduler or preset.scheduler or "unipc"
        set_scheduler(pipeline, scheduler)
        if choice.ip_adapter:
            ip_adapter.load_ip_adapter(pipeline, choice.ip_adapter, dtype)
        adapter, defaults = None, cls.defaults
        if run and config:
            recipe = build_recipe(Recipe, config.recipe)
            defaults = defaults.changed(depth_order=recipe.depth_order)  # as it learned
            parts = weights.trained_parts(pipeline, recipe)
            run.require_finished(config.recipe.get("steps", 0), or_warn=True)
            weights.load_parts(parts, run.weights(), run)
            adapter = getattr(parts.eval(), "adapter", None)
        graphs = can_replay(choice.device)
        family = cls(pipeline, adapter, choice.device, choice.offload, graphs=graphs)
        if control == controlnets.NO_CONTROLNET:
            preset.pose_guidance = None
        family.defaults = preset.applied_to(defaults)
        style = style or loading.default_style(pipeline, control)
        return family, choice.names(base, control, scheduler, style, dtype)

    def check(self, sampling: Sampling) -> None:
        super().check(sampling)
        if sampling.plain and self.hooks.adapter is not None:
            raise PosekitError(
                "--plain is the baseline without --adapter. Pass only one."
            )
        timed = (sampling.control_start, sampling.control_end) != (0, 1)
        if timed and self.controlnet is None:
            raise PosekitError("--control-start and --control-end need a ControlNet.")
        if sampling.pose_guidance:
            if not self._guided:
                raise self.cannot_use("--pose-guidance with a distilled UNet")
            if not (self.controlnet or self.t2i_adapter or self.hooks.both_sides):
                raise PosekitError("--pose-guidance needs a ControlNet to act on.")

    def tokenizer(self, of_person: bool) -> tuple[Any, int]:
        return self.pipeline.tokenizer, self.pipeline.tokenizer.model_max_length

    @contextmanager
    def conditioned(
        self,
        batch: Sequence[Conditioning],
        prompts: Sequence[str],
        sampling: Sampling,
        references: References,
    ) -> Iterator[dict[str, Any]]:
        grid = batch[0].grid(self.pipeline.vae_scale_factor)
        inputs = self.hooks.prepare(batch, grid, self.text)
        image = as_batch([one.skeletons for one in batch], self.device)
        arguments = self._control_arguments(image, sampling)
        negatives = [sampling.negative_prompt or None] * len(prompts)
        for side, texts in {"": prompts, "negative_": negatives}.items():
            arguments[f"{side}prompt_embeds"], pooled = self.text(texts)
            if pooled is not None:
                arguments[f"{side}pooled_prompt_embeds"] = pooled
        if self.takes_references:
            arguments |= ip_adapter.reference_arguments(
                batch[0], references, grid, sampling.reference_scale, self.device
            )
        elif references:
            raise PosekitError(
                'Reference images need an IP-Adapter. Pass ip_adapter="default" to '
                "from_pretrained."
            )
        settled = None
        if self.controlnet is not None:
            fade = overlap_fade(batch, sampling.guidance) if self._guided else None
            if any(one.unhidden is not None for one in batch):
                whole = as_batch([one.skeletons_at(0) for one in batch], self.device)
                # Both hints get one shape, so that one CUDA graph serves all steps.
                unfaded = None if fade is None else torch.ones_like(fade)
                settled = self._with_hint(inputs, whole, unfaded)
            inputs = self._with_hint(inputs, image, fade)
        vae, vae_dtype = self.pipeline.vae, self.pipeline.vae.dtype
        self._inputs_at = self._by_step(inputs, settled or inputs, sampling)
        self.hooks.inputs = self._inputs_at(0)
        try:
            with on_host(self.pipeline.scheduler, self.device):
                yield arguments
        finally:
            self.hooks.inputs = self._inputs_at = None
            # SDXL's pipeline decodes in fp32, and casts back only if that succeeds.
            if vae.dtype != vae_dtype:
                vae.type(vae_dtype)

    def add_noise(self, clean: Tensor, noise: Tensor, step: int) -> Tensor:
        scheduler = self.pipeline.scheduler
        return scheduler.add_noise(clean, noise, scheduler.timesteps[step : step + 1])

    def _by_step(
        self, first: HookInputs, settled: HookInputs, sampling: Sampling
    ) -> Callable[[int], HookInputs]:
        """What steers each step. `settled` takes over once the depth order is."""
        scheduler = self.pipeline.scheduler
        limit = ORDER_SETTLED * scheduler.config.num_train_timesteps
        strengths = to_device(torch.tensor([1.0, sampling.negative_pose]), self.device)

        def inputs_at(step: int) -> HookInputs:
            late = step and settled is not first and scheduler.timesteps[step] < limit
            inputs = settled if late else first
            if not sampling.pose_guidance:
                return inputs
            guided = step / sampling.steps >= sampling.pose_guidance_start
            return inputs._replace(negative_pose=strengths[int(guided)])

        return inputs_at

    def _control_arguments(self, image: Tensor, sampling: Sampling) -> dict[str, Any]:
        scale = float(sampling.control_scale)
        if self.t2i_adapter is not None:
            # The public one for SDXL learned from skeletons in OpenCV's BGR order.
            swap = controlnets.is_sdxl(self.pipeline)
            image = image.flip(1) if swap else image
            return {"image": image, "adapter_conditioning_scale": scale}
        if self.controlnet is None:
            return {}
        arguments: dict[str, Any] = {
            "controlnet_conditioning_scale": scale,
            "control_guidance_start": sampling.control_start,
            "control_guidance_end": sampling.control_end,
        }
        if controlnets.is_plain(self.pipeline):
            return arguments | {"image": image}
        mode = controlnets.UNION_POSE_MODE
        return arguments | {"control_image": [image], "control_mode": [mode]}

    def _callback_arguments(self, after_step: AfterStep) -> dict[str, Any]:
        def between_steps(step: int, latents: Tensor) -> Tensor:
            if self._inputs_at and step + 1 < len(self.pipeline.scheduler.timesteps):
                self.hooks.inputs = self._inputs_at(step + 1)
            return after_step(step, latents)

        if self.t2i_adapter is None:
            return super()._callback_arguments(between_steps)
        # Its pipelines have only the older callback, which returns nothing.
        return {"callback": lambda step, _, x: x.copy_(after_step(step, x))}

    @property
    def _guided(self) -> bool:
        """A UNet that was distilled to take the guidance has no negative side."""
        return self.pipeline.unet.config.time_cond_proj_dim is None

    def _with_hint(
        self, inputs: HookInputs, image: Tensor, fade: Tensor | None
    ) -> HookInputs:
        controlnet: Any = self.controlnet
        order = controlnet.config.controlnet_conditioning_channel_order
        if order == "bgr" and controlnets.is_plain(self.pipeline):  # as it would itself
            image = image.flip(1)
        if fade is not None:
            image = torch.cat([fade.to(image) * image, image])
        if self.offload:  # Its weights reach the device only while it runs.
            return inputs._replace(skeletons=image)
        hint = controlnet.controlnet_cond_embedding(image.to(controlnet.dtype))
        return inputs._replace(hint=hint)


def _send_timestep(device: torch.device, _: Any, inputs: tuple[Any, ...]) -> Any:
    """A CUDA graph takes it as a tensor on the device."""
    return tuple(to_device(x, device) if torch.is_tensor(x) else x for x in inputs)
