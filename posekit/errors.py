"""The one error that posekit raises for input it cannot use."""

from collections.abc import Iterable
from difflib import get_close_matches


class PosekitError(Exception):
    """Bad input. The message names the file, the cause and the fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> PosekitError:
    """Build the error for a name that does not exist, offering the nearest one."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1, cutoff=0.5)
    if nearest:
        return PosekitError(f"Unknown {kind} '{name}'. Did you mean '{nearest[0]}'?")
    return PosekitError(f"Unknown {kind} '{name}'. Choose from: {', '.join(names)}.")


def check_format_version(source: object, found: object, supported: int) -> None:
    """Refuse stored data that a newer posekit wrote, rather than misread it."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise PosekitError(f"{source}: format_version is {found!r}, not a version.")
    if found > supported:
        raise PosekitError(
            f"{source} has format version {found}, but this posekit reads up to "
            f"{supported}. Upgrade posekit."
        )
