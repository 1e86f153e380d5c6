"""Loading pretrained models, with one clear error when that fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from posekit.errors import PosekitError

_HUB_TIMEOUT = 5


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


def reachable(name: str) -> str:
    """`name`, or its folder in the cache if the hub does not answer.

    Without a network transformers retries for a minute, in part even when told to
    use local files only.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError

    if Path(name).is_dir():
        return name
    url = hf_hub_url(name, "config.json")
    try:
        get_hf_file_metadata(url, timeout=_HUB_TIMEOUT)
    except HfHubHTTPError:
        pass  # It refused, and transformers will say why.
    # The type depends on which HTTP library this version of the hub's client uses.
    except Exception as error:
        if isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
            return str(Path(cached).parent)
        raise ConnectionError(
            "it is not cached, and the hub is out of reach"
        ) from error
    return name


def local_folder(name: str) -> Path:
    """The folder with a model's config and weights, which download on first use."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name)
    files = ("config.json", "model.safetensors")
    # The cache comes first, so that a model once downloaded needs no network.
    cached = [try_to_load_from_cache(name, file) for file in files]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    if (source := reachable(name)) != name:
        return Path(source)
    paths = [Path(hf_hub_download(name, file)) for file in files]
    return paths[0].parent
