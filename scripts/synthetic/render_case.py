"""Render a corpus clip on a textured character, as a benchmark case for `score.py`.

    PYTHONPATH=scripts python -m synthetic.render_case SHARED CASE --character White_F --clip 13_17 --seed 1

Writes cam<N>.mp4, calibration.toml and truth.npz, which also holds every bone's rotation, head and tail. The clip
is read from the directory that LIMBWISE_MOTION_DIRECTORY names.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from score import JOINTS

from mocap_core.footage.encoding import create_bt709_frame, tag_stream_bt709
from mocap_core.formats.calibration import write_calibration
from mocap_core.geometry.camera import Camera, build_pinhole_camera
from mocap_core.geometry.distortion import project_points
from mocap_core.numerics.arrays import Array
from mocap_core.skeleton.humanoid import BONES
from mocap_core.training.backgrounds import Environment, composite_over
from mocap_core.training.viewpoints import aim_camera, compute_pixel_rays, crop_camera
from synthetic.character import Character, load_character
from synthetic.corpus import CorpusClip, get_motion_directory, read_corpus
from synthetic.performance import compute_bone_tails, distribute_forearm_twist, retarget_clip
from synthetic.renderer import CharacterRenderer, create_random_environment

_POSE_HZ = 120
_MARGIN_M = 0.25  # the mesh's extent beyond the joints


@dataclass(frozen=True)
class CaseSettings:
    """The excerpt and the cameras of a case."""

    seed: int
    start_s: float
    duration_s: float
    camera_count: int
    fps: int = 30
    size: tuple[int, int] = (1280, 720)
    heading_deg: float | None = None  # the first camera's azimuth in the world; random if None
    view_deg: float | None = None  # overrides `heading_deg` with an azimuth from the first frame's facing direction


def load_benchmark_character(shared_directory: Path, name: str) -> Character:
    """Load the character in SHARED/characters whose filename contains `name`."""
    return load_character(next((shared_directory / "characters").glob(f"*{name}*.glb")), detail=0.5)


def position_camera(
    rng: np.random.Generator, name: str, size: tuple[int, int], azimuth: float, points: Array
) -> Camera:
    """Return a camera with a random height and roll at `azimuth` radians, as near as keeps world `points` in frame."""
    camera = build_pinhole_camera(name, size, rng.uniform(0.66, 0.95) * max(size))
    height = rng.uniform(0.9, 2.1)
    roll = rng.normal(0, 0.025)
    for distance in np.arange(2.8, 20, 0.1):
        center = np.array([distance * np.cos(azimuth), distance * np.sin(azimuth), height])
        camera = aim_camera(camera, center, np.array([0, 0, 0.95]), roll)
        if (abs(project_points(camera, points) / size - 0.5) < 0.44).all():
            break
    return camera


def render_video(
    path: Path,
    camera: Camera,
    fps: int,
    environment: Environment,
    renderer: CharacterRenderer,
    rotations: Array,
    joint_positions: Array,
) -> None:
    """Render the renderer's first character in the given world poses, and encode the frames to `path`."""
    assert camera.size is not None
    width, height = camera.size
    background = environment.sample_colors(compute_pixel_rays(camera), camera.center).clip(0, 255)
    background_image = background.astype("u1")
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", fps, options={"crf": "25", "preset": "veryfast"})
        stream.cctx.width = width
        stream.cctx.height = height
        tag_stream_bt709(stream)
        for frame_rotations, frame_positions in zip(rotations, joint_positions):
            # Only the image region with the body and its shadow is rendered, supersampled by 2.
            bounding_points = np.vstack(
                [
                    frame_positions,
                    frame_positions - environment.sun_direction * frame_positions[:, 2:] / environment.sun_direction[2],
                ]
            )
            bounding_pixels = project_points(
                camera, bounding_points[:, None] + _MARGIN_M * np.vstack([np.eye(3), -np.eye(3)])
            ).reshape(-1, 2)
            left, top = np.clip(np.nanmin(bounding_pixels, 0) // 64 * 64, 0, (width - 1, height - 1)).astype(int)
            right, bottom = np.clip(np.nanmax(bounding_pixels, 0) // 64 * 64 + 64, 1, (width, height)).astype(int)
            region_camera = crop_camera(
                camera, np.array([left, top]) - 0.25, 2, (2 * int(right - left), 2 * int(bottom - top))
            )
            layer = cv2.resize(
                renderer.render_character(
                    region_camera, environment.sun_direction, 0, frame_rotations, frame_positions
                ),
                None,
                fx=0.5,
                fy=0.5,
            ).astype("u1")
            image = background_image.copy()
            image[top:bottom, left:right] = composite_over(layer, background[top:bottom, left:right]).clip(0, 255)
            container.mux(stream.encode(create_bt709_frame(image)))
        container.mux(stream.encode())


def render_case(directory: Path, character: Character, clip: CorpusClip, settings: CaseSettings) -> None:
    """Write the footage, the ground truth and, last, the calibration of one case to `directory`."""
    rng = np.random.default_rng(settings.seed)
    directory.mkdir(parents=True, exist_ok=True)

    time = np.arange(round(settings.duration_s * _POSE_HZ)) / _POSE_HZ
    rotations, joint_positions = retarget_clip(character.skeleton, clip, settings.start_s + time)
    joint_positions -= (joint_positions.min((0, 1)) + joint_positions.max((0, 1))) / 2 * [1, 1, 0]
    joints = joint_positions[::2, [BONES.index(name) for name in JOINTS]]
    bones = {"turns": rotations[::2].astype("f2"), "heads": joint_positions[::2].astype("f4")}
    bones["tails"] = compute_bone_tails(character.skeleton, rotations[::2], joint_positions[::2]).astype("f4")
    np.savez_compressed(directory / "truth", time=time[::2], joints=joints.astype("f4"), **bones)  # type: ignore[arg-type]

    environment = create_random_environment(rng)
    renderer = CharacterRenderer([character])
    frame_step = _POSE_HZ // settings.fps
    heading = rng.uniform(0, 2 * np.pi) if settings.heading_deg is None else np.radians(settings.heading_deg)
    if settings.view_deg is not None:
        left_axis = rotations[0, 0, :, 0]
        heading = np.arctan2(left_axis[1], left_axis[0]) + np.radians(settings.view_deg - 90)
    bone_tails = compute_bone_tails(character.skeleton, rotations[::10], joint_positions[::10])
    cameras = []
    for index in range(settings.camera_count):
        azimuth = heading + index * 2 * np.pi / max(settings.camera_count, 4) + rng.normal(0, 0.2)
        cameras.append(position_camera(rng, f"cam{index + 1}", settings.size, azimuth, bone_tails))
        render_video(
            directory / f"cam{index + 1}.mp4",
            cameras[-1],
            settings.fps,
            environment,
            renderer,
            distribute_forearm_twist(rotations[::frame_step]),
            joint_positions[::frame_step],
        )
    write_calibration(directory / "calibration.toml", cameras)


def main() -> None:
    """Render the case that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("case", type=Path)
    parser.add_argument("--character", required=True, help="part of a file's name in SHARED/characters")
    parser.add_argument("--clip", required=True)
    parser.add_argument("--start", type=float, default=0)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--cameras", type=int, default=4)
    parser.add_argument("--rate", type=int, default=30, choices=[24, 30, 60, 120])
    parser.add_argument("--size", type=int, nargs=2, default=[1280, 720])
    parser.add_argument("--heading", type=float, help="of the first camera in degrees; random without it")
    parser.add_argument("--seed", type=int, required=True)
    arguments = parser.parse_args()
    (clip,) = read_corpus(get_motion_directory(), only=arguments.clip)
    size = arguments.size[0], arguments.size[1]
    settings = CaseSettings(
        arguments.seed, arguments.start, arguments.seconds, arguments.cameras, arguments.rate, size, arguments.heading
    )
    render_case(arguments.case, load_benchmark_character(arguments.shared, arguments.character), clip, settings)


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang in its destructors
