"""The Review and Fix panel, the Takes panel, and the Limbwise tab of the Movie Clip Editor."""

from contextlib import suppress
from typing import Any, cast

from bpy.types import Context, Panel, Scene, UILayout, UIList

from ...mocap_core.errors import LimbwiseError
from ...mocap_core.review.report import CorrectionGroup
from ...mocap_core.take import Take
from ..jobs.solve_requests import uses_stored_calibration, uses_stored_performer
from ..jobs.supervisor import status
from ..state.properties import get_scene_state, resolve_path
from ..state.review import TakeReview, convert_time_to_frame, get_review_state, get_take_review
from ..state.take_store import find_current_entry
from .base import AdvancedPanel, SidebarPanel, draw_error, draw_paragraph, draw_progress
from .correction_tools import draw_tools, draw_view_buttons

_MAX_LISTED_INTERVALS = 8
_MAX_LISTED_CORRECTIONS = 12
# The detection is wrong in the image. For the other causes it is right or absent, and the 3D pose must be corrected.
_MARKER_CAUSES = ("hidden", "jumps about", "does not fit the body")
_TOOLS_BY_KIND = {
    "drag": "DRAG",
    "toward": "DRAG",
    "away": "DRAG",
    "pin": "PIN",
    "attach": "PIN",
    "planted": "PIN",
    "free": "PIN",
    "seated": "SEAT",
    "posture": "POSTURE",
    "smooth": "SMOOTH",
}


def select_tool(cause: str) -> str:
    """Return the tool that corrects an `UncertainInterval.cause`."""
    return "MARKERS" if cause in _MARKER_CAUSES else "DRAG"


def get_listed_span(group: CorrectionGroup) -> tuple[float, float]:
    """Return the times, in seconds on the first view's time base, of the scene frames on which `group` was made."""
    first, last = group.corrections[0], group.corrections[-1]
    return group.span[0] + first.display_offset_s, group.span[1] + last.display_offset_s


def _get_review_or_draw_error(context: Context, layout: UILayout) -> TakeReview | None:
    try:
        return get_take_review(cast(Scene, context.scene))
    except LimbwiseError as error:
        draw_paragraph(context, layout, str(error), "ERROR")
        layout.operator("limbwise.solve", icon="FILE_REFRESH")
        return None


def _draw_jump_button(
    layout: UILayout, scene: Any, take: Take, description: str, span: tuple[float, float], tooltip_suffix: str = ""
) -> Any:
    first, last = (convert_time_to_frame(scene, take, time_s) for time_s in span)
    frames = f"{first}" if first == last else f"{first} to {last}"
    description = description[0].upper() + description[1:]
    # The frame range is first, since a narrow sidebar truncates the label.
    button = layout.operator("limbwise.jump", text=f"{frames}: {description}", translate=False)
    button.first = first
    button.last = last
    button.frame = first
    noun = "frame" if first == last else "frames"
    button.words = f"{description}, {noun} {frames}{tooltip_suffix}"
    return button


def _draw_uncertain_intervals(context: Context, layout: UILayout, take_review: TakeReview) -> None:
    column = layout.column(align=True)
    column.label(text="Problems, Worst First" if take_review.report.stretches else "No Problems Found")
    for interval in take_review.report.stretches[:_MAX_LISTED_INTERVALS]:
        tooltip_suffix = f": may be {100 * interval.error_m:.0f} cm off"
        button = _draw_jump_button(
            column,
            context.scene,
            take_review.take,
            take_review.report.describe_interval(interval),
            interval.span,
            tooltip_suffix,
        )
        button.frame = convert_time_to_frame(cast(Scene, context.scene), take_review.take, interval.worst_s)
        button.performer = interval.person + 1
        button.joint = interval.joint
        button.tool = select_tool(interval.cause)


def _draw_corrections(context: Context, layout: UILayout, take_review: TakeReview) -> None:
    review = get_review_state(context.scene)
    layout.use_property_split = False
    if take_review.report.performer_count > 1:
        layout.prop(review, "performer")
    draw_tools(context, layout, take_review.take)
    if take_review.report.corrections:
        _draw_correction_list(context, layout, take_review)


def _draw_correction_list(context: Context, layout: UILayout, take_review: TakeReview) -> None:
    """List the `_MAX_LISTED_CORRECTIONS` corrections that start nearest to the current frame."""
    scene = cast(Scene, context.scene)
    corrections = take_review.report.corrections

    def compute_frame_distance(index: int) -> int:
        return abs(convert_time_to_frame(scene, take_review.take, corrections[index].span[0]) - scene.frame_current)

    layout.separator()
    column = layout.column(align=True)
    is_complete = len(corrections) <= _MAX_LISTED_CORRECTIONS
    column.label(text="Corrections" if is_complete else f"Corrections near here, of {len(corrections)}")
    nearest_indices = sorted(range(len(corrections)), key=compute_frame_distance)[:_MAX_LISTED_CORRECTIONS]
    for index in sorted(nearest_indices):
        group = corrections[index]
        row = column.row(align=True)
        button = _draw_jump_button(row, scene, take_review.take, group.description, get_listed_span(group))
        button.tool = _TOOLS_BY_KIND.get(group.corrections[0].kind, "MARKERS")
        button.performer = group.corrections[0].person + 1
        row.operator("limbwise.remove_correction", text="", icon="X").number = index + 1
    layout.operator("limbwise.clear_corrections", icon="TRASH")


class _TakePanel(SidebarPanel):
    """Base class of the panels that are shown only when the scene has a take."""

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(get_scene_state(context.scene).take)


class LIMBWISE_PT_review(_TakePanel):
    bl_label = "Review and Fix"
    bl_order = 2

    def draw(self, context: Context) -> None:
        form = self.create_form()
        review = get_review_state(context.scene)
        form.use_property_split = False
        if take_review := _get_review_or_draw_error(context, form):
            buttons = form.row(align=True) if len(take_review.take.views) == 1 else form
            draw_view_buttons(buttons, take_review.take, "limbwise.review", "VIEW_CAMERA")
            if review.reviewing:
                buttons.operator("limbwise.end_review")
            row = form.row()
            row.prop(review, "use_side_view")
            row.prop(review, "show_timeline", text="Timeline")
            if take_review.report.performer_count > 1:
                form.prop(review, "performer")
            _draw_uncertain_intervals(context, form, take_review)


class LIMBWISE_PT_advice(_TakePanel):
    bl_label = "Recording Tips"
    bl_parent_id = "LIMBWISE_PT_review"
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: Context) -> None:
        with suppress(LimbwiseError):  # the parent panel reports the error
            report = get_take_review(cast(Scene, context.scene)).report
            for message in (report.notes[0], *report.recommendations):
                draw_paragraph(context, self.layout.column(), message, "INFO")


class LIMBWISE_PT_correct(_TakePanel):
    bl_label = "Correct"
    bl_parent_id = "LIMBWISE_PT_review"

    def draw(self, context: Context) -> None:
        form = self.create_form()
        with suppress(LimbwiseError):  # the parent panel reports the error
            _draw_corrections(context, form, get_take_review(cast(Scene, context.scene)))
            form.separator()
            form.operator("limbwise.add_edit_layer", icon="NLA")


class LIMBWISE_UL_takes(UIList):
    def draw_item(  # type: ignore[override]
        self, context: Context, layout: UILayout, data: Any, item: Any, icon: int, active: Any, name: str, index: int
    ) -> None:
        layout.prop(
            item, "name", text="", emboss=False, icon="ACTION" if resolve_path(item.filepath).exists() else "ERROR"
        )


class LIMBWISE_PT_takes(AdvancedPanel):
    bl_label = "Takes"
    bl_order = 0

    def draw(self, context: Context) -> None:
        form = self.create_form()
        scene = cast(Scene, context.scene)
        row = form.row()
        row.template_list(
            "LIMBWISE_UL_takes", "", get_scene_state(scene), "takes", get_review_state(scene), "take_index", rows=3
        )
        buttons = row.column(align=True)
        buttons.operator("limbwise.open_take", text="", icon="FILEBROWSER")
        buttons.operator("limbwise.remove_take", text="", icon="REMOVE")
        form.prop(get_scene_state(scene), "take")
        entry = find_current_entry(scene)
        for index, source in enumerate(entry.sources if entry else ()):
            row = form.row()
            path = resolve_path(source.filepath)
            row.alert = not path.exists()
            text = f"{path.name} is missing" if row.alert else path.name
            row.label(text=text, icon="ERROR" if row.alert else "FILE_MOVIE", translate=False)
            row.operator("limbwise.relink_footage", text="", icon="LINKED").index = index
        with suppress(LimbwiseError):  # the Review panel reports an unreadable take
            if entry and uses_stored_calibration(scene):
                form.operator("limbwise.clear_stored_calibration", icon="X")
            if entry and uses_stored_performer(scene):
                form.operator("limbwise.clear_stored_performer", icon="X")


class LIMBWISE_PT_clip(Panel):
    bl_space_type = "CLIP_EDITOR"
    bl_region_type = "UI"
    bl_category = "Limbwise"
    bl_label = "Correct"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(get_scene_state(context.scene).take)

    def draw(self, context: Context) -> None:
        if status.job:
            draw_progress(self.layout.column(), status.job)
        draw_error(context, self.layout.column())
        form = self.layout.column()
        entry = find_current_entry(cast(Scene, context.scene))
        form.enabled = status.job is None
        if take_review := _get_review_or_draw_error(context, form):
            clip = getattr(context.space_data, "clip", None)
            is_take_clip = bool(clip and entry and any(source.clip == clip for source in entry.sources))
            if not is_take_clip:
                draw_view_buttons(form, take_review.take, "limbwise.show_markers", "TRACKER")
            else:
                draw_view_buttons(form, take_review.take, "limbwise.review", "VIEW_CAMERA")
                form.separator()
                _draw_corrections(context, form, take_review)
                _draw_uncertain_intervals(context, form, take_review)


CLASSES = (
    LIMBWISE_PT_review,
    LIMBWISE_PT_correct,
    LIMBWISE_PT_advice,
    LIMBWISE_UL_takes,
    LIMBWISE_PT_takes,
    LIMBWISE_PT_clip,
)
