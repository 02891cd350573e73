"""Trimming with the footage in view, and showing a take's frames once it is keyframed."""

import json
from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty
from bpy.types import Scene

from ..blender.compat import get_fcurves
from ..blender.timeline_view import show_frame_range
from ..cameras.footage_preview import hide_footage, require_playable_size, show_footage
from ..jobs import supervisor
from ..jobs.workers import WorkerRequest
from ..state import frame_properties  # noqa: F401 - adds the properties that `set_frame` assigns
from ..state.properties import get_scene_state
from ..state.review import get_review_state
from ..state.take_store import find_current_entry
from .base import LimbwiseOperator, get_footage_paths


def show_keyframed_take(scene: Scene, is_correction: bool) -> None:
    """Hide the previewed footage, and bring the playhead and the Timeline to the take, unless `is_correction`."""
    if is_correction:
        return
    hide_footage(scene)
    entry = find_current_entry(scene)
    if entry and entry.keyed and (action := entry.keyed[0].action) and get_fcurves(action):
        first, last = action.curve_frame_range
        show_frame_range(scene, round(first), round(last))


class LIMBWISE_OT_show_footage(LimbwiseOperator):
    """Play the selected footage in the viewport, to choose Start and End"""

    bl_idname = "limbwise.show_footage"
    bl_label = "Show Footage"

    def execute_in_scene(self, scene: Scene) -> None:
        state: Any = get_scene_state(scene)  # the setting properties are generated
        paths = get_footage_paths(scene)
        path = Path(paths[min(max(state.footage_index, 0), len(paths) - 1)])
        require_playable_size(path)
        footage_fps = state.footage_fps

        def handle_result(scene: Scene, output_path: Path) -> list[str]:
            if get_review_state(scene).reviewing:
                bpy.ops.limbwise.end_review()  # type: ignore[attr-defined]
            show_footage(scene, path, footage_fps or json.loads(output_path.read_text(encoding="utf-8")))
            return []

        request = WorkerRequest("footage:read_capture_rate", {"footage": str(path)}, suffix=".json")
        supervisor.start_job(self.bl_label, scene, request, handle_result)


class LIMBWISE_OT_hide_footage(LimbwiseOperator):
    """Remove the footage from the viewport"""

    bl_idname = "limbwise.hide_footage"
    bl_label = "Hide Footage"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        hide_footage(scene)


class LIMBWISE_OT_set_frame(LimbwiseOperator):
    """Use the current frame"""

    bl_idname = "limbwise.set_frame"
    bl_label = "Set Frame"
    bl_options = {"INTERNAL", "UNDO"}

    # Each identifier is a data path from `scene.limbwise`.
    field: EnumProperty(
        items=[
            ("frame_start", "Start", ""),
            ("frame_end", "End", ""),
            ("neutral_face_frame", "Neutral Face", ""),
            ("retargeting.frame_start", "From", ""),
            ("retargeting.frame_end", "To", ""),
        ]
    )

    def execute_in_scene(self, scene: Scene) -> None:
        state = get_scene_state(scene)
        group_name, _, name = self.field.rpartition(".")
        setattr(getattr(state, group_name) if group_name else state, name, scene.frame_current)


CLASSES = (LIMBWISE_OT_show_footage, LIMBWISE_OT_hide_footage, LIMBWISE_OT_set_frame)
