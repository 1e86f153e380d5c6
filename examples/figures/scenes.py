"""A procedural world of human figures with exact COCO-17 labels.

Usage: python scenes.py OUT --count N --seed S [--several | --crowd PEOPLE]
"""

import argparse
import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

SIZE, SLOTS = 128, 3
FINE = 2 * SIZE  # supersampled canvas
SHIRTS = {
    "red": (0.92, 0.10, 0.10),
    "green": (0.05, 0.72, 0.22),
    "blue": (0.12, 0.35, 1.00),
    "yellow": (1.00, 0.93, 0.10),
    "purple": (0.64, 0.18, 0.85),
    "orange": (1.00, 0.52, 0.04),
}
BACKGROUNDS = {  # sky, ground
    "on grass": ((0.60, 0.78, 0.95), (0.47, 0.60, 0.36)),
    "on sand": ((0.66, 0.88, 0.88), (0.86, 0.78, 0.58)),
    "in snow": ((0.70, 0.73, 0.79), (0.94, 0.95, 0.97)),
    "at night": ((0.15, 0.18, 0.36), (0.33, 0.36, 0.44)),
}
PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = ["nose"] + [f"{side}_{name}" for name in PAIRS for side in ("left", "right")]
SHIRT, TROUSERS, SKIN, SHOE, TORSO, HEAD = range(6)
# Each capsule's radius in body heights, and material: five on the trunk, seven a side.
PARTS = [
    (0.088, HEAD),
    (0.016, SKIN),
    (0.028, SKIN),
    (0.070, TORSO),
    (0.056, TROUSERS),
] + 2 * [
    (0.060, TORSO),
    (0.040, TORSO),
    (0.037, SHIRT),
    (0.029, SKIN),
    (0.048, TROUSERS),
    (0.038, TROUSERS),
    (0.027, SHOE),
]


class Scenes(NamedTuple):
    """N scenes with three slots each, or more in a crowd. Slot 0 is the nearest."""

    present: Tensor  # (N, 3) bool
    keypoints: Tensor  # (N, 3, 17, 2) pixels; left and right are the person's own
    yaw: Tensor  # (N, 3) degrees; 0 faces the camera, 90 the image's right
    shirt: Tensor  # (N, 3) index into SHIRTS
    background: Tensor  # (N,) index into BACKGROUNDS
    horizon: Tensor  # (N,) pixels
    height: Tensor  # (N, 3) standing height in pixels
    capsules: Tensor  # (N, 3, parts, 2, 3) end points: x right, y down, z to the camera
    axes: Tensor  # (N, 3, 2, 3, 3) left, up and forward of the torso and of the head

    def take(self, rows: slice, device: str | torch.device = "cpu") -> "Scenes":
        return Scenes(*(field[rows].to(device) for field in self))


def _turn(axis: int, degrees: Tensor) -> Tensor:
    """Rotation matrices about x (0), y (1) or z (2)."""
    i, j, angle = (axis + 1) % 3, (axis + 2) % 3, degrees.deg2rad()
    matrix = torch.eye(3).repeat(*angle.shape, 1, 1)
    matrix[..., i, i] = matrix[..., j, j] = angle.cos()
    matrix[..., j, i], matrix[..., i, j] = angle.sin(), -angle.sin()
    return matrix


def sample(count: int, seed: int, crowd: int = 0) -> Scenes:
    """Draw scenes on the CPU. A smaller count gives a prefix of a larger one.

    With `crowd`, each has that many people, who are short and fill the image's width.
    """
    slots = crowd or SLOTS
    draws = iter(
        torch.rand(
            count, slots, 48, generator=torch.Generator().manual_seed(seed)
        ).unbind(-1)
    )

    def uniform(low: float = 0.0, high: float = 1.0, skew: float = 1.0) -> Tensor:
        return low + (high - low) * next(draws) ** skew

    def at(frame: Tensor, x: float, y: float, z: float = 0.0) -> Tensor:
        return frame @ torch.tensor([x, y, z], dtype=torch.float32)

    # Body space: from the pelvis, x to the person's left, y up, z forward; height 1.
    yaw = uniform(0, 360)
    root = _turn(1, yaw)
    torso = (
        root
        @ _turn(0, uniform(-6, 22, 2))
        @ _turn(2, uniform(-9, 9))
        @ _turn(1, uniform(-12, 12))
    )
    head = torso @ _turn(1, uniform(-22, 22)) @ _turn(0, uniform(-12, 10))
    neck = at(torso, 0, 0.30)
    skull = neck + at(head, 0, 0.125, 0.005)
    nose = skull + at(head, 0, -0.014, 0.086)
    parts = [
        (skull, skull),
        (nose, nose),
        (neck, skull),
        (at(torso, 0, 0.08), at(torso, 0, 0.25)),
    ]
    parts.append((at(root, 0.045, 0), at(root, -0.045, 0)))
    sides = []
    for s in (1, -1):
        shoulder, hip = at(torso, s * 0.122, 0.29), at(root, s * 0.062, 0)
        arm = (
            torso
            @ _turn(0, -uniform(-35, 80, 1.5))
            @ _turn(2, s * uniform(6, 140, 2.4))
        )
        forearm = arm @ _turn(1, s * uniform(-60, 60)) @ _turn(0, -uniform(0, 115, 1.4))
        thigh = (
            root @ _turn(0, -uniform(-24, 62, 1.6)) @ _turn(2, s * uniform(0, 26, 1.6))
        )
        shin = thigh @ _turn(0, uniform(0, 80, 2.2))
        elbow, knee = shoulder + at(arm, 0, -0.165), hip + at(thigh, 0, -0.23)
        wrist, ankle = elbow + at(forearm, 0, -0.155), knee + at(shin, 0, -0.22)
        eye, ear = (
            skull + at(head, s * 0.034, 0.014, 0.080),
            skull + at(head, s * 0.086, 0),
        )
        sides.append((eye, ear, shoulder, elbow, wrist, hip, knee, ankle))
        parts += [
            (at(torso, s * 0.042, 0.075), at(torso, s * 0.058, 0.255)),
            (at(torso, 0, 0.29), shoulder),
        ]
        parts += [(shoulder, elbow), (elbow, wrist), (hip, knee), (knee, ankle)]
        parts.append((ankle + at(shin, 0, -0.018), ankle + at(shin, 0, -0.018, 0.06)))
    flip = torch.tensor([1.0, -1.0, 1.0])
    joints = (
        torch.stack(
            [nose] + [joint for pair in zip(*sides, strict=True) for joint in pair], 2
        )
        * flip
    )
    capsules = torch.stack([torch.stack(ends, 2) for ends in parts], 2) * flip
    radii = torch.tensor([radius for radius, _ in PARTS])[:, None, None]
    low, high = (capsules - radii).amin((2, 3)), (capsules + radii).amax((2, 3))

    # Layout: people huddle or spread out, in a left-to-right order unrelated to depth.
    people = 1 + (uniform()[:, :1] > torch.tensor([0.38, 0.74])).sum(1, keepdim=True)
    huddle = uniform()[:, :1] < 0.42
    if crowd:
        people, huddle = torch.full_like(people, crowd), torch.zeros_like(huddle)
    present = torch.arange(slots) < people
    rank = (uniform() + ~present).argsort(1).argsort(1) - (people - 1) / 2
    tallest = torch.where(huddle, 0.9, 1.02 - 0.12 * people.clamp(max=SLOTS))
    height = SIZE * (
        0.55 + (tallest - 0.55) * (0.6 * uniform()[:, :1] + 0.4 * uniform())
    )
    ground = SIZE * (
        uniform(0.92, 0.98)[:, :1]
        - uniform(0, 0.025)[:, :1] * torch.arange(slots)
        + uniform(-0.01, 0.01)
    )
    height = torch.minimum(height, (ground - 1) / (high - low)[..., 1])
    gap = torch.where(
        huddle,
        uniform(0.17, 0.3)[:, :1] * height.mean(1, True),
        uniform(0.9, 1.1)[:, :1] * SIZE / people,
    )
    slack = (SIZE - gap * (people - 1) - 56).clamp(min=0)
    x = SIZE / 2 + gap * rank + slack * uniform(-0.5, 0.5)[:, :1] + uniform(-2, 2)
    x = x.clamp(1 - low[..., 0] * height, SIZE - 1 - high[..., 0] * height)
    origin = torch.stack([x, ground - high[..., 1] * height, torch.zeros_like(x)], -1)
    distinct = torch.cat([uniform(), uniform()], 1).argsort(1)
    distinct = (
        distinct[distinct < len(SHIRTS)].view(count, -1).repeat(1, slots)[:, :slots]
    )
    return Scenes(
        present=present,
        keypoints=(joints * height[..., None, None] + origin[:, :, None])[..., :2],
        yaw=yaw,
        shirt=torch.where(
            uniform()[:, :1] < 0.8, distinct, uniform(0, len(SHIRTS)).long()
        ),
        background=uniform(0, len(BACKGROUNDS))[:, 0].long(),
        horizon=SIZE * uniform(0.42, 0.68)[:, 0],
        height=height,
        capsules=capsules * height[..., None, None, None] + origin[:, :, None, None],
        axes=torch.stack([torso, head], 2).transpose(-1, -2) * flip,
    )


def paint(
    capsules: Tensor, axes: Tensor, height: Tensor, shirt: Tensor, side: int = FINE
) -> tuple[Tensor, Tensor]:
    """Colours (P, 3, side, side) and masks (P, side, side) of P single people."""
    x = ((torch.arange(side, device=height.device) + 0.5) * (SIZE / side))[None, None]
    y, height = x.transpose(1, 2), height[:, None, None]
    capsules, axes = capsules[..., None, None], axes[..., None, None]
    depth = torch.full_like(x + y + height, -1e4)
    facing, material = torch.zeros_like(depth), torch.zeros_like(depth)
    for k, (radius, kind) in enumerate(PARTS):
        (ax, ay, az), (dx, dy, dz) = (
            capsules[:, k, 0].unbind(1),
            (capsules[:, k, 1] - capsules[:, k, 0]).unbind(1),
        )
        t = (((x - ax) * dx + (y - ay) * dy) / (dx * dx + dy * dy + 1e-6)).clamp(0, 1)
        inside = (
            (radius * height) ** 2 - (x - ax - t * dx) ** 2 - (y - ay - t * dy) ** 2
        )
        bulge = inside.clamp(min=1e-6).sqrt()
        z = az + t * dz + bulge
        hit = (inside > 0) & (z > depth)
        depth, facing = (
            torch.where(hit, z, depth),
            torch.where(hit, bulge / (radius * height), facing),
        )
        material = torch.where(hit, kind, material)

    def local(frame: int, origin: Tensor) -> list[Tensor]:
        u, v, w = x - origin[:, 0], y - origin[:, 1], depth - origin[:, 2]
        return [
            (u * a[:, 0] + v * a[:, 1] + w * a[:, 2]) / height
            for a in axes[:, frame].unbind(1)
        ]

    (tx, ty, tz), (hx, hy, hz) = (
        local(0, capsules[:, 3, 1]),
        local(1, capsules[:, 0, 0]),
    )
    face = (material == HEAD) & (hz > 0.012) & (hy < 0.052)
    layers = [
        (material == TROUSERS, (0.12, 0.12, 0.16)),
        (material == SHOE, (0.55, 0.42, 0.34)),
        (material == HEAD, (0.33, 0.18, 0.08)),  # hair
        ((material == SKIN) | face, (0.98, 0.74, 0.62)),
        (
            face & ((hx.abs() - 0.034) ** 2 + (hy - 0.014) ** 2 < 0.013**2),
            (0.08, 0.06, 0.06),
        ),  # eyes
        (
            (material == TORSO) & (tz > 0) & (tx**2 + (ty + 0.035) ** 2 < 0.046**2),
            (1.0, 1.0, 1.0),
        ),  # emblem
        (
            (material == TORSO) & (tz < 0) & (tx.abs() < 0.021),
            (0.08, 0.08, 0.10),
        ),  # stripe
    ]
    rgb = list(shirt[..., None, None].unbind(1))
    for mask, colour in layers:
        rgb = [
            torch.where(mask, new, old) for new, old in zip(colour, rgb, strict=True)
        ]
    return torch.stack(rgb, 1) * (0.62 + 0.38 * facing[:, None]), depth > -1e4


def render(scenes: Scenes, painter: Callable = paint) -> tuple[Tensor, Tensor]:
    """uint8 images (N, 3, SIZE, SIZE), and whole silhouettes (N, slots, FINE, FINE)."""
    device = scenes.height.device
    sky, ground = torch.tensor(list(BACKGROUNDS.values()), device=device)[
        scenes.background
    ][..., None].unbind(1)
    below = (
        (torch.arange(FINE, device=device) + 0.5) / FINE
        - scenes.horizon[:, None] / SIZE
    )[:, None]
    canvas = (torch.where(below > 0, ground, sky) * (1 - 0.2 * below.abs()))[
        ..., None
    ].repeat(1, 1, 1, FINE)
    slots = scenes.present.shape[1]
    masks = torch.zeros(len(canvas), slots, FINE, FINE, dtype=torch.bool, device=device)
    shirts = torch.tensor(list(SHIRTS.values()), device=device)[scenes.shirt]
    for slot in reversed(range(slots)):
        rows = scenes.present[:, slot].nonzero()[:, 0]
        rgb, mask = painter(
            *(
                field[rows, slot]
                for field in (scenes.capsules, scenes.axes, scenes.height, shirts)
            )
        )
        canvas[rows], masks[rows, slot] = (
            torch.where(mask[:, None], rgb, canvas[rows]),
            mask,
        )
    return (
        torch.nn.functional.avg_pool2d(canvas, FINE // SIZE) * 255
    ).round().byte(), masks


def view(yaw: float) -> str:
    """Front and back are each 120 degrees wide; the rest is side."""
    away = abs((yaw + 180) % 360 - 180)
    return "front" if away < 60 else "back" if away > 120 else "side"


def wearing(colour: str) -> str:
    return f"in {'an' if colour == 'orange' else 'a'} {colour} shirt"


def caption(colours: list[str], background: str, rng: random.Random) -> str:
    """Name the people in random order, so that the text does not tell their places."""
    if len(colours) > SLOTS:  # The stand-in counts no further, nor reads that long.
        return f"three people {background}"
    *others, last = [
        f"a person {wearing(colour)}" for colour in rng.sample(colours, len(colours))
    ]
    if not others:
        return f"{last} {background}"
    count = ("two", "three")[len(others) - 1]
    return f"{count} people {background}, {', '.join(others)} and {last}"


def _annotate(scenes: Scenes, masks: Tensor, row: int, slot: int) -> dict:
    """One person's COCO record. Hidden joints have a position, and visibility 1."""
    points, mask, step = scenes.keypoints[row, slot], masks[slot], SIZE / FINE
    column, line = (points / step).long().clamp(0, FINE - 1).T
    hidden = masks[:slot, line, column].any(0)
    left, _, forward = scenes.axes[row, slot, 1, :, 2]
    hidden[:5] |= (
        torch.stack([forward, forward + 0.4 * left, forward - 0.4 * left, left, -left])
        < -0.3
    )
    ys, xs = mask.nonzero().T.tolist()
    colour, yaw = list(SHIRTS)[scenes.shirt[row, slot]], scenes.yaw[row, slot].item()
    return {
        "category_id": 1,
        "iscrowd": 0,
        "num_keypoints": len(JOINTS),
        "area": len(xs) * step**2,
        "keypoints": [
            v
            for (x, y), h in zip(points.tolist(), hidden.tolist(), strict=True)
            for v in (round(x, 2), round(y, 2), 2 - h)
        ],
        "bbox": [
            step * v
            for v in (min(xs), min(ys), max(xs) + 1 - min(xs), max(ys) + 1 - min(ys))
        ],
        "caption": f"a person {wearing(colour)}",
        "shirt": colour,
        "view": view(yaw),
        "yaw": round(yaw, 1),
        "depth": slot,
        "occluded": round((masks[:slot].any(0) & mask).sum().item() / len(xs), 3),
        # What `paint` needs, so that score.py can draw the person alone.
        "figure": {
            key: getattr(scenes, key)[row, slot].double().round(decimals=3).tolist()
            for key in ("capsules", "axes", "height")
        },
    }


def _lone(count: int, seed: int, views: Sequence[str]) -> Scenes:
    scenes = sample(12 * count + 200, seed)  # 13% of them show one person in each view.
    rows: dict[str, list[int]] = {"front": [], "side": [], "back": []}
    for row in (~scenes.present[:, 1]).nonzero()[:, 0].tolist():
        rows[view(scenes.yaw[row, 0].item())].append(row)
    chosen = [rows[views[n % len(views)]].pop(0) for n in range(count)]
    return Scenes(*(field[chosen] for field in scenes))


def write(
    out: Path,
    count: int,
    seed: int,
    several: bool = False,
    crowd: int = 0,
    views: Sequence[str] = (),
) -> None:
    """Write images/*.png and annotations.json. People are listed from left to right.

    With `several`, scenes of one person are passed over. With `views`, each scene has
    one person, and they take those views in turn.
    """
    from PIL import Image

    (out / "images").mkdir(parents=True, exist_ok=True)
    scenes = sample(2 * count + 50 if several else count, seed, crowd)
    if several:  # 62% of the scenes qualify
        scenes = Scenes(*(field[scenes.present[:, 1]] for field in scenes))
    if views:
        scenes = _lone(count, seed, views)
    rng, images, annotations = random.Random(seed), [], []
    for row in range(count):
        (pixels,), (masks,) = render(scenes.take(slice(row, row + 1)))
        name = f"{row:06d}.png"
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(out / "images" / name)
        people = [
            _annotate(scenes, masks, row, slot)
            for slot, present in enumerate(scenes.present[row])
            if present
        ]
        text = caption(
            [person["shirt"] for person in people],
            list(BACKGROUNDS)[scenes.background[row]],
            rng,
        )
        if len(people) == 1 and people[0]["view"] == "back" and rng.random() < 0.5:
            text += ", seen from behind"
        images.append(
            {
                "id": row + 1,
                "file_name": name,
                "width": SIZE,
                "height": SIZE,
                "caption": text,
            }
        )
        for person in sorted(people, key=lambda person: person["bbox"][0]):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": row + 1, **person}
            )
    categories = [
        {"id": 1, "name": "person", "supercategory": "person", "keypoints": JOINTS}
    ]
    info = {"description": f"Procedural figures, seed {seed}"}
    data = {
        "info": info,
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }
    (out / "annotations.json").write_text(json.dumps(data))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--several", action="store_true", help="no lone people")
    parser.add_argument("--crowd", type=int, default=0, help="people in each scene")
    write(**vars(parser.parse_args()))
