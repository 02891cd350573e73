"""Drawing lines, discs and text in a region's pixels, with a dark outline that is visible on any footage."""

from collections.abc import Sequence
from typing import Any

import blf
import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader

from ...mocap_core.numerics.arrays import Array, normalize_vectors

Color = tuple[float, float, float]

SIDE_COLORS: dict[str, Color] = {"left": (0.27, 0.67, 1.0), "right": (1.0, 0.55, 0.2)}
CENTER_COLOR: Color = (1.0, 1.0, 1.0)
_OUTLINE_COLOR: Color = (0.0, 0.0, 0.0)
# Sizes at a UI scale of 1.
_OUTLINE_PX = 1.3
_LINE_RADIUS_PX = 1.0
_FONT_SIZE_PX = 13
_DISC_ANGLES = np.linspace(0, 2 * np.pi, 13)


def get_side_color(name: str) -> Color:
    """Return the color of a keypoint or a body part, such as "left_hand"."""
    return SIDE_COLORS.get(name.partition("_")[0], CENTER_COLOR)


def draw_lines(segments: Array, colors: Sequence[Color]) -> None:
    """Draw `segments` (n, 2, 2), each in its color."""
    normals = normalize_vectors(segments[:, 1] - segments[:, 0])[:, None, ::-1] * [1, -1]
    signs = np.array([1, -1, 1, -1, 1, -1])[:, None]
    _draw_outlined(segments[:, [0, 0, 1, 0, 1, 1]], signs * normals, _LINE_RADIUS_PX, colors)


def draw_discs(centers: Array, radius_px: float, colors: Sequence[Color]) -> None:
    """Draw a disc at each of `centers` (n, 2)."""
    rim = np.column_stack([np.cos(_DISC_ANGLES), np.sin(_DISC_ANGLES)])
    fan = np.stack([0 * rim[1:], rim[:-1], rim[1:]], 1).reshape(-1, 2)
    _draw_outlined(centers[:, None], fan[None], radius_px, colors)


def draw_hint(text: str) -> None:
    """Draw `text` at the bottom left of the current region."""
    scale = bpy.context.preferences.system.ui_scale
    blf.size(0, _FONT_SIZE_PX * scale)
    blf.color(0, *CENTER_COLOR, 1)
    blf.enable(0, blf.SHADOW)
    blf.shadow(0, 6, *_OUTLINE_COLOR, 1)
    blf.position(0, 16 * scale, 48 * scale, 0)
    blf.draw(0, text)
    blf.disable(0, blf.SHADOW)


def _draw_outlined(origins: Array, offsets: Array, radius_px: float, colors: Sequence[Color]) -> None:
    """Draw the triangles `origins + radius * offsets`, which broadcast to (shapes, vertices, 2), over an outline."""
    if not colors:
        return
    scale = bpy.context.preferences.system.ui_scale
    shader: Any = gpu.shader.from_builtin("SMOOTH_COLOR")
    for radius, shape_colors in ((radius_px + _OUTLINE_PX, [_OUTLINE_COLOR] * len(colors)), (radius_px, colors)):
        vertices = origins + scale * radius * offsets
        attributes: Any = {
            "pos": np.pad(vertices.reshape(-1, 2), ((0, 0), (0, 1))).astype("f4"),
            "color": np.array([(*color, 1) for color in shape_colors], "f4").repeat(vertices.shape[1], 0),
        }
        batch_for_shader(shader, "TRIS", attributes).draw(shader)
