import pytest

from posekit import PosekitError
from posekit.poses import coco17
from posekit.poses.flips import flip_order, parse_pairs


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (coco17.NAMES, coco17.FLIP),
        (["earL", "nose", "earR"], (2, 1, 0)),
        (["l_foot", "r_foot", "Left paw", "rightpaw"], (1, 0, 3, 2)),
        (["leg", "reg", "left_wing"], None),
        (["1", "2"], None),
    ],
)
def test_names_pair_left_with_right(names, order):
    assert flip_order(names) == order


def test_given_pairs():
    assert flip_order(["a", "b", "c"], parse_pairs("a:c")) == (2, 1, 0)
    with pytest.raises(PosekitError, match="two different partners"):
        flip_order(["a", "b", "c"], parse_pairs("a:b, a:c"))
    with pytest.raises(PosekitError, match="NAME:NAME"):
        parse_pairs("a,b")
