"""Loading pretrained models, with one clear error when that fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from posekit.errors import PosekitError


@contextmanager
def loading(model: str | Path, flag: str) -> Iterator[None]:
    """Turn any failure to load `model` into an error that says how to give a folder.

    Args:
        model: A hub id or a local path.
        flag: The option through which the user names this model.
    """
    name = str(model)
    if name.startswith((".", "~", os.sep)) and not Path(name).exists():
        raise PosekitError(f"{name} does not exist. Give {flag} a folder or a hub id.")
    try:
        yield
    except PosekitError:
        raise
    # The loaders raise a dozen unrelated types for one missing or damaged file.
    except Exception as error:
        lines = str(error).strip().splitlines()
        cause = lines[0].rstrip(".") if lines else type(error).__name__
        raise PosekitError(
            f"Cannot load the model '{name}': {cause}. Without a network, download it "
            f"elsewhere and pass its folder with {flag}."
        ) from error
