import json
import sys

import numpy as np
import pytest

from posekit.poses import Instance

# Someone who faces the camera, one unit tall, as x from the spine and y from the top.
LEFT = [(0.03, 0.05), (0.08, 0.07), (0.12, 0.19), (0.17, 0.35), (0.19, 0.5)]
LEFT += [(0.06, 0.5), (0.07, 0.73), (0.08, 0.96)]
FIGURE = np.array([(0, 0.08), *((s * x, y) for x, y in LEFT for s in (1, -1))])


@pytest.fixture(scope="session")
def person():
    def make(x, top=14, height=100, back=False, **fields):
        points = FIGURE * (-height if back else height, height) + (x, top)
        return Instance(points, np.full(17, 2), **fields)

    return make


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def device(request):
    """For tests of half precision, which a CPU runs too, though slowly."""
    return request.param


@pytest.fixture(scope="session")
def figures(root):
    return root / "examples/figures"


@pytest.fixture(scope="session")
def stand_in(figures):
    """The flags that choose the stand-in's models."""
    return "--base", figures / "base", "--controlnet", figures / "controlnet"


@pytest.fixture(scope="session")
def generator(figures):
    from posekit import PoseGenerator

    return PoseGenerator.from_pretrained(figures / "base", device="cpu")


@pytest.fixture
def pipeline(figures):
    """A stock pipeline of the stand-in, with nothing attached."""
    import torch

    from posekit.controlpose.pipelines import schedulers
    from posekit.controlpose.pipelines.loading import controlnets
    from posekit.controlpose.pipelines.loading import stable_diffusion as base

    plain, name = base.load_base(figures / "base", torch.float32)
    loaded, _ = controlnets.load_controlnet(
        plain, name, figures / "controlnet", torch.float32
    )
    schedulers.set_scheduler(loaded, "ddim")
    loaded.set_progress_bar_config(disable=True)
    return loaded


@pytest.fixture(scope="session")
def world(figures):
    """The stand-in's scripts, as modules."""
    sys.path.insert(0, str(figures))
    import estimator
    import scenes
    import score

    sys.path.remove(str(figures))
    return type("World", (), {"scenes": scenes, "estimator": estimator, "score": score})


@pytest.fixture(scope="session")
def dataset(world, tmp_path_factory):
    """Six rendered scenes of several people."""
    folder = tmp_path_factory.mktemp("scenes")
    world.scenes.write(folder, 6, seed=3, several=True)
    return folder / "annotations.json"


@pytest.fixture
def pose_file(tmp_path):
    def write(*people, width=128, height=128, name="pose.json"):
        records = [
            {"keypoints": np.column_stack([p.points, p.visibility]).tolist()}
            for p in people
        ]
        size = {"width": width, "height": height} if width else {}
        (tmp_path / name).write_text(json.dumps({**size, "people": records}))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def tiny_sdxl(tmp_path_factory):
    """A folder with a random `base` and `controlnet` in SDXL's layout."""
    import diffusers
    import torch
    from transformers import CLIPTextModelWithProjection

    from posekit.benchmarks.generation import random_text_encoder

    torch.manual_seed(0)
    folder, text = tmp_path_factory.mktemp("sdxl"), random_text_encoder(64, 2)
    unet = diffusers.UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        transformer_layers_per_block=(1, 2),
        use_linear_projection=True,
        cross_attention_dim=128,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=512 + 6 * 8,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(32, 32),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    diffusers.StableDiffusionXLPipeline(
        vae=vae,
        unet=unet,
        scheduler=diffusers.EulerDiscreteScheduler(),
        text_encoder_2=CLIPTextModelWithProjection(text["text_encoder"].config),
        tokenizer_2=text["tokenizer"],
        **text,
    ).save_pretrained(folder / "base")
    diffusers.ControlNetModel.from_unet(
        unet, conditioning_embedding_out_channels=(8, 8)
    ).save_pretrained(folder / "controlnet")
    return folder
