"""The real page in headless Chromium, against `posekit label` with a stand-in model."""

import json
import resource
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from posekit.formats import read_labels
from posekit.io.output import Output
from posekit.media.video_writer import VideoWriter

NAMED = ["images", "--labels", "labels.json", "--keypoints", "red,green,blue,yellow"]
FIRST = "images/1.png"


def test_from_an_empty_file_to_an_export_with_a_restart(photos, server, tab, stored):
    Path("labels.json").touch()
    running = server("images", "--labels", "labels.json")
    page = tab(running.address)
    page.page.fill("[name=title]", "card")
    page.page.fill("[name=keypoints]", "red\ngreen\nblue\nyellow")
    page.page.fill("[name=skeleton]", "red - green")
    page.page.click("text=Start labelling")
    page.counts("dialog[open]", 0)
    page.click(*photos[0])
    page.press("Enter")

    page.shows("#standing", "The model's prediction")
    page.counts("#marks .prediction", 4)
    page.counts("#marks .doubt", 1)
    second = page.index()
    page.drag(photos[second][3] + (0, 6), photos[second][3])
    page.counts("#marks .prediction", 3)
    page.saved()
    assert list(stored()) == [FIRST]  # The prediction is on disk, but not as a label.

    running.kill()
    running = server("images", "--labels", "labels.json")
    page = tab(running.address)
    page.shows("#standing", "Draft")
    page.counts("#marks .prediction", 3)
    assert page.index() == second
    page.press("Enter")
    page.shows("#standing", "The model's prediction")
    third = page.index()
    page.hover(photos[third][0])
    page.press("h")
    page.hover(photos[third][3] + (0, 6))
    page.press("x")
    page.press("Enter")
    page.shows("#errors", "1.5 px")
    page.saved()

    page.press("Control+e")
    page.shows("#command", "posekit predict images --support labels.json --out found")
    page.page.select_option("#export-dialog select", "deeplabcut")
    page.page.click("#export-dialog [name=write]")
    page.shows("#exported", "1 mark of a hidden point")
    exported = read_labels("labels-exports/deeplabcut/config.yaml")
    assert exported.categories[0].keypoint_names == ("red", "green", "blue", "yellow")
    assert len(exported.images) == 3
    for entry, own in exported.instances():
        index = int(Path(entry.file_name).stem) - 1
        assert_allclose(own.points[own.labelled], photos[index][own.labelled], atol=1)
    assert stored()[f"images/{third + 1}.png"][0, :, 2].tolist() == [1, 2, 2, 0]
    assert read_labels("labels.json").categories[0].skeleton == ((0, 1),)
    said = running.interrupt()
    assert said.count("Stopped.") == 1 and "holds 3 accepted" in said
    assert running.process.returncode == 0


@pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="fills the disk as on Linux"
)
def test_edits_outlive_a_full_disk_a_reload_and_a_kill(photos, server, tab, stored):
    running = server(*NAMED, "--model", "absent")
    page = tab(running.address)
    page.shows("#errors", "Cannot load the model 'absent'")
    before = Path("labels.json").read_bytes()
    limits = resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (20, limits[1]))
    page.click(*photos[0][:2])
    page.shows("#saved", "Not saved")
    page.shows("#trouble", "Cannot write")
    page.page.reload()
    page.counts("#marks .point", 2)
    page.shows("#saved", "Not saved")
    assert Path("labels.json").read_bytes() == before
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, limits)
    page.saved()

    running.kill()
    page.page.click("#keypoints >> text=blue")
    page.click(*photos[0][2:])
    page.press("Enter")
    page.shows("#trouble", "posekit is not running")
    page.page.close()
    tab(server(*NAMED, "--model", "absent").address).shows("#progress", "1 accepted")
    assert_allclose(stored()[FIRST][0, :, :2], photos[0], atol=0.2)


def test_a_second_tab_overwrites_nothing(photos, server, tab, stored):
    Path("truth.json").rename("labels.json")
    address = server(*NAMED, "--model", "absent").address
    one, other = tab(address), tab(address)
    other.page.route("**/api/status*", lambda route: route.abort())  # It falls behind.
    other.shows("#trouble", "not running")
    one.drag(photos[0][0], (10, 10))
    one.saved()
    other.drag(photos[0][1], (80, 10))
    other.shows("dialog[open]", "changed elsewhere")
    other.press("Enter")
    other.shows("dialog[open]", "changed elsewhere")
    assert_allclose(stored()[FIRST][0, :2, :2], [(10, 10), photos[0][1]], atol=0.2)
    other.page.click("text=Keep the saved version")
    other.saved()
    other.press("Control+z")  # The version that lost is not gone.
    other.saved()
    assert_allclose(stored()[FIRST][0, :2, :2], [photos[0][0], (80, 10)], atol=0.2)


def test_animals_tracks_and_undo_in_a_reviewed_video(
    world, server, tab, stored, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rng, name = np.random.default_rng(0), "<img src=x onerror=alert(1)>"
    frame = world.ground(rng, 192, 96)
    left, right = (world.draw(frame, rng, (x, 48), 60)[0] for x in (48, 144))
    with VideoWriter(Output("clip.mp4")) as video:
        for _ in range(12):
            video.write(frame)
    results = {
        "categories": [{"id": 1, "name": name, "keypoints": [name, "b", "c", "d"]}],
        "images": [{"id": n, "file_name": "clip.mp4", "frame": n} for n in range(12)],
        "annotations": [
            {
                "image_id": n,
                "keypoints": np.c_[left + 30 * (n >= 7), [2] * 4].ravel().tolist(),
                "keypoint_scores": [0.8] * 4,
                "track_id": 1,
                "track_name": name,
            }
            for n in range(12)
        ],
    }
    Path("found.json").write_text(json.dumps(results))
    page = tab(
        server("clip.mp4", "--labels", "l.json", "--review", "found.json").address
    )
    page.shows("#name", "frame 7")
    page.shows("#flags", "moved 42 px")
    page.shows("#keypoints", name)
    page.counts("img[src=x]", 0)

    page.press("ArrowLeft")
    page.shows("#name", "frame 6")
    page.shows("#standing", "Result under review")
    page.press("Enter")
    page.shows("#name", "frame 7")
    page.press("p")
    page.shows("#standing", "Accepted")
    page.saved()
    page.press("b")
    page.drag((110, 10), (180, 86))
    page.shows("#standing", "Changes not accepted yet")
    page.saved()
    assert len(stored("l.json")[6]) == 1
    page.press("t")
    page.page.keyboard.type("second\n")
    page.counts("dialog[open]", 0)
    page.press("Enter")
    page.shows("#name", "frame 7")
    page.press("p")
    page.shows("#standing", "Accepted")
    page.saved()
    assert_allclose(stored("l.json")[6][:, :3, :2], [left[:3], right[:3]], atol=1.5)
    tracks = [(i.track_id, i.track_name) for _, i in read_labels("l.json").instances()]
    assert tracks == [(1, name), (2, "second")]

    page.press("Shift+X")
    page.saved()
    assert len(stored("l.json")[6]) == 1
    page.press("PageUp")
    page.shows("#name", "frame 0")
    page.press("Control+z")
    page.shows("#name", "frame 6")
    page.counts("#animals button", 2)
    page.saved()
    assert len(stored("l.json")[6]) == 2
    assert json.loads(Path("found.json").read_text()) == results


def test_a_click_lands_on_the_pixel_that_is_drawn_under_it(photos, server, tab, stored):
    picture = np.zeros((80, 96, 3), np.uint8)
    picture[30, 40] = 255
    cv2.imwrite(FIRST, picture)
    page = tab(server(*NAMED, "--model", "absent").address)
    page.hover((30, 30))
    page.page.mouse.wheel(0, -150)
    page.drag((30, 30), (25, 40))
    brightest = """async () => {
        await new Promise((drawn) => requestAnimationFrame(drawn));
        const canvas = document.querySelector("#picture");
        const { width, height, left, top } = canvas.getBoundingClientRect();
        const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
        let [x, y, n] = [0, 0, 0];
        for (let i = 0; i < data.length / 4; i++) {
            if (data[4 * i] < 100) continue;
            [x, y] = [x + i % canvas.width, y + Math.floor(i / canvas.width)];
            n += 1;
        }
        return [left + x / n + 0.5, top + y / n + 0.5];
    }"""
    page.page.mouse.click(*page.page.evaluate(brightest))
    page.press("Enter")
    page.saved()
    assert_allclose(stored()[FIRST][0, 0], (40, 30, 2), atol=0.2)


def test_the_editing_keys_and_a_second_category(photos, server, tab, stored):
    Path("images/2.png").write_bytes(b"not a picture")
    names = ["--keypoints", "nose,left_ear,right_ear", "--model", "absent"]
    page = tab(server("images", "--labels", "labels.json", *names).address)
    page.press("Enter")
    page.shows("#toast", "no points here")
    page.press("x")  # The nose is left out.
    page.click((20, 20), (60, 20))
    page.press("m")
    page.press("ArrowUp")
    page.press("Shift+ArrowDown")
    page.page.keyboard.down("Shift")
    page.drag((60, 20), (70, 30))
    page.page.keyboard.up("Shift")
    page.press("l")
    page.click((70, 30), (30, 31))
    page.counts("#marks .bone", 1)
    page.press("Escape")

    page.press("k")
    page.page.click("text=New category")
    page.page.fill("[name=title]", "ball")
    page.page.fill("[name=keypoints]", "centre")
    page.page.click("[name=save]")
    page.counts("dialog[open]", 0)
    page.click((50, 60))
    page.page.select_option("#order", "sequence")
    page.press("Enter")
    page.shows("#unreadable", "2.png is damaged")
    page.press("n")
    page.shows("#name", "3.png")
    page.press("Shift+Enter")
    page.shows("#name", "4.png")
    page.saved()
    labels = read_labels("labels.json")
    (animal, ball), nothing = (entry.instances for entry in labels.images)
    assert animal.labelled.tolist() == [False, True, True]
    assert_allclose(animal.points[1:], [(70, 30), (30, 31)], atol=0.3)
    assert_allclose(ball.points, [(50, 60)], atol=0.2)
    assert (labels.category(ball.category_id).name, nothing) == ("ball", [])
    assert labels.categories[0].skeleton == ((1, 2),)

    page.page.click("#timeline", position={"x": 5, "y": 5})
    page.shows("#name", "1.png")
    page.press("r")
    page.saved()
    assert list(stored()) == ["images/3.png"]


def test_an_edit_that_can_never_be_saved_can_be_given_up(photos, server, tab):
    page = tab(server(*NAMED, "--model", "absent").address)
    Path("labels.json").write_text("{ damaged")
    page.click(photos[0][0])
    page.shows("#trouble", "not valid JSON")
    page.page.click("#abandon")
    page.saved()
    page.counts("#marks .point", 0)
    assert page.page.evaluate("localStorage.length") == 0
