import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from posekit.formats import read_labels
from posekit.io.output import Output
from posekit.media.video_writer import VideoWriter
from posekit.web.assistant import Assistant
from posekit.web.opening import open_project
from posekit.web.server import create_app

PATIENCE_MS = 120_000


@pytest.fixture
def photos(world, tmp_path, monkeypatch):
    """Five cards in images/ of the working folder, and their true (4, 2) points."""
    truth = world.write(tmp_path, 5)
    points = [rows[:, :2] for rows in world.points(truth).values()]
    truth.rename(tmp_path / "truth.json")
    monkeypatch.chdir(tmp_path)
    return points


class Client:
    """Asks the server what a tab would, with no browser and no thread."""

    def __init__(self, opened, model):
        self.opened, self.project = opened, opened.project
        self.assistant = Assistant(opened.project, lambda: model, opened.is_reviewed)
        self.http = create_app(opened, self.assistant, "localhost", "key").test_client()

    def get(self, path):
        return self.http.get(f"/key/{path}")

    def post(self, name, **body):
        return self.http.post(f"/key/api/{name}", json=body)

    def status(self, index):
        return self.get(f"api/status?at={index}").json

    def view(self, index):
        return self.status(index)["view"]

    def settle(self, index):
        """Look at a picture until the model has nothing left to do."""
        self.status(index)
        while self.assistant.step():
            pass
        return self.status(index)

    def save(self, index, label=None, draft=None, base=None):
        return self.post(
            "save",
            picture=self.project.pictures.key(index),
            base=base or self.view(index)["revision"],
            label=label,
            draft=draft,
        )

    @staticmethod
    def animal(points, score=None, **fields):
        listed = [{"x": x, "y": y, "score": score} for x, y in np.round(points, 2)]
        return {"category": 1, "points": listed} | fields


@pytest.fixture
def client(dot_finder):
    """client("images", labels="l.json") starts the server, after stopping the last."""
    with ExitStack() as stack:

        def start(*inputs, labels="labels.json", **options):
            stack.close()
            opened = open_project([*map(Path, inputs)], Path(labels), **options)
            return Client(stack.enter_context(opened), dot_finder)

        yield start


class Server:
    def __init__(self, command):
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        lines = (re.search(r"http://127\S+", line) for line in self.process.stdout)
        self.address = next(filter(None, lines))[0]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.communicate(timeout=120)[0]


@pytest.fixture
def server(posekit_with_dot_finder):
    """Start `posekit label` as a process of its own."""
    started = []

    def start(*arguments):
        command = [*posekit_with_dot_finder, "label", *arguments, "--no-browser"]
        started.append(Server(command))
        return started[-1]

    yield start
    for one in started:
        if one.process.returncode is None:
            one.kill()


@pytest.fixture(scope="module")
def chromium():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser"]))
    if (path := next(found, None)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path,
            args=[*quiet, "--disable-gpu", "--disable-quic", "--disable-sync"],
            timeout=PATIENCE_MS,
        )
        yield browser
        browser.close()


class Tab:
    """A page, with the pointer given in the picture's pixels."""

    def __init__(self, page):
        self.page, self.press = page, page.keyboard.press

    def shows(self, selector, text):
        from playwright.sync_api import expect

        expect(self.page.locator(selector)).to_contain_text(text)

    def counts(self, selector, number):
        from playwright.sync_api import expect

        expect(self.page.locator(selector)).to_have_count(number)

    def saved(self):
        self.shows("#saved", "All changes saved")

    def on_screen(self, point):
        place = """async ([x, y]) => {
            const { toScreen } = await import("./static/camera.js");
            const { left, top } = stage.getBoundingClientRect();
            const spot = toScreen({ x, y });
            return [left + spot.x, top + spot.y];
        }"""
        return self.page.evaluate(place, [float(value) for value in point])

    def click(self, *points):
        for point in points:
            self.page.mouse.click(*self.on_screen(point))

    def hover(self, point):
        self.page.mouse.move(*self.on_screen(point))

    def drag(self, start, end):
        self.hover(start)
        self.page.mouse.down()
        self.hover(end)
        self.page.mouse.up()

    def go(self, number):
        self.page.fill("#position", str(number))
        self.press("Enter")
        self.shows("#name", str(number))

    def index(self):
        return int(self.page.locator("#position").input_value()) - 1


@pytest.fixture
def tab(chromium):
    """Open an address in one browser profile. A script's error fails the test."""
    context = chromium.new_context(viewport={"width": 1366, "height": 650})
    context.set_default_timeout(PATIENCE_MS)
    faults = []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
    context.on("dialog", lambda dialog: dialog.accept())

    def open_tab(address):
        opened = Tab(context.new_page())
        opened.page.goto(address)
        opened.shows("#total", "of")
        return opened

    yield open_tab
    context.close()
    assert faults == []


@pytest.fixture
def stored():
    """A COCO file's (N, K, 3) keypoints, by the name or the frame of each picture."""

    def read(path="labels.json"):
        data = json.loads(Path(path).read_text())
        return {
            image.get("frame", image["file_name"]): np.array(
                [
                    np.reshape(annotation["keypoints"], (-1, 3))
                    for annotation in data["annotations"]
                    if annotation["image_id"] == image["id"]
                ]
            )
            for image in data["images"]
        }

    return read


@pytest.fixture
def pair(world, tmp_path, monkeypatch):
    """clip.mp4 of two cards that stand still, and a writer of its results, found.json.

    The writer takes each frame's track numbers for the left and the right card.
    """
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = world.ground(rng, 192, 96)
    cards = [world.draw(frame, rng, (x, 48), 60)[0] for x in (48, 144)]

    def write(tracks):
        with VideoWriter(Output("clip.mp4")) as video:
            for _ in tracks:
                video.write(frame)
        results = {
            "categories": [{"id": 1, "name": "card", "keypoints": list("abcd")}],
            "images": [
                {"id": n, "file_name": "clip.mp4", "frame": n}
                for n in range(len(tracks))
            ],
            "annotations": [
                {
                    "image_id": n,
                    "keypoints": np.c_[card, [2] * 4].ravel().tolist(),
                    "keypoint_scores": [0.8] * 4,
                    "track_id": track,
                }
                for n, own in enumerate(tracks)
                for card, track in zip(cards, own, strict=True)
                if track
            ],
        }
        Path("found.json").write_text(json.dumps(results))
        return cards

    return write


@pytest.fixture
def left_tracks():
    """The track of the card on the left, in each frame of some results."""

    def read(path):
        left = (
            i for _, i in read_labels(path).instances() if i.points[:, 0].mean() < 96
        )
        return [own.track_name or own.track_id for own in left]

    return read
