"""The handles by which the user drags a character's body parts in the 3D Viewport, and the preview of a drag."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np
from bpy.types import Context, GizmoGroup
from bpy_extras.view3d_utils import location_3d_to_region_2d
from mathutils import Matrix

from ...mocap_core.errors import LimbwiseError
from ...mocap_core.take.body_parts import BODY_PARTS
from ..blender.viewports import is_side_view
from ..state.properties import get_scene_state
from ..state.review import get_review_state, get_selected_performer
from ..state.take_store import load_take
from .character_pose import CharacterPose, read_character_pose
from .drawing import draw_discs, draw_hint, draw_lines, get_side_color

_HANDLE_SCALE = 0.085  # relative to Blender's gizmo size
_SELECTED_HANDLE_SCALE = 0.13
_PREVIEW_RADIUS_PX = 5.0
_SIDE_VIEW_HINT = "Side view: drag a handle to correct depth"


@dataclass
class DragPreview:
    """The drag in progress, in the scene's world. `part` is empty if there is none."""

    part: str = ""
    start: Any = None
    end: Any = None


drag_preview = DragPreview()


def _find_pose(context: Context) -> CharacterPose | None:
    """Return the selected performer's pose, or None if handles are not shown."""
    scene: Any = context.scene
    review = get_review_state(scene)
    if review.reviewing and review.tool == "DRAG" and get_scene_state(scene).take:
        with suppress(LimbwiseError):  # the panel and the operator report it
            return read_character_pose(scene, get_selected_performer(scene, load_take(scene)))
    return None


class LIMBWISE_GGT_handles(GizmoGroup):
    bl_idname = "LIMBWISE_GGT_handles"
    bl_label = "Limbwise Handles"
    bl_space_type = "VIEW_3D"
    bl_region_type = "WINDOW"
    bl_options = {"3D", "PERSISTENT", "SHOW_MODAL_ALL"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return _find_pose(context) is not None

    def setup(self, context: Context) -> None:
        for part in BODY_PARTS:
            gizmo: Any = self.gizmos.new("GIZMO_GT_move_3d")
            gizmo.draw_options = {"FILL", "ALIGN_VIEW"}
            gizmo.color = gizmo.color_highlight = get_side_color(part)
            gizmo.alpha = 0.75
            gizmo.alpha_highlight = 1.0
            gizmo.target_set_operator("limbwise.drag").part = part

    def draw_prepare(self, context: Context) -> None:
        if pose := _find_pose(context):
            selected_part = get_review_state(context.scene).part
            for gizmo, part in zip(self.gizmos, BODY_PARTS):
                gizmo.matrix_basis = Matrix.Translation(pose.get_part_position(part).tolist())
                gizmo.scale_basis = _SELECTED_HANDLE_SCALE if part == selected_part else _HANDLE_SCALE


def draw_overlay() -> None:
    """Draw handler of the 3D Viewport. A drag is shown in every viewport, so the camera's view shows its effect."""
    context: Any = bpy.context
    if is_side_view(context.space_data) and _find_pose(context):
        draw_hint(_SIDE_VIEW_HINT)
    if drag_preview.part:
        points = [
            location_3d_to_region_2d(context.region, context.region_data, position)
            for position in (drag_preview.start, drag_preview.end)
        ]
        if None not in points:
            colors = [get_side_color(drag_preview.part)]
            draw_lines(np.array([points]), colors)
            draw_discs(np.array(points[1:]), _PREVIEW_RADIUS_PX, colors)


CLASSES = (LIMBWISE_GGT_handles,)
