"""Progress bars. Like notes logged to "posekit", they show only at level INFO."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(
    total: int | None, label: str, unit: str, done: int = 0, *, brief: bool = False
) -> tqdm:
    """A `brief` bar shows only if its work lasts, and goes when it is done."""
    interval = 0.1 if sys.stderr.isatty() else 30  # A log file keeps every redraw.
    return tqdm(
        total=total,
        desc=label,
        unit=unit,
        initial=done,
        leave=not brief,
        delay=1 if brief else 0,
        dynamic_ncols=True,
        mininterval=float(os.environ.get("TQDM_MININTERVAL", interval)),
        maxinterval=60,
        disable=not logging.getLogger("posekit").isEnabledFor(logging.INFO),
    )


def with_progress(
    items: Iterable[Item], label: str, unit: str, total: int = 0, *, brief: bool = False
) -> Iterator[Item]:
    """The items, under a bar. `total` is for those that have no length."""
    total = len(items) if isinstance(items, Sized) else total
    with progress_bar(total, label, unit, brief=brief) as bar:
        for item in items:
            yield item
            bar.update()
