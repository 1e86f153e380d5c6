import json
import os
import shutil

import cv2
import pytest
from fixtures.bugs import TINY_RECIPE, picture, walk, write_job

from posekit.formats import read_labels
from posekit.media.inputs import list_inputs
from posekit.tracking.training import digests
from posekit.tracking.training.data import TrainingData


def still(path, time):
    cv2.imwrite(str(path), picture(walk(time)))


def edit(study, change):
    labels = json.loads((study / "labels.json").read_text())
    change(labels)
    (study / "labels.json").write_text(json.dumps(labels))


def swap_identities(study):
    def swap(labels):
        first, second = labels["annotations"][:2]
        for key in ("track_id", "track_name"):
            first[key], second[key] = second[key], first[key]

    edit(study, swap)


def add_a_box(study):
    edit(study, lambda labels: labels["annotations"][0].update(bbox=[30, 40, 50, 50]))


def move_a_label_to_another_frame(study):
    edit(study, lambda labels: labels["images"][0].update(frame=1))


def replace_the_video(study):
    """With one of the same name, length and time."""
    before, labels = (study / "video.mkv").stat(), (study / "labels.json").read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fixtures.bugs.walk", lambda time: walk(time + 1))
        write_job(study, frames=6, labelled=(0, 5))
    (study / "labels.json").write_text(labels)
    os.utime(study / "video.mkv", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def study(tmp_path):
    folder = write_job(tmp_path / "study", frames=6, labelled=(0, 5))[0].parent
    (folder / "stills").mkdir()
    for time in range(3):
        still(folder / f"stills/{time}.png", time)
    return folder


def project_in(study):
    return TrainingData(
        read_labels(study / "labels.json"), list_inputs([study / "stills"])
    )


@pytest.mark.parametrize(
    ("change", "part"),
    [
        (swap_identities, "labels"),
        (add_a_box, "labels"),
        (move_a_label_to_another_frame, "labelled pictures"),
        (replace_the_video, "labelled pictures"),
        (lambda study: still(study / "stills/1.png", 9), "unlabelled pictures"),
        (lambda study: still(study / "stills/3.png", 3), "unlabelled pictures"),
        (lambda study: (study / "stills/2.png").rename(study / "stills/z.png"), None),
        (lambda study: edit(study, lambda labels: labels.update(info="new")), None),
    ],
)
def test_what_was_changed_is_named(study, change, part):
    stored = digests.digests_of(project_in(study), 160)
    change(study)
    assert digests.changed_part(stored, project_in(study), 160) == part


def test_a_long_video_is_sampled_to_its_end(study, monkeypatch):
    monkeypatch.setattr("posekit.io.stored._BLOCKS", 8)
    monkeypatch.setattr("posekit.io.stored._BLOCK_BYTES", 16)
    data, video = project_in(study), study / "video.mkv"
    stored, content = digests.digests_of(data, 160), video.read_bytes()
    kept = len(content) * 3 // 4
    video.write_bytes(content[:kept].ljust(len(content), b"\0"))
    assert digests.changed_part(stored, data, 160) == "labelled pictures"


def test_track_reuses_a_copied_study_s_tracker_but_not_a_stale_one(
    posekit, study, tmp_path
):
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)

    def track(folder, *flags):
        (folder / "tracks.json").unlink(missing_ok=True)
        data = folder / "video.mkv", "--support", folder / "labels.json"
        settings = "--recipe", tmp_path / "tiny.toml", "--steps", 3, "--device", "cpu"
        return posekit(
            "track", *data, *settings, "--out", folder / "tracks.json", *flags
        )

    assert track(study).code == 0
    copy = shutil.copytree(study, tmp_path / "copy", copy_function=shutil.copy)
    shutil.rmtree(study)
    weights = copy / "tracks-tracker/model.safetensors"
    trained = weights.read_bytes()
    again = track(copy, "--overwrite")
    assert (again.code, "resuming from step 3" in again.out) == (0, True), again.err

    swap_identities(copy)
    stale = track(copy)
    assert (stale.code, "from other labels." in stale.err) == (2, True)
    assert weights.read_bytes() == trained
    assert track(copy, "--overwrite").code == 0
    assert weights.read_bytes() != trained
