"""A textured 3D set of a floor and buildings, for cameras that move. Needs Mesa's EGL."""

from dataclasses import dataclass

import cv2
import moderngl
import numpy as np

from mocap_core.geometry.camera import Camera
from mocap_core.geometry.rotations import Z_AXIS, build_axis_rotations
from mocap_core.numerics.arrays import Array, Image, compute_norms

_TEXTURE_PX = 512
_TEXTURE_M = 6.0  # the period of every texture
_FLOOR_RADIUS_M = 60.0
_SKY_COLOR = (0.7, 0.78, 0.88)
_SQUARE = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], float)
_VERTEX_SHADER = """#version 330
uniform mat4 clip; in vec3 position; in vec2 uv; out vec2 t;
void main() { t = uv; gl_Position = clip * vec4(position, 1); }"""
_FRAGMENT_SHADER = """#version 330
uniform sampler2D image; in vec2 t; out vec4 color;
void main() { color = texture(image, t); }"""


@dataclass(frozen=True)
class Surface:
    """A textured rectangle."""

    corners: Array  # (4, 3) world meters, in order around the perimeter
    texture: Image  # (size, size, 3) RGB


def create_street_set(rng: np.random.Generator, clear_points: Array, has_lines: bool) -> list[Surface]:
    """Return a floor at z = 0 and buildings, which keep their distance from `clear_points` (n, 3).

    Without `has_lines`, the set has no floor seams, no windows and no buildings nearby, like an open field.
    """
    heading = rng.uniform(0, np.pi)
    floor = _FLOOR_RADIUS_M * _SQUARE @ build_axis_rotations(Z_AXIS, heading)
    surfaces = [Surface(floor, _create_texture(rng, has_lines))]
    for _ in range(14 if has_lines else 0):
        half_size_m = rng.uniform(0.5, 3, 3)
        center = np.append(rng.uniform(-18, 18, 2), 0)
        if compute_norms((clear_points - center)[:, :2]).min() < np.hypot(*half_size_m[:2]) + 2:
            continue
        # A third of the buildings are not aligned with the floor's seams.
        rotation = build_axis_rotations(Z_AXIS, heading if rng.random() < 2 / 3 else rng.uniform(0, np.pi))
        base = center + _SQUARE * half_size_m @ rotation
        height = 3 * half_size_m[2] * Z_AXIS
        texture = _create_texture(rng, has_lines=True)
        for start, end in zip(base, np.roll(base, -1, 0)):
            shaded = (texture * rng.uniform(0.6, 1)).astype("u1")
            surfaces.append(Surface(np.array([start, end, end + height, start + height]), shaded))
        surfaces.append(Surface(base + height, texture))
    return surfaces


def _create_texture(rng: np.random.Generator, has_lines: bool) -> Image:
    size = (_TEXTURE_PX, _TEXTURE_PX)
    noise = sum(cv2.resize(rng.normal(0, 7, (n, n)), size, interpolation=cv2.INTER_CUBIC) for n in (12, 50, 170))
    if has_lines:
        seams = np.arange(_TEXTURE_PX) % rng.choice([64, 128]) < 3
        noise = noise - rng.uniform(25, 60) * (seams | seams[:, None])
    return (rng.uniform(100, 170) + rng.normal(0, 14, 3) + np.asarray(noise)[..., None]).clip(0, 255).astype("u1")


def render_set(surfaces: list[Surface], cameras: list[Camera]) -> list[Image]:
    """Return an RGB image of `surfaces` from each of `cameras`, which have one image size and no distortion."""
    assert cameras[0].size is not None
    width, height = cameras[0].size
    gl = moderngl.create_standalone_context(backend="egl")
    gl.enable(moderngl.DEPTH_TEST)
    program = gl.program(vertex_shader=_VERTEX_SHADER, fragment_shader=_FRAGMENT_SHADER)
    draws = []
    for surface in surfaces:
        texture = gl.texture((_TEXTURE_PX, _TEXTURE_PX), 3, surface.texture.tobytes())
        texture.build_mipmaps()
        uv = (_SQUARE[:, :2] + 1) / 2 * compute_norms(np.diff(surface.corners[:3], axis=0)) / _TEXTURE_M
        buffer = gl.buffer(np.hstack([surface.corners, uv]).astype("f4").tobytes())
        draws.append((texture, gl.vertex_array(program, [(buffer, "3f 2f", "position", "uv")])))
    framebuffer = gl.simple_framebuffer((width, height))
    framebuffer.use()
    images = []
    for camera in cameras:
        framebuffer.clear(*_SKY_COLOR)
        rows = np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1]]) @ camera.matrix
        projection = np.array([[*rows[0], 0], [*rows[1], 0], [0, 0, 1.002, -0.4], [0, 0, 1, 0]])
        extrinsics = np.vstack([np.column_stack([camera.rotation, camera.translation]), [0, 0, 0, 1]])
        program["clip"] = tuple((projection @ extrinsics).T.ravel())
        for texture, vertex_array in draws:
            texture.use()
            vertex_array.render(moderngl.TRIANGLE_FAN)
        images.append(np.frombuffer(framebuffer.read(components=3), "u1").reshape(height, width, 3))
    gl.release()
    return images
