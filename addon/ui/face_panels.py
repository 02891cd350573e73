"""The Face Mapping and Hand Poses panels."""

from typing import Any

from bpy.types import Context, Object, UILayout, UIList

from ...mocap_core.retarget.face_sources import FACE_BONE_ROLES, SOURCE_REGIONS
from ...mocap_core.retarget.settings import RETARGETING_OPTIONS
from ..state.face_properties import LimbwiseFaceMapping
from ..state.mappings import find_stored_mapping
from ..state.properties import get_scene_state
from ..state.take_store import find_current_entry
from .base import AdvancedPanel, draw_retargeting_settings, draw_scene_settings, draw_take_button


def _find_mapped_armature(scene: Any) -> Object | None:
    """Return the target of the performer that the Face Mapping panel shows. Drawing must not create a slot."""
    slots = [get_scene_state(scene), *scene.limbwise_performers]
    index = get_scene_state(scene).face_performer - 1
    target = slots[index].target if index < len(slots) else None
    return target if target and target.type == "ARMATURE" else None


class LIMBWISE_UL_shape_bindings(UIList):
    def draw_item(  # type: ignore[override]
        self, _context: Any, layout: Any, _data: Any, item: Any, _icon: Any, _active_data: Any, _active_name: Any
    ) -> None:
        row = layout.row()
        row.alert = item.source not in SOURCE_REGIONS or not item.shape_key
        row.label(text=item.shape_key or "No shape key", translate=False)
        row.label(text=item.source or "No source", translate=False)

    def filter_items(self, _context: Any, data: Any, name: Any) -> Any:
        text = self.filter_name.lower()
        matches = [text in f"{item.shape_key} {item.source}".lower() for item in getattr(data, name)]
        return [self.bitflag_filter_item if is_match else 0 for is_match in matches], []


def _draw_bindings(form: UILayout, group: LimbwiseFaceMapping) -> None:
    row = form.row()
    row.template_list("LIMBWISE_UL_shape_bindings", "", group, "bindings", group, "binding_index", rows=4)
    buttons = row.column(align=True)
    buttons.operator("limbwise.add_shape_binding", text="", icon="ADD")
    buttons.operator("limbwise.remove_shape_binding", text="", icon="REMOVE")
    if 0 <= group.binding_index < len(group.bindings):
        column = form.column(align=True)
        for name in ("shape_key", "source", "gain", "mesh"):
            column.prop(group.bindings[group.binding_index], name)


class LIMBWISE_PT_face_mapping(AdvancedPanel):
    bl_label = "Face Mapping"
    bl_order = 4

    @classmethod
    def poll(cls, context: Context) -> bool:
        scene: Any = context.scene
        return any(slot.target for slot in (get_scene_state(scene), *scene.limbwise_performers))

    def draw(self, context: Context) -> None:
        scene: Any = context.scene
        state = get_scene_state(scene)
        form = self.create_form()
        strengths = (name for name, spec in RETARGETING_OPTIONS.items() if spec.stage == "face")
        draw_retargeting_settings(context, form, *strengths)
        if scene.limbwise_performers:
            form.prop(state, "face_performer")
        if (armature := _find_mapped_armature(scene)) is None:
            return
        row = form.row(align=True)
        row.operator("limbwise.detect_face_mapping")
        row.operator("limbwise.load_face_mapping", text="Load")
        row.operator("limbwise.save_face_mapping", text="Save")
        if entry := find_stored_mapping(state, armature):
            form.label(text=entry.face.family or "No face found", icon="SHAPEKEY_DATA", translate=False)
            _draw_bindings(form, entry.face)
            column = form.column(align=True)
            for role in FACE_BONE_ROLES:
                row = column.row(align=True)
                row.alert = bool(name := getattr(entry.face, role)) and name not in armature.data.bones
                row.prop_search(entry.face, role, armature.data, "bones")
            form.prop(entry.face, "gaze_scale")
            if armature.data.get("rig_id") is not None:
                form.prop(entry.face, "use_rigify_controls")
        draw_take_button(context, form, "limbwise.apply_take", "ACTION")


class LIMBWISE_PT_hand_poses(AdvancedPanel):
    bl_label = "Hand Poses"
    bl_order = 5

    def draw(self, context: Context) -> None:
        scene: Any = context.scene
        form = self.create_form()
        form.label(text="Where a Hand Is Not Visible")
        draw_scene_settings(context, form, "left_hand", "right_hand")
        draw_take_button(context, form, "limbwise.solve", "FILE_REFRESH")
        if (entry := find_current_entry(scene)) is None:
            return
        form = self.create_form()
        form.label(text="Over a Frame Range")
        form.use_property_split = False
        for index, item in enumerate(entry.hand_poses):
            column = form.box().column(align=True)
            row = column.row(align=True)
            row.prop(item, "hand", text="")
            row.prop(item, "pose", text="")
            row.operator("limbwise.remove_hand_pose", text="", icon="X").index = index
            row = column.row(align=True)
            row.alert = item.end < item.start
            row.prop(item, "frame_start")
            row.prop(item, "frame_end")
            if len(entry.keyed) > 1:
                column.prop(item, "performer")
        form.operator("limbwise.add_hand_pose", icon="ADD")
        form.operator("limbwise.apply_take", icon="ACTION")


CLASSES = (LIMBWISE_UL_shape_bindings, LIMBWISE_PT_face_mapping, LIMBWISE_PT_hand_poses)
