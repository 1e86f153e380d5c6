"""Which keypoints trade places in a mirror image."""

import re
from collections.abc import Iterable, Sequence

from posekit.errors import PosekitError, unknown_name

_OPPOSITE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^A-Za-z\s_.\-]+")


def flip_order(
    names: Sequence[str], pairs: Iterable[tuple[str, str]] = ()
) -> tuple[int, ...] | None:
    """For each keypoint, the one that it becomes in a mirror; None if none pair up.

    Names pair when they differ only in left and right, or l and r, as in `left_eye`,
    `earL` or `rightpaw`. `pairs` adds others by name.
    """
    words = [_words(name) for name in names]
    order = list(range(len(names)))
    for index, own in enumerate(words):
        opposite = tuple(_OPPOSITE.get(word, word) for word in own)
        if words.count(own) == words.count(opposite) == 1:
            order[index] = words.index(opposite)
    for pair in pairs:
        for name in pair:
            if name not in names:
                raise unknown_name("keypoint", name, names)
        first, second = (names.index(name) for name in pair)
        order[first], order[second] = second, first
    if any(order[other] != index for index, other in enumerate(order)):
        raise PosekitError("--flip-pairs gives a keypoint two different partners.")
    return tuple(order) if order != list(range(len(names))) else None


def parse_pairs(text: str) -> list[tuple[str, str]]:
    """Read "a:b,c:d"."""
    pairs = []
    for item in text.split(","):
        first, colon, second = (part.strip() for part in item.partition(":"))
        if not (first and colon and second):
            raise PosekitError(f"--flip-pairs takes NAME:NAME,..., but got '{item}'.")
        pairs.append((first, second))
    return pairs


def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub("(left|right)", r" \1 ", name, flags=re.IGNORECASE)
    return tuple(word.lower() for word in _WORDS.findall(spaced))
