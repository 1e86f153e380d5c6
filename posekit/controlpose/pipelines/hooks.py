"""Hooks that bring person prompts and pose tokens into unchanged diffusers models.

They sit on the text attention layers, whose output joins the residual stream. Unlike
attention processors, hooks reach the ControlNet and survive LoRAs and processor swaps.

B images, P people, L positions, C channels, S text tokens of E channels.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import recursively_apply
from torch import Tensor, nn

from posekit.controlpose.conditioning.control import Conditioning
from posekit.controlpose.conditioning.depth import overlaps
from posekit.controlpose.model import masks
from posekit.controlpose.model.adapter import PoseAdapter, text_attentions
from posekit.controlpose.model.attention import PoseTokens
from posekit.controlpose.pipelines.text import TextEncoder
from posekit.runtime.device import to_device

# The rest stays with the scene's prompt, or a crowd would lose its place and style.
_OWN_WEIGHT = 0.85  # Stored adapters were trained under this value.
# How many times over guidance adds the near person where people overlap, at most.
_FRONT_GUIDANCE = 2  # Only sampling uses it, so no weights depend on it.
# The UNet's arguments for what a ControlNet or a T2I-Adapter adds to it.
_RESIDUALS = (
    "down_block_additional_residuals",
    "mid_block_additional_residual",
    "down_intrablock_additional_residuals",
)


class HookInputs(NamedTuple):
    """What steers one batch. The dictionaries are keyed by L, and empty when unused."""

    texts: Tensor | None  # (B, P, S, E)
    shares: dict[int, Tensor]  # (B, P, L, 1): the weight of each person's prompt
    tokens: dict[int, PoseTokens]
    covered: Tensor  # (B, 1, H, W): how far each latent cell belongs to anyone
    hint: Tensor | None = None  # the ControlNet's embedding of the skeletons
    # The pose's strength on the negative side of guidance, if not 1. It is a tensor, so
    # that one CUDA graph serves the steps with and without pose guidance.
    negative_pose: Tensor | None = None
    skeletons: Tensor | None = None  # in place of `hint`, to be embedded at each step


class AttentionHooks:
    """Attaches the hooks once. From then on only `inputs` changes.

    The last B rows of a batch are steered. Under guidance the rows before them are the
    negative ones. They get no person prompts, so guidance strengthens those too, and
    they get the adapter only if it was trained to act on both sides.

    Attributes:
        inputs: None leaves the models as they were. With gradient checkpointing it
            must stay in place until after the backward pass.
    """

    def __init__(
        self, unet: Any, controlnet: Any | None, adapter: PoseAdapter | None
    ) -> None:
        self.adapter = adapter
        self.both_sides = adapter is not None and adapter.both_sides
        self.levels = len(unet.config.block_out_channels)
        self.inputs: HookInputs | None = None
        layers = (
            dict(zip(adapter.hosts, adapter.layers, strict=True)) if adapter else {}
        )
        for name, host in text_attentions(unet).items():
            steer = partial(self._steer, layers.get(name))
            host.register_forward_hook(steer, with_kwargs=True)
        unet.register_forward_pre_hook(self._weaken_negative, with_kwargs=True)
        if controlnet is not None:
            for host in text_attentions(controlnet).values():
                host.register_forward_hook(partial(self._steer, None), with_kwargs=True)
            embedding = controlnet.controlnet_cond_embedding
            embedding.forward = partial(self._embed_hint, embedding.forward)

    def prepare(
        self, batch: Sequence[Conditioning], grid: masks.Grid, text: TextEncoder
    ) -> HookInputs:
        """Work out all that stays the same from one denoising step to the next."""
        count = max(1, *(len(conditioning.keypoints) for conditioning in batch))
        keypoints = torch.zeros(len(batch), count, 17, 3)
        prompts: list[str | None] = []
        for row, one in zip(keypoints, batch, strict=True):
            row[: len(one.keypoints)] = torch.from_numpy(one.keypoints)
            prompts += [*one.prompts, *[None] * (count - len(one.prompts))]
        prompted = torch.tensor([p is not None for p in prompts]).view(-1, count, 1, 1)
        keypoints = to_device(keypoints, text.device)
        cover, share = masks.person_regions(keypoints, grid, batch[0].depth_order)
        covered = cover.amax(1, keepdim=True)
        texts, shares = None, {}
        if prompted.any():
            texts = text(prompts).tokens.unflatten(0, (-1, count))
            share = _OWN_WEIGHT * share * to_device(prompted, share.device)
            for _ in range(self.levels):
                shares[share[0, 0].numel()] = share.flatten(2)[..., None].to(texts)
                share = masks.halve(share)
        tokens = self.adapter(keypoints, cover) if self.adapter else {}
        return HookInputs(texts, shares, tokens, covered)

    def _steer(
        self,
        layer: nn.Module | None,
        host: nn.Module,
        args: tuple,
        kwargs: dict,
        output: Tensor,
    ) -> Tensor | None:
        inputs = self.inputs
        if inputs is None or (layer is None and inputs.texts is None):
            return None
        B, L = len(inputs.covered), output.shape[1]
        x, negative, steered = args[0][-B:], output[:-B], output[-B:]
        if inputs.texts is not None:
            # The layer's own forward, which has its LoRAs and does not run hooks again.
            P = inputs.texts.shape[1]
            own = host.forward(
                x.repeat_interleave(P, 0), **_with_texts(kwargs, inputs.texts)
            ).unflatten(0, (B, P))
            steered = steered + (inputs.shares[L] * (own - steered[:, None])).sum(1)
        if layer is not None:
            steered = steered + layer(x.float(), inputs.tokens[L])
            if len(negative) and self.both_sides:
                update = layer(args[0][:-B].float(), inputs.tokens[L])
                if inputs.negative_pose is not None:
                    update = inputs.negative_pose * update
                negative = negative + update
        return torch.cat([negative.to(output.dtype), steered.to(output.dtype)])

    def _weaken_negative(
        self, unet: nn.Module, args: tuple, kwargs: dict[str, Any]
    ) -> tuple[tuple, dict[str, Any]] | None:
        """Guidance then pushes towards the pose, as it does towards the prompt."""
        inputs = self.inputs
        if inputs is None or inputs.negative_pose is None:
            return None
        B, strength = len(inputs.covered), inputs.negative_pose

        def weaken(residual: Tensor) -> Tensor:
            return torch.cat([strength * residual[:-B], residual[-B:]])

        residuals = {key: kwargs[key] for key in _RESIDUALS if key in kwargs}
        return args, kwargs | recursively_apply(weaken, residuals)

    def _embed_hint(self, embed: Any, image: Tensor) -> Tensor:
        inputs = self.inputs
        # The stock ControlNet embeds the same picture again for every step and row.
        if inputs is not None and inputs.hint is not None:
            return torch.cat([inputs.hint] * (len(image) // len(inputs.hint)))
        if inputs is not None and inputs.skeletons is not None:
            repeats = len(image) // len(inputs.skeletons)
            image = torch.cat([inputs.skeletons.to(image)] * repeats)
        return embed(image)


def overlap_fade(batch: Sequence[Conditioning], guidance: float) -> Tensor | None:
    """Fades the skeletons where people overlap, for the negative side of guidance.

    Only the nearest person is drawn there, so guidance pushes them to the front. The
    drawing alone often fails to bring a thin arm in front of a torso.
    """
    if guidance <= 1 or not any(c.depth_order and len(c.people) > 1 for c in batch):
        return None
    height, width = batch[0].grid()
    overlap = torch.from_numpy(
        np.stack([overlaps(c.people, width, height) for c in batch])
    )
    fade = min(_FRONT_GUIDANCE / (guidance - 1), 1)
    return 1 - fade * overlap[:, None].float() if overlap.any() else None


def _with_texts(kwargs: dict[str, Any], texts: Tensor) -> dict[str, Any]:
    """A layer's keyword arguments, with people's prompts (B, P, S, E) as the text."""
    B, P = texts.shape[:2]
    states: Any = texts.flatten(0, 1)
    if isinstance(given := kwargs["encoder_hidden_states"], tuple):
        # An IP-Adapter's image tokens come along, or the blend would weaken them.
        states = states, [images[-B:].repeat_interleave(P, 0) for images in given[1]]
    return kwargs | {"encoder_hidden_states": states}
