"""Render the cast in random scenes, and store the detector's outputs and hidden features with the ground truth.

    PYTHONPATH=scripts python -m model_training.render_training MOTION CAST OUTPUT [--sequences] [--files N]

MOTION is from `prepare_motion`, and CAST from `prepare_cast`. Stills train the appearance encoder; sequences, which it
has not seen, train the fusion. Each file is seeded by its index and existing ones are skipped, so a run can be resumed
or divided between processes.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from synthetic.cast import CastMember, read_cast_member
from synthetic.corpus import RATE_HZ, read_corpus
from synthetic.crop_renderer import MAX_SUBFRAME_COUNT, CropRenderer
from synthetic.performance import compute_bone_tails
from synthetic.pose_channels import get_bone_indices
from synthetic.randomization import sample_image_processing, sample_scene
from synthetic.training_motion import FRAME_STEP, Performance, PerformanceSampler, sample_camera_center

from mocap_core.detect.blazepose import BlazePose
from mocap_core.detect.crop import Crop
from mocap_core.numerics.arrays import Array, Image, Mask, compute_norms, transform_vectors
from mocap_core.skeleton.humanoid import FOREARM_TWIST_FRACTION, FOREARMS, HANDS
from mocap_core.skeleton.joint_angles import compute_rotation_matrices, compute_rotation_vectors
from mocap_core.training.viewpoints import compute_look_at_rotation

_FRAME_COUNT = 24
_CROP_PX = 256
_WHOLE_IMAGE = Crop((_CROP_PX - 1) / 2, (_CROP_PX - 1) / 2, _CROP_PX)
_PIXEL_POSITIONS = (np.indices((_CROP_PX, _CROP_PX), "f4")[::-1] - _WHOLE_IMAGE.x) / _CROP_PX
_CROP_SIZE_FACTOR = 2.5  # the crop's size in units of the distance from the hips to the furthest bone end
_MIN_BLUR_PX = 3
_HIPS, _SHOULDERS = get_bone_indices("UpperLeg"), get_bone_indices("UpperArm")


def compute_bone_matrices(member: CastMember, performance: Performance) -> Array:
    """Return the skinning matrices (frames, BONES, 4, 4), with part of each hand's twist applied to its forearm."""
    rotations = performance.rotations.copy()
    twist = compute_rotation_vectors(rotations[:, FOREARMS].swapaxes(-1, -2) @ rotations[:, HANDS]) * (1, 0, 0)
    rotations[:, FOREARMS] = rotations[:, FOREARMS] @ compute_rotation_matrices(FOREARM_TWIST_FRACTION * twist)
    matrices = np.tile(np.eye(4), (*rotations.shape[:2], 1, 1))
    matrices[..., :3, :3] = rotations * performance.bone_scales[:, None]
    matrices[..., :3, 3] = performance.joint_positions - transform_vectors(
        matrices[..., :3, :3], member.joint_positions
    )
    return matrices


def simulate_tracker_crop(rng: np.random.Generator, center: Array, points: Array) -> tuple[Array, float]:
    """Return the rotation and the focal length in crop sizes of the tracker's crop of the bone ends `points` (n, 3)."""
    error = rng.choice([0.015, 0.035, 0.08], p=[0.6, 0.32, 0.08])
    hips = points[_HIPS].mean(0)
    target = hips + rng.normal(0, error, 3)
    projected = _project_points(points - center, compute_look_at_rotation(center, target, 0.0))
    radius = max(compute_norms(projected).max(), 0.55 / compute_norms(hips - center)) * np.exp(
        rng.normal(0, 0.04 + error)
    )
    x, y = projected[_SHOULDERS].mean(0) + rng.normal(0, error * radius, 2)
    return compute_look_at_rotation(center, target, np.arctan2(x, -y)), 1 / (_CROP_SIZE_FACTOR * radius)


def sample_frame_edges(rng: np.random.Generator, center: Array, rotation: Array, points: Array) -> Array:
    """Return the inward world normals (4, 3) of an image's edges around `points` (frames, n, 3), or through them."""
    projected = _project_points(points - center, rotation)
    size = np.median(np.ptp(projected, axis=1).max(1))
    margins = size * np.exp(rng.uniform(-3, 0.7, 4))  # left, top, right, bottom
    if rng.random() < 0.14:
        edge = rng.choice(4, p=[0.1, 0.2, 0.1, 0.6])
        margins[edge] = -size * rng.uniform(0, (0.2, 0.22, 0.2, 0.58)[edge])
    limits = np.append(-projected.min((0, 1)), projected.max((0, 1))) + margins
    return np.column_stack([np.vstack([np.eye(2), -np.eye(2)]), limits]) @ rotation


def _project_points(offsets: Array, rotation: Array) -> Array:
    points = offsets @ rotation.T
    return points[..., :2] / points[..., 2:].clip(0.1)


def _is_inside_frame(points: Array, lines: Array) -> Mask:
    """Return whether crop `points` (..., 2), from -0.5 to 0.5, are on the inner side of all `lines` (4, 3)."""
    return (points @ lines[:, :2].T + lines[:, 2] > 0).all(-1)


def _replicate_frame_edges(image: Image, lines: Array) -> Image:
    """Give each pixel outside the `lines` (4, 3) the color of the nearest pixel inside, as the tracker's crop does."""
    positions = _PIXEL_POSITIONS
    for x, y, offset in (lines / compute_norms(lines[:, :2])[:, None]).astype("f4"):
        if offset < 0.71:
            distances = np.minimum(x * positions[0] + y * positions[1] + offset, 0)
            positions = positions - np.multiply.outer([x, y], distances)
    map_x, map_y = positions * _CROP_PX + _WHOLE_IMAGE.x
    return np.asarray(cv2.remap(image, map_x, map_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE))


def render_shot(
    rng: np.random.Generator,
    sampler: PerformanceSampler,
    member: CastMember,
    frame_count: int,
    renderer: CropRenderer,
    detector: BlazePose,
) -> tuple[dict[str, Array], list[Image]]:
    """Render a random performance and run `detector` on it. Return arrays (frame_count, ...), and the images."""
    performance = sampler.sample_performance(rng, member.skeleton, FRAME_STEP * frame_count)
    positions = performance.joint_positions
    bone_ends = np.hstack([positions, compute_bone_tails(performance.skeleton, performance.rotations, positions)])
    bone_matrices = compute_bone_matrices(member, performance)
    center = sample_camera_center(rng, positions[:, 0])
    edges = sample_frame_edges(rng, center, compute_look_at_rotation(center, positions[:, 0].mean(0), 0.0), bone_ends)
    renderer.load_scene(sample_scene(rng, member, center, positions[:, 0]))
    processing = sample_image_processing(rng)
    exposure = RATE_HZ * rng.choice([0, 1 / 250, 1 / 120, 1 / 60, 1 / 45])  # in frames
    frames = np.arange(1, len(positions), FRAME_STEP)
    rows = []
    images = []
    for frame in frames:
        rotation, focal = simulate_tracker_crop(rng, center, bone_ends[frame])
        ends = _project_points(bone_ends[[frame - 1, frame + 1]] - center, rotation)
        is_blurred = compute_norms(ends[1] - ends[0]).max() / 2 * exposure * focal * _CROP_PX > _MIN_BLUR_PX
        offsets = np.linspace(-0.4, 0.4, MAX_SUBFRAME_COUNT) * exposure if is_blurred else np.zeros(1)
        velocity = (bone_matrices[frame + 1] - bone_matrices[frame - 1]) / 2
        subframes = bone_matrices[frame] + np.multiply.outer(offsets, velocity)
        image = renderer.render_frame(center, rotation, focal, positions[frame, 0], subframes)
        lines = edges @ rotation.T * (1, 1, focal)
        images.append(_replicate_frame_edges(processing.apply_to_image(rng, image, _CROP_PX), lines))
        detection, inputs = detector.detect_pose_and_features(images[-1], _WHOLE_IMAGE)
        assert inputs is not None
        points = (detection.points - _WHOLE_IMAGE.x) / _CROP_PX
        rows.append(
            {
                "crop_rotations": rotation,
                "crop_focals": focal,
                "points": points,
                "presence": detection.presence,
                "scores": detection.scores[:, 0],
                "confidence": detection.confidence * _is_inside_frame(points, lines),
                "world": detection.world,
                "site_features": inputs.site_features.astype("f2"),
                "body_features": inputs.body_features.astype("f2"),
            }
        )
    arrays = {name: np.array([row[name] for row in rows]) for name in rows[0]} | {
        "camera_center": np.tile(center, (frame_count, 1)),
        "scale": np.full(frame_count, performance.skeleton.scale),
        "rotations": performance.rotations[frames],
        "joint_positions": positions[frames],
        "contacts": performance.detect_contacts()[frames],
    }
    return {name: array.astype("f4") if array.dtype == float else array for name, array in arrays.items()}, images


def main() -> None:
    """Render the missing shots."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("motion_directory", "cast_directory", "shot_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--files", type=int, default=1000, help=f"of {_FRAME_COUNT} frames each")
    parser.add_argument(
        "--sequences", action="store_true", help="render sequences at 10 fps instead of unrelated stills"
    )
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), help="this process's index, and the process count")
    parser.add_argument("--images", action="store_true", help="also write each file's frames as one JPEG image")
    arguments = parser.parse_args()
    arguments.shot_directory.mkdir(parents=True, exist_ok=True)
    clips = read_corpus(arguments.motion_directory)
    sampler = PerformanceSampler([clip for clip in clips if arguments.sequences or not clip.held_out])
    cast_paths = sorted(arguments.cast_directory.glob("*.npz"))
    # Rocketbox has fewer characters than VALID, but each has a mesh of its own.
    weights = np.array([3 if "ale_" in path.stem else 1 for path in cast_paths])
    panorama_paths = sorted(arguments.cast_directory.glob("*.jpg"))
    shot_length = _FRAME_COUNT if arguments.sequences else 1
    renderer = CropRenderer()
    detector = BlazePose(use_appearance=False)
    for file_index in range(arguments.part[0], arguments.files, arguments.part[1]):
        path = arguments.shot_directory / f"{file_index:05}.npz"
        if path.exists():
            continue
        rng = np.random.default_rng([shot_length, file_index])
        member = read_cast_member(cast_paths[rng.choice(len(cast_paths), p=weights / weights.sum())])
        panorama = np.asarray(cv2.imread(str(panorama_paths[rng.integers(len(panorama_paths))])))
        renderer.load_assets(rng, member, panorama[..., rng.permutation(3) if rng.random() < 0.3 else [2, 1, 0]])
        shots, images = zip(
            *(
                render_shot(rng, sampler, member, shot_length, renderer, detector)
                for _ in range(_FRAME_COUNT // shot_length)
            )
        )
        if arguments.images:
            cv2.imwrite(str(path.with_suffix(".jpg")), np.hstack([np.hstack(row) for row in images])[..., ::-1])
        with path.with_suffix(".partial").open("wb") as file:
            np.savez(file, **{name: np.concatenate([shot[name] for shot in shots]) for name in shots[0]})  # type: ignore[arg-type]
        path.with_suffix(".partial").replace(path)


if __name__ == "__main__":
    main()
