"""The CLIP score of an image against its caption."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from posekit.runtime.device import ShrinkingBatches
from posekit.runtime.pretrained import load_pretrained

_BATCH = 32


class ClipScore:
    """100 times the cosine of the image's and the text's embeddings (eq. S14)."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import CLIPModel, CLIPProcessor

        self._model, self._processor = load_pretrained(
            CLIPModel, CLIPProcessor, name, "--clip", device
        )
        self._batches = ShrinkingBatches(_BATCH)

    def __call__(self, pairs: Sequence[tuple[np.ndarray, str]]) -> list[float]:
        """The score of each RGB image and caption. Long captions lose their end."""
        return self._batches.map(self._score, pairs)

    @torch.inference_mode()
    def _score(self, pairs: Sequence[tuple[np.ndarray, str]]) -> list[float]:
        inputs = self._processor(
            images=[Image.fromarray(rgb) for rgb, _ in pairs],
            text=[caption for _, caption in pairs],
            padding=True,
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        outputs = self._model(**inputs.to(self._model.device))
        # Both embeddings come back with unit length.
        return (100 * (outputs.image_embeds * outputs.text_embeds).sum(dim=1)).tolist()
