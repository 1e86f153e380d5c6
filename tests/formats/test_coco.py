import json
import tracemalloc
from collections.abc import Sequence

import numpy as np
import pytest

from posekit import PosekitError
from posekit.formats import read_boxes, read_labels, write_labels
from posekit.poses import Category, ImageEntry, Instance, LabelSet


def test_order_and_values(dataset, save):
    labels = read_labels(save("l.json", dataset))
    assert labels.categories == [
        Category(7, "mouse", ("nose", "ear", "tail"), ((0, 1), (1, 2)))
    ]
    assert [image.id for image in labels.images] == [9, 4]
    first, second = labels.images[1].instances
    assert (first.id, second.id, first.box) == (3, 1, (5, 6, 50, 60))
    assert first.points.tolist() == [[10, 20], [30.5, 40], [0, 0]]
    assert first.visibility.tolist() == [2, 1, 0]


def test_everything_else_is_carried_along(dataset, save, tmp_path):
    big = 2**53 + 1
    dataset["licenses"] = [{"id": 1}]
    dataset["images"][1] |= {
        "id": big,
        "caption": "two mice",
        "frame": 5,
        "view": "top",
    }
    extras = {
        "image_id": big,
        "area": 12.5,
        "score": 0.5,
        "track_id": 2,
        "caption": "grey",
        "iscrowd": 1,
        "keypoint_scores": [0.5, 0.25, 0],
        "segmentation": [[1]],
        "bbox": [9, 9, -4, -4],
    }
    for annotation in dataset["annotations"]:
        annotation |= extras
    write_labels(read_labels(save("l.json", dataset)), tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())
    assert written["images"] == dataset["images"]
    assert written["licenses"] == dataset["licenses"]
    assert written["annotations"][0] == dataset["annotations"][0] | {
        "num_keypoints": 2,
        "frame": 5,
    }


@pytest.mark.parametrize(
    ("skeletons", "expected"),
    [
        ([[[0, 1]]], ((0, 1),)),
        ([[[1, 2]]], ((0, 1),)),
        ([[[1, 2]], [[0, 1]]], ((1, 2),)),
        ([[[2, 3]], [[0, 1]]], ((1, 2),)),
        ([[[1, 2], [2, 9]]], ((0, 1),)),
    ],
)
def test_skeleton_base(skeletons, expected, dataset, save):
    category = dataset["categories"][0]
    dataset["categories"] = [
        category | {"id": 7 + i, "skeleton": s} for i, s in enumerate(skeletons)
    ]
    assert read_labels(save("l.json", dataset)).categories[0].skeleton == expected


def test_other_tools_habits(dataset, save):
    dataset["categories"] = [{"id": 0, "name": "parent"}, {"id": "7", "name": "mouse"}]
    dataset["images"][1]["id"] = "a-uuid"
    for annotation in dataset["annotations"]:
        annotation["image_id"] = "a-uuid"
    dataset["annotations"][0]["keypoints"] = []
    dataset["annotations"][1]["keypoints"] = [[1, 2, 0.9], [None, None, 2], [3, 4, 0]]
    labels = read_labels(save("l.json", dataset))
    assert [(c.id, c.keypoint_names) for c in labels.categories] == [
        (7, ("0", "1", "2"))
    ]
    empty, scored = labels.images[1].instances
    assert empty.visibility.tolist() == [0, 0, 0]
    assert (scored.visibility.tolist(), scored.scores[0]) == ([2, 0, 0], 0.9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"keypoints": [1, 2, 2]},
            "annotation 1: it has 1 keypoints, but category 7 has 3",
        ),
        (
            {"keypoints": [1, 2]},
            "annotation 1: keypoints should have 3 numbers a point",
        ),
        ({"image_id": 5}, "annotation 1: no image has its image_id, 5"),
        ({"category_id": 8}, "no category has the category_id 8"),
        ({"bbox": [1, 2, "x", 4]}, "annotation 1: bbox should be"),
    ],
)
def test_faults_are_named(change, message, dataset, save):
    dataset["annotations"][1] |= change
    with pytest.raises(PosekitError, match=f"l.json as coco: {message}"):
        read_labels(save("l.json", dataset))


def test_boxes_never_read_keypoints(dataset, save):
    dataset["annotations"][0]["keypoints"] = "nonsense"
    dataset["annotations"][1]["keypoint_scores"] = {}
    dataset["categories"][0]["skeleton"] = 3
    found = read_boxes(save("l.json", dataset)).images[1].instances
    assert [(i.id, i.category_id, i.box) for i in found] == [
        (3, 7, (5, 6, 50, 60)),
        (1, 7, (100, 10, 60, 60)),
    ]
    assert not any(i.points.any() or i.labelled.any() for i in found)


def test_unlabelled_points_are_zeros_and_a_box_is_made(tmp_path):
    found = Instance([[0, 0], [100, 200], [7, 7]], [2, 2, 0])
    labels = LabelSet(
        [Category(1, "a", ("p", "q", "r"))], [ImageEntry(1, "a.png", instances=[found])]
    )
    write_labels(labels, tmp_path / "l.json")
    (annotation,) = json.loads((tmp_path / "l.json").read_text())["annotations"]
    assert annotation["keypoints"][6:] == [0, 0, 0]
    assert annotation["bbox"] == [-15, -30, 130, 260]


def test_lazy_images_are_streamed(tmp_path):
    class Lazy(Sequence):
        def __len__(self):
            return 100

        def __getitem__(self, index):
            if index >= len(self):
                raise IndexError
            found = Instance([[1, 2]], [2], parts={"ballast": np.ones(100_000)})
            return ImageEntry(index, f"{index}.png", 9, 9, [found])

    tracemalloc.start()
    write_labels(LabelSet([Category(1, "a", ("p",))], Lazy()), tmp_path / "l.json")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # All hundred entries would take 80 MB.
    assert [i.id for _, i in read_labels(tmp_path / "l.json").instances()] == [
        *range(1, 101)
    ]
