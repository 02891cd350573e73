"""Panel base classes, and the drawing functions that several panels share."""

import textwrap
from collections.abc import Mapping
from typing import Any, Literal

from bpy.types import Context, Panel, PropertyGroup, UILayout

from ...mocap_core.retarget.settings import RETARGETING_OPTIONS
from ...mocap_core.settings import SettingSpec
from ..jobs.supervisor import RunningJob, status
from ..state.properties import PANEL_SETTING_SPECS, get_scene_state

# Empirical widths at a UI scale of 1.
_MEAN_CHARACTER_WIDTH_PX = 6.2
_SIDEBAR_MARGINS_PX = 80  # the total width of the tabs, margins and icon
_MAX_INLINE_LABEL_LENGTH = 14  # a longer label does not fit beside its field


class SidebarPanel(Panel):
    """Base class of the panels in the Limbwise tab of the 3D Viewport."""

    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "Limbwise"

    def create_form(self) -> UILayout:
        """Return a column for labeled fields, which is disabled while a job runs."""
        column = self.layout.column()
        column.use_property_split = True
        column.use_property_decorate = False
        column.enabled = status.job is None
        return column


class AdvancedPanel(SidebarPanel):
    """Base class of the collapsed subpanels of Advanced."""

    bl_parent_id = "LIMBWISE_PT_advanced"
    bl_options = {"DEFAULT_CLOSED"}


def draw_scene_settings(context: Context, layout: UILayout, *names: str) -> None:
    """Draw the capture settings `names`, in that order."""
    draw_settings(layout, get_scene_state(context.scene), {name: PANEL_SETTING_SPECS[name] for name in names})


def draw_retargeting_settings(context: Context, layout: UILayout, *names: str) -> None:
    """Draw the retargeting settings `names`, in that order."""
    specs = {name: RETARGETING_OPTIONS[name] for name in names}
    draw_settings(layout, get_scene_state(context.scene).retargeting, specs)


def draw_frame_field(context: Context, layout: UILayout, data_path: str, text: str | None = None) -> None:
    """Draw the frame at `data_path` from `scene.limbwise`, with a button that sets it to the current frame."""
    state = get_scene_state(context.scene)
    group_name, _, name = data_path.rpartition(".")
    row = layout.row(align=True)
    row.use_property_split = False
    row.prop(getattr(state, group_name) if group_name else state, name, text=text)
    row.operator("limbwise.set_frame", text="", icon="TIME").field = data_path


def draw_take_button(context: Context, layout: UILayout, operator: str, icon: Any) -> None:
    """Draw a button for `operator`, which is disabled if the scene has no take."""
    row = layout.row()
    row.enabled = bool(get_scene_state(context.scene).take)
    row.operator(operator, icon=icon)


def draw_settings(layout: UILayout, group: PropertyGroup, specs: Mapping[str, SettingSpec]) -> None:
    """Draw the properties of `group` that `specs` names, except enumerations with a single choice."""
    for name, spec in specs.items():
        if spec.choices is not None and len(spec.choices) < 2:
            continue
        is_label_above = spec.path and len(spec.label) > _MAX_INLINE_LABEL_LENGTH
        if is_label_above:
            layout.label(text=spec.label)
        row = layout.row()
        # A numeric field contains its label, so it needs the full width.
        row.use_property_split = not is_label_above and (spec.path or bool(spec.choices))
        row.prop(group, name, text="" if is_label_above else None)


def draw_progress(layout: UILayout, job: RunningJob) -> None:
    """Draw the progress bar and stage name of `job`, and the Cancel button."""
    row = layout.split(factor=0.7, align=True)
    row.scale_y = 1.5
    row.progress(factor=job.worker.fraction, text=_format_progress(job))
    row.operator("limbwise.cancel")
    layout.label(text=job.worker.stage, translate=False)


def draw_error(context: Context, layout: UILayout) -> None:
    """Draw the last error message, if there is one."""
    if status.error:
        box = layout.box()
        box.alert = True
        draw_paragraph(context, box, status.error, "ERROR")


def draw_paragraph(context: Context, layout: UILayout, text: str, icon: Literal["ERROR", "INFO"]) -> None:
    """Draw `text` wrapped to the region's width, since Blender's labels do not wrap."""
    width_px = context.region.width / context.preferences.system.ui_scale - _SIDEBAR_MARGINS_PX
    line_length = max(10, int(width_px / _MEAN_CHARACTER_WIDTH_PX))
    column = layout.column(align=True)
    column.scale_y = 0.8
    for index, line in enumerate(textwrap.wrap(text, line_length)):
        column.label(text=line, icon="BLANK1" if index else icon, translate=False)


def _format_progress(job: RunningJob) -> str:
    remaining_s = job.worker.estimate_remaining_s()
    percentage = f"{job.worker.fraction:.0%}"
    if remaining_s is None:
        return percentage
    if remaining_s < 90:
        return f"{percentage}, {remaining_s:.0f} s left"
    return f"{percentage}, {remaining_s / 60:.0f} min left"
