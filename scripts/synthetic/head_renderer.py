"""Rendering Rocketbox heads with OpenGL. Needs Mesa's EGL."""

from dataclasses import dataclass
from functools import cache

import moderngl
import numpy as np
from scipy.sparse import csr_matrix

from mocap_core.geometry.rotations import X_AXIS, Z_AXIS, build_axis_rotations
from mocap_core.numerics.arrays import Array, Image, normalize_vectors
from mocap_core.skeleton.face import BLENDSHAPES

from .heads import MATERIALS, Head

_NECK_PIVOT_M = np.array([0, 0.085, -0.1], "f4")
_LID_GAZE_RAD = np.radians(18)  # the eyelids follow the gaze by the `eyeLook` shapes, with a weight of 1 at this angle
_VERTEX_SHADER = """#version 330
uniform vec2 focal; in vec3 position; in vec3 normal; in vec2 uv; out vec3 n; out vec2 t;
void main() {
    n = normal; t = vec2(uv.x, 1 - uv.y);
    gl_Position = vec4(focal * position.xy, 1.01 * position.z - 0.1, position.z);
}"""
# The mouth's interior is in the bottom left corner of the head's texture.
_FRAGMENT_SHADER = """#version 330
uniform sampler2D image; uniform vec3 sun; uniform vec3 light; uniform float mouth;
in vec3 n; in vec2 t; out vec4 color;
void main() {
    vec4 albedo = texture(image, t);
    if (albedo.a < 0.4) discard;
    vec3 u = normalize(n);
    float shade = (light.x + light.y * max(dot(u, sun), 0.0)) * (t.x < 0.19 && t.y > 0.6 ? mouth : 1.0);
    float gloss = light.z * pow(max(dot(u, normalize(sun - vec3(0, 0, 1))), 0.0), 24.0);
    color = vec4(albedo.rgb * pow(shade, 0.6) + gloss * shade, 1);
}"""


@dataclass(frozen=True)
class HeadLighting:
    """One directional light and an ambient term."""

    direction: tuple[float, ...] = (0.27, -0.45, -0.85)  # unit vector toward the light, in camera axes
    ambient: float = 0.55
    diffuse: float = 0.6
    specular: float = 0.05
    mouth_brightness: float = 0.7  # stands in for the shadow inside the mouth


def pose_head(head: Head, weights: Array, gaze: Array, neck_rotation: Array) -> Array:
    """Return the vertices (vertices, 3) for `weights` (BLENDSHAPES,) and `gaze` (eyes, 2), as in `FaceMotion`.

    The `eyeLook` weights are ignored. `neck_rotation` (3, 3) is the head's rotation relative to the torso.
    """
    weights = weights.astype("f4")
    for side, (yaw, pitch), outward in zip(("Left", "Right"), gaze / _LID_GAZE_RAD, (1, -1)):
        for name, value in (("Up", pitch), ("Down", -pitch), ("Out", outward * yaw), ("In", -outward * yaw)):
            weights[BLENDSHAPES.index(f"eyeLook{name}{side}")] = min(max(value, 0), 1.5)
    vertices = head.vertices + (weights @ head.shapes.reshape(len(BLENDSHAPES), -1)).reshape(-1, 3)
    for is_eyeball, (yaw, pitch) in zip(head.eye_weights.T > 0.9, gaze):
        eyeball = head.vertices[is_eyeball]
        low, high = eyeball.min(0), eyeball.max(0)
        center = (low + high) / 2
        center[1] = low[1] + (high[0] - low[0]) / 2  # the mesh is only the front of a sphere
        rotation = build_axis_rotations(Z_AXIS, yaw) @ build_axis_rotations(X_AXIS, -pitch)
        vertices[is_eyeball] = (eyeball - center) @ rotation.T + center
    displacements = (vertices - _NECK_PIVOT_M) @ (neck_rotation - np.eye(3)).T.astype("f4")
    return vertices + head.head_weights[:, None] * displacements


@cache
def _create_program() -> moderngl.Program:
    context = moderngl.create_standalone_context(backend="egl")
    context.front_face = "cw"  # rows are rendered top first
    context.gc_mode = "auto"
    return context.program(vertex_shader=_VERTEX_SHADER, fragment_shader=_FRAGMENT_SHADER)


class HeadRenderer:
    """Renders one head's topology with `textures`, one for each of `MATERIALS`, at `size` (width, height) pixels."""

    def __init__(self, head: Head, textures: list[Image], size: tuple[int, int]) -> None:
        self._program = program = _create_program()
        context = program.ctx
        self._triangles = head.triangles
        self._size = size
        self._framebuffer = context.simple_framebuffer(size)
        corners = np.column_stack([head.triangles.ravel(), head.uv.reshape(-1, 2)])
        corners, corner_indices = np.unique(corners, axis=0, return_inverse=True)
        self._corner_vertices = corners[:, 0].astype(int)
        triangle_indices = np.arange(len(head.triangles)).repeat(3)
        self._incidence = csr_matrix((np.ones(len(triangle_indices), "f4"), (head.triangles.ravel(), triangle_indices)))
        self._buffer = context.buffer(reserve=24 * len(corners))
        uv_buffer = context.buffer(corners[:, 1:].astype("f4").tobytes())
        content = [(self._buffer, "3f 3f", "position", "normal"), (uv_buffer, "2f", "uv")]
        self._draws = []
        for index, pixels in enumerate(textures):
            if pixels[..., 3].any() and len(indices := corner_indices.reshape(-1, 3)[head.materials == index]):
                texture = context.texture((pixels.shape[1], pixels.shape[0]), 4, pixels.tobytes())
                texture.build_mipmaps()
                texture.filter = moderngl.LINEAR_MIPMAP_NEAREST, moderngl.LINEAR
                vertex_array = context.vertex_array(program, content, context.buffer(indices.astype("i4").tobytes()))
                self._draws.append((MATERIALS[index], texture, vertex_array))

    def render_head(self, vertices: Array, focal_px: float, lighting: HeadLighting, background: Image) -> Image:
        """Return the RGB image of `vertices` (vertices, 3), in meters in camera axes, over `background`.

        The principal point is the image's center.
        """
        vertices = vertices.astype("f4")
        first, second, third = (vertices[self._triangles[:, corner]] for corner in range(3))
        normals = normalize_vectors(self._incidence @ np.cross(second - first, third - first))
        self._buffer.write(np.hstack([vertices, normals])[self._corner_vertices].tobytes())
        width, height = self._size
        self._program["focal"] = 2 * focal_px / width, 2 * focal_px / height
        self._program["sun"] = lighting.direction
        self._program["light"] = lighting.ambient, lighting.diffuse, lighting.specular
        self._framebuffer.use()
        self._framebuffer.clear()
        for material, texture, vertex_array in self._draws:
            self._program["mouth"] = lighting.mouth_brightness if material == "head" else 1.0
            culling = 0 if material == "opacity" else moderngl.CULL_FACE
            self._program.ctx.enable_only(moderngl.DEPTH_TEST | culling)
            texture.use()
            vertex_array.render()
        pixels = np.frombuffer(self._framebuffer.read(components=4), np.uint8).reshape(height, width, 4)
        image = background.copy()
        np.copyto(image, pixels[..., :3], where=pixels[..., 3:] > 0)
        return image
