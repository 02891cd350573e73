"""The review state, stored as `scene.limbwise_review`, and the cached review of the scene's take."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, PointerProperty
from bpy.types import Object, PropertyGroup, Scene

from ...mocap_core.errors import LimbwiseError
from ...mocap_core.numerics.arrays import Array
from ...mocap_core.review.report import ReviewReport, build_report, get_reviewable_result
from ...mocap_core.review.uncertainty import TimelineSummary, summarize_timeline
from ...mocap_core.take import Take
from ...mocap_core.take.body_parts import BODY_PARTS, END_EFFECTORS, SMOOTHING_PARTS
from ...mocap_core.take.corrections import LIMBS, SEAT_HEIGHT_RANGE_M, TIME_TOLERANCE_S
from ...mocap_core.take.pose_corrections import POSTURE_LIMITS
from ..blender.errors import SceneError
from ..blender.scene import get_meters_per_unit, get_scene_fps
from .properties import get_scene_state
from .take_store import find_current_entry, load_take

# Called with the scene and the new index when `take_index` is set. Selecting a take belongs to a higher layer.
take_selection_handlers: list[Callable[[Scene, int], None]] = []


def _get_take_index(self: PropertyGroup) -> int:
    state = get_scene_state(self.id_data)
    return next((index for index, entry in enumerate(state.takes) if entry.filepath == state.take), -1)


def _set_take_index(self: Any, index: int) -> None:
    if 0 <= index < len(get_scene_state(self.id_data).takes) and index != self.take_index:
        for handler in take_selection_handlers:
            handler(self.id_data, index)


def build_enum_items(names: Iterable[str]) -> list[tuple[str, str, str]]:
    """Return the items of an `EnumProperty` for identifiers such as "left_hand"."""
    return [(name, name.replace("_", " ").title(), "") for name in names]


def _handle_range_update(self: Any, context: object) -> None:
    sync_posture_controls(self.id_data)


def _redraw_viewports(self: PropertyGroup, context: Any) -> None:
    for area in context.screen.areas if context.screen else ():
        area.tag_redraw()


def _declare_posture_angle(control: str, description: str) -> Any:
    limit = math.radians(POSTURE_LIMITS[control])
    name = control.replace("_", " ").title()
    return FloatProperty(
        name=name, description=description, subtype="ANGLE", min=-limit, max=limit, step=100, precision=1, options=set()
    )


class LimbwiseReview(PropertyGroup):
    """The state of the Review, Correct and Takes panels."""

    take_index: IntProperty(
        name="Take",
        description="Work on this take: play it, with its footage and settings",
        get=_get_take_index,
        set=_set_take_index,
    )
    show_timeline: BoolProperty(
        name="Show in Timeline",
        description="Color the timeline by pose uncertainty and foot contact",
        options=set(),
    )
    performer: IntProperty(
        name="Performer",
        description="The performer of the timeline and corrections",
        default=1,
        min=1,
        options=set(),
        update=_handle_range_update,
    )
    reviewing: BoolProperty(options={"HIDDEN"})  # if set, each full solve updates the cameras
    view: IntProperty(options={"HIDDEN"})  # the index of the last opened view
    first: IntProperty(
        name="From",
        description="The first frame that the buttons below apply to",
        options=set(),
        update=_handle_range_update,
    )
    last: IntProperty(
        name="To",
        description="The last frame that the buttons below apply to",
        options=set(),
        update=_handle_range_update,
    )
    limb: EnumProperty(
        name="Limb",
        description="The limb whose far end is nearer to the camera, or further, than the capture has it",
        items=build_enum_items(LIMBS),
        default="left_forearm",
        options=set(),
    )
    use_side_view: BoolProperty(
        name="Side View",
        description="Review also opens a viewport that looks across the camera's direction, to show errors in depth",
        default=True,
        options=set(),
    )
    tool: EnumProperty(
        name="Tool",
        items=[
            ("DRAG", "Drag", "Drag a body part in the 3D Viewport"),
            ("MARKERS", "Markers", "Correct the joints on the footage"),
            ("PIN", "Pin", "Pin a hand or a foot to the world, a body part or an object"),
            ("SEAT", "Seat", "Mark frames in which the performer sits"),
            ("POSTURE", "Posture", "Adjust the lean, spine, shoulders, neck, knees and stance"),
            ("SMOOTH", "Smooth", "Remove jitter from a body part"),
        ],
        options=set(),
        update=_redraw_viewports,
    )
    part: EnumProperty(
        name="Part", description="The highlighted handle", items=build_enum_items(BODY_PARTS), options=set()
    )
    use_whole_take: BoolProperty(
        name="Whole Take",
        description="Apply to all frames, instead of a range",
        default=True,
        options=set(),
        update=_handle_range_update,
    )
    pin_part: EnumProperty(
        name="Part", description="The hand or foot to pin", items=build_enum_items(END_EFFECTORS), options=set()
    )
    pin_to: EnumProperty(
        name="Pin To",
        items=[
            ("WORLD", "World", "Hold it still"),
            ("BODY", "Body Part", "Move it with another part of the body"),
            ("OBJECT", "Object", "Move it with an object. Pin again after changing the object's animation"),
        ],
        options=set(),
    )
    pin_body_part: EnumProperty(
        name="Body Part", description="The part to follow", items=build_enum_items(BODY_PARTS), options=set()
    )
    pin_object: PointerProperty(name="Object", description="The object to follow", type=Object)
    pin_keep_offset: BoolProperty(
        name="Keep Offset",
        description="Keep the distance from the object on the current frame, instead of moving to its origin",
        default=True,
        options=set(),
    )
    use_seat_height: BoolProperty(name="Use Seat Height", description="Specify the seat's height", options=set())
    seat_height: FloatProperty(
        name="Seat Height",
        description="The height of the performer's seat above the floor",
        subtype="DISTANCE",
        default=0.45,
        min=SEAT_HEIGHT_RANGE_M[0],
        soft_max=SEAT_HEIGHT_RANGE_M[1],
        options=set(),
    )
    lean: _declare_posture_angle("lean", "Lean the trunk forward, or backward if negative")
    side_lean: _declare_posture_angle("side_lean", "Lean the trunk to the performer's left, or right if negative")
    spine_curve: _declare_posture_angle("spine_curve", "Round the back, or arch it if negative")
    shoulder_height: _declare_posture_angle("shoulder_height", "Raise the shoulders, or lower them if negative")
    neck: _declare_posture_angle("neck", "Bend the neck forward, or backward if negative")
    knee_straightness: _declare_posture_angle("knee_straightness", "Straighten the knees, or bend them if negative")
    stance_width: FloatProperty(
        name="Stance Width",
        description="Move the feet apart, or together if negative",
        subtype="DISTANCE",
        soft_min=-POSTURE_LIMITS["stance_width"],
        soft_max=POSTURE_LIMITS["stance_width"],
        step=1,
        options=set(),
    )
    smooth_part: EnumProperty(
        name="Part", description="The part to smooth", items=build_enum_items(SMOOTHING_PARTS), options=set()
    )
    smooth_radius: IntProperty(
        name="Radius",
        description="The number of frames on each side that are averaged. 0 removes the smoothing",
        default=4,
        min=0,
        soft_max=20,
        options=set(),
    )


def get_review_state(scene: Any) -> LimbwiseReview:
    """Return `scene.limbwise_review`, which Blender's type stubs do not declare."""
    return scene.limbwise_review


def get_selected_performer(scene: Scene, take: Take) -> int:
    """Return the 0-based performer index, clamped because the stored number may be from a take with more performers."""
    return min(get_review_state(scene).performer, len(get_reviewable_result(take).motions)) - 1


def get_range_span(scene: Scene, take: Take, is_whole_take: bool = False) -> tuple[float, float]:
    """Return From and To in seconds on the first view's time base. Raises SceneError if they are outside the take."""
    take_start_s, take_end_s = take.views[0].span
    if is_whole_take:
        return take_start_s, take_end_s
    review = get_review_state(scene)
    start_s, end_s = (convert_frame_to_time(scene, take, frame) for frame in sorted((review.first, review.last)))
    if end_s < take_start_s - TIME_TOLERANCE_S or start_s > take_end_s + TIME_TOLERANCE_S:
        raise SceneError(f"Frames {review.first} to {review.last} are outside the take. Set From and To.")
    return start_s, end_s


def _get_posture_unit(scene: Scene, control: str) -> float:
    """Return the stored amount for one unit of the control's property."""
    return get_meters_per_unit(scene) if control == "stance_width" else math.degrees(1)


def read_posture_amounts(scene: Scene) -> dict[str, float]:
    """Return the posture controls in the units of `POSTURE_LIMITS`."""
    review = get_review_state(scene)
    return {name: round(getattr(review, name) * _get_posture_unit(scene, name), 4) for name in POSTURE_LIMITS}


def sync_posture_controls(scene: Scene, *, reset: bool = False) -> None:
    """Show the posture that the take stores for the selected range. If it has none, zero the controls if `reset`."""
    review = get_review_state(scene)
    amounts = {}
    with suppress(LimbwiseError):  # there is no take, or the range is outside it
        take = load_take(scene)
        span = get_range_span(scene, take, review.use_whole_take)
        performer = get_selected_performer(scene, take)
        amounts = {
            correction.joint: correction.value[0]
            for correction in take.corrections
            if (correction.kind, correction.person) == ("posture", performer)
            and np.allclose(correction.span, span, rtol=0, atol=TIME_TOLERANCE_S)
        }
    for control in POSTURE_LIMITS if amounts or reset else ():
        setattr(review, control, amounts.get(control, 0.0) / _get_posture_unit(scene, control))


@dataclass(frozen=True)
class TakeReview:
    """A take with its review report and timeline summaries."""

    take: Take
    report: ReviewReport
    timelines: tuple[TimelineSummary, ...]  # one for each performer

    def get_timeline(self, scene: Scene) -> TimelineSummary:
        """Return the timeline summary of the selected performer."""
        return self.timelines[get_selected_performer(scene, self.take)]


_review_cache: list[TakeReview] = []


def get_take_review(scene: Scene) -> TakeReview:
    """Return the review of the scene's take, cached since panels call this on every redraw.

    Raises LimbwiseError if there is no reviewable take.
    """
    take = load_take(scene)
    if not (_review_cache and _review_cache[0].take is take):
        report = build_report(take)
        result = get_reviewable_result(take)
        timelines = tuple(summarize_timeline(result, performer) for performer in range(report.performer_count))
        _review_cache[:] = [TakeReview(take, report, timelines)]
    return _review_cache[0]


def convert_times_to_frames(scene: Scene, take: Take, times_s: Array) -> Array:
    """Return the fractional scene frames of `times_s`, which are in the first view's time base."""
    return _compute_zero_frame(scene, take) + times_s * get_scene_fps(scene)


def convert_time_to_frame(scene: Scene, take: Take, time_s: float) -> int:
    """Return the scene frame nearest to `time_s`, which is in the first view's time base."""
    return round(float(convert_times_to_frames(scene, take, np.array(time_s))))


def convert_frame_to_time(scene: Scene, take: Take, frame: float) -> float:
    """Return the time in seconds of a scene frame, in the first view's time base."""
    return (frame - _compute_zero_frame(scene, take)) / get_scene_fps(scene)


def _compute_zero_frame(scene: Scene, take: Take) -> float:
    """Return the fractional scene frame of time 0. Keyframing shifts the take's start onto a whole frame."""
    entry = find_current_entry(scene)
    start_frame = take.views[0].span[0] * get_scene_fps(scene)
    return (entry.zero_frame if entry else scene.frame_start) + round(start_frame) - start_frame


CLASSES = (LimbwiseReview,)
