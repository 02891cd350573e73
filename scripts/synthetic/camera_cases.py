"""Render cases for a single camera: following shots, walks in depth, high views, a zoom and a wide lens.

    PYTHONPATH=scripts python -m synthetic.camera_cases CMU/data CHARACTER.glb OUTPUT [CASE ...]

CMU is the corpus of BVH files. Each case gets cam1.mp4, and a truth.npz that also
holds the focal length in pixels and the camera's rotations and centers.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from score import JOINTS

from mocap_core.footage.encoding import create_bt709_frame, tag_stream_bt709
from mocap_core.geometry.camera import Camera, build_pinhole_camera
from mocap_core.geometry.rotations import Z_AXIS, build_axis_rotations
from mocap_core.numerics.arrays import Array, Image, compute_norms, normalize_vectors
from mocap_core.skeleton.humanoid import BONES
from mocap_core.training.backgrounds import composite_over
from mocap_core.training.viewpoints import aim_camera, crop_camera
from synthetic.character import Character, load_character
from synthetic.corpus import CorpusClip, encode_poses
from synthetic.performance import retarget_clip
from synthetic.preparation.anatomy import PerformerConverter
from synthetic.preparation.grounding import ground_poses, measure_floor_height
from synthetic.preparation.sources import read_cmu_clip
from synthetic.renderer import CharacterRenderer
from synthetic.street_set import create_street_set, render_set

_FPS = 30
_SIZE = (768, 432)


@dataclass(frozen=True)
class CameraCase:
    """A motion and the camera that films it."""

    clip: str
    azimuth_deg: float  # of the camera, seen from the performer: 0 is in the direction of travel
    relative_focal: float  # over the image width
    distance_m: float = 4.0  # horizontal
    height_m: float = 1.4
    is_following: bool = False
    has_lines: bool = True
    zoom: float = 1.0  # the last frame's focal length over the first's
    barrel: float = 0.0  # the division model's coefficient, for radii in half diagonals
    start_s: float | None = None  # None: repeat a gait cycle of the clip
    duration_s: float = 3.0


CASES = {
    "follow_walk_side": CameraCase("35_02", 90, 0.7, is_following=True),
    "follow_walk_behind": CameraCase("16_15", 175, 0.95, 4.8, is_following=True),
    "follow_walk_front": CameraCase("39_03", 20, 0.75, is_following=True, has_lines=False),
    "follow_run_side": CameraCase("35_17", -80, 0.85, 4.5, is_following=True, has_lines=False),
    "follow_run_behind": CameraCase("16_35", -150, 0.65, 3.6, is_following=True),
    "follow_run_front": CameraCase("09_02", -5, 0.8, 4.2, is_following=True),
    "depth_wide": CameraCase("35_02", 15, 0.58, 4.6, 1.7),
    "depth_long": CameraCase("16_15", 165, 1.2, 7.5, 1.1),
    "depth_field_wide": CameraCase("39_03", -150, 0.62, 4.8, 1.2, has_lines=False),
    "depth_field_long": CameraCase("16_15", -25, 1.05, 6.5, 1.9, has_lines=False),
    "high": CameraCase("35_02", 60, 0.75, 2.6, 4.6, duration_s=2.4),
    "high_field": CameraCase("16_15", -110, 0.8, 3.0, 4.4, has_lines=False, duration_s=2.4),
    "lying_field": CameraCase("113_08", 70, 0.8, 3.0, 1.5, has_lines=False, start_s=5),
    "zoom": CameraCase("13_17", 30, 0.6, 5.0, zoom=1.6, start_s=5),
    "barrel": CameraCase("39_03", 50, 0.5, 3.8, barrel=-0.25),
}


def _read_clip(cmu_directory: Path, name: str) -> CorpusClip:
    """Convert one BVH file, since the prepared corpus omits clips as short as its runs."""
    source = read_cmu_clip(cmu_directory / name.partition("_")[0].zfill(3) / f"{name}.bvh", 120)
    (poses,) = PerformerConverter([source], False).convert_clips()
    stream = encode_poses(ground_poses(poses, measure_floor_height(poses)))
    return CorpusClip(name, "cmu", "ordinary", False, 1, len(poses.hips), stream)


def _create_poses(cmu_directory: Path, character: Character, case: CameraCase) -> tuple[Array, Array]:
    """Return bone rotations and joint positions at `_FPS`, centered on the origin."""
    clip = _read_clip(cmu_directory, case.clip)
    frames = np.arange(round(case.duration_s * _FPS))
    if case.start_s is not None:
        rotations, positions = retarget_clip(character.skeleton, clip, case.start_s + frames / _FPS)
    else:
        rotations, positions = retarget_clip(character.skeleton, clip, np.arange(0, clip.duration_s, 1 / _FPS))
        poses = (positions - positions[:, :1] * [1, 1, 0]).reshape(len(positions), -1)
        pairs = [(start, stop) for start in range(2, len(poses)) for stop in range(start + 18, len(poses) - 2)]
        start, stop = min(pairs, key=lambda pair: float(compute_norms(poses[pair[0]] - poses[pair[1]])))
        cycles, phases = np.divmod(frames, stop - start)
        stride = (positions[stop, 0] - positions[start, 0]) * [1, 1, 0]
        rotations, positions = rotations[start + phases], positions[start + phases] + cycles[:, None, None] * stride
    return rotations, positions - positions[:, 0].mean(0) * [1, 1, 0]


def _create_cameras(rng: np.random.Generator, case: CameraCase, hips: Array) -> list[Camera]:
    def generate_noise(amplitude: float, correlation_s: float) -> Array:
        noise = gaussian_filter1d(rng.normal(size=hips.shape), correlation_s * _FPS, axis=0)
        return case.is_following * amplitude * (noise - noise.mean(0)) / noise.std(0)

    time = np.linspace(0, 1, len(hips))
    forward = normalize_vectors((hips[-1] - hips[0]) * [1, 1, 0])
    offset = case.distance_m * build_axis_rotations(Z_AXIS, np.radians(case.azimuth_deg)) @ forward
    path = case.is_following * (hips[0] + np.outer(time, hips[-1] - hips[0])) * [1, 1, 0]
    centers = path + offset + case.height_m * Z_AXIS + generate_noise(0.12, 0.7) * [1, 1, 0.3]
    centers += generate_noise(0.012, 0.1)
    targets = (
        path + min(float(hips[:, 2].mean()), 0.9) * Z_AXIS + generate_noise(0.08, 0.4) + generate_noise(0.01, 0.05)
    )
    rolls = rng.normal(0, 0.025) + generate_noise(0.012, 0.3)[:, 0]
    focals_px = case.relative_focal * _SIZE[0] * case.zoom ** (time * time * (3 - 2 * time))
    return [
        aim_camera(build_pinhole_camera("cam1", _SIZE, focal_px), center, target, roll)
        for focal_px, center, target, roll in zip(focals_px, centers, targets, rolls)
    ]


def _apply_barrel_distortion(image: Image, barrel: float) -> Image:
    """Resample `image`, which has the same focal length and a larger size, to `_SIZE` by the division model."""
    offsets = np.indices(_SIZE).T - (np.array(_SIZE) - 1) / 2
    squared_radii = (offsets**2).sum(-1, keepdims=True) / (np.hypot(*_SIZE) / 2) ** 2
    source = offsets / (1 + barrel * squared_radii) + (np.array(image.shape[1::-1]) - 1) / 2
    return np.asarray(
        cv2.remap(image, source[..., 0].astype("f4"), source[..., 1].astype("f4"), cv2.INTER_LINEAR), "u1"
    )


def render_camera_case(directory: Path, cmu_directory: Path, character: Character, case: CameraCase, seed: int) -> None:
    """Write the footage and the ground truth of `case` into `directory`."""
    rng = np.random.default_rng(seed)
    rotations, positions = _create_poses(cmu_directory, character, case)
    cameras = _create_cameras(rng, case, positions[:, 0])
    centers = np.array([camera.center for camera in cameras])
    directory.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        directory / "truth",
        time=np.arange(len(positions)) / _FPS,
        joints=positions[:, [BONES.index(name) for name in JOINTS]],
        focal_px=[camera.focal_px for camera in cameras],
        camera_rotations=[camera.rotation for camera in cameras],
        camera_centers=centers,
    )
    if case.barrel:
        width, height = (2 * round(side / (1 + case.barrel) / 2) for side in _SIZE)
        shift = (np.array(_SIZE) - (width, height)) / 2
        cameras = [crop_camera(camera, shift, 1, (width, height)) for camera in cameras]
    surfaces = create_street_set(rng, np.vstack([centers, positions[:, 0]]), case.has_lines)
    backgrounds = render_set(surfaces, cameras if case.is_following or case.zoom != 1 else cameras[:1])
    renderer = CharacterRenderer([character])
    sun_direction = normalize_vectors(np.append(rng.normal(0, 0.6, 2), 1))
    with av.open(str(directory / "cam1.mp4"), "w") as container:
        stream = container.add_stream("libx264", _FPS, options={"crf": "23", "preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = _SIZE
        tag_stream_bt709(stream)
        for frame, camera in enumerate(cameras):
            layer = renderer.render_character(camera, sun_direction, 0, rotations[frame], positions[frame])
            image = composite_over(layer, backgrounds[frame % len(backgrounds)].astype("f4"))
            blurred = np.asarray(cv2.GaussianBlur(image, (3, 3), 0.6)).clip(0, 255).astype("u1")
            distorted = _apply_barrel_distortion(blurred, case.barrel) if case.barrel else blurred
            container.mux(stream.encode(create_bt709_frame(distorted)))
        container.mux(stream.encode())


def main() -> None:
    """Render the cases that the command line names, or all."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("cmu", "character", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    character = load_character(arguments.character, detail=0.25)
    for seed, (name, case) in enumerate(CASES.items(), arguments.seed):
        if name in (arguments.cases or CASES):
            render_camera_case(arguments.output / name, arguments.cmu, character, case, seed)


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang in its destructors
