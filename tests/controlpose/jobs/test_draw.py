import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from posekit.controlpose.conditioning.control import make_conditioning
from posekit.controlpose.conditioning.scene import PoseScene
from posekit.controlpose.conditioning.skeleton import draw_skeletons


def test_draw_matches_the_reference_pixel_for_pixel(posekit, shared, tmp_path):
    folder = shared / "formats/posekit-pose"
    assert (
        posekit("draw", folder / "two_people.json", "--out", tmp_path / "a.png").code
        == 0
    )
    wanted = np.array(Image.open(folder / "two_people.png").convert("RGB"))
    assert np.array_equal(np.array(Image.open(tmp_path / "a.png")), wanted)


def test_joints_and_limbs_have_openposes_colours(person):
    someone = person(256, 50, 400)
    picture = draw_skeletons([someone], 512, 512)
    joints = {0: (255, 0, 0), 6: (255, 170, 0), 9: (0, 255, 85), 3: (255, 0, 85)}
    for joint, colour in joints.items():
        x, y = someone.points[joint].astype(int)
        assert tuple(picture[y, x]) == colour
    assert tuple(picture[126, 256]) == (255, 85, 0)  # the neck, between the shoulders
    x, y = someone.points[[13, 15]].mean(0).astype(int)
    assert tuple(picture[y, x]) == (0, 51, 153)  # the left shin, at 60%


@pytest.mark.parametrize(
    ("style", "side", "width"),
    [
        ("openpose", 512, 9),
        ("xinsir", 480, 9),
        ("xinsir", 512, 17),
        ("xinsir", 1024, 25),
    ],
)
def test_limb_thickness(person, style, side, width):
    nose = replace(person(200), visibility=np.eye(17)[0])
    assert draw_skeletons([nose], side, side, style).any((0, 2)).sum() == width


def test_a_files_own_neck_hands_and_face_are_drawn(person):
    hand = np.column_stack([np.arange(21) * 12 + 20, np.full(21, 490), np.ones(21)])
    parts = {"neck": np.array([[300.0, 100, 1]]), "left_hand": hand}
    parts["face"] = np.array([[30.0, 30, 1], [60, 30, 0]])
    picture = draw_skeletons([person(256, 50, 400, parts=parts)], 512, 512)
    assert tuple(picture[100, 300]) == (255, 85, 0)
    assert tuple(picture[490, 260]) == (0, 0, 255)
    assert tuple(picture[30, 30]) == (255, 255, 255) and not picture[30, 60].any()


@pytest.mark.parametrize(
    ("fields", "facing", "prompt"),
    [
        ({"back": True}, "auto", "a park, seen from behind"),
        ({"back": True, "caption": "a man"}, "auto", "a man, seen from behind"),
        ({"facing": "back"}, "auto", "a park, seen from behind"),
        ({"facing": "back"}, "keep", "a park, seen from behind"),
        ({"back": True}, "keep", None),
        ({"back": True, "facing": "front"}, "auto", None),
        ({}, "auto", None),
    ],
)
def test_the_back_view_rule(person, fields, facing, prompt):
    someone = person(256, 50, 400, **fields)
    conditioning = make_conditioning(
        PoseScene([someone], 512, 512, "a park"), "openpose", facing
    )
    drawn = [
        conditioning.skeletons[y, x].any() for x, y in someone.points[:5].astype(int)
    ]
    assert conditioning.prompts == [prompt]
    assert drawn == [prompt is None] * 3 + [True] * 2


def test_a_mirror_image_swaps_left_and_right(person):
    waving = person(30)
    waving.points[9] = 60, 5  # the left wrist
    [mirrored] = PoseScene([waving], 128, 128).mirrored().people
    assert mirrored.points[10].tolist() == [68, 5]
    assert mirrored.points[5, 0] > mirrored.points[6, 0]  # still faces the camera


def test_another_size_fits_the_pose_without_stretching(person):
    [fitted] = PoseScene([person(64)], 128, 128).fitted(512, 256).people
    assert np.allclose(fitted.points, 2 * person(64).points + (128, 0))


def test_numbers_stand_above_each_person(posekit, pose_file, person, tmp_path):
    pose = pose_file(person(400, 200), person(100, 300), width=512, height=512)
    assert posekit("draw", pose, "--numbers", "--out", tmp_path / "n.png").code == 0
    white = (np.array(Image.open(tmp_path / "n.png")) > 200).all(-1)
    one, two = white[160:205, 370:430].sum(), white[260:305, 70:130].sum()
    assert 0 < one < two and one + two == white.sum()


def test_a_missing_canvas_is_fitted_and_said(posekit, pose_file, person, tmp_path):
    pose = pose_file(person(3000, 2000, 900), width=None)
    done = posekit("draw", pose, "--out", tmp_path / "a.png")
    assert "no canvas size" in done.err
    ink = np.array(Image.open(tmp_path / "a.png")).any(-1)
    assert ink.shape == (768, 512) and ink.any(1).sum() > 500
    assert not (ink[[0, -1]].any() or ink[:, [0, -1]].any())


def test_each_frame_is_drawn(posekit, pose_file, person, tmp_path):
    frames = [json.loads(pose_file(person(x)).read_text()) for x in (30, 90)]
    (tmp_path / "walk.json").write_text(json.dumps(frames))
    assert posekit("draw", tmp_path / "walk.json", "--out", tmp_path / "out").code == 0
    inks = [np.array(Image.open(p)) for p in sorted((tmp_path / "out").iterdir())]
    assert [round(ink.nonzero()[1].mean(), -1) for ink in inks] == [30, 90]


def test_a_picture_is_not_replaced_unasked(posekit, pose_file, person, tmp_path):
    draw = "draw", pose_file(person(64)), "--out", tmp_path / "a.png"
    assert posekit(*draw).code == 0
    refused = posekit(*draw, "--size", "32x32")
    assert refused.code == 2 and "--overwrite" in refused.err
    assert Image.open(tmp_path / "a.png").size == (128, 128)
    assert posekit(*draw, "--size", "32x32", "--overwrite").code == 0
    assert Image.open(tmp_path / "a.png").size == (32, 32)
