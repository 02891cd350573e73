"""Render labeled images of the characters, the training data of the shipped part detectors.

    PYTHONPATH=scripts python -m model_training.render_labelled SHARED DIRECTORY [--moments N] [--rooms N]

Writes labels.json (COCO keypoints), images/ and the negatives in empty/. Each pose is rendered from two to four
directions. The poses are those of the training subjects in LIMBWISE_MOTION_DIRECTORY.
"""

import argparse
import os
from pathlib import Path

import cv2
import numpy as np
from synthetic.character import load_character
from synthetic.corpus import get_motion_directory, read_corpus
from synthetic.performance import compute_bone_tails, distribute_forearm_twist
from synthetic.renderer import CharacterRenderer, create_random_environment
from synthetic.training_motion import PerformanceSampler

from mocap_core.formats.coco import CocoAnnotation, write_coco
from mocap_core.geometry.distortion import project_points
from mocap_core.numerics.arrays import Array
from mocap_core.skeleton.humanoid import BONES
from mocap_core.training.backgrounds import (
    apply_camera_effects,
    composite_over,
    render_background,
    render_negative_image,
    sample_lighting,
    write_jpeg,
)
from mocap_core.training.keypoint_offsets import compute_labeled_points
from mocap_core.training.viewpoints import TRAINING_IMAGE_SIZE, crop_camera, sample_training_camera

_SLEEVE_BONES = [(), ("UpperArm",), ("UpperArm", "LowerArm")]
_TROUSER_BONES = [("UpperLeg",), ("UpperLeg", "LowerLeg"), ("UpperLeg", "LowerLeg")]


def sample_tints(rng: np.random.Generator) -> Array:
    """Return tints (BONES, 4) for `CharacterRenderer.set_tints`. Each garment is tinted with probability 0.6."""
    tints = np.zeros((len(BONES), 4))
    parts = [bone.removeprefix("Left").removeprefix("Right") for bone in BONES]
    top = ("Spine", "Chest", "UpperChest", "Shoulder", *_SLEEVE_BONES[rng.integers(3)])
    for garment in (top, ("Hips", *_TROUSER_BONES[rng.integers(3)])):
        if rng.random() < 0.6:
            color = rng.uniform(0.05, 0.8) * (1 + rng.uniform(0, 0.9) * rng.uniform(-1, 1, 3))
            tints[np.isin(parts, garment)] = rng.uniform(0.7, 1) * np.append(color.clip(0, 0.85), 1)
    return tints


def main() -> None:
    """Render the dataset."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--moments", type=int, default=480, help="the number of poses")
    parser.add_argument("--rooms", type=int, default=100, help="the number of negative images")
    arguments = parser.parse_args()
    sampler = PerformanceSampler([clip for clip in read_corpus(get_motion_directory()) if not clip.held_out])
    character_paths = sorted((arguments.shared / "characters").glob("*.glb"))
    characters = [load_character(path, detail=0.15) for path in character_paths]
    environments = [create_random_environment(np.random.default_rng(1000 + seed)) for seed in range(24)]
    renderer = CharacterRenderer(characters)
    annotations = []
    for pose_index in range(arguments.moments):
        rng = np.random.default_rng(pose_index)
        character_index = pose_index % len(characters)
        environment = environments[rng.integers(len(environments))]
        performance = sampler.sample_performance(rng, characters[character_index].skeleton, 1)
        skeleton, bone_scales = performance.skeleton, performance.bone_scales
        rotations = distribute_forearm_twist(performance.rotations)[0]
        joint_positions = performance.joint_positions[0] + rng.normal(0, 1, 3) * [1, 1, 0]
        bone_tails = compute_bone_tails(skeleton, rotations[None], joint_positions[None])[0]
        points = compute_labeled_points(joint_positions, bone_tails)
        body_center = (bone_tails.min(0) + bone_tails.max(0)) / 2
        renderer.set_tints(character_index, sample_tints(rng))
        lighting = sample_lighting(rng)
        heading = rng.uniform(0, 2 * np.pi)
        view_count = rng.choice([2, 2, 2, 2, 3, 4])
        for view_index, quarter in enumerate(rng.permutation(4)[:view_count]):
            camera = sample_training_camera(rng, body_center, heading + quarter * np.pi / 2 + rng.normal(0, 0.3))
            supersampled_camera = crop_camera(
                camera, np.full(2, -0.25), 2, (2 * TRAINING_IMAGE_SIZE[0], 2 * TRAINING_IMAGE_SIZE[1])
            )
            layer = cv2.resize(
                renderer.render_character(
                    supersampled_camera,
                    environment.sun_direction,
                    character_index,
                    rotations,
                    joint_positions,
                    bone_scales,
                ),
                TRAINING_IMAGE_SIZE,
            ).astype("u1")
            image = apply_camera_effects(
                rng, composite_over(layer, render_background(rng, environment, camera)), lighting
            )
            name = f"images/{pose_index:04}_{view_index}.jpg"
            subject = character_paths[character_index].stem
            write_jpeg(arguments.directory / name, image)
            annotations.append(
                CocoAnnotation(name, TRAINING_IMAGE_SIZE, project_points(camera, points), pose_index, subject)
            )
    write_coco(arguments.directory / "labels.json", annotations)
    for negative_index in range(arguments.rooms):
        image = render_negative_image(
            np.random.default_rng([1, negative_index]), environments[negative_index % len(environments)]
        )
        write_jpeg(arguments.directory / "empty" / f"{negative_index:03}.jpg", image)


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang in its destructors
