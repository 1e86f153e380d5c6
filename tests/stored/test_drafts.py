"""The labels and drafts that the page of release 0.2.0 saved."""

import json
import shutil
from pathlib import Path

import pytest

from posekit.poses import Category
from posekit.web.assistant import Assistant
from posekit.web.opening import open_project
from posekit.web.renamings import Renamings
from posekit.web.server import create_app

STORED = Path(__file__).parent
SHOWN = json.loads((STORED / "drafts/shown.json").read_text())


@pytest.fixture
def page(tmp_path, monkeypatch):
    for name in ("jobs/unfinished", "drafts"):
        shutil.copytree(STORED / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    inputs = [Path("photos"), Path("video.mkv")]
    with open_project(inputs, Path("labels.json")) as opened:
        assistant = Assistant(opened.project, load=None)
        yield create_app(opened, assistant, "localhost", "key").test_client()


def test_each_picture_shows_what_it_did(page):
    """A browser's unsaved edits name the revisions, so those must not change either."""
    for index, shown in enumerate(SHOWN):
        view = page.get(f"/key/api/status?at={index}").json["view"]
        assert {key: view[key] for key in shown} == shown


def test_an_edit_that_is_taken_back_leaves_the_files_as_they_were(page):
    def save(version, base):
        body = version | {"picture": ["photos/3.png", None], "base": base}
        return page.post("/key/api/save", json=body).json["revision"]

    edited = save({"label": [], "draft": SHOWN[2]["draft"]}, SHOWN[3]["revision"])
    assert save({"label": None, "draft": None}, edited) != edited
    for name in ("labels.json", ".labels.json.page/drafts.json"):
        expected = json.loads((STORED / "drafts" / name).read_text())
        assert json.loads(Path(name).read_text()) == expected


def test_renamings_of_version_1():
    stored = Renamings.open(STORED / "drafts/renamings.json")
    mouse = Category(1, "mouse", ("tail", "snout"))
    assert stored.names_now(mouse, ("nose", "ear", "tail")) == ["snout", None, "tail"]
    (swap,) = stored.tracks
    assert (swap.first, swap.last, swap.names) == (10, 29, {"1": "2", "2": "1"})
