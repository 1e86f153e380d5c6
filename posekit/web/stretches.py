"""Flags grouped into stretches of frames, in the order of what they would cost."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from posekit.results.flags import Flag
from posekit.web.pictures import Pictures

# Chosen by judgement. No stored data depends on them.
_NEAR = 10  # frames between two flags of one stretch
_LONGEST = 100  # frames that one look can stand for
_MOST_LOOKS = 5  # into one gap
_MOST_SEVERITY = 4
_LEAST_COST = 2.0


@dataclass(frozen=True)
class Doubt:
    """A flag on the picture `index`, which would spoil those up to `last`."""

    index: int
    last: int
    flag: Flag


@dataclass(frozen=True)
class Stretch:
    """Pictures `first` to `last`, of which `at` shows the fault best.

    Attributes:
        cost: About how many frames are wrong if the flags are right.
    """

    first: int
    last: int
    at: int
    cost: float


def find_stretches(doubts: Iterable[Doubt], pictures: Pictures) -> list[Stretch]:
    """The costliest first. A lone, mild flag in a video is mostly a good frame."""
    stretches = []
    ordered = sorted(doubts, key=lambda doubt: doubt.index)
    for file, own in groupby(ordered, lambda doubt: pictures.file(doubt.index)):
        groups: list[list[Doubt]] = []
        for doubt in own:
            before = groups[-1] if groups else []
            near = before and doubt.index - before[-1].index <= _NEAR
            if near and doubt.index - before[0].index < _LONGEST:
                before.append(doubt)
            else:
                groups.append([doubt])
            stretches += _looks_into(doubt)
        merged = map(_merged, groups)
        stretches += [s for s in merged if s.cost >= _LEAST_COST or not file.frames]
    distinct = {own.at: own for own in sorted(stretches, key=lambda own: own.cost)}
    return sorted(distinct.values(), key=lambda own: (-own.cost, own.at))


def _cost(doubt: Doubt) -> float:
    return doubt.last - doubt.index + min(doubt.flag.severity, _MOST_SEVERITY)


def _merged(group: list[Doubt]) -> Stretch:
    worst = {doubt.index: _cost(doubt) for doubt in sorted(group, key=_cost)}
    at = max(sorted(worst), key=worst.__getitem__)
    return Stretch(group[0].index, group[-1].index, at, sum(worst.values()))


def _looks_into(gap: Doubt) -> list[Stretch]:
    """An animal may have come back unseen anywhere in a long gap, and at its end."""
    length = gap.last - gap.index
    if gap.flag.kind != "lost" or length <= _NEAR:
        return []
    looks = min(-(-length // _LONGEST), _MOST_LOOKS)
    places = (gap.index + length * look // looks for look in range(1, looks + 1))
    return [Stretch(at, at, at, length / looks) for at in places]
