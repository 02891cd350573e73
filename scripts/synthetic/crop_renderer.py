"""Renders detector crops of a cast member on a set, with shadows and motion blur. Needs EGL, but not Blender."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import moderngl
import numpy as np

from mocap_core.numerics.arrays import Array, Image
from mocap_core.training.viewpoints import compute_look_at_rotation

from .cast import CastMember

IMAGE_PX = 288
MAX_SUBFRAME_COUNT = 4
_SHADOW_PX = 256
_SHADOW_EXTENT_M = np.array([1.5, 1.5, 4.0])  # from the hips, across and along the sun's direction
_NEAR_M, _FAR_M = 0.3, 200
_TEXTURE_UNITS = {"noise_texture": 0, "shadow_map": 1, "body_texture": 2, "panorama": 3}
_SHADER_DIRECTORY = Path(__file__).with_name("shaders")


@dataclass(frozen=True)
class ShotScene:
    """What is constant during a shot."""

    set_vertices: Array  # (3 x triangles, 10) position, normal and albedo, as `set.vert` reads them
    uniforms: Mapping[str, Array]  # the values of the shaders' appearance and lighting parameters, by name


class CropRenderer:
    """Renders the frames of one `ShotScene` at a time."""

    def __init__(self) -> None:
        self._gl = gl = moderngl.create_standalone_context(backend="egl")
        gl.gc_mode = "auto"
        gl.enable(moderngl.DEPTH_TEST)
        self._programs = {
            "body": gl.program(_read_shader("body.vert"), _read_shader("body.frag")),
            "shadow": gl.program(_read_shader("body.vert"), "#version 330\nvoid main() {}"),
            "set": gl.program(_read_shader("set.vert"), _read_shader("set.frag")),
        }
        self._framebuffer = gl.simple_framebuffer((IMAGE_PX, IMAGE_PX * MAX_SUBFRAME_COUNT))
        shadow_map = gl.depth_texture((_SHADOW_PX, _SHADOW_PX))
        shadow_map.compare_func = ""
        shadow_map.repeat_x = shadow_map.repeat_y = False
        self._shadow_framebuffer = gl.framebuffer(depth_attachment=shadow_map)
        self._textures = {"shadow_map": shadow_map}
        self._vertex_arrays: dict[str, moderngl.VertexArray] = {}
        self._sun_direction: Array = np.zeros(3)
        for program in self._programs.values():
            for name in _TEXTURE_UNITS.keys() & program:
                program[name] = _TEXTURE_UNITS[name]

    def load_assets(self, rng: np.random.Generator, member: CastMember, panorama: Image) -> None:
        """Upload the character `member`, the RGB `panorama`, and a new noise texture from `rng`."""
        gl = self._gl
        noise = cv2.resize(rng.integers(256, size=(64, 64, 4), dtype="u1"), (256, 256), interpolation=cv2.INTER_CUBIC)
        for name, image in (("noise_texture", noise), ("body_texture", member.texture), ("panorama", panorama)):
            self._textures[name] = gl.texture(image.shape[1::-1], image.shape[2], image.tobytes())
        self._textures["body_texture"].build_mipmaps()
        for name, texture in self._textures.items():
            texture.use(_TEXTURE_UNITS[name])
        columns = [member.vertices, member.normals, member.uv, member.bone_indices, member.bone_weights]
        body = gl.buffer(np.hstack(columns, dtype="f4").tobytes())
        triangles = gl.buffer(member.triangles.astype("i4").tobytes())
        for name in ("body", "shadow"):
            has_uv = self._programs[name].get("uv", None) is not None  # the compiler may remove an unused input
            layout = (
                ("3f 3f 2f 4f 4f", "position", "normal", "uv") if has_uv else ("3f 3f 8x 4f 4f", "position", "normal")
            )
            content = [(body, *layout, "bone_indices", "bone_weights")]
            self._vertex_arrays[name] = gl.vertex_array(self._programs[name], content, triangles)

    def load_scene(self, scene: ShotScene) -> None:
        """Upload `scene`, which uses the assets that were loaded last."""
        gl = self._gl
        set_buffer = gl.buffer(scene.set_vertices.astype("f4").tobytes())
        self._vertex_arrays["set"] = gl.vertex_array(
            self._programs["set"], [(set_buffer, "3f 3f 4f", "position", "normal", "albedo")]
        )
        self._sun_direction = scene.uniforms["sun_direction"]
        self._write_uniforms(**scene.uniforms)

    def render_frame(self, center: Array, rotation: Array, focal: float, hips: Array, bone_matrices: Array) -> Image:
        """Return the RGB image (IMAGE_PX, IMAGE_PX, 3) of a camera at `center`, with camera-from-world `rotation`.

        `focal` is in image widths. `bone_matrices` (subframes, BONES, 4, 4) map the rest pose to the world, and the
        subframes are averaged. Shadows are computed around `hips` (3,).
        """
        sun_rotation = compute_look_at_rotation(self._sun_direction, np.zeros(3), 0.0)
        shadow_from_world = np.diag([*1 / _SHADOW_EXTENT_M, 1]) @ _build_view_matrix(hips, sun_rotation)
        self._write_uniforms(
            clip_from_world=shadow_from_world.T,
            shadow_from_world=shadow_from_world.T,
            camera_center=center,
            bones=bone_matrices[len(bone_matrices) // 2].swapaxes(1, 2),
        )
        self._shadow_framebuffer.use()
        self._shadow_framebuffer.clear()
        self._vertex_arrays["shadow"].render()

        projection = np.diag([2 * focal, 2 * focal, (_FAR_M + _NEAR_M) / (_FAR_M - _NEAR_M), 0])
        projection[2, 3] = -2 * _FAR_M * _NEAR_M / (_FAR_M - _NEAR_M)
        projection[3, 2] = 1
        self._write_uniforms(clip_from_world=(projection @ _build_view_matrix(center, rotation)).T)
        region = (0, 0, IMAGE_PX, IMAGE_PX * len(bone_matrices))
        self._framebuffer.use()
        self._framebuffer.clear(viewport=region)
        for index, matrices in enumerate(bone_matrices):
            self._framebuffer.viewport = (0, index * IMAGE_PX, IMAGE_PX, IMAGE_PX)
            self._write_uniforms(bones=matrices.swapaxes(1, 2))
            self._vertex_arrays["body"].render()
            self._vertex_arrays["set"].render()
        subframes = np.frombuffer(self._framebuffer.read(region, components=4), "u1").reshape(len(bone_matrices), -1)
        mean = (subframes.sum(0, dtype="u2") // len(subframes)).astype("u1")
        return np.asarray(cv2.cvtColor(mean.reshape(IMAGE_PX, IMAGE_PX, 4), cv2.COLOR_RGBA2RGB))

    def _write_uniforms(self, **values: Array) -> None:
        for name, value in values.items():
            for program in self._programs.values():
                if (uniform := program.get(name, None)) is not None:
                    uniform.write(np.asarray(value, "f4").tobytes())


def _read_shader(name: str) -> str:
    return "#version 330\n" + "".join((_SHADER_DIRECTORY / file).read_text("utf-8") for file in ("common.glsl", name))


def _build_view_matrix(center: Array, rotation: Array) -> Array:
    return np.vstack([np.column_stack([rotation, -rotation @ center]), [0, 0, 0, 1]])
