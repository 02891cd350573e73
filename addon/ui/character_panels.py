"""The retargeting panels: Action, and Retargeting and Bone Mapping under Advanced."""

import re

from bpy.types import Context, UILayout

from ...mocap_core.retarget.rig import BODY_ROLES, REQUIRED_ROLES
from ...mocap_core.retarget.settings import RETARGETING_OPTIONS
from ...mocap_core.skeleton.fingers import FINGER_BONES, PHALANGES
from ..state.mappings import find_stored_mapping
from ..state.properties import LimbwiseMapping, get_scene_state
from .base import AdvancedPanel, SidebarPanel, draw_frame_field, draw_retargeting_settings, draw_take_button


def _draw_roles(layout: UILayout, entry: LimbwiseMapping, roles: tuple[str, ...]) -> None:
    column = layout.column(align=True)
    data = entry.armature.data
    for role in roles:
        row = column.row(align=True)
        name = getattr(entry, role)
        row.alert = name not in data.bones and bool(name or role in REQUIRED_ROLES)
        label = re.sub(r"\B([A-Z])", r" \1", role).replace("Left", "L").replace("Right", "R")
        for number, phalanx in enumerate(PHALANGES, 1):
            label = label.replace(phalanx, str(number))
        row.prop_search(entry, role, data, "bones", text=label)


class LIMBWISE_PT_editing(SidebarPanel):
    bl_label = "Action"
    bl_order = 3
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: Context) -> None:
        state = get_scene_state(context.scene)
        form = self.create_form()
        column = form.column(align=True)
        draw_frame_field(context, column, "retargeting.frame_start")
        has_end = state.take or state.retargeting.end
        draw_frame_field(context, column, "retargeting.frame_end", None if has_end else "To (0: last frame)")
        row = form.row(align=True)
        row.enabled = bool(state.take)
        row.operator("limbwise.find_loop")
        row.operator("limbwise.find_loop", text="Within Range").use_range = True
        draw_retargeting_settings(context, form.row(), "loop", "symmetric")
        draw_retargeting_settings(context, form, "mirror", "root_motion", "tolerance")
        draw_take_button(context, form, "limbwise.apply_take", "ACTION")


class LIMBWISE_PT_character(AdvancedPanel):
    bl_label = "Retargeting"
    bl_order = 2

    def draw(self, context: Context) -> None:
        target = get_scene_state(context.scene).target
        form = self.create_form()
        draw_retargeting_settings(context, form, "placement")
        if target and target.type == "ARMATURE" and "rig_id" in target.data:
            draw_retargeting_settings(context, form, "limbs")
        draw_retargeting_settings(context, form, "plant_feet", "hand_contacts", "skin_collisions", "arm_spacing")
        form.separator()
        draw_retargeting_settings(context, form, "start_frame", "nla_strip")
        form.label(text="Parts to Key")
        parts = (name for name, spec in RETARGETING_OPTIONS.items() if spec.stage == "parts")
        draw_retargeting_settings(context, form.grid_flow(columns=2, even_columns=True), *parts)
        draw_retargeting_settings(context, form, "fingers", "face")
        draw_take_button(context, form, "limbwise.apply_take", "ACTION")


class LIMBWISE_PT_mapping(AdvancedPanel):
    bl_label = "Bone Mapping"
    bl_order = 3

    @classmethod
    def poll(cls, context: Context) -> bool:
        target = get_scene_state(context.scene).target
        return target is not None and target.type == "ARMATURE"

    def draw(self, context: Context) -> None:
        state = get_scene_state(context.scene)
        form = self.create_form()
        row = form.row(align=True)
        row.operator("limbwise.detect_mapping")
        row.operator("limbwise.load_mapping", text="Load")
        row.operator("limbwise.save_mapping", text="Save")
        if entry := find_stored_mapping(state, state.target):
            form.label(text=entry.family, icon="ARMATURE_DATA", translate=False)
            _draw_roles(form, entry, BODY_ROLES)
            header, finger_layout = self.layout.panel("limbwise_fingers", default_closed=True)
            header.label(text="Fingers")
            if finger_layout:
                finger_layout.use_property_split = True
                finger_layout.use_property_decorate = False
                finger_layout.enabled = form.enabled
                _draw_roles(finger_layout, entry, FINGER_BONES)


CLASSES = (LIMBWISE_PT_editing, LIMBWISE_PT_character, LIMBWISE_PT_mapping)
