"""Make the stand-in's weights.

Usage: python train.py STAGE OUT --seconds S --scenes N

Run `text` first. The other stages can be started together on one GPU: each compiles its
step, then waits for the file it needs (in the order vae, estimator, unet, controlnet).
OUT/latents.pt is scratch, passed from unet to controlnet.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from pathlib import Path

import cv2
import estimator
import numpy as np
import scenes
import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, ControlNetModel, UNet2DConditionModel
from torch import Tensor, nn
from training.fitting import (
    CHUNK,
    DEVICE,
    GPU,
    autocast,
    fit,
    pick,
    place,
    save,
    signed,
    wait,
)
from training.hints import training_hint
from training.text import SCHEDULER, TEXT_WIDTH, embed_captions, make_text

SEED = 1000  # evaluation sets use small seeds
WEIGHTS = "diffusion_pytorch_model.safetensors"


def render_all(world: scenes.Scenes) -> Tensor:
    compiled = torch.compile(scenes.paint)

    def painter(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        for tensor in tensors:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled(*tensors)

    images = torch.empty(
        len(world.yaw), 3, scenes.SIZE, scenes.SIZE, dtype=torch.uint8, device=DEVICE
    )
    for i in range(0, len(images), CHUNK):
        images[i : i + CHUNK] = scenes.render(
            world.take(slice(i, i + CHUNK), DEVICE), painter if GPU else scenes.paint
        )[0]
    return images


def train_vae(out: Path, seconds: float, count: int) -> None:
    images = render_all(scenes.sample(count, SEED + 1))
    vae = place(
        AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(24, 48, 64, 80),
            latent_channels=8,
            norm_num_groups=8,
            sample_size=scenes.SIZE,
        )
    )

    def batch() -> tuple[Tensor, Tensor]:
        x = signed(images[pick(count, 32)])
        return x, torch.randn(len(x), 8, 16, 16, device=DEVICE)

    def loss(x: Tensor, noise: Tensor) -> Tensor:
        mean, logvar = vae.quant_conv(vae.encoder(x)).float().chunk(2, 1)
        logvar = logvar.clamp(-30, 20)
        error = (
            vae.decoder(vae.post_quant_conv(mean + noise * (logvar / 2).exp())).float()
            - x
        )
        edges = error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
        divergence = (mean**2 + logvar.exp() - 1 - logvar).mean() / 2
        return (
            error.abs().mean()
            + 4 * error.square().mean()
            + 0.5 * edges
            + 2e-3 * divergence
        )

    def done(model: AutoencoderKL) -> None:
        latents = torch.cat(
            [
                model.encode(signed(x)).latent_dist.sample()
                for x in images[:2000].split(100)
            ]
        )
        model.register_to_config(scaling_factor=round(1 / latents.std().item(), 5))
        save(model, out / "base/vae" / WEIGHTS)

    fit(vae, loss, batch, 2e-3, seconds, lambda: None, done)


def trained_vae(out: Path) -> AutoencoderKL:
    wait(out / "base/vae" / WEIGHTS)
    return place(AutoencoderKL.from_pretrained(out / "base/vae")).requires_grad_(False)


def train_estimator(out: Path, seconds: float, count: int) -> None:
    world = scenes.sample(count, SEED + 2)
    images, world = render_all(world), world.take(slice(None), DEVICE)
    model, grid = place(estimator.Estimator()), estimator.cells(DEVICE)

    def ready() -> None:
        """Pass a third of the images through the VAE, some with noisy latents."""
        vae = trained_vae(out)
        for chunk in images[: count // 3].split(CHUNK):
            with autocast():
                z = vae.encode(signed(chunk)).latent_dist.mean.float()
                sigma = (
                    0.4
                    * torch.rand(len(z), 1, 1, 1, device=DEVICE) ** 2
                    / vae.config.scaling_factor
                )
                decoded = vae.decode(z + sigma * torch.randn_like(z)).sample
            chunk.copy_((decoded.float() * 127.5 + 128).clamp(0, 255))

    def batch() -> tuple[Tensor, ...]:
        rows = pick(count, 128)
        x = signed(images[rows])
        knobs, tint = (
            torch.rand(3, len(x), 1, 1, 1, device=DEVICE),
            torch.randn(len(x), 3, 1, 1, device=DEVICE),
        )
        return (
            x,
            knobs,
            tint,
            torch.randn_like(x),
            world.keypoints[rows],
            world.present[rows],
            world.shirt[rows],
        )

    def loss(
        x: Tensor,
        knobs: Tensor,
        tint: Tensor,
        noise: Tensor,
        joints: Tensor,
        present: Tensor,
        shirts: Tensor,
    ) -> Tensor:
        x = x + knobs[0] ** 2 * (F.avg_pool2d(x, 3, 1, 1, count_include_pad=False) - x)
        centre, reach, heat, offset, shirt = model(
            x * (0.85 + 0.3 * knobs[1]) + 0.04 * tint + 0.12 * knobs[2] ** 3 * noise
        )
        centres = (joints[:, :, 5:7] + joints[:, :, 11:13]).mean(2, keepdim=True) / 2
        delta = (
            torch.cat([centres, joints], 2)[..., None] - grid
        )  # batch, person, centre and joints, xy, cell
        distance = delta.square().sum(3) + 1e6 * ~present[..., None, None]
        nearest = distance.amin(1)
        owner = (
            distance == nearest[:, None]
        ).float()  # each cell serves its nearest person
        target = torch.exp(-nearest / (2 * 3.5**2))
        to_joints = (owner[:, :, :1, None] * delta[:, :, 1:]).sum(1) / estimator.REACH
        to_nearest = (owner[:, :, 1:, None] * delta[:, :, 1:]).sum(1) / estimator.STRIDE
        colour = (
            owner[:, :, :1]
            * (shirts[..., None] == torch.arange(6, device=DEVICE))[..., None]
        ).sum(1)
        at_centre, at_joint = (
            target[:, 0] / target[:, 0].sum(),
            target[:, 1:] / target[:, 1:].sum(),
        )
        return (
            40 * F.binary_cross_entropy_with_logits(centre, target[:, :1])
            + 60 * F.binary_cross_entropy_with_logits(heat, target[:, 1:])
            + 4 * (at_centre * (reach - to_joints.flatten(1, 2)).abs().mean(1)).sum()
            + (
                at_joint * (offset.unflatten(1, (17, 2)) - to_nearest).abs().mean(2)
            ).sum()
            - 0.3 * (at_centre * (colour * shirt.log_softmax(1)).sum(1)).sum()
        )

    fit(
        model,
        loss,
        batch,
        3e-3,
        seconds,
        ready,
        lambda model: save(model, out / "estimator.safetensors"),
    )


def new_unet() -> UNet2DConditionModel:
    return place(
        UNet2DConditionModel(
            sample_size=16,
            in_channels=8,
            out_channels=8,
            block_out_channels=(96, 128, 128),
            layers_per_block=1,
            down_block_types=(
                "CrossAttnDownBlock2D",
                "CrossAttnDownBlock2D",
                "DownBlock2D",
            ),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
            cross_attention_dim=TEXT_WIDTH,
            attention_head_dim=4,
            norm_num_groups=16,
        )
    )


def fit_denoiser(
    model: nn.Module,
    predict: Callable,
    data: list[Tensor],
    size: int,
    peak: float,
    seconds: float,
    ready: Callable,
    path: Path,
) -> None:
    """Noise prediction, leaning towards the noisy steps that decide the layout."""
    alphas = SCHEDULER.alphas_cumprod.to(DEVICE)

    def batch() -> tuple[Tensor, ...]:
        rows = pick(len(data[0]), size)
        latents, *conditions = (tensor[rows].float() for tensor in data)
        t = (1000 * torch.rand(len(rows), device=DEVICE) ** 0.85).long().clamp(max=999)
        return latents, torch.randn_like(latents), t, *conditions

    def loss(latents: Tensor, noise: Tensor, t: Tensor, *conditions: Tensor) -> Tensor:
        alpha = alphas[t][:, None, None, None]
        predicted = predict(
            alpha.sqrt() * latents + (1 - alpha).sqrt() * noise, t, *conditions
        )
        return ((predicted.float() - noise).square() / alpha.clamp(min=0.03)).mean()

    fit(model, loss, batch, peak, seconds, ready, lambda model: save(model, path))


def train_unet(out: Path, seconds: float, count: int) -> None:
    world, unet = scenes.sample(count, SEED), new_unet()
    images, text = render_all(world), embed_captions(out, world, SEED)
    latents = torch.randn(count, 8, 16, 16, device=DEVICE, dtype=torch.float16)

    def ready() -> None:
        vae = trained_vae(out)
        for source, target in zip(
            images.split(CHUNK), latents.split(CHUNK), strict=True
        ):
            with autocast():
                target.copy_(
                    vae.encode(signed(source)).latent_dist.mean.float()
                    * vae.config.scaling_factor
                )
        torch.save(latents.cpu(), out / "latents.pt")
        wait(out / "estimator.safetensors")  # only to have the GPU alone

    def predict(x: Tensor, t: Tensor, text: Tensor) -> Tensor:
        return unet(x, t, text, return_dict=False)[0]

    fit_denoiser(
        unet,
        predict,
        [latents, text],
        256,
        1.5e-3,
        seconds,
        ready,
        out / "base/unet" / WEIGHTS,
    )


def train_controlnet(out: Path, seconds: float, count: int) -> None:
    """Uses the first `count` scenes of the UNet's."""
    world = scenes.sample(count, SEED)
    people = zip(
        world.present.sum(1).tolist(),
        world.keypoints.numpy(),
        world.yaw.numpy(),
        strict=True,
    )
    jobs = [
        (i, keypoints[:n], yaws[:n]) for i, (n, keypoints, yaws) in enumerate(people)
    ]
    hints = np.empty((count, 3, scenes.SIZE, scenes.SIZE), np.uint8)
    cv2.setNumThreads(0)
    with multiprocessing.get_context("fork").Pool(8 if GPU else 1) as pool:
        for i, hint in enumerate(pool.imap(training_hint, jobs, 100)):
            hints[i] = hint
    unet, widths = new_unet().requires_grad_(False), (16, 32, 64, 96)
    controlnet = place(
        ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=widths)
    )
    latents = torch.randn(count, 8, 16, 16, device=DEVICE, dtype=torch.float16)
    data = [
        latents,
        embed_captions(out, world, SEED + 3),
        torch.from_numpy(hints).to(DEVICE),
    ]

    def ready() -> None:
        wait(out / "base/unet" / WEIGHTS)
        trained = UNet2DConditionModel.from_pretrained(out / "base/unet")
        fresh = ControlNetModel.from_unet(
            trained, conditioning_embedding_out_channels=widths
        )
        for conv in (
            fresh.controlnet_cond_embedding.conv_in,
            *fresh.controlnet_cond_embedding.blocks,
        ):
            nn.init.kaiming_normal_(
                conv.weight
            )  # the default lets a sparse hint fade out
        unet.load_state_dict(trained.state_dict())
        controlnet.load_state_dict(fresh.state_dict())
        latents.copy_(torch.load(out / "latents.pt")[:count])

    def predict(x: Tensor, t: Tensor, text: Tensor, hint: Tensor) -> Tensor:
        down, mid = controlnet(x, t, text, hint / 255, return_dict=False)
        return unet(
            x,
            t,
            text,
            down_block_additional_residuals=down,
            mid_block_additional_residual=mid,
            return_dict=False,
        )[0]

    fit_denoiser(
        controlnet,
        predict,
        data,
        128,
        1e-3,
        seconds,
        ready,
        out / "controlnet" / WEIGHTS,
    )


if __name__ == "__main__":
    stages = {
        "text": make_text,
        "vae": train_vae,
        "estimator": train_estimator,
        "unet": train_unet,
        "controlnet": train_controlnet,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stage", choices=stages)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--scenes", type=int, default=200_000)
    arguments = parser.parse_args()
    torch.manual_seed(SEED)
    torch.backends.cudnn.benchmark = True
    stages[arguments.stage](arguments.out, arguments.seconds, arguments.scenes)
