"""What the bases share whose denoiser is a transformer over text and image tokens.

Each person's prompt is appended to the scene's, and an attention mask lets only that
person's region of the image see it. Image tokens always see each other: masking those
too splits the picture in two.

N tokens in all, S of text, L of the image, P people with a prompt.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, ClassVar, Self

import diffusers
import torch
from PIL import Image
from torch import Tensor, nn

from posekit.controlpose.conditioning.control import Conditioning
from posekit.controlpose.conditioning.pictures import References
from posekit.controlpose.model.masks import person_regions
from posekit.controlpose.pipelines.families.base import Family, ModelChoice
from posekit.controlpose.pipelines.loading.controlnets import NO_CONTROLNET
from posekit.controlpose.pipelines.loading.lora import fuse_loras
from posekit.controlpose.pipelines.loading.parts import load_folder, quietly
from posekit.controlpose.pipelines.loading.stable_diffusion import BASES
from posekit.controlpose.pipelines.presets import Preset
from posekit.controlpose.pipelines.sampling import Sampling
from posekit.errors import PosekitError
from posekit.runtime.device import pick_dtype
from posekit.runtime.hub import loading, reachable

_SCENE = -1  # the owner of the scene's own text tokens
_LEAST_SHARE = 0.3  # of a patch, for it to see a person's prompt; not tuned
_CACHED_PROMPTS = 64


@dataclass
class PersonPrompts:
    """Which text belongs to whom, for one image."""

    owners: Tensor  # (S,) a row of `regions`, or _SCENE
    regions: Tensor  # (P, L) bool
    masks: dict[tuple, Tensor] = field(default_factory=dict)

    def mask(self, length: int, text_at: int, image_at: int | None) -> Tensor:
        """(N, N), true where a token may see another. Any others count as the scene's.

        Args:
            image_at: Where the image's tokens start, if they are there.
        """
        if (key := (length, text_at, image_at)) not in self.masks:
            allowed = self.regions.new_ones(length, length)
            for row, region in enumerate(self.regions):
                own = self.regions.new_zeros(length)
                own[text_at : text_at + len(self.owners)] = self.owners == row
                group = own.clone()
                if image_at is not None:
                    group[image_at : image_at + len(region)] = region
                allowed &= (~own[:, None] | group) & (group[:, None] | ~own)
            self.masks[key] = allowed
        return self.masks[key]


class TransformerFamily(Family):
    """Makes one image at a time, since each has a text of its own length.

    Attributes:
        pipelines: The names of diffusers' pipeline without and with a ControlNet.
        model_classes: The class of each part of the base that has weights.
        people: None leaves the models as they were.
    """

    pipelines: ClassVar[tuple[str, str]]
    default_controlnet: ClassVar[str]
    model_classes: ClassVar[dict[str, Any]]
    native_size, text_limit, batch_limit = 1024, 512, 1

    def __init__(self, pipeline: Any, device: torch.device, offload: bool) -> None:
        super().__init__(pipeline, device, offload)
        self.stride *= 2  # A token is a patch of 2 x 2 latents.
        self.people: PersonPrompts | None = None
        self.embed = lru_cache(_CACHED_PROMPTS)(self._embed)
        for layer, text_only in self._attentions():
            hook = partial(self._restrict, text_only)
            layer.register_forward_pre_hook(hook, with_kwargs=True)

    @classmethod
    def dtype_for(cls, choice: ModelChoice) -> torch.dtype:
        return pick_dtype(choice.precision, choice.device, large=True)

    @classmethod
    def load(cls, choice: ModelChoice) -> tuple[Self, dict[str, Any]]:
        base = BASES.get(str(choice.base), str(choice.base))
        preset = Preset.of(base)
        scheduler = choice.scheduler or preset.scheduler
        unusable = {
            "the trained adapter (--adapter)": choice.adapter,
            "reference images (--character-image, --ip-adapter)": choice.ip_adapter,
            "a T2I-Adapter": choice.controlnet == "t2i-adapter",
            "another --scheduler than its own": scheduler not in (None, "model"),
        }
        for feature in filter(unusable.get, unusable):
            raise cls.cannot_use(feature)
        dtype = cls.dtype_for(choice)
        plain, controlled = (getattr(diffusers, name) for name in cls.pipelines)
        with loading(base, "--base"), quietly():
            pipeline = load_folder(plain, reachable(base), cls.model_classes, dtype)
        control = str(choice.controlnet or preset.controlnet or cls.default_controlnet)
        if control != NO_CONTROLNET:
            with loading(control, "--controlnet"), quietly():
                model = cls._load_controlnet(control, pipeline.transformer, dtype)
            if model is None:
                raise PosekitError(
                    f"The ControlNet {control} does not fit this {cls.name}. Give "
                    "--controlnet one made for it."
                )
            pipeline = controlled(**pipeline.components, controlnet=model)
        fuse_loras(pipeline, choice.loras)
        style = choice.sticks or "openpose"
        names = choice.names(base, control, "model", style, dtype)
        family = cls(pipeline, choice.device, choice.offload)
        family.defaults = preset.applied_to(cls.defaults)
        return family, names

    def check(self, sampling: Sampling) -> None:
        super().check(sampling)
        if sampling.pose_guidance:
            raise self.cannot_use("--pose-guidance")

    @contextmanager
    def conditioned(
        self,
        batch: Sequence[Conditioning],
        prompts: Sequence[str],
        sampling: Sampling,
        references: References,
    ) -> Iterator[dict[str, Any]]:
        if references:
            raise self.cannot_use("reference images")
        ([image], [prompt]) = batch, prompts
        own = {row: text for row, text in enumerate(image.prompts) if text}
        texts = [self.embed(prompt, False)[0]]  # each (S, E)
        texts += (self.embed(text, True)[0] for text in own.values())
        arguments = self._arguments(torch.cat(texts), prompt, sampling)
        if self.controlnet is not None:
            # A picture, which the pipeline scales for its autoencoder as it knows to.
            arguments["control_image"] = Image.fromarray(image.skeletons)
            arguments["controlnet_conditioning_scale"] = float(sampling.control_scale)
        if own:
            keypoints, grid = torch.from_numpy(image.keypoints), image.grid(self.stride)
            regions = person_regions(keypoints[None], grid, image.depth_order)
            share = regions.share[0, list(own)].flatten(1)
            # Someone smaller than a patch still gets the one that they are in.
            least = share.amax(1, keepdim=True).clamp(1e-6, _LEAST_SHARE)
            lengths = torch.tensor([len(text) for text in texts])
            owners = torch.arange(_SCENE, len(own)).repeat_interleave(lengths)
            self.people = PersonPrompts(
                owners.to(self.device), (share >= least).to(self.device)
            )
        try:
            yield arguments
        finally:
            self.people = None

    def add_noise(self, clean: Tensor, noise: Tensor, step: int) -> Tensor:
        return clean.lerp(noise, float(self.pipeline.scheduler.sigmas[step]))

    def _restrict(
        self, text_only: bool, layer: nn.Module, args: tuple, kwargs: dict[str, Any]
    ) -> tuple[tuple, dict[str, Any]] | None:
        if self.people is None:
            return None
        tokens = args[0] if args else kwargs["hidden_states"]
        return args, kwargs | {
            "attention_mask": self._mask(self.people, text_only, tokens, kwargs)
        }

    @classmethod
    @abstractmethod
    def _load_controlnet(cls, name: str, transformer: Any, dtype: torch.dtype) -> Any:
        """The ControlNet, or None if it does not fit `transformer`."""

    @abstractmethod
    def _attentions(self) -> Iterator[tuple[nn.Module, bool]]:
        """Each attention layer that sees text, and whether it sees nothing else."""

    @abstractmethod
    def _mask(
        self, people: PersonPrompts, text_only: bool, tokens: Tensor, kwargs: dict
    ) -> Tensor | None:
        """The mask for an attention layer that is called with these arguments."""

    @abstractmethod
    def _embed(self, prompt: str, of_person: bool) -> tuple[Tensor, ...]:
        """A prompt's tokens (S, E), and whatever else the encoders give."""

    @abstractmethod
    def _arguments(self, tokens: Tensor, prompt: str, sampling: Sampling) -> dict:
        """The pipeline's arguments for the joined prompts and the control's timing."""
