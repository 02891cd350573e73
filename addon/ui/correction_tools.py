"""The tool selector of the Correct panel, and the controls of each tool."""

from collections.abc import Callable
from typing import Any

from bpy.types import Context, UILayout

from ...mocap_core.take import Take
from ...mocap_core.take.corrections import FEET
from ...mocap_core.take.pose_corrections import POSTURE_LIMITS
from ..state.review import get_review_state
from .base import draw_paragraph

_LABEL_FRACTION = 0.3


def draw_view_buttons(layout: UILayout, take: Take, operator: str, icon: Any) -> None:
    """Draw a button for `operator` for each solved view."""
    if len(take.views) == 1:
        layout.operator(operator, icon=icon)
        return
    row = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
    for index, (view, camera) in enumerate(zip(take.views, take.result.cameras)):
        if camera:
            row.operator(operator, text=view.name, icon=icon, translate=False).index = index


def draw_tools(context: Context, layout: UILayout, take: Take) -> None:
    """Draw the tool selector, and the controls of the selected tool."""
    review = get_review_state(context.scene)
    layout.grid_flow(row_major=True, columns=3, even_columns=True, align=True).prop(review, "tool", expand=True)
    layout.separator()
    _TOOL_DRAWERS[review.tool](context, layout.column(), review, take)


def _draw_range(layout: UILayout, review: Any, *, allow_whole_take: bool = False) -> None:
    if allow_whole_take:
        layout.prop(review, "use_whole_take")
        if review.use_whole_take:
            return
    row = layout.row(align=True)
    for end in ("first", "last"):
        row.prop(review, end)
        row.operator("limbwise.set_range", text="", icon="TIME").end = end


def _create_labeled_row(layout: UILayout, title: str) -> UILayout:
    split = layout.split(factor=_LABEL_FRACTION, align=True)
    split.label(text=title)
    return split.row(align=True)


def _draw_correct_buttons(layout: UILayout, title: str, *choices: tuple[str, str, str]) -> None:
    row = _create_labeled_row(layout, title)
    for text, kind, subject in choices:
        button = row.operator("limbwise.correct", text=text)
        button.kind = kind
        button.subject = subject


def _draw_drag_tool(context: Context, layout: UILayout, review: Any, take: Take) -> None:
    hint = "Drag a handle on the character. Use the side view for depth."
    draw_paragraph(context, layout, hint if review.reviewing else "Press Review to show the handles.", "INFO")
    layout.separator()
    _draw_range(layout, review)
    _create_labeled_row(layout, "Limb").prop(review, "limb", text="")
    _draw_correct_buttons(layout, "Points", ("Toward", "toward", review.limb), ("Away", "away", review.limb))


def _draw_marker_tool(context: Context, layout: UILayout, review: Any, take: Take) -> None:
    draw_view_buttons(layout, take, "limbwise.show_markers", "TRACKER")
    row = layout.row()
    row.scale_y = 1.3
    row.operator("limbwise.solve", icon="FILE_REFRESH")
    layout.separator()
    _draw_range(layout, review)
    _draw_correct_buttons(layout, "Selected", ("Disable", "disable", ""))
    _draw_correct_buttons(layout, "Swap Sides", *((part.title(), "swap", part) for part in ("arms", "legs", "body")))


def _draw_pin_tool(context: Context, layout: UILayout, review: Any, take: Take) -> None:
    _draw_range(layout, review)
    _create_labeled_row(layout, "Part").prop(review, "pin_part", text="")
    _create_labeled_row(layout, "To").prop(review, "pin_to", text="")
    if review.pin_to == "BODY":
        _create_labeled_row(layout, "").prop(review, "pin_body_part", text="")
    elif review.pin_to == "OBJECT":
        _create_labeled_row(layout, "").prop(review, "pin_object", text="")
        _create_labeled_row(layout, "").prop(review, "pin_keep_offset")
    layout.operator("limbwise.pin", icon="PINNED")
    layout.separator()
    for foot in FEET:
        _draw_correct_buttons(
            layout, foot.replace("_", " ").title(), ("Planted", "planted", foot), ("Free", "free", foot)
        )


def _draw_seat_tool(context: Context, layout: UILayout, review: Any, take: Take) -> None:
    _draw_range(layout, review, allow_whole_take=True)
    row = layout.row(align=True)
    row.prop(review, "use_seat_height", text="")
    field = row.row()
    field.active = review.use_seat_height
    field.prop(review, "seat_height")
    layout.operator("limbwise.set_seated")


def _draw_posture_tool(context: Context, layout: UILayout, review: Any, take: Take) -> None:
    _draw_range(layout, review, allow_whole_take=True)
    column = layout.column(align=True)
    for control in POSTURE_LIMITS:
        column.prop(review, control)
    layout.operator("limbwise.set_posture", icon="CHECKMARK")
    layout.operator("limbwise.set_upright", icon="OUTLINER_OB_ARMATURE")


def _draw_smooth_tool(context: Context, layout: UILayout, review: Any, take: Take) -> None:
    _draw_range(layout, review, allow_whole_take=True)
    _create_labeled_row(layout, "Part").prop(review, "smooth_part", text="")
    layout.prop(review, "smooth_radius")
    layout.operator("limbwise.smooth", icon="SMOOTHCURVE")


_TOOL_DRAWERS: dict[str, Callable[[Context, UILayout, Any, Take], None]] = {
    "DRAG": _draw_drag_tool,
    "MARKERS": _draw_marker_tool,
    "PIN": _draw_pin_tool,
    "SEAT": _draw_seat_tool,
    "POSTURE": _draw_posture_tool,
    "SMOOTH": _draw_smooth_tool,
}
