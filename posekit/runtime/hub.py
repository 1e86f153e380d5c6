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


def local_folder(model: str) -> Path:
    """The folder with a model's config and weights, which downloads on first use."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in ("config.json", "model.safetensors"):
        # The cache comes first, so that a model once downloaded needs no network.
        cached = try_to_load_from_cache(model, name)
        path = cached if isinstance(cached, str) else hf_hub_download(model, name)
    return Path(path).parent
