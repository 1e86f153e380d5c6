"""`posekit generate`."""

import typer

from posekit.errors import PosekitError

from .. import console, options
from . import generation_options as flags

commands = typer.Typer()
_MODEL_OPTIONS = (
    "base controlnet adapter ip_adapter loras scheduler sticks device precision offload"
)


@commands.command(
    epilog='Example: posekit generate --pose two-people --prompt "two dancers" '
    '--person-prompt "a woman in red" --person-prompt "a man in a suit" --out dance.png'
)
def generate(
    pose: flags.Pose = None,
    skeleton: flags.Skeleton = None,
    prompt: flags.Prompt = "",
    prompts: flags.Prompts = None,
    replace_captions: flags.ReplaceCaptions = False,
    person_prompts: flags.PersonPrompts = None,
    no_person_prompts: flags.NoPersonPrompts = False,
    characters: flags.Characters = None,
    character_images: flags.CharacterImages = None,
    negative_prompt: flags.NegativePrompt = "",
    facing: flags.Facing = None,
    depth_order: flags.DepthOrder = None,
    out: flags.Out = None,
    size: flags.Size = None,
    count: flags.Count = 1,
    fps: flags.Fps = None,
    side_by_side: flags.SideBySide = False,
    labels: flags.Labels = None,
    min_oks: flags.MinOks = None,
    retries: flags.Retries = 0,
    overwrite: flags.Overwrite = False,
    resume: flags.Resume = False,
    image: flags.Image = None,
    image_pose: flags.ImagePose = None,
    seed: flags.Seed = 0,
    same_seed: flags.SameSeed = False,
    steps: flags.Steps = None,
    guidance: flags.Guidance = None,
    pose_guidance: flags.PoseGuidance = None,
    pose_guidance_start: flags.PoseGuidanceStart = None,
    control_scale: flags.ControlScale = None,
    control_start: flags.ControlStart = None,
    control_end: flags.ControlEnd = None,
    reference_scale: flags.ReferenceScale = None,
    plain: flags.Plain = False,
    scheduler: flags.Scheduler = None,
    batch_size: flags.BatchSize = None,
    base: flags.Base = None,
    controlnet: flags.ControlNet = None,
    adapter: flags.Adapter = None,
    ip_adapter: flags.IpAdapter = None,
    loras: flags.Loras = None,
    sticks: flags.Sticks = None,
    detector: flags.Detector = None,
    estimator: flags.Estimator = None,
    offload: flags.Offload = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
) -> None:
    """Make images of people in given poses."""
    given = dict(locals())  # Every option, by the name that `PoseGenerator` gives it.
    from posekit.controlpose.conditioning.characters import parse_characters
    from posekit.controlpose.conditioning.sources import FIRST_POSES
    from posekit.controlpose.jobs.job import GenerationJob
    from posekit.controlpose.jobs.outputs import plan_images
    from posekit.controlpose.jobs.requests import parse_size
    from posekit.people.lazy import LazyEstimator

    if pose is None:
        raise PosekitError(f"There is no --pose to follow. {FIRST_POSES}")
    if prompt and prompts:
        raise PosekitError("Pass either --prompt or --prompts, not both.")
    models = {name: given.pop(name) for name in _MODEL_OPTIONS.split()}
    models.update(
        ip_adapter=ip_adapter or ("default" if character_images else None),
        loras=loras or (),
    )
    given.update(
        prompt=given.pop("prompts") or prompt,
        own_prompts=not given.pop("no_person_prompts"),
        person_prompts=person_prompts or (),
        characters=parse_characters(characters or (), "--character"),
        character_images=parse_characters(character_images or (), "--character-image"),
        keep_looks=ip_adapter is not None,
        size=parse_size(size),
        estimator=LazyEstimator(given.pop("detector"), estimator, device),
    )
    job = GenerationJob.plan(**given)
    with plan_images(job.poses, job.series, job.destination) as files:
        # Only now, so that a mistake above is reported before torch's slow import.
        from posekit.controlpose.generator import PoseGenerator

        result = PoseGenerator.from_pretrained(**models).run(job, files)
    console.say("\n".join(result.notes))
    console.finish(result.problems)
