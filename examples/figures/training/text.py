"""The stand-in's captions, its tokenizer and its frozen random text encoder."""

import itertools
import json
import random
from collections import Counter
from pathlib import Path

import scenes
import torch
from diffusers import PNDMScheduler
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from training.fitting import DEVICE, save

TOKENS, TEXT_WIDTH = 40, 64
SCHEDULER = PNDMScheduler(
    beta_start=0.00085,
    beta_end=0.012,
    beta_schedule="scaled_linear",
    skip_prk_steps=True,
    steps_offset=1,
)
FILLER = [
    "photo",
    "a picture",
    "high quality",
    "best quality",
    "detailed",
    "cartoon",
    "full body",
    "outdoors",
    "standing",
    "dancing",
    "posing together",
    "simple",
    "sharp",
    "daily life",
    "an illustration",
    "masterpiece",
    "nice",
    "4k",
    "rendering",
    "friends",
]
NOUNS = ("person", "man", "woman", "figure")


def training_caption(
    colours: list[str], background: str, behind: bool, rng: random.Random
) -> str:
    if rng.random() < 0.1:
        return ""
    if rng.random() < 0.4:
        text = scenes.caption(colours, background, rng)
    else:
        people = [
            f"a {rng.choice(NOUNS[:1] * 5 + NOUNS)} "
            + (
                scenes.wearing(c)
                if rng.random() < 0.7
                else rng.choice([f"in {c}", "wearing" + scenes.wearing(c)[2:]])
            )
            for c in rng.sample(colours, len(colours))
        ]
        count = ("one person", "two people", "three people")[len(colours) - 1]
        listed = rng.choice([" and ", ", "]).join(people)
        text = rng.choices(
            [
                f"{listed} {background}",
                f"{count}, {listed}, {background}",
                f"{background}, {listed}",
                listed,
                f"{count} {background}",
            ],
            [3, 3, 1, 2, 1],
        )[0]
    if behind and rng.random() < 0.5:
        text += ", seen from behind"
    while rng.random() < 0.2:
        junk = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(2, 6)))
        filler = rng.choice(FILLER) if rng.random() < 0.7 else junk
        text = rng.choice(
            [f"{filler}, {text}", f"{text}, {filler}", f"{text}.", f"a photo of {text}"]
        )
    return text


def make_text(out: Path, *_: float) -> None:
    """The untrained parts: tokenizer, random text encoder, scheduler and index."""
    base, start, end = out / "base", "<|startoftext|>", "<|endoftext|>"
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in plain + list(range(256, 512 - len(plain)))]
    known = [
        *scenes.SHIRTS,
        *scenes.BACKGROUNDS,
        *NOUNS,
        *FILLER,
        "one two three people and of shirt wearing seen from behind",
    ]
    words = [
        [*word[:-1], word[-1] + "</w>"]
        for word in sorted(set(" ".join(known).split()))
        if word.isalpha()
    ]
    merges = []
    while pairs := Counter(pair for word in words for pair in itertools.pairwise(word)):
        merges.append(pairs.most_common(1)[0][0])
        for word in words:
            for i in range(len(word)):
                if tuple(word[i : i + 2]) == merges[-1]:
                    word[i : i + 2] = ["".join(merges[-1])]
    tokens = dict.fromkeys(
        [*alphabet, *(c + "</w>" for c in alphabet), *map("".join, merges), start, end]
    )
    vocab = {token: index for index, token in enumerate(tokens)}
    special = {"bos_token": start, "eos_token": end, "pad_token": end, "unk_token": end}
    files = {
        "tokenizer/vocab.json": vocab,
        "tokenizer/special_tokens_map.json": special,
        "tokenizer/tokenizer_config.json": {
            "tokenizer_class": "CLIPTokenizer",
            "model_max_length": TOKENS,
            **special,
        },
        "scheduler/scheduler_config.json": {
            **json.loads(SCHEDULER.to_json_string()),
            "clip_sample": False,
        },
        "model_index.json": {
            "_class_name": "StableDiffusionPipeline",
            "requires_safety_checker": False,
            "feature_extractor": [None, None],
            "safety_checker": [None, None],
            "scheduler": ["diffusers", "PNDMScheduler"],
            "text_encoder": ["transformers", "CLIPTextModel"],
            "tokenizer": ["transformers", "CLIPTokenizer"],
            "unet": ["diffusers", "UNet2DConditionModel"],
            "vae": ["diffusers", "AutoencoderKL"],
        },
    }
    for name, content in files.items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(json.dumps(content, indent=2) + "\n")
    (base / "tokenizer/merges.txt").write_text(
        "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges)
    )
    config = CLIPTextConfig(
        vocab_size=len(vocab),
        hidden_size=TEXT_WIDTH,
        intermediate_size=128,
        projection_dim=TEXT_WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=TOKENS,
        bos_token_id=vocab[start],
        eos_token_id=vocab[end],
        pad_token_id=vocab[end],
    )
    model = CLIPTextModel(config)
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            nn.init.normal_(
                weight,
                std=1
                if "token_embedding" in name
                else 0.25
                if "position" in name
                else 0.04,
            )
    # The published key names, which every version of transformers reads.
    wrapper = nn.ModuleDict({"text_model": getattr(model, "text_model", model)})
    save(wrapper, base / "text_encoder/model.safetensors")
    model.config.dtype = torch.float32  # transformers loads in the config's dtype
    model.config.save_pretrained(base / "text_encoder")


@torch.no_grad()
def embed_captions(out: Path, world: scenes.Scenes, seed: int) -> Tensor:
    rng, colours, places = (
        random.Random(seed),
        list(scenes.SHIRTS),
        list(scenes.BACKGROUNDS),
    )
    columns = (world.present.sum(1), world.shirt, world.background, world.yaw[:, 0])
    texts = [
        training_caption(
            [colours[i] for i in shirts[:n]],
            places[where],
            n == 1 and scenes.view(yaw) == "back",
            rng,
        )
        for n, shirts, where, yaw in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]
    distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    tokenizer = CLIPTokenizer.from_pretrained(out / "base/tokenizer")
    encoder = CLIPTextModel.from_pretrained(out / "base/text_encoder").to(DEVICE)
    ids = torch.tensor(
        tokenizer(list(distinct), padding="max_length", truncation=True).input_ids,
        device=DEVICE,
    )
    return torch.cat([encoder(chunk)[0].half() for chunk in ids.split(4000)])[
        [distinct[text] for text in texts]
    ]
