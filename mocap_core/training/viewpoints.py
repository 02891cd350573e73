"""Synthetic cameras for training data. Positions are in meters with Z up, angles in radians. Needs NumPy alone."""

from dataclasses import replace

import numpy as np

from ..geometry.camera import Camera, build_pinhole_camera
from ..geometry.rotations import Z_AXIS, build_axis_rotations
from ..numerics.arrays import Array, compute_norms, normalize_vectors, transform_vectors
from ..skeleton.humanoid import AVERAGE_SKELETON

TRAINING_IMAGE_SIZE = (288, 288)  # pixels, of the detectors' training images
TRAINING_PX_PER_M = 116  # makes a standing adult about 200 px tall
_CAMERA_POOL_SIZE = 1000  # camera poses that `project_with_random_cameras` samples from


def compute_look_at_rotation(center: Array, target: Array, roll: Array | float) -> Array:
    """Return the camera-from-world rotations (..., 3, 3) of cameras at `center` that face `target`."""
    forward = normalize_vectors(target - center)
    right = normalize_vectors(np.cross(forward, Z_AXIS))
    down = np.cross(forward, right)
    cos = np.cos(roll)[..., None]
    sin = np.sin(roll)[..., None]
    return np.stack([cos * right - sin * down, sin * right + cos * down, forward], -2)


def aim_camera(camera: Camera, center: Array, target: Array, roll: float) -> Camera:
    """Return `camera` positioned at `center` (3,) and facing `target` (3,)."""
    rotation = compute_look_at_rotation(center, target, roll)
    return replace(camera, rotation=rotation, translation=-rotation @ center)


def sample_camera(rng: np.random.Generator, path: Array) -> Camera:
    """Return a camera with a random typical placement that has the hips' `path` (frames, 3) in front of it."""
    path_center = path.mean(0)
    return aim_camera(
        build_pinhole_camera("random", (1920, 1080), 1000),
        *_sample_camera_placement(rng, path_center, float(compute_norms(path - path_center).max())),
    )


def _sample_camera_placement(rng: np.random.Generator, path_center: Array, radius: float) -> tuple[Array, Array, float]:
    """Return the arguments of `compute_look_at_rotation`, for hips within `radius` of `path_center`."""
    azimuth = rng.uniform(0, 2 * np.pi)
    distance = radius + 1.9 * np.exp(rng.uniform(0, 1.4))
    height = rng.uniform(0.3, 2.0) if rng.random() < 0.85 else rng.uniform(2, 3.2)
    center = np.array(
        [path_center[0] + distance * np.cos(azimuth), path_center[1] + distance * np.sin(azimuth), height]
    )
    return center, path_center + rng.normal(0, 0.08 * distance, 3), rng.normal(0, 0.05)


def crop_camera(camera: Camera, corner: Array, scale: float, size: tuple[int, int]) -> Camera:
    """Return the camera of image `size` that maps pixel p of `camera` to `scale * (p - corner)`."""
    pixel_transform = np.array([[scale, 0, -scale * corner[0]], [0, scale, -scale * corner[1]], [0, 0, 1]])
    return replace(camera, size=size, matrix=pixel_transform @ camera.matrix)


def compute_pixel_rays(camera: Camera) -> Array:
    """Return the unnormalized world-space ray direction (height, width, 3) of each pixel."""
    assert camera.size is not None
    y, x = np.indices(camera.size[::-1])
    return np.dstack([x, y, np.ones_like(x)]) @ np.linalg.inv(camera.matrix).T @ camera.rotation


def sample_training_camera(rng: np.random.Generator, target: Array, azimuth: float) -> Camera:
    """Return a camera 3 to 7 m from `target`, with a focal length that gives about `TRAINING_PX_PER_M` there."""
    distance = rng.uniform(3, 7)
    center = np.append(target[:2] + distance * np.array([np.cos(azimuth), np.sin(azimuth)]), rng.uniform(0.6, 2.3))
    roll = rng.normal(0, 0.04)
    focal_scale = np.exp(rng.normal(0, 0.04))
    return aim_camera(
        build_pinhole_camera(
            "view", TRAINING_IMAGE_SIZE, TRAINING_PX_PER_M * compute_norms(center - target) * focal_scale
        ),
        center,
        target,
        roll,
    )


def project_with_random_cameras(rng: np.random.Generator, points: Array) -> tuple[Array, Array]:
    """Project each example in `points` (n, frames, points, 3), relative to the hips, with its own random camera.

    Returns normalized image coordinates (n, frames, points, 2) and camera rotations (n, 3, 3).
    """
    count = len(points)
    hips = np.array([0, 0, AVERAGE_SKELETON.joint_positions[0, 2]])
    centers, targets, roll_angles = map(
        np.array, zip(*(_sample_camera_placement(rng, hips, 0) for _ in range(_CAMERA_POOL_SIZE)))
    )
    camera_indices = rng.integers(_CAMERA_POOL_SIZE, size=count)
    orientations = compute_look_at_rotation(centers, targets, roll_angles)[camera_indices]
    rotation = (orientations @ build_axis_rotations(Z_AXIS, rng.uniform(0, 7, count))).astype("f4")
    translations = transform_vectors(orientations, hips - centers[camera_indices]).astype("f4")
    camera_points = points @ rotation[:, None].swapaxes(-1, -2) + translations[:, None, None]
    return camera_points[..., :2] / camera_points[..., 2:], rotation
