import numpy as np
import pytest

pytest.importorskip("pycocotools")

from posekit.metrics.ap import (
    average_precision,
    cosine_average_precision,
    people_counting_error,
    pose_similarity,
)
from posekit.poses import Instance, coco17


def person(seed, joints=17, **fields):
    points = np.random.default_rng(seed).uniform(0, 100, (17, 2)) + 200 * seed
    points[joints:] = 0
    return Instance(points, 2 * (np.arange(17) < joints), area=2500, **fields)


def moved(one, offset, score=1.0):
    return Instance(one.points + offset, one.visibility, score=score)


@pytest.mark.parametrize("metric", [average_precision, cosine_average_precision])
def test_a_perfect_prediction_scores_100_even_with_one_or_two_joints(metric):
    people = [person(1), person(2, joints=9), person(3, joints=2), person(4, joints=1)]
    assert metric([(people, people), ([], [])]) == 100


def test_ap_counts_the_thresholds_that_the_oks_passes():
    # Each joint is off by the distance at which eq. S9 gives 0.72: 5 of 10 pass.
    wanted = person(1)
    distance = 2 * coco17.SIGMAS * 50 * np.sqrt(-2 * np.log(0.72))
    found = moved(wanted, np.column_stack([distance, np.zeros(17)]))
    assert average_precision([([wanted], [found])]) == pytest.approx(50)


def test_one_curve_is_pooled_over_the_images():
    # Ranked miss, hit, hit: precision 2/3 at full recall. Per image it would be 3/4.
    a, b = person(1), person(2)
    scenes = [([a], [moved(a, 900, 0.9), moved(a, 0, 0.8)]), ([b], [moved(b, 0, 0.7)])]
    assert average_precision(scenes) == pytest.approx(200 / 3)


@pytest.mark.parametrize("metric", [average_precision, cosine_average_precision])
def test_people_inside_a_crowd_region_are_not_false_positives(metric):
    crowd = person(0, joints=0, box=(1000, 1000, 100, 100), crowd=True)
    found = [moved(person(1), 0, 0.5), moved(person(5), 0, 0.9)]
    found[1].points[:] = 1000 + 100 * (person(1).points < 230)
    assert metric([([person(1), crowd], found)]) == 100
    assert metric([([person(1)], found)]) < 100


def test_the_cosine_by_hand():
    wanted = np.array([[0, 0], [1, 2], [2, 4]], float)
    found = np.array([[0, 4], [1, 2], [2, 0]], float)
    # x agrees; y gives (0, 1, 2).(2, 1, 0) / 5.
    assert pose_similarity(wanted, found) == pytest.approx((1 + 1 / 5) / 2)
    assert pose_similarity(wanted, wanted * (3, 7) + 50) == pytest.approx(1)
    assert pose_similarity(wanted, wanted * (1, 0)) == pytest.approx(0.5)


def test_cap_ignores_position_and_unlabelled_joints_where_ap_does_not():
    wanted = person(1, joints=10)
    found = moved(wanted, 500)
    found.points[10:] = 12345
    assert cosine_average_precision([([wanted], [found])]) == 100
    assert average_precision([([wanted], [found])]) == 0


def test_pce_counts_only_the_people_who_were_posed():
    ignored = [person(2, joints=0), person(3, crowd=True)]
    scenes = [([person(1), *ignored], [person(1)] * 3), ([person(1)], []), ([], [])]
    assert people_counting_error(scenes) == (2 + 1 + 0) / 3


def test_nobody_found_is_zero_and_nobody_wanted_is_no_figure():
    assert average_precision([([person(1)], [])]) == 0
    assert cosine_average_precision([([person(1)], [])]) == 0
    assert average_precision([([], [person(1)])]) is None
