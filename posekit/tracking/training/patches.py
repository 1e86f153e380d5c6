"""Training samples for the centroid model."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from posekit.poses.crop import Crop
from posekit.tracking.model.boxes import OrientedBox
from posekit.tracking.model.config import CENTROID_LENGTH, STRIDE, ModelConfig
from posekit.tracking.training.annotations import Subject
from posekit.tracking.training.augment import blend, normal, outline, relight
from posekit.tracking.training.covers import covered, sampled
from posekit.tracking.training.pool import Pool, Sample, anywhere, is_mirrored
from posekit.tracking.training.recipe import TrackerRecipe

# The shares and ranges in this file are tuned. No stored weights depend on them.
_PATCH = 80  # pixels a side
_RARE_TURN = 0.15  # An upright animal may yet turn, though no label shows it.
_ENDS = 0.35 * np.array([0, 1, -1, 1j, -1j])  # lengths from the centre


def patch_sample(pool: Pool, recipe: TrackerRecipe, rng: Generator) -> Sample:
    """Part of a picture at the centroid model's scale, with maps of its animals."""
    image, animal, _ = subject = pool.pick(rng)
    crop = _centroid_crop(pool.config, subject, rng)
    near = not image.complete or rng.random() < 0.45
    if not near:
        centre = anywhere(image, rng)
        if image.hard_negatives and rng.random() < 0.5:
            negative = image.hard_negatives[rng.integers(len(image.hard_negatives))]
            centre = negative.centre + 0.5 * negative.size * normal(rng)
        crop = replace(crop, centre=centre)
    pixels = crop.cut_grid(image.pixels)
    placed = [(s.animal.class_id, _seen(crop, s.obb)) for s in image.subjects]
    if rng.random() < (0.25 if near else 0.6):
        # A guest teaches it the animal, and not the spot where that always sat.
        guest = pool.pick(rng)
        cutout = _centroid_crop(pool.config, guest, rng)
        obb = _seen(cutout, guest.obb)
        if not any(obb.meets(other, 0.6) for _, other in placed):
            hull = cutout.to_grid(guest.animal.points[guest.animal.weights > 0])
            mask = outline(hull, cutout.shape, rng.uniform(0.1, 0.2) * obb.size)
            pixels = blend(pixels, cutout.cut_grid(guest.image.pixels), mask)
            placed.append((guest.animal.class_id, obb))
    if recipe.cover and rng.random() < recipe.cover:
        points = crop.to_grid(animal.points[animal.weights > 0])
        scene = pool.scene(animal.class_id, crop.shape, rng)
        pixels, mask = covered(pixels, points, CENTROID_LENGTH, scene, rng)
        # An animal is to be found for as long as any end of it shows.
        placed = [
            (class_id, obb)
            for class_id, obb in placed
            if sampled(mask, obb.centre + obb.size * _ENDS).min() < 0.5
        ]
    unsure = [_seen(crop, obb) for obb in image.unsure]
    maps = _centroid_maps(pool.config, placed, unsure, image.complete)
    return {"patches": relight(pixels, recipe.augment, rng), **maps}


def _centroid_crop(config: ModelConfig, subject: Subject, rng: Generator) -> Crop:
    image, animal, obb = subject
    geometry = config.geometries[animal.class_id]
    any_heading = geometry.turns or rng.random() < _RARE_TURN
    turn = rng.uniform(-np.pi, np.pi) if any_heading else 0.12 * rng.normal()
    # The search goes by octaves of the usual size.
    usual = geometry.size * image.scale
    size = usual * 2 ** np.round(np.log2(obb.size / usual))
    step = size / CENTROID_LENGTH * np.exp(0.15 * rng.normal() + 1j * turn)
    offset = 0.35 * _PATCH * complex(*rng.uniform(-1, 1, 2))
    mirrored = is_mirrored(geometry, rng)
    centre = obb.centre + offset * step
    return Crop(centre, step, mirrored=mirrored, shape=(_PATCH, _PATCH))


def _centroid_maps(
    config: ModelConfig,
    placed: list[tuple[int, OrientedBox]],
    unsure: list[OrientedBox],
    complete: bool,
) -> Sample:
    """The targets, and which cells count: none that may hide an animal."""
    cells = np.arange(_PATCH // STRIDE) * STRIDE + (STRIDE - 1) / 2
    grid = cells + 1j * cells[:, None]
    counted = np.full(grid.shape, complete)
    for obb in unsure:
        counted &= abs(grid - obb.centre) > 0.4 * obb.size
    centres = np.zeros((len(config.geometries), *grid.shape), np.float32)
    axes = np.zeros((3, *grid.shape), np.float32)
    for class_id, obb in placed:
        distance = abs(grid - obb.centre)
        bell = np.exp(-0.5 * (distance / (0.1 * CENTROID_LENGTH)) ** 2)
        heading = obb.axis / obb.size
        axis = [heading.real, heading.imag, np.log(obb.size / CENTROID_LENGTH)]
        axes[:, bell > centres.max(axis=0)] = np.c_[axis]
        centres[class_id] = np.maximum(centres[class_id], bell)
        counted |= distance < 0.35 * obb.size
    return {"centres": centres, "axes": axes, "counted": counted.astype(np.float32)}


def _seen(crop: Crop, obb: OrientedBox) -> OrientedBox:
    """The box in a crop's own pixels."""
    axis = obb.axis / crop.step
    centre = complex(crop.to_grid(np.array(obb.centre)))
    return OrientedBox(centre, axis.conjugate() if crop.mirrored else axis)
