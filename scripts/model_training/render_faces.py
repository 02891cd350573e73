"""Render random expressions of Rocketbox heads, and store the face network's landmarks with the true values.

    PYTHONPATH=scripts python -m model_training.render_faces HEADS OUTPUT --identities 186

HEADS holds `NAME_facial.fbx` files, and `NAME.glb` with the textures of some. Existing identities are skipped.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from synthetic.head_renderer import HeadLighting, HeadRenderer, pose_head
from synthetic.heads import HELD_OUT_HEADS, Head, load_head, read_textures

from mocap_core.detect.crop import Crop
from mocap_core.face.model import CAMERA_FROM_HEAD
from mocap_core.face.network import detect_face_landmarks
from mocap_core.geometry.rotations import X_AXIS, Y_AXIS, Z_AXIS, build_axis_rotations, convert_rotvecs_to_matrices
from mocap_core.numerics.arrays import Array, Image, normalize_vectors
from mocap_core.skeleton.face import BLENDSHAPES, get_blendshape_indices

SAMPLES_PER_IDENTITY = 48
RESTING_SAMPLE_COUNT = 4  # each identity's first samples are nearly neutral
_SIZE_PX = 192
# By name prefix: the relative frequency, and the largest weight. Rocketbox's shapes are smaller than the extremes of
# real faces, so weights exceed 1.
_ACTIONS = {
    "jawOpen": (1.8, 2.0),
    "jawForward": (0.1, 0.8),
    "jawLeft": (0.12, 1.5),
    "jawRight": (0.12, 1.5),
    "mouthFunnel": (0.7, 1.1),
    "mouthPucker": (0.8, 2.0),
    "mouthLeft": (0.15, 1.6),
    "mouthRight": (0.15, 1.6),
    "mouthSmile": (1.2, 2.4),
    "mouthFrown": (0.35, 1.6),
    "mouthDimple": (0.1, 1.0),
    "mouthStretch": (0.25, 1.5),
    "mouthRollLower": (0.15, 1.0),
    "mouthRollUpper": (0.15, 1.0),
    "mouthShrugLower": (0.15, 0.8),
    "mouthShrugUpper": (0.1, 1.0),
    "mouthPress": (0.15, 1.0),
    "mouthLowerDown": (0.4, 1.6),
    "mouthUpperUp": (0.4, 1.4),
    "browDown": (0.8, 1.4),
    "browInnerUp": (0.9, 1.1),
    "browOuterUp": (0.9, 1.6),
    "cheekPuff": (0.1, 1.2),
    "cheekSquint": (0.25, 1.0),
    "noseSneer": (0.2, 1.0),
    "eyeSquint": (0.35, 1.3),
    "eyeWide": (0.5, 1.6),
}
_ACTION_INDICES = {prefix: get_blendshape_indices(prefix) for prefix in _ACTIONS}
_BLINKS = get_blendshape_indices("eyeBlink")


def sample_expression(rng: np.random.Generator) -> Array:
    """Return random weights (BLENDSHAPES,). Paired shapes are usually symmetric."""
    weights = np.zeros(len(BLENDSHAPES))
    density = rng.uniform(0.1, 0.65)
    for prefix, (frequency, limit) in _ACTIONS.items():
        if rng.random() < density * frequency:
            indices = _ACTION_INDICES[prefix]
            is_symmetric = rng.random() < 0.75
            values = rng.random(1 if is_symmetric else len(indices)) ** (1.2 if is_symmetric else 2)
            weights[indices] = values * (limit if rng.random() < 0.4 else min(limit, 1))
    if rng.random() < 0.08:
        weights[BLENDSHAPES.index("mouthClose")] = min(weights[BLENDSHAPES.index("jawOpen")], 0.7) * rng.uniform(0.5, 1)
    if rng.random() < 0.3:
        weights[_BLINKS] = min(rng.uniform(0, 1.5), 1) * (rng.permutation([0, 1]) if rng.random() < 0.2 else 1)
        weights[get_blendshape_indices("eyeWide")] *= 1 - weights[_BLINKS]
    return weights


def warp_head(head: Head, rng: np.random.Generator) -> Head:
    """Return a new identity: `head` under a random, smooth and nearly symmetric deformation."""
    vertices = head.vertices
    front = vertices[(vertices[:, 1] < 0.02) & (abs(vertices[:, 2] + 0.03) < 0.09)]
    displacements = vertices * rng.normal(0, 0.035, 3)
    for center in rng.choice(front, 14):
        radius_m = rng.uniform(0.012, 0.045)
        shift = rng.normal(0, 0.045 * radius_m, 3)
        stretch = rng.normal(0, 0.07, 3)
        for mirror in np.array([[1, 1, 1], [-1, 1, 1]]):
            offsets = vertices - center * mirror
            falloff = np.exp(-0.5 * (offsets**2).sum(1, keepdims=True) / radius_m**2)
            displacements += falloff * (shift * mirror + stretch * offsets) * rng.uniform(0.55, 0.85)
    return replace(head, vertices=(vertices + displacements).astype("f4"))


def _vary_textures(textures: list[Image], rng: np.random.Generator) -> list[Image]:
    """Change the skin's tone, and add a beard or lipstick to some heads."""
    body, head, hair = textures
    skin = head[:600, :, :3] * (rng.uniform(0.55, 1.1) * rng.normal(1, 0.035, 3)).astype("f4")
    overlay = np.zeros(skin.shape[:2], "f4")
    color = rng.uniform(15, 90) * np.array([1.1, 1, 0.9])
    if (choice := rng.random()) < 0.2:
        cv2.ellipse(overlay, ((512, 440), (rng.uniform(130, 320), 150), 0), (1,), -1)
        cv2.ellipse(overlay, ((512, 412), (95, 36), 0), (0,), -1)
        overlay = cv2.blur(overlay, (15, 15)) * rng.uniform(0.5, 1, overlay.shape)
    elif choice < 0.35:
        cv2.ellipse(overlay, ((512, 412), (80, 30), 0), (0.5,), -1)
        overlay = cv2.blur(overlay, (7, 7))
        color = np.array([rng.uniform(110, 220), 45, 60])
    head = head.copy()
    rows = slice(280, 600)
    skin[rows] += overlay[rows, :, None] * (color - skin[rows])
    head[:600, :, :3] = skin.clip(0, 255)
    return [body, head, hair]


def _draw_glasses(image: Image, rims: Array, color: list[float], thickness: int) -> None:
    """`rims` (2, points, 2) are pixels, each starting at the bridge."""
    lines = [*rims, rims[:, 0]]
    cv2.polylines(
        image, [np.rint(16 * line).astype(np.int32) for line in lines], True, color, thickness, cv2.LINE_AA, 4
    )


def render_identity(head: Head, textures: list[Image], rng: np.random.Generator) -> tuple[dict[str, Any], list[Image]]:
    """Return the arrays of one random identity's samples, and their images."""
    head = warp_head(head, rng)
    renderer = HeadRenderer(head, _vary_textures(textures, rng), (_SIZE_PX, _SIZE_PX))
    light_direction = normalize_vectors(rng.normal([0, -0.5, -0.9], 0.45))
    lighting = HeadLighting(tuple(light_direction), *rng.uniform([0.25, 0.2, 0, 0.3], [0.8, 0.9, 0.15, 1.0]))
    background: Any = cv2.resize(rng.integers(0, 255, (3, 3, 3), np.uint8), (_SIZE_PX, _SIZE_PX))
    distance_m = np.exp(rng.uniform(np.log(0.35), np.log(3)))
    resolution_px = min(_SIZE_PX, round(np.exp(rng.uniform(np.log(75), np.log(330)))))
    noise = rng.normal(0, rng.uniform(0, 4), (2 * _SIZE_PX, _SIZE_PX, 3)).astype(np.int16)
    mean_angles = rng.normal(0, np.radians([14, 7]))
    angle = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    rim = np.column_stack(
        [0.034 - 0.026 * np.cos(angle), np.full(16, -0.04), rng.uniform(0.014, 0.024) * np.sin(angle)]
    )
    glasses = (rng.uniform(0, 90, 3).tolist(), int(rng.integers(1, 3))) if rng.random() < 0.2 else None
    x, y, z = head.vertices.T
    is_face = (y < 0.055) & (z < 0.062) & (z > -0.14) & (abs(x) < 0.072) & (head.head_weights > 0.9)
    rows, images = [], []
    for index in range(SAMPLES_PER_IDENTITY):
        is_resting = index < RESTING_SAMPLE_COUNT
        weights = sample_expression(rng) * (0.08 if is_resting else 1)
        gaze = np.radians(rng.normal(0, [13, 8]).clip([-32, -25], [32, 20]) * (0.5 if is_resting else 1))
        gaze = gaze + np.outer([-1, 1], [np.radians(rng.uniform(0, 25) if rng.random() < 0.05 else 0), 0])
        yaw, pitch = (mean_angles + rng.normal(0, np.radians([11, 7])) * rng.choice([1, 2])).clip(
            [-1.2, -0.7], [1.2, 0.7]
        )
        rotation = build_axis_rotations(Z_AXIS, yaw) @ build_axis_rotations(X_AXIS, pitch)
        # The crop is aligned with the eyes, which a head with yaw and pitch has level already.
        rotation = CAMERA_FROM_HEAD @ build_axis_rotations(Y_AXIS, rng.normal(0, 0.04)) @ rotation
        neck_rotation = convert_rotvecs_to_matrices(np.array([pitch, 0, yaw]) * rng.uniform(0, 0.7))
        torso_rotation = rotation @ neck_rotation.T
        vertices = pose_head(head, weights, gaze, neck_rotation) @ torso_rotation.T
        low, high = vertices[is_face].min(0), vertices[is_face].max(0)
        extent_m = (high - low)[:2].max()
        translation = [*rng.normal(0, 0.025 * extent_m, 2), distance_m] - (low + high) / 2
        focal_px = _SIZE_PX * distance_m / (1.46 * extent_m * rng.normal(1, 0.04))
        image = renderer.render_head(vertices + translation, focal_px, lighting, background)
        if glasses:
            eye_center = vertices[head.eye_weights.max(1) > 0.9].mean(0) + translation
            points = (np.stack([rim, rim * [-1, 1, 1]]) + np.array([0, 0.012, 0])) @ rotation.T + eye_center
            _draw_glasses(image, points[..., :2] / points[..., 2:] * focal_px + _SIZE_PX / 2, *glasses)
        blurred = cv2.GaussianBlur(image, (3, 3), 0.6)
        if resolution_px < _SIZE_PX:
            blurred = cv2.resize(cv2.resize(blurred, (resolution_px, resolution_px)), (_SIZE_PX, _SIZE_PX))
        image = cv2.add(blurred, noise[(start := rng.integers(_SIZE_PX)) : start + _SIZE_PX], dtype=cv2.CV_8U)  # type: ignore[assignment]
        landmarks = detect_face_landmarks(image, Crop(_SIZE_PX / 2 - 0.5, _SIZE_PX / 2 - 0.5, _SIZE_PX))
        rows.append((landmarks.points, landmarks.colors, landmarks.presence, weights, gaze, rotation))
        images.append(image)
    names = "points", "colors", "presence", "weights", "gaze", "rotations"
    return dict(zip(names, map(np.array, zip(*rows)))), images


def select_head(directory: Path, rng: np.random.Generator) -> tuple[Head, list[Image]]:
    """Return a random training head with its own textures, or with another head's skin and no hair."""
    names = sorted({path.name.removesuffix("_facial.fbx") for path in directory.glob("*.fbx")} - {*HELD_OUT_HEADS})
    donor_name = rng.choice([name for name in names if (directory / f"{name}.glb").is_file()])
    donor = load_head(directory / f"{donor_name}_facial.fbx")
    body, skin, hair = _read_cached_textures(directory / f"{donor_name}.glb")
    head = load_head(directory / f"{rng.choice(names)}_facial.fbx")
    if rng.random() < 0.4 or not np.allclose(_get_eyeball_uv(head), _get_eyeball_uv(donor), atol=0.01):
        return donor, [body, skin, hair]
    return head, [body, skin, np.zeros((1, 1, 4), np.uint8)]


@cache
def _read_cached_textures(path: Path) -> list[Image]:
    body, head, hair = read_textures(path)
    return [body[::4, ::4], head, hair[::2, ::2]]


def _get_eyeball_uv(head: Head) -> Array:
    return head.uv[head.eye_weights[head.triangles[:, 0], 0] > 0.9].mean((0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--identities", type=int, default=186)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for index in range(arguments.identities):
        if not (path := arguments.output / f"{index:05}.npz").is_file():
            rng = np.random.default_rng(index)
            np.savez(path, **render_identity(*select_head(arguments.heads, rng), rng)[0])


if __name__ == "__main__":
    main()
