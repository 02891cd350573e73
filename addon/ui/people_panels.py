"""The People panel: the detected people, and their assignment to targets."""

from contextlib import suppress
from typing import Any, cast

from bpy.types import Context, UILayout

from ...mocap_core.errors import LimbwiseError
from ...mocap_core.take import PersonSummary
from ..state.performers import count_performers, get_person_summaries
from ..state.properties import get_scene_state
from ..state.review import convert_time_to_frame
from ..state.take_store import load_take
from .base import AdvancedPanel
from .thumbnails import get_thumbnail_icon


class LIMBWISE_PT_people(AdvancedPanel):
    bl_label = "People"
    bl_order = 1

    def draw(self, context: Context) -> None:
        scene = cast(Any, context.scene)
        form = self.create_form()
        form.prop(get_scene_state(scene), "people")
        extra_performer_count = count_performers(scene) - 1
        for number, slot in enumerate(scene.limbwise_performers[:extra_performer_count], 2):
            form.prop(slot, "target", text=f"Target {number}")
        if len(scene.limbwise_performers) < extra_performer_count:
            form.operator("limbwise.choose_targets", icon="ARMATURE_DATA")
        with suppress(LimbwiseError):  # there is no take, or the Takes panel reports the error
            take = load_take(scene)
            summaries = get_person_summaries(take)
            for number, summary in enumerate(summaries, 1):
                frames = [convert_time_to_frame(scene, take, time_s) for time_s in summary.span]
                _draw_person(form.box().row(), number, summary, frames, is_editable=len(summaries) > 1)
            if take.casting.roles or take.casting.swaps:
                form.operator("limbwise.cast", text="Reset", icon="LOOP_BACK").action = "RESET"
            if bystanders := max((view.bystanders for view in take.views), key=len):
                form.label(text="Also seen. Raise People to get them:")
                grid = form.grid_flow(columns=4, even_columns=True, row_major=True)
                for thumbnail in bystanders:
                    grid.template_icon(get_thumbnail_icon(thumbnail), scale=3)


def _draw_person(row: UILayout, number: int, summary: PersonSummary, frames: list[int], *, is_editable: bool) -> None:
    if summary.portrait:
        row.template_icon(get_thumbnail_icon(summary.portrait), scale=3.2)
    column = row.column(align=True)
    assignment = "left out" if summary.performer is None else f"Target {summary.performer + 1}"
    column.label(text=f"Person {number}: {assignment}")
    column.label(text=f"Frames {frames[0]} to {frames[1]}, {summary.share:.0%} seen")
    buttons = column.row(align=True)
    buttons.enabled = is_editable
    toggle = ("PICK", "ADD") if summary.performer is None else ("DROP", "REMOVE")
    for action, icon in (toggle, ("LEAD", "SOLO_ON"), ("JOIN", "LINKED"), ("SWAP", "UV_SYNC_SELECT")):
        button = buttons.operator("limbwise.cast", text="", icon=icon)  # type: ignore[arg-type]
        button.action = action
        button.person = number


CLASSES = (LIMBWISE_PT_people,)
