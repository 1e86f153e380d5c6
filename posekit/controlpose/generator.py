"""`PoseGenerator`: images of people in given poses."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from posekit.controlpose.conditioning.control import Facing
from posekit.controlpose.conditioning.skeleton import SkeletonStyle
from posekit.controlpose.conditioning.sources import PoseSource
from posekit.controlpose.jobs.canvas import Canvas, padded_size
from posekit.controlpose.jobs.images import (
    GeneratedImage,
    ImageSettings,
    SharedSettings,
)
from posekit.controlpose.jobs.job import GenerationJob
from posekit.controlpose.jobs.labels import labelled_people
from posekit.controlpose.jobs.outputs import OutputFiles, plan_images
from posekit.controlpose.jobs.requests import Request, Size, plan_requests
from posekit.controlpose.jobs.write import JobResult, JobWriter
from posekit.controlpose.pipelines.families.base import Family, ModelChoice
from posekit.controlpose.pipelines.families.choice import family_of
from posekit.controlpose.pipelines.sampling import Sampling
from posekit.errors import PosekitError
from posekit.people.lazy import Estimator, LazyEstimator
from posekit.poses.predictor import ImageInput
from posekit.progress import progress_bar
from posekit.runtime.device import ShrinkingBatches, pick_device

logger = logging.getLogger(__name__)

_LESS_MEMORY = "Pass --offload, or a smaller --size."


class PoseGenerator:
    """A diffusion model, steered by poses. Build one with `from_pretrained`.

    Attributes:
        family: The loaded models.
        models: Their names, as each image records them.
    """

    def __init__(self, family: Family, models: dict[str, Any]) -> None:
        self.family, self.models, self.native_size = family, models, family.native_size
        self._estimator = LazyEstimator(device=str(family.device))

    @classmethod
    def from_pretrained(
        cls,
        base: str | Path | None = None,
        controlnet: str | Path | None = None,
        adapter: str | Path | None = None,
        *,
        ip_adapter: str | Path | None = None,
        loras: Iterable[str | Path] = (),
        scheduler: str | None = None,
        sticks: SkeletonStyle | None = None,
        device: str | None = None,
        precision: str = "auto",
        offload: bool = False,
    ) -> "PoseGenerator":
        """Load the models, downloading those that are hub ids on first use.

        Args:
            base: A hub id, folder or checkpoint file, or "sd15", "sdxl", "z-image" or
                "flux". By default the adapter's, else SD1.5.
            controlnet: Likewise, or "t2i-adapter" or "none". By default the adapter's,
                else the public pose ControlNet for the base.
            adapter: A run of `posekit train controlpose`.
            ip_adapter: "default" or a weights file, for characters' images.
            loras: Each a hub id, folder or file, with an optional ":STRENGTH".
            scheduler: ddim, dpm++, dpm++-karras, euler, euler-a, lcm, pndm, unipc, or
                "model" for the base's own. By default unipc for Stable Diffusion,
                unless the base's or the adapter's posekit.json names another.
            sticks: How the ControlNet wants skeletons drawn; by default told from it.
            precision: "auto" is half precision on a GPU, else fp32.
            offload: Keep models in host memory except while they run.
        """
        place = pick_device(device)
        choice = ModelChoice(
            base=base,
            controlnet=controlnet,
            adapter=adapter,
            ip_adapter=None if ip_adapter is None else str(ip_adapter),
            loras=[str(lora) for lora in loras],
            scheduler=scheduler,
            sticks=sticks,
            device=place,
            precision=precision,
            offload=offload and place.type != "cpu",
        )
        return cls(*family_of(str(base or "sd15")).load(choice))

    def generate(
        self,
        pose: PoseSource,
        prompt: str | Sequence[str] = "",
        *,
        person_prompts: Sequence[str] = (),
        characters: Mapping[Any, str] | None = None,
        character_images: Mapping[Any, ImageInput] | None = None,
        replace_captions: bool = False,
        negative_prompt: str | None = None,
        skeleton: bool | None = None,
        image: "ImageInput | None" = None,
        image_pose: PoseSource | None = None,
        size: Size | None = None,
        seed: int = 0,
        same_seed: bool = False,
        count: int = 1,
        steps: int | None = None,
        guidance: float | None = None,
        pose_guidance: float | None = None,
        pose_guidance_start: float | None = None,
        control_scale: float | None = None,
        control_start: float | None = None,
        control_end: float | None = None,
        reference_scale: float | None = None,
        facing: Facing | None = None,
        depth_order: bool | None = None,
        plain: bool = False,
        min_oks: float | None = None,
        retries: int = 0,
        estimator: Estimator | None = None,
        batch_size: int | None = None,
        out: str | Path | None = None,
        labels: str | Path | None = None,
        fps: float | None = None,
        overwrite: bool = False,
        resume: bool = False,
    ) -> list[Image.Image]:
        """Make `count` images of each frame in `pose`, as `posekit generate` does.

        Most arguments are that command's options. None is the default for the base.

        Args:
            pose: What `--pose` takes, a pose file's content, an array of keypoints
                ([[frames,] people,] 17, 2 or 3), or a `LabelSet`.
            prompt: Several are taken by the images in turn.
            characters: From a person's id to their prompt.
            size: Width and height. The pose is fitted into it, never stretched.
            estimator: Anything whose `estimate(rgb)` gives a list of `Instance`.
            out: Also save the images here: a file, a folder or a video.

        Returns:
            The images, without those that failed `min_oks`. `info["posekit"]` says how
            each was made, and `info["people"]` holds its labels.
        """
        options = dict(locals())  # Every argument, by its name.
        del options["self"]
        if labels and not out:
            raise PosekitError("labels= names saved images, so it needs out= too.")
        options.update(
            out=Path(out) if out else None,
            labels=Path(labels) if labels else None,
            estimator=estimator or self._estimator,
            keep_looks="ip_adapter" in self.models,
        )
        job = GenerationJob.plan(**options)
        if not out:
            return list(self._in_memory(job))
        with plan_images(job.poses, job.series, job.destination) as files:
            result = self.run(job, files)
        for problem in result.problems:
            logger.warning("%s", problem)
        return [_from_file(*item, result.sampling) for item in result.images.items()]

    def run(self, job: GenerationJob, files: OutputFiles) -> JobResult:
        """Make the job's images, and save them in `files`."""
        sampling = self.family.defaults.changed(**job.sampling)
        return JobWriter(self, job, sampling, files).write()

    def stream(
        self, job: GenerationJob, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[GeneratedImage]:
        """The requests' images in order, with one batch in memory at a time."""
        self.family.check(sampling)
        self._warn_of_long_prompts(requests, sampling)
        size = job.series.batch_size or (4 if self.family.device.type == "cuda" else 1)
        batches = ShrinkingBatches(
            min(size, self.family.batch_limit or size), _LESS_MEMORY
        )
        with progress_bar(len(requests) * sampling.steps, "Generating", "step") as bar:
            finished = 0

            def show(under_way: float) -> None:
                steps = int((finished + under_way) * sampling.steps)
                bar.update(max(steps - bar.n, 0))  # A retry starts again from 0.

            make = partial(
                self._make, sampling, job.settings(sampling, self.models), show
            )
            work = partial(job.check.best_attempts, make) if job.check else make
            for _, group in groupby(
                requests, lambda r: padded_size(r, self.family.stride)
            ):
                waiting = list(group)
                while waiting:
                    images = batches.map(work, waiting[: batches.size])
                    del waiting[: len(images)]
                    finished += len(images)
                    yield from images

    def _in_memory(self, job: GenerationJob) -> Iterator[Image.Image]:
        sampling = self.family.defaults.changed(**job.sampling)
        requests = plan_requests(job.poses, self.native_size, job.series)
        for request, made in zip(
            requests, self.stream(job, requests, sampling), strict=True
        ):
            if made.withheld:
                logger.warning("The model's safety checker blacked out an image.")
            if (verdict := made.settings.check) and not verdict.passed:
                logger.warning(
                    "The image of seed %d is left out: %s.", request.seed, verdict
                )
                continue
            image = Image.fromarray(made.pixels)
            people = labelled_people(request, sampling.depth_order)
            image.info.update(made.settings.text, people=people)
            yield image

    def _make(
        self,
        sampling: Sampling,
        settings: SharedSettings,
        show: Callable[[float], None],
        requests: Sequence[Request],
    ) -> list[GeneratedImage]:
        canvases = [Canvas(request, self.family.stride) for request in requests]
        batch = [
            canvas.conditioning(self.models["sticks"], sampling) for canvas in canvases
        ]
        sampled = self.family.sample(
            batch,
            [request.scene.prompt for request in requests],
            [request.seed for request in requests],
            sampling,
            show,
            references=requests[0].pictures.references,
            initial_images=[b for canvas in canvases if (b := canvas.initial_image())],
        )
        return [
            GeneratedImage(
                canvas.to_size(pixels, join=not withheld),
                canvas.to_size(conditioning.skeletons),
                ImageSettings.of(request, settings),
                withheld,
            )
            for request, canvas, conditioning, (pixels, withheld) in zip(
                requests, canvases, batch, sampled, strict=True
            )
        ]

    def _warn_of_long_prompts(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> None:
        texts = {(sampling.negative_prompt, False)}
        for scene in (request.scene for request in requests):
            texts.add((scene.prompt, False))
            texts.update((person.caption or "", True) for person in scene.people)
        long = {}
        for text, of_person in sorted(texts):
            tokenize, limit = self.family.tokenizer(of_person)
            if len(tokenize(text, verbose=False).input_ids) > limit:
                long[text] = limit
        if text := min(long, default=""):
            logger.warning(
                "The model reads only %d tokens, so %d prompt(s) lose their end, such "
                "as '%s...'.",
                *(long[text], len(long), text[:60]),
            )


def _from_file(path: Path, request: Request, sampling: Sampling) -> Image.Image:
    with Image.open(path) as file:
        image = file.convert("RGB")
    image.info["people"] = labelled_people(request, sampling.depth_order)
    return image
