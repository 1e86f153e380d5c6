"""Depth order and pose guidance, from the commands to the stand-in's pictures."""

import json

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from posekit import PoseGenerator, PosekitError


def pose(*people):
    records = [
        {"keypoints": np.column_stack([p.points, p.visibility]).tolist()}
        | ({} if p.depth is None else {"depth": p.depth})
        for p in people
    ]
    return {"width": 128, "height": 128, "people": records}


def test_the_nearer_persons_shirt_fills_the_overlap(generator, person):
    for near, channel in (0, 0), (1, 2):
        people = [person(56 + 14 * i, depth=int(i != near)) for i in range(2)]
        [image] = generator.generate(
            pose(*people),
            "two people on grass",
            person_prompts=["a person in a red shirt", "a person in a blue shirt"],
            steps=4,
            guidance=3,
        )
        colour = np.array(image)[46:56, 60:66].mean((0, 1))
        assert colour[channel] > 1.5 * colour[2 - channel]
        hips = [
            one.visibility[j]
            for one, j in zip(image.info["people"], (11, 12), strict=True)
        ]
        assert hips == [2 if near == 0 else 1, 2 if near == 1 else 1]


def test_draw_is_literal_unless_asked(posekit, person, tmp_path):
    def drawn(depths, *flags):
        people = [person(x, depth=d) for x, d in zip((56, 70), depths, strict=True)]
        (tmp_path / "pose.json").write_text(json.dumps(pose(*people)))
        out = "--out", tmp_path / "a.png", "--overwrite"
        assert posekit("draw", tmp_path / "pose.json", *out, *flags).code == 0
        return np.array(Image.open(tmp_path / "a.png"))

    literal = drawn((0, 1))
    assert np.array_equal(literal, drawn((1, 0)))
    left, right = (drawn(depths, "--depth-order") for depths in ((0, 1), (1, 0)))
    assert max(left.sum(), right.sum()) < literal.sum() and (left != right).any()


def test_a_job_of_the_first_release_is_finished_as_it_began(
    generator, person, tmp_path
):
    people = pose(person(56), person(70, 18))
    job = {"count": 2, "steps": 1, "size": (32, 32), "out": tmp_path / "out"}
    job["pose_guidance"] = 0
    wanted = generator.generate(people, depth_order=False, **job)
    first, second = sorted((tmp_path / "out").glob("*.png"))
    settings, text = json.loads(wanted[0].info["posekit"]), PngImagePlugin.PngInfo()
    del settings["format_version"], settings["depth_order"], settings["pose_guidance"]
    text.add_text("posekit", json.dumps(settings))
    wanted[0].save(first, pnginfo=text)
    second.unlink()
    assert np.array_equal(generator.generate(people, resume=True, **job), wanted)
    assert not np.array_equal(generator.generate(people, overwrite=True, **job), wanted)
    with pytest.raises(PosekitError, match="depth_order=True, not False"):
        generator.generate(people, resume=True, depth_order=False, **job)


def test_an_adapter_brings_the_depth_order_that_it_learned(root, figures, generator):
    run = root / "tests/stored/controlpose-0.1.0"
    old = PoseGenerator.from_pretrained(figures / "base", figures / "controlnet", run)
    assert generator.family.defaults.depth_order and not old.family.defaults.depth_order


@pytest.mark.parametrize(
    ("start", "strengths"), [(0, [0.75] * 4), (0.5, [1, 1, 0.75, 0.75])]
)
def test_pose_guidance_weakens_only_the_negative_side(
    generator, person, start, strengths
):
    given, taken, pipeline = [], [], generator.family.pipeline
    hooks = (
        pipeline.controlnet.register_forward_hook(
            lambda _, __, residuals: given.append([*residuals[0], residuals[1]])
        ),
        pipeline.unet.register_forward_pre_hook(
            lambda _, __, own: taken.append(
                [
                    *own["down_block_additional_residuals"],
                    own["mid_block_additional_residual"],
                ]
            ),
            with_kwargs=True,
        ),
    )
    job = {"steps": 4, "guidance": 5, "size": (32, 32), "pose_guidance_start": start}
    generator.generate(pose(person(64)), pose_guidance=1, **job)
    for hook in hooks:
        hook.remove()
    # Guidance gives 0.75 + 5 * (1 - 0.75) = 2 times the ControlNet's effect.
    for strength, *step in zip(strengths, given, taken, strict=True):
        for (negative, positive), (weakened, same) in zip(*step, strict=True):
            assert negative.any() and weakened.equal(strength * negative)
            assert same.equal(positive)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--pose-guidance -1", "0 or more"),
        ("--pose-guidance 1.5 --guidance 2", "--guidance of at least 2.5"),
        ("--pose-guidance 1 --plain", "baseline"),
        ("--depth-order --plain", "baseline"),
        ("--pose-guidance 1 --controlnet none", "needs a ControlNet"),
    ],
)
def test_refusals(posekit, stand_in, tmp_path, flags, words):
    out = "--out", tmp_path / "a.png"
    done = posekit(
        "generate", "--pose", "standing", *stand_in[:2], *out, *flags.split()
    )
    assert done.code == 2 and words in done.err
