"""Loading a transformers model with its processor: whole, or not at all."""

from pathlib import Path
from typing import Any

import torch

from posekit.errors import PosekitError
from posekit.runtime.hub import loading

_HUB_TIMEOUT = 5


def load_pretrained(
    model_class: Any, processor_class: Any, name: str, flag: str, device: torch.device
) -> tuple[Any, Any]:
    """The model at a hub id or folder, which the user names with `flag`."""
    with loading(name, flag):
        source = _source(name)
        model, report = model_class.from_pretrained(
            source,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
        )
        # transformers fills the gaps with random numbers, and only logs that.
        if missing := report["missing_keys"]:
            raise PosekitError(
                f"'{name}' lacks {len(missing)} of the weights that {flag} needs, such "
                f"as {min(missing)}. Check that it is the right kind of model."
            )
        processor = processor_class.from_pretrained(source, trust_remote_code=False)
        return model.to(device).eval(), processor


def _source(name: str) -> str:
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
