"""The Footage, Capture, Export and Advanced panels, and the subpanels of Advanced for cameras and detection.

The top-level panels follow the job, by `bl_order`: Footage, Capture, Review and Fix, Action, Export, Advanced.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from bpy.types import Context, Scene, UILayout, UIList

from ...mocap_core.calibration.board.settings import BOARD_OPTIONS
from ...mocap_core.errors import LimbwiseError
from ...mocap_core.take.warning_messages import format_warnings
from ..cameras.camera_track import find_tracked_clip
from ..cameras.footage_preview import find_preview_camera, is_footage_shown
from ..jobs.supervisor import status
from ..state.properties import get_scene_state, resolve_path
from ..state.review import convert_time_to_frame
from ..state.take_store import load_take
from .base import (
    AdvancedPanel,
    SidebarPanel,
    draw_error,
    draw_frame_field,
    draw_paragraph,
    draw_progress,
    draw_scene_settings,
    draw_settings,
    draw_take_button,
)


def convert_notes_to_frames(scene: Scene, notes: Sequence[str]) -> list[str]:
    """Return `notes`, with scene frames instead of seconds in those that are warnings of the scene's take."""
    try:
        take = load_take(scene)
    except LimbwiseError:
        return list(notes)
    warnings = take.result.warnings if take.result else ()
    in_frames = format_warnings(warnings, lambda time_s: f"frame {convert_time_to_frame(scene, take, time_s)}")
    replacements = dict(zip(format_warnings(warnings), in_frames))
    return [replacements.get(note, note) for note in notes]


class LIMBWISE_UL_footage(UIList):
    def draw_item(  # type: ignore[override]
        self, context: Context, layout: UILayout, data: Any, item: Any, icon: int, active: Any, name: str, index: int
    ) -> None:
        row = layout.row(align=True)
        row.label(text=Path(item.filepath.removeprefix("//")).name, icon="FILE_MOVIE", translate=False)
        if item.camera:
            row.operator("limbwise.look_through", text="", icon="VIEW_CAMERA", emboss=False).index = index


class LIMBWISE_PT_footage(SidebarPanel):
    bl_label = "Footage"
    bl_order = 0

    def draw(self, context: Context) -> None:
        scene = cast(Scene, context.scene)
        state: Any = get_scene_state(scene)  # the setting properties are generated
        form = self.create_form()
        if state.footage:
            row = form.row()
            row.template_list("LIMBWISE_UL_footage", "", state, "footage", state, "footage_index", rows=2)
            buttons = row.column(align=True)
            buttons.operator("limbwise.add_footage", text="", icon="ADD")
            buttons.operator("limbwise.remove_footage", text="", icon="REMOVE")
        else:
            row = form.row()
            row.scale_y = 1.5
            row.operator("limbwise.add_footage", icon="FILE_MOVIE")
        is_selected = 0 <= state.footage_index < len(state.footage)
        if is_selected and not is_footage_shown(scene, resolve_path(state.footage[state.footage_index].filepath)):
            form.operator("limbwise.show_footage", icon="HIDE_OFF")
        if find_preview_camera(scene):
            form.operator("limbwise.hide_footage", icon="HIDE_ON")
        if state.footage or state.start or state.end:  # a batch uses the trim too
            column = form.column(align=True)
            draw_frame_field(context, column, "frame_start")
            draw_frame_field(context, column, "frame_end", None if state.end else "End (0: last frame)")


class LIMBWISE_PT_capture(SidebarPanel):
    bl_label = "Capture"
    bl_order = 1

    def draw(self, context: Context) -> None:
        state = get_scene_state(context.scene)
        self.create_form().prop(state, "target")
        if status.job:
            draw_progress(self.layout.column(), status.job)
        else:
            row = self.layout.row()
            row.scale_y = 1.5
            row.enabled = bool(state.footage)
            row.operator("limbwise.capture", icon="ARMATURE_DATA")
        draw_error(context, self.layout.column())


class LIMBWISE_PT_solve(SidebarPanel):
    bl_label = "Settings"
    bl_parent_id = "LIMBWISE_PT_capture"
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: Context) -> None:
        form = self.create_form()
        draw_scene_settings(context, form, "people")
        draw_scene_settings(context, form.row(), "hands", "face")
        form.separator()
        draw_scene_settings(context, form.column(align=True), "height", "smoothness", "foot_locking")
        draw_scene_settings(context, form, "in_place")
        draw_take_button(context, form, "limbwise.solve", "FILE_REFRESH")


class LIMBWISE_PT_notes(SidebarPanel):
    bl_label = "Notes"
    bl_parent_id = "LIMBWISE_PT_capture"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(status.notes)

    def draw(self, context: Context) -> None:
        for message in convert_notes_to_frames(cast(Scene, context.scene), status.notes):
            draw_paragraph(context, self.layout.column(), message, "INFO")


class LIMBWISE_PT_export(SidebarPanel):
    bl_label = "Export"
    bl_order = 4

    @classmethod
    def poll(cls, context: Context) -> bool:
        return get_scene_state(context.scene).target is not None

    def draw(self, context: Context) -> None:
        form = self.create_form()
        form.prop(get_scene_state(context.scene), "export_preset", text="Export For")
        form.prop(get_scene_state(context.scene), "export_animation_only")
        row = form.row(align=True)
        for suffix, text in ((".fbx", "FBX"), (".glb", "glTF"), (".bvh", "BVH")):
            row.operator("limbwise.export", text=text, icon="EXPORT").suffix = suffix


class LIMBWISE_PT_advanced(SidebarPanel):
    bl_label = "Advanced"
    bl_order = 5
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: Context) -> None:
        pass  # it holds only subpanels


class LIMBWISE_PT_detection(AdvancedPanel):
    bl_label = "Detection and Solve"
    bl_order = 8

    def draw(self, context: Context) -> None:
        state = get_scene_state(context.scene)
        form = self.create_form()
        if 0 <= state.footage_index < len(state.footage):
            form.prop(state.footage[state.footage_index], "filepath")
        draw_scene_settings(context, form, "footage_fps", "model", "detector", "detector_model")
        form.separator()
        draw_scene_settings(context, form, "lifter")
        form.prop(state, "performer")
        draw_frame_field(context, form, "neutral_face_frame")
        draw_take_button(context, form, "limbwise.solve", "FILE_REFRESH")


class LIMBWISE_PT_cameras(AdvancedPanel):
    bl_label = "Cameras"
    bl_order = 6

    def draw(self, context: Context) -> None:
        state = get_scene_state(context.scene)
        form = self.create_form()
        draw_scene_settings(context, form, "focal_length", "up_edge")
        if find_tracked_clip([entry.filepath for entry in state.footage]):
            form.prop(state, "use_camera_track")
        form.prop(state, "use_scene_cameras")
        if state.use_scene_cameras:
            for entry in state.footage:
                form.prop(entry, "camera", text=Path(entry.filepath).stem, translate=False)
        else:
            form.prop(state, "calibration")
        for entry in state.footage[1:]:
            row = form.row(heading=Path(entry.filepath).stem, translate=False)
            row.prop(entry, "use_offset", text="" if entry.use_offset else "Manual Offset")
            if entry.use_offset:
                row.prop(entry, "offset", text="")
        form.label(text="Create Cameras")
        row = form.row(align=True)
        for source, text, input_path in (
            ("RESULT", "From Capture", state.take),
            ("FILE", "From File", state.calibration),
        ):
            cell = row.row(align=True)
            cell.enabled = bool(input_path)
            cell.operator("limbwise.create_cameras", text=text).source = source
        draw_take_button(context, form, "limbwise.save_calibration", "FILE_TICK")


class LIMBWISE_PT_board(AdvancedPanel):
    bl_label = "Calibration Board"
    bl_order = 7

    def draw(self, context: Context) -> None:
        form = self.create_form()
        draw_settings(form, get_scene_state(context.scene).board, BOARD_OPTIONS)
        row = form.row(align=True)
        row.operator("limbwise.print_board", icon="TEXTURE")
        row.operator("limbwise.calibrate", icon="CON_CAMERASOLVER")


CLASSES = (
    LIMBWISE_UL_footage,
    LIMBWISE_PT_footage,
    LIMBWISE_PT_capture,
    LIMBWISE_PT_solve,
    LIMBWISE_PT_notes,
    LIMBWISE_PT_export,
    LIMBWISE_PT_advanced,
    LIMBWISE_PT_cameras,
    LIMBWISE_PT_board,
    LIMBWISE_PT_detection,
)
