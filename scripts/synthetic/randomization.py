"""Domain randomization of training shots: garments, lights, the set, and the camera's image processing."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from mocap_core.numerics.arrays import Array, Image, compute_norms, normalize_vectors
from mocap_core.skeleton.humanoid import BONES

from .cast import CastMember
from .crop_renderer import ShotScene

# The 12 triangles of the cube from -1 to 1, as positions (36, 3) and normals (36, 3).
_CUBE_POSITIONS, _CUBE_NORMALS = np.array(
    [
        (np.roll([sign, *corner], axis), np.roll([sign, 0, 0], axis))
        for axis in range(3)
        for sign in (-1, 1)
        for corner in ((-1, -1), (1, -1), (1, 1), (-1, -1), (1, 1), (-1, 1))
    ],
    float,
).swapaxes(0, 1)


def sample_scene(rng: np.random.Generator, member: CastMember, camera_center: Array, hips: Array) -> ShotScene:
    """Return a random scene around the path `hips` (frames, 3), for a camera at `camera_center` (3,)."""
    uniforms = _sample_garments(rng, member) | _sample_lights(rng, normalize_vectors(camera_center - hips.mean(0)))
    uniforms["set_texture"] = np.array(
        [np.exp(rng.uniform(0, 3.5)), 0.4 * rng.random() ** 2, rng.random(), rng.choice([1, 1, 2, 3])]
    )
    return ShotScene(_sample_set(rng, camera_center, hips), uniforms)


def _sample_color(rng: np.random.Generator) -> Array:
    brightness = rng.choice(
        [rng.uniform(0.05, 0.2), rng.uniform(0.2, 0.7), rng.uniform(0.7, 0.95)], p=[0.35, 0.4, 0.25]
    )
    return (brightness * np.exp(rng.normal(0, rng.choice([0.05, 0.2, 0.6]), 3))).clip(0, 1)


def _sample_garments(rng: np.random.Generator, member: CastMember) -> dict[str, Array]:
    shoulder, wrist, hip, knee, neck, head = (
        member.joint_positions[BONES.index(bone)]
        for bone in ("LeftUpperArm", "LeftHand", "LeftUpperLeg", "LeftLowerLeg", "Neck", "Head")
    )
    is_repainted = rng.random() < 0.65
    has_sleeves, has_long_trousers = (rng.random(2) < (0.45, 0.6)) | (not is_repainted)
    sleeve_x = wrist[0] - 0.02 if has_sleeves else shoulder[0] + rng.uniform(-0.03, 0.3)
    hem_z = 0.1 if has_long_trousers else knee[2] + rng.uniform(-0.15, 0.3)
    face_uv = member.uv[np.argsort(compute_norms(member.vertices - head - (0.04, -0.09, 0.02)))[:20]]
    face_pixels = (face_uv * (np.array(member.texture.shape[1::-1]) - 1)).astype(int)
    skin_color = np.median(member.texture[face_pixels[:, 1], face_pixels[:, 0], :3], axis=0) / 255
    colors = np.array([_sample_color(rng), _sample_color(rng), skin_color, _sample_color(rng)])
    for region, source, probability in ((1, 0, 0.2), (0, 2, 0.08), (3, 2, 0.2)):  # one color, bare chest, bare feet
        if rng.random() < probability:
            colors[region] = colors[source]
    looseness = rng.uniform(0, 0.035) * (rng.random() < 0.45)
    return {
        "garment_limits": np.array([sleeve_x, hem_z, hip[2] + rng.uniform(-0.1, 0.17), neck[2]]),
        "inflation": np.array(
            [
                *(looseness * rng.uniform(0.4, 1.2, 2) - rng.uniform(0, 0.008)),
                max(0, rng.normal(-0.01, 0.03)),
                max(0, rng.normal(-0.01, 0.02)),
            ]
        ),
        "region_colors": np.column_stack([colors, np.full(4, is_repainted)]),
        "patterns": np.column_stack([np.exp(rng.uniform(0, 3.8, (2, 3))), rng.uniform(0, 2.5, 2)]),
        "pattern_color": _sample_color(rng),
        "surface": np.array([rng.uniform(0, 0.35) + 10 * looseness, rng.uniform(0, 1), 0.08 * rng.random() ** 2]),
    }


def _sample_lights(rng: np.random.Generator, toward_camera: Array) -> dict[str, Array]:
    def sample_light_color(intensity: float) -> Array:
        return intensity * np.exp(rng.normal(0, 0.07, 3))

    sun_direction = np.append(rng.normal(0.4 * toward_camera[:2], 0.8), rng.uniform(0.3, 1.2))
    ambient = rng.uniform(0.25, 0.95)
    return {
        "sun_direction": normalize_vectors(sun_direction),
        "sun_color": sample_light_color(rng.uniform(0.1, 1.6) * (1.2 - ambient)),
        "fill_direction": normalize_vectors(toward_camera + rng.normal(0, 0.8, 3)),
        "fill_color": sample_light_color(rng.uniform(0, 0.5)),
        "sky_color": sample_light_color(ambient),
        "ground_color": sample_light_color(ambient * rng.uniform(0.25, 0.9)),
    }


def _sample_set(rng: np.random.Generator, camera_center: Array, hips: Array) -> Array:
    def build_box(center: Array, half_size: Array, albedo: Array, rotation: Array | None = None) -> Array:
        rotation = np.eye(3) if rotation is None else rotation
        positions = center + (_CUBE_POSITIONS * half_size) @ rotation.T
        return np.hstack([positions, _CUBE_NORMALS @ rotation.T, np.tile(albedo, (len(positions), 1))])

    path_center = hips.mean(0) * (1, 1, 0)
    to_camera = (camera_center - path_center) * (1, 1, 0)
    boxes = []
    bar_color = np.append(_sample_color(rng), 0)
    for _ in range(rng.choice([0, 2, 5, 9], p=[0.72, 0.1, 0.1, 0.08])):  # railings and scaffolds, which may occlude
        center = (
            path_center + rng.uniform(-0.3, 0.4) * to_camera + np.append(rng.normal(0, 0.6, 2), rng.uniform(0, 2.2))
        )
        angles = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]), rng.uniform(0, np.pi)
        thickness = rng.uniform(0.008, 0.03)
        half_size = np.array([thickness, thickness, rng.uniform(0.5, 1.5)])
        boxes.append(build_box(center, half_size, bar_color, Rotation.from_euler("xz", angles).as_matrix()))
    for index in range(rng.choice([0, 3, 8])):  # furniture: behind the performer, and rarely in front
        is_in_front = index == 0 and rng.random() < 0.12
        half_size = rng.uniform(0.05, 0.35 if is_in_front else 0.9, 3)
        distance = -rng.uniform(0.5, 1) if is_in_front else np.ptp(hips[:, :2], axis=0).max() + rng.uniform(2, 4)
        lateral = np.cross(normalize_vectors(to_camera), (0, 0, 1)) * rng.normal(0, 0.4 if is_in_front else 1.5)
        center = path_center - distance * normalize_vectors(to_camera) + lateral + (0, 0, half_size[2])
        boxes.append(build_box(center, half_size, np.append(_sample_color(rng), 0)))
    is_studio = rng.random() < 0.2
    floor_color = rng.uniform(0.2, 1 if is_studio else 0.75) * np.exp(rng.normal(0, 0.1, 3))
    floor_radius = rng.uniform(3, 12)
    floor = build_box(path_center - (0, 0, 1), np.array([floor_radius, floor_radius, 1]), np.append(floor_color, 0))
    backdrop = build_box(path_center, np.full(3, 60), np.append(floor_color, 0.1 if is_studio else 1))
    backdrop[:, 3:6] = 0, 0, 1
    return np.vstack([*boxes, floor[-6:], backdrop])


@dataclass(frozen=True)
class ImageProcessing:
    """A camera's response, resolution, noise and compression."""

    response: Image  # (256, 1, 3) lookup table
    size_px: int
    blur_px: float
    noise_std: float
    jpeg_quality: int

    def apply_to_image(self, rng: np.random.Generator, image: Image, output_px: int) -> Image:
        """Return the square RGB `image` as this camera records it, resized to `output_px`."""
        size = (self.size_px, self.size_px)
        blurred = cv2.GaussianBlur(cv2.LUT(image, self.response), (7, 7), self.blur_px * len(image) / self.size_px)
        noise = self.noise_std * rng.standard_normal((*size, 1), "f4")
        recorded = (cv2.resize(blurred, size) + noise).clip(0, 255).astype("u1")
        encoded = cv2.imencode(".jpg", recorded, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
        return np.asarray(cv2.resize(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), (output_px, output_px)))


def sample_image_processing(rng: np.random.Generator) -> ImageProcessing:
    """Return a random camera, from a sharp one to a small, noisy and compressed one."""
    levels = np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.normal(0, 0.22))
    response = rng.uniform(0, 0.08) + levels * rng.uniform(0.8, 1.15) * np.exp(rng.normal(0, 0.05, 3))
    return ImageProcessing(
        response=(255 * response).clip(0, 255).astype("u1"),
        size_px=256 if rng.random() < 0.6 else int(rng.integers(100, 256)),
        blur_px=0.4 + 0.7 * rng.random() ** 3,
        noise_std=6 * rng.random() ** 3,
        jpeg_quality=int(rng.uniform(45, 98)),
    )
