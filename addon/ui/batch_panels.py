"""The Batch Capture panel."""

from typing import Any

from bpy.types import Context, UILayout, UIList

from ..state.batch import find_selected_row, get_batch_state
from .base import AdvancedPanel, draw_paragraph


class LIMBWISE_UL_batch(UIList):
    def draw_item(  # type: ignore[override]
        self, context: Context, layout: UILayout, data: Any, item: Any, icon: int, active: Any, name: str, index: int
    ) -> None:
        layout.label(text=item.name, icon="CHECKMARK" if item.take else "ERROR", translate=False)
        layout.label(text=item.quality)


class LIMBWISE_PT_batch(AdvancedPanel):
    bl_label = "Batch Capture"
    bl_order = 9

    def draw(self, context: Context) -> None:
        batch = get_batch_state(context.scene)
        form = self.create_form()
        for name in ("folder", "output", "calibration", "format", "previews", "blendshapes", "again"):
            form.prop(batch, name)
        row = form.row()
        row.enabled = bool(batch.folder)
        row.operator("limbwise.batch", icon="FILE_FOLDER")
        if selected := find_selected_row(context.scene):
            form.template_list("LIMBWISE_UL_batch", "", batch, "rows", batch, "row_index", rows=3)
            if selected.take:
                form.operator("limbwise.apply_batch_take", icon="ARMATURE_DATA")
            draw_paragraph(context, self.layout.column(), selected.notes, "INFO" if selected.take else "ERROR")


CLASSES = (LIMBWISE_UL_batch, LIMBWISE_PT_batch)
