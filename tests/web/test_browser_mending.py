"""A project's second hour in the browser: changing, undoing, and mending identities."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from posekit.formats import read_labels

NAMED = ["images", "--labels", "labels.json", "--keypoints", "red,green,blue,yellow"]
REVIEW = ["clip.mp4", "--labels", "labels.json", "--review", "found.json"]
FIRST = "images/1.png"


@pytest.fixture
def labelled(photos, server):
    """The address of a page on which all five cards are accepted."""
    Path("truth.json").rename("labels.json")
    return server(*NAMED, "--model", "absent").address


def camera(page):
    return page.page.evaluate("import('./static/camera.js').then((m) => m.camera)")


def test_keypoints_are_changed_by_keyboard_with_their_labels_and_undone(
    labelled, tab, photos, stored
):
    page = tab(labelled)
    page.press("k")
    page.page.keyboard.type("dark_")  # The focus is at the start of red.
    for key in ["Tab"] * 3 + ["Enter"]:  # Insert below it.
        page.press(key)
    page.page.keyboard.type("neck")
    for key in ["Tab"] * 7 + ["Enter"]:  # Move green down.
        page.press(key)
    for key in ["Tab"] * 7 + ["Enter"]:  # Remove yellow.
        page.press(key)
    page.shows("#consequences", "red becomes dark_red in 5 labels")
    page.shows("#consequences", "Removing yellow deletes it from 5 labels")
    page.press("Enter")
    page.counts("dialog[open]", 0)
    category = read_labels("labels.json").categories[0]
    assert category.keypoint_names == ("dark_red", "neck", "blue", "green")
    assert category.skeleton == ((0, 3),)
    assert_allclose(stored()[FIRST][0, [0, 2, 3], :2], photos[0][[0, 2, 1]], atol=0.01)
    assert stored()[FIRST][0, 1, 2] == 0
    page.press("Control+z")
    page.shows("#keypoints", "yellow")
    assert_allclose(stored()[FIRST][0, :, :2], photos[0], atol=0.01)
    page.press("Control+y")
    page.shows("#keypoints", "neck")


def test_undo_does_not_erase_another_tab_s_work(labelled, tab, photos, stored):
    one, other = tab(labelled), tab(labelled)
    one.drag(photos[0][0], (10, 10))
    one.saved()
    other.page.reload()
    other.counts("#marks .point", 4)
    other.hover(photos[0][1])
    other.press("x")
    other.saved()
    one.counts("#marks .point", 3)
    one.press("Control+z")
    one.shows("dialog[open]", "changed elsewhere")
    one.press("Escape")
    one.counts("dialog[open]", 0)
    assert_allclose(stored()[FIRST][0, :2], [(10, 10, 2), (0, 0, 0)], atol=0.2)


def test_a_double_click_accepts_one_picture_and_a_guess_is_waited_for(
    photos, server, tab, stored
):
    page = tab(server(*NAMED).address)
    page.page.select_option("#order", "sequence")

    def unpredicted(route):
        reply = route.fetch().json()
        reply["view"] |= {
            "prediction": None,
            "awaited": "at=0" not in route.request.url,
        }
        route.fulfill(json=reply)

    page.page.route("**/api/status*", unpredicted)
    page.click(*photos[0])
    page.page.dblclick("#accept", delay=120)
    page.shows("#name", "2.png")
    page.counts("#empty:disabled", 1)
    page.press("f")
    page.press("Shift+Enter")
    page.shows("#toast", "on its way")
    page.page.unroute_all(behavior="wait")
    page.shows("#standing", "The model's prediction")
    page.press("Enter")
    page.press("Enter")
    page.shows("#name", "3.png")
    page.saved()
    assert list(stored()) == [FIRST, "images/2.png"]


def test_undo_while_placing_goes_on_placing(photos, server, tab, stored):
    page = tab(server(*NAMED, "--model", "absent").address)
    page.click(*photos[0][:3], (5, 5))
    page.press("Control+z")
    page.shows("#hint", "Click yellow")
    page.press("Control+z")
    page.shows("#hint", "Click blue")
    page.click(*photos[0][2:])
    page.page.click("#keypoints >> text=green")
    page.page.click("[data-do=hidden]")
    page.page.click("#keypoints >> text=red")
    page.page.click("[data-do=absent]")
    page.page.click("#accept")
    page.saved()
    assert_allclose(stored()[FIRST][0, 1:, :2], photos[0][1:], atol=0.2)
    assert stored()[FIRST][0, :, 2].tolist() == [0, 1, 2, 2]


def test_two_fingers_pan_and_a_wheel_or_a_pinch_zooms(labelled, tab):
    page = tab(labelled)
    send = """([init, notches]) => {
        const event = new WheelEvent("wheel", { ...init, clientX: 300, clientY: 300 });
        Object.defineProperties(event, {
            wheelDeltaY: { value: notches },
            timeStamp: { value: (window.now = (window.now ?? 0) + 1000) },
        });
        stage.dispatchEvent(event);
    }"""

    def after(notches, **init):
        before = camera(page)
        page.page.evaluate(send, [init, notches])
        now = camera(page)
        return now["scale"] / before["scale"], now["y"] - before["y"]

    assert (
        after(-21, deltaY=7) == after(-21, deltaX=2, deltaY=7) == (1, pytest.approx(-7))
    )
    assert (
        after(120, deltaY=-100)[0] > 1.1 and after(12, deltaY=-4, ctrlKey=True)[0] > 1
    )


def test_a_swap_is_mended_from_the_screen_and_saved(
    pair, server, tab, left_tracks, stored
):
    pair([(1, 2)] * 10 + [(2, 1)] * 20 + [(None, 1)] * 5 + [(3, 1)] * 5)
    page = tab(server(*REVIEW, "--model", "absent").address)
    page.shows("#flags", "changed places")
    page.counts("#strips canvas", 3)
    page.shows("#finish", "Checked 0 of 2")
    page.page.click("#play")
    page.shows("#name", "frame 39")
    page.shows("#finish", "Checked 0 of 2")
    page.go(10)
    page.press("Enter")
    page.shows("dialog[open]", "is track 1 in frame 9")
    page.page.click("text=Go back")
    page.page.click("text=Swap from here on")
    page.shows("#toast", "up to the end")
    page.press("Enter")
    page.shows("#finish", "Checked 1 of 2")
    page.shows("#flags", "is lost")
    page.press("n")
    page.shows("dialog[open]", "The review is done")
    page.press("Escape")

    page.go(35)
    page.page.click("#animals >> text=track 3")
    page.press("j")
    page.page.click("#tracks >> text=track 1")
    page.counts("#strips canvas", 2)
    page.press("c")
    page.page.click("#review-dialog [name=write]")
    page.shows("#review-dialog", "found-corrected.json")
    assert left_tracks("found-corrected.json") == [1] * 35 and list(stored()) == [10]


def test_moving_a_point_undoes_the_model_s_hidden_mark_but_not_yours(
    pair, server, tab, stored
):
    card, _ = pair([(1, None)])
    results = json.loads(Path("found.json").read_text())
    results["annotations"][0]["keypoints"][2::3] = 1, 1, 2, 2
    Path("found.json").write_text(json.dumps(results))
    page = tab(server(*REVIEW, "--model", "absent").address)
    page.counts("#marks .point", 4)
    page.hover(card[2])
    page.press("h")
    for point in card[[0, 2]]:
        page.drag(point, point + 5)
    page.press("Enter")
    page.shows("#progress", "1 accepted")
    assert stored()[0][0, :, 2].tolist() == [2, 1, 1, 2]


def test_a_typed_name_means_the_track_that_is_shown_so(pair, server, tab, stored):
    cards = pair([(1, 2)] * 3 + [(None, 2)] * 2 + [(1, 2)] * 3)
    page = tab(server(*REVIEW, "--model", "absent").address)
    page.shows("#name", "frame 3")
    page.press("Enter")
    page.shows("dialog[open]", "Frame 2 has track 1, and this one does not")
    page.press("Escape")
    page.counts("dialog[open]", 0)
    page.press("a")
    page.click(cards[0][0])
    page.press("Enter")
    page.shows("dialog[open]", "has no track")
    page.press("Escape")
    page.counts("dialog[open]", 0)
    page.press("t")
    page.counts("#tracks button", 2)
    page.page.keyboard.type("Track 1\n")
    page.counts("dialog[open]", 0)
    page.click(*cards[0][1:])
    page.press("Enter")
    page.shows("#progress", "1 accepted")
    assert [own.track_id for _, own in read_labels("labels.json").instances()] == [2, 1]
    assert_allclose(stored()[3][1, :, :2], cards[0], atol=0.2)


def test_scrubbing_ends_under_the_pointer_and_all_fits_a_small_screen(
    pair, server, tab
):
    pair([(1, 2)] * 50 + [(2, 1)] * 50)
    page = tab(server(*REVIEW, "--model", "absent").address)
    strip, mouse = page.page.locator("#timeline").bounding_box(), page.page.mouse
    mouse.move(strip["x"] + 5, strip["y"] + 9)
    mouse.down()
    mouse.move(strip["x"] + 0.835 * strip["width"], strip["y"] - 90, steps=25)
    mouse.up()
    page.shows("#name", "frame 83")

    page.press("b")
    unseen = """async () => {
        const { COMMANDS } = await import("./static/commands.js");
        const seen = (control) => {
            const { x, y, width, height } = control.getBoundingClientRect();
            const top = document.elementFromPoint(x + width - 4, y + height - 4);
            return control.contains(top);
        };
        const controls = (name) =>
            [...document.querySelectorAll(`[data-do=${name}], [data-control=${name}]`)];
        const names = COMMANDS.map(([name]) => name).filter(Boolean);
        return names.filter((name) => !controls(name).some(seen));
    }"""
    assert page.page.evaluate(unseen) == []
    page.press("Escape")
    for key in ("k", "t", "j", "c", "?", "Control+e"):
        page.press(key)
        dialog = page.page.locator("dialog[open]")
        assert dialog.evaluate("(d) => d.scrollHeight <= d.clientHeight"), key
        assert dialog.evaluate("(d) => d.contains(document.activeElement)"), key
        page.press("Escape")
        page.counts("dialog[open]", 0)


def test_a_box_shows_that_the_model_is_working(labelled, tab):
    page, held = tab(labelled), []
    page.page.route("**/api/predict", lambda route: held.append(route))
    page.press("b")
    page.drag((3, 3), (90, 75))
    page.shows("#hint", "placing its points")
    page.counts("#marks .box.waiting", 1)
    held[0].fulfill(json={"instances": []})
    page.counts("#marks .box.waiting", 0)


def test_the_job_runs_again_from_the_page(pair, server, tab):
    """A stand-in for `python -m posekit track` records its words."""
    pair([(1, 2)] * 4 + [(2, 1)] * 4)
    data = json.loads(Path("found.json").read_text())
    data["info"] = {"settings": {"max_instances": 2, "smooth": 3, "roi": None}}
    Path("found.json").write_text(json.dumps(data))
    Path("posekit.py").write_text(STAND_IN)
    page = tab(server(*REVIEW, "--model", "absent").address)
    page.press("w")
    page.shows("#toast", "Swapped")
    page.press("Enter")
    page.page.click("text=Train again and re-track")
    page.shows("#finish", "Training (stage 2 of 3)… 40%")
    Path("go on").touch()
    page.page.click("text=Review the new results")
    page.shows("#finish", "Checked 0 of 0")
    assert Path("words").read_text() == (
        "track clip.mp4 --support labels.json --max-instances 2 --max-instances=2 "
        "--smooth=3 --out found-again.json --overwrite"
    )


STAND_IN = """
import json, pathlib, sys, time
pathlib.Path("words").write_text(" ".join(sys.argv[1:]))
print("Stage 2 of 3, to step 5 of 9.\\nTraining:  40%|####  | 4/10", flush=True)
while not pathlib.Path("go on").exists():
    time.sleep(0.05)
data = json.loads(pathlib.Path("found.json").read_text())
data["annotations"] = data["annotations"][::2]
for own in data["annotations"]:
    own["track_id"] = 1
pathlib.Path(sys.argv[-2]).write_text(json.dumps(data))
"""


def test_a_tracker_gives_its_keypoints_and_predicts_with_no_label(
    root, server, tab, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stored = root / "tests/stored"
    video, model = stored / "jobs/unfinished/video.mkv", stored / "tracker/export-v1"
    page = tab(server(video, "--labels", "labels.json", "--model", model).address)
    page.shows("#standing", "The model's prediction")
    page.counts("dialog[open]", 0)
    page.page.click("#accept")
    page.shows("#progress", "1 accepted")
    assert read_labels("labels.json").images[0].instances[0].labelled.any()


def test_two_presses_of_ctrl_c_end_with_one_message(photos, posekit_with_dot_finder):
    command = [*posekit_with_dot_finder, "label", *NAMED, "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        next(line for line in process.stdout if "Ctrl+C" in line)
        process.send_signal(signal.SIGINT)
        said = process.stdout.readline() + process.stdout.readline()
        process.send_signal(signal.SIGINT)
        said += process.stdout.read()
    assert said == "\nStopped. labels.json holds 0 accepted picture(s).\n"
    assert process.returncode == 0
