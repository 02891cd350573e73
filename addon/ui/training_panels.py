"""The Training panel."""

from pathlib import Path
from typing import Any

from bpy.types import Context, UILayout, UIList

from ...mocap_core.settings import get_setting_specs
from ...mocap_core.training.settings import CharacterRenderSettings, DetectorTrainingSettings, LifterTrainingSettings
from ..state.training import LimbwiseTraining, get_training_state
from .base import AdvancedPanel, draw_settings


class LIMBWISE_UL_training(UIList):
    def draw_item(  # type: ignore[override]
        self, context: Context, layout: UILayout, data: Any, item: Any, icon: int, active: Any, name: str, index: int
    ) -> None:
        if name == "actions_index":
            layout.label(icon="BLANK1")  # a clickable area for selecting the row
            layout.prop(item, "action", text="")
        else:
            layout.label(text=Path(item.filepath.removeprefix("//")).name, icon="ANIM", translate=False)


def _draw_list(layout: UILayout, state: LimbwiseTraining, name: str, list_id_suffix: str) -> None:
    row = layout.row()
    row.template_list("LIMBWISE_UL_training", name + list_id_suffix, state, name, state, f"{name}_index", rows=2)
    buttons = row.column(align=True)
    if name == "files":
        buttons.operator("limbwise.add_motion", text="", icon="ADD")
    else:
        buttons.operator("limbwise.edit_training_list", text="", icon="ADD").edit = "ADD_ACTION"
    remove_edit = "REMOVE_FILE" if name == "files" else "REMOVE_ACTION"
    buttons.operator("limbwise.edit_training_list", text="", icon="REMOVE").edit = remove_edit
    if name == "actions" and not state.actions:
        layout.label(text="Empty: its action and strips", icon="INFO")


class LIMBWISE_PT_training(AdvancedPanel):
    bl_label = "Training"
    bl_order = 10

    def draw(self, context: Context) -> None:
        state = get_training_state(context.scene)
        form = self.create_form()
        form.label(text="Detector for a Costume or Puppet")
        form.prop(state, "detector_source")
        if state.detector_source == "LABELS":
            form.prop(state, "labels")
        else:
            form.prop(state, "character")
            draw_settings(form, state, get_setting_specs(CharacterRenderSettings))
            if state.poses != "varied":
                _draw_list(form, state, "actions", "detector")
            form.prop(state, "keep_pictures")
        specs = get_setting_specs(DetectorTrainingSettings)
        visible_specs = {name: spec for name, spec in specs.items() if name != "variant" or state.detector == "parts"}
        draw_settings(form, state, visible_specs)
        form.operator("limbwise.train_detector", icon="OUTLINER_OB_ARMATURE")

        form.separator()
        form.label(text="Motion Style")
        form.prop(state, "lifter_source")
        if state.lifter_source == "ACTIONS":
            form.prop(state, "character")
        if state.lifter_source != "TAKE":
            _draw_list(form, state, state.lifter_source.lower(), "lifter")
        draw_settings(form, state, get_setting_specs(LifterTrainingSettings))
        form.operator("limbwise.train_lifter", icon="ANIM")


CLASSES = (LIMBWISE_UL_training, LIMBWISE_PT_training)
