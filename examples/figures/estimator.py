"""A small bottom-up COCO-17 pose estimator for the world of scenes.py.

People are peaks of a torso-centre heatmap. Their joints are regressed from the centre
and then drawn towards nearby peaks of the joint heatmaps.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("estimator.safetensors")
SIZE, STRIDE = 128, 4
REACH = 16  # pixels per unit of a centre-to-joint offset
THRESHOLD = 0.3  # least centre heat of a person
HEADS = (
    1,
    34,
    17,
    34,
    6,
)  # centre heat, joints from centre, joint heat, joint offsets, shirt


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


class Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_conv(width, width), _conv(width, width)[:2])

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self[1](self[0](x)))


class Estimator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down4 = nn.Sequential(_conv(3, 32, 2), _conv(32, 64, 2), Block(64))
        self.down8 = nn.Sequential(_conv(64, 80, 2), Block(80))
        self.down16 = nn.Sequential(
            _conv(80, 96, 2), Block(96), Block(96), Block(96), nn.Conv2d(96, 80, 1)
        )
        self.up8 = nn.Sequential(Block(80), nn.Conv2d(80, 64, 1))
        self.up4 = nn.Sequential(Block(64), Block(64), _conv(64, 96))
        self.head = nn.Conv2d(96, sum(HEADS), 1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Images (B, 3, 128, 128) in [-1, 1] to a (B, channels, cells) map a head."""
        fine = self.down4(images)
        middle = self.down8(fine)
        middle = self.up8(middle + F.interpolate(self.down16(middle), scale_factor=2))
        return (
            self.head(self.up4(fine + F.interpolate(middle, scale_factor=2)))
            .float()
            .flatten(2)
            .split(HEADS, 1)
        )


def cells(device: str | torch.device = "cpu") -> Tensor:
    """Pixel x and y of each output cell's centre, (2, cells)."""
    line = (torch.arange(SIZE // STRIDE, device=device) + 0.5) * STRIDE
    return torch.stack(torch.meshgrid(line, line, indexing="xy")).flatten(1)


def load(path: str | Path = WEIGHTS) -> Estimator:
    model = Estimator()
    model.load_state_dict(load_file(path))
    return model.eval()


@torch.no_grad()
def detect(model: Estimator, image: Image.Image) -> list[tuple[np.ndarray, float, int]]:
    """Like `estimate`, with each person's index into scenes.SHIRTS as a third item."""
    pixels = torch.from_numpy(
        np.array(image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    )
    pixels = pixels.permute(2, 0, 1)[None].to(model.head.weight) / 127.5 - 1
    centre, reach, heat, offset, shirt = (maps[0].cpu() for maps in model(pixels))
    grid, heat, centre = (
        cells(),
        heat.sigmoid(),
        centre.sigmoid().view(1, SIZE // STRIDE, -1),
    )
    peaks = (centre * (centre == F.max_pool2d(centre, 3, 1, 1))).flatten()
    candidates = grid + STRIDE * offset.unflatten(0, (17, 2))
    people, kept = [], []
    for peak, cell in zip(*peaks.topk(20), strict=True):
        if peak < THRESHOLD:
            break
        rough = grid[:, cell] + REACH * reach[:, cell].view(17, 2)
        support = heat * torch.exp(
            -(candidates - rough[..., None]).square().sum(1) / (2 * 4**2)
        )
        weight = support[:, None] ** 2
        joints = ((weight * candidates).sum(-1) + 0.05 * rough) / (
            weight.sum(-1) + 0.05
        )
        if any((joints - other).norm(dim=1).median() < STRIDE for other in kept):
            continue
        kept.append(joints)
        confidence = support.amax(1, keepdim=True)
        rows = torch.cat([joints * torch.tensor(image.size) / SIZE, confidence], 1)
        people.append(
            (
                rows.numpy(),
                float(peak**0.25 * confidence.mean()),
                int(shirt[:, cell].argmax()),
            )
        )
    return sorted(people, key=lambda person: -person[1])


def estimate(model: Estimator, image: Image.Image) -> list[tuple[np.ndarray, float]]:
    """Each person's (17, 3) x, y and confidence, with their score; best first."""
    return [(keypoints, score) for keypoints, score, _ in detect(model, image)]
