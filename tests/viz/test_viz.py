import json
from html.parser import HTMLParser

import numpy as np
import pytest

from posekit.io.output import Output
from posekit.poses import Category, ImageEntry, Instance
from posekit.viz.adjacency import strongest_edges, write_figure
from posekit.viz.explanation import Explanation, LabelledPicture, edge_figures
from posekit.viz.overlay import colour, draw_instances
from posekit.viz.report import write_report

HOSTILE = '</script><img src=x onerror="alert(1)">'


def instance():
    return Instance(
        [[20, 60], [50, 60], [80, 60]],
        [2, 2, 0],
        box=(5, 5, 90, 90),
        scores=np.array([0.9, 0.1, 0]),
        score=0.5,
    )


def test_sure_points_are_filled_doubtful_ones_are_not_and_unlabelled_ones_absent():
    image = np.full((100, 100, 3), 90, np.uint8)
    drawn = draw_instances(image, [instance()], [Category(1, "thing", ("a", "b", "c"))])
    assert tuple(drawn[60, 20]) == colour(0)
    assert tuple(drawn[60, 50]) != colour(1) and (drawn[55:66, 45:56] != 90).any()
    assert (drawn[52:69, 72:89] == 90).all() and (image == 90).all()


def test_a_hidden_point_is_a_hollow_diamond_with_no_limbs():
    animal = Instance([[200, 300], [400, 300]], [2, 1], box=(0, 0, 600, 600))
    category = Category(1, "thing", ("a", "b"), ((0, 1),))
    drawn = draw_instances(np.zeros((600, 600, 3), np.uint8), [animal], [category])
    y, x = np.nonzero(drawn[280:320, 380:420].max(axis=2) > 128)
    assert np.ptp(abs(x - 20) + abs(y - 20)) <= 2 and np.hypot(x - 20, y - 20).min() > 2
    assert not drawn[300, 250:350].any()


def test_a_caption_hides_no_point():
    instance = Instance([[12, 8]], [2], box=(0, 0, 90, 90), score=1.0)
    category = Category(1, "a long name", ("nose",))
    drawn = draw_instances(np.zeros((99, 99, 3), np.uint8), [instance], [category])
    assert tuple(drawn[8, 12]) == colour(0)


def test_names_stay_text_in_the_report(tmp_path):
    categories = [Category(1, HOSTILE, (HOSTILE, "b", "c"))]
    entry = ImageEntry(1, HOSTILE, instances=[instance()])
    pictures = [(entry, np.zeros((100, 100, 3), np.uint8), [])]
    write_report(Output(tmp_path / "r.html"), categories, pictures, 1, 1)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, _: tags.append(tag),
        texts.append,
    )
    parser.feed((tmp_path / "r.html").read_text())
    (card,) = (json.loads(text) for text in texts if text.startswith('{"name"'))
    assert "img" not in tags and card["name"] == HOSTILE and card["points"][2] is None


def test_the_strongest_edges_leave_out_the_diagonal():
    graph = np.array([[9, 1, 0], [1, 9, 3], [0, 1, 9]], float)
    assert strongest_edges(graph, 3) == [(1, 2, 1.0), (0, 1, 0.5)]


def explanation(*edges):
    """Three keypoints with these edges between them, and one that is not labelled."""
    matrix = np.full((4, 4), 0.9)
    matrix[[0, 0, 1], [1, 2, 2]] = matrix[[1, 2, 2], [0, 0, 1]] = edges
    found = Instance(
        [[10, 10], [50, 10], [30, 50], [0, 0]], [2, 2, 2, 0], box=(0, 0, 60, 60)
    )
    picture = LabelledPicture("a.png", np.zeros((60, 60, 3), np.uint8), found)
    return Explanation(
        Category(1, "thing", tuple("abcd")),
        picture,
        picture,
        matrix[None],
        matrix[None],
    )


def test_edge_figures_tell_a_varied_graph_from_one_that_follows_the_query():
    varied = edge_figures([explanation(0.2, 0.5, 0.8)] * 2)
    assert varied == pytest.approx({"edge_spread": 0.06**0.5 / 0.5, "edge_change": 0})
    following = edge_figures([explanation(*[0.4] * 3), explanation(*[0.6] * 3)])
    assert following == pytest.approx({"edge_spread": 0, "edge_change": 0.2})


@pytest.mark.parametrize(
    ("edges", "drawn"), [((0.46, 0.5, 0.55), 0), ((0.1, 0.5, 0.9), 4)]
)
def test_a_near_uniform_graph_is_called_so_and_gets_no_edges(
    monkeypatch, tmp_path, edges, drawn
):
    panels = []
    monkeypatch.setattr(
        "posekit.viz.adjacency.draw_picture", lambda *own: panels.append(own)
    )
    write_figure([explanation(*edges)], Output(tmp_path / "graph.png"))
    _, title, _, lines = panels[-1]
    assert (len(lines), "Near uniform" in title) == (drawn, not drawn)


def test_marks_leave_most_of_a_small_animal_s_head_in_view():
    head = np.array([(500, 500), (492, 494), (492, 506), (420, 500)])
    category = Category(1, "fly", ("head", "left", "right", "abdomen"))
    fly = Instance(head, [2] * 4, track_id=1, score=0.9)
    drawn = draw_instances(np.full((1024, 1024, 3), 90, np.uint8), [fly], [category])
    assert 0.05 < (drawn[490:511, 488:505] != 90).any(axis=2).mean() < 0.5


def test_captions_in_a_crowd_cover_neither_each_other_nor_an_animal(monkeypatch):
    papers = []
    monkeypatch.setattr("cv2.rectangle", lambda _, a, b, *rest: papers.append((*a, *b)))
    boxes = [(100 + 9 * n, 100 + 7 * (n % 3), 24, 24) for n in range(8)]
    crowd = [
        Instance([box[:2]], [2], box=box, track_id=10 + n, score=0.5)
        for n, box in enumerate(boxes)
    ]
    draw_instances(np.zeros((300, 300, 3), np.uint8), crowd, [Category(1, "a", ("b",))])
    cover = np.zeros((300, 300), int)
    for x, y, width, height in boxes:
        cover[y : y + height, x : x + width] = 1
    for left, top, right, bottom in papers:
        cover[top:bottom, left:right] += 1
    assert len(papers) >= 4 and cover.max() == 1
