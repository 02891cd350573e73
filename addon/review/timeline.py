"""An overlay of pose uncertainty and foot contacts at the bottom of the Timeline and the Dope Sheet."""

from typing import Any

import blf
import bpy
import gpu
import numpy as np
from bpy.types import Scene
from gpu_extras.batch import batch_for_shader

from ...mocap_core.errors import LimbwiseError
from ...mocap_core.numerics.arrays import Array
from ...mocap_core.numerics.time_series import interpolate_linearly
from ..state.properties import get_scene_state
from ..state.review import convert_times_to_frames, get_review_state, get_take_review
from .drawing import SIDE_COLORS

_ROW_LABELS = ("Right foot", "Left foot", "Uncertainty")  # from the bottom
# Heights at a UI scale of 1.
_ROW_HEIGHT_PX = 11
_SCROLL_BAR_HEIGHT_PX = 12
_RULER_HEIGHT_PX = 23
# The stops of the color ramp, relative to the uncertainty at which a joint is flagged.
_UNCERTAINTY_LEVELS = np.array([0.95, 1.15, 1.5])
_UNCERTAINTY_COLORS = np.array([(0.2, 0.55, 0.25), (0.85, 0.7, 0.15), (0.9, 0.15, 0.1)])
_FOOT_COLORS = SIDE_COLORS["right"], SIDE_COLORS["left"]


def compute_timeline_cells(scene: Scene) -> tuple[Array, Array]:
    """Return the start and end (n, 2) of each fitted frame in scene frames, and its RGBA colors (rows, n, 4)."""
    take_review = get_take_review(scene)
    timeline = take_review.get_timeline(scene)
    colors = np.ones((len(_ROW_LABELS), len(timeline.time), 4), "f4")
    colors[:2, :, :3] = np.array(_FOOT_COLORS)[:, None]
    colors[:2, :, 3] = 0.85 * timeline.foot_contact.T[::-1]
    colors[2, :, :3] = interpolate_linearly(timeline.relative_uncertainty, _UNCERTAINTY_LEVELS, _UNCERTAINTY_COLORS)
    bounds_s = timeline.time[:, None] + np.array([-0.5, 0.5]) * timeline.step_s
    return convert_times_to_frames(scene, take_review.take, bounds_s), colors


def draw_overlay() -> None:
    """Draw handler of the Timeline and the Dope Sheet."""
    scene = bpy.context.scene
    region = bpy.context.region
    if not (scene and region and get_review_state(scene).show_timeline and get_scene_state(scene).take):
        return
    try:
        frames, colors = compute_timeline_cells(scene)
    except LimbwiseError:
        return  # the Review panel reports the error
    view: Any = region.view2d
    scale = bpy.context.preferences.system.ui_scale
    left, right = (view.region_to_view(x, 0)[0] for x in (0, region.width))
    # In a short region the rows move down, so that the uncertainty row stays visible.
    bottom = min(_SCROLL_BAR_HEIGHT_PX, region.height / scale - _RULER_HEIGHT_PX - len(_ROW_LABELS) * _ROW_HEIGHT_PX)
    is_visible = (frames[:, 1] > left) & (frames[:, 0] < right)
    x = (frames[is_visible][:, [0, 1, 1, 0, 1, 0]] - left) * region.width / (right - left)
    row_indices = np.arange(len(_ROW_LABELS))[:, None, None]
    y = scale * (bottom + _ROW_HEIGHT_PX * row_indices + (_ROW_HEIGHT_PX - 1) * np.array([0, 0, 1, 0, 1, 1]))
    vertices = np.stack(np.broadcast_arrays(x, y, 0), -1).reshape(-1, 3).astype("f4")
    shader: Any = gpu.shader.from_builtin("SMOOTH_COLOR")
    gpu.state.blend_set("ALPHA")
    if is_visible.any():
        attributes: Any = {
            "pos": vertices,
            "color": np.ascontiguousarray(colors[:, is_visible].reshape(-1, 4).repeat(6, 0)),
        }
        batch_for_shader(shader, "TRIS", attributes).draw(shader)
    gpu.state.blend_set("NONE")
    blf.size(0, 9 * scale)
    blf.color(0, 1, 1, 1, 1)
    blf.enable(0, blf.SHADOW)
    blf.shadow(0, 6, 0, 0, 0, 1)
    for row, name in enumerate(_ROW_LABELS):
        blf.position(0, 4 * scale, scale * (bottom + _ROW_HEIGHT_PX * row + 2), 0)
        blf.draw(0, name)
    blf.disable(0, blf.SHADOW)
