"""Correcting a take in 3D: drags, pins, seated ranges, posture and smoothing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import bpy
import numpy as np
from bpy.props import EnumProperty, FloatVectorProperty
from bpy.types import Context, Event, Object, Scene
from bpy_extras.view3d_utils import region_2d_to_location_3d
from mathutils import Vector

from ...mocap_core.errors import LimbwiseError
from ...mocap_core.numerics.arrays import Array
from ...mocap_core.take import Correction, Take
from ...mocap_core.take.body_parts import BODY_PARTS
from ...mocap_core.take.corrections import MAX_SMOOTHING_RADIUS_S, add_corrections
from ..blender.errors import SceneError
from ..blender.scene import get_meters_per_unit, get_scene_fps
from ..jobs.solve_requests import start_solve
from ..jobs.supervisor import status
from ..review.character_pose import convert_positions_to_take, read_character_pose
from ..review.handles import drag_preview
from ..state.review import (
    build_enum_items,
    convert_frame_to_time,
    get_range_span,
    get_review_state,
    get_selected_performer,
    read_posture_amounts,
)
from ..state.take_store import load_take
from .base import LimbwiseOperator

_MIN_DRAG_PX = 3  # a shorter drag is a click, which only selects the handle
_PRECISION_FACTOR = 0.2  # of the pointer's movement while Shift is held


def _get_current_time(scene: Scene, take: Take) -> float:
    """Return the current frame's time in seconds. Raises SceneError if it is outside the take."""
    time_s = convert_frame_to_time(scene, take, scene.frame_current)
    start_s, end_s = take.views[0].span
    tolerance_s = 0.51 / get_scene_fps(scene)
    if not start_s - tolerance_s <= time_s <= end_s + tolerance_s:
        raise SceneError(f"Frame {scene.frame_current} is outside the take. Go to one of its frames.")
    return min(max(time_s, start_s), end_s)


class _PoseCorrectionOperator(LimbwiseOperator):
    """Base class of the operators that add corrections for the selected performer, on the first view's time base."""

    def build_corrections(self, scene: Scene, take: Take, performer: int) -> Sequence[Correction]:
        """Return the corrections to add."""
        raise NotImplementedError

    def execute_in_scene(self, scene: Scene) -> None:
        take = load_take(scene)
        corrections = self.build_corrections(scene, take, get_selected_performer(scene, take))
        # Validates them before the worker starts. Measuring an upright frame needs SciPy, which only the worker has.
        add_corrections(take, [correction for correction in corrections if correction.kind != "upright"])
        start_solve(self.bl_label, scene, add=corrections)


class LIMBWISE_OT_drag(_PoseCorrectionOperator):
    """Drag this body part on the current frame. The correction carries over the neighboring frames"""

    bl_idname = "limbwise.drag"
    bl_label = "Drag"

    part: EnumProperty(name="Part", items=build_enum_items(BODY_PARTS))
    offset: FloatVectorProperty(
        name="Move", description="The displacement in world space", subtype="TRANSLATION", options={"SKIP_SAVE"}
    )

    def build_corrections(self, scene: Scene, take: Take, performer: int) -> Sequence[Correction]:
        time_s = _get_current_time(scene, take)
        bpy.context.view_layer.update()
        position = read_character_pose(scene, performer).get_part_position(self.part) + np.array(self.offset)
        target = convert_positions_to_take(scene, take, performer, self.part, position)
        return [Correction("drag", "", performer, self.part, (time_s, time_s), tuple(target.tolist()))]

    def invoke(self, context: Any, event: Event) -> set[Any]:
        if self.properties.is_property_set("offset") or not context.region_data:
            return self.execute(context)
        scene = context.scene
        try:
            if status.job:
                raise SceneError("Limbwise is still working. Wait for it, or press Cancel.")
            pose = read_character_pose(scene, get_selected_performer(scene, load_take(scene)))
        except LimbwiseError as error:
            self.report({"WARNING"}, str(error))
            return {"CANCELLED"}
        get_review_state(scene).part = drag_preview.part = self.part
        drag_preview.start = Vector(pose.get_part_position(self.part).tolist())
        drag_preview.end = drag_preview.start.copy()
        self._start_pixel = self._last_pixel = Vector((event.mouse_region_x, event.mouse_region_y))
        context.workspace.status_text_set("Release: confirm    Shift: precision    Esc: cancel")
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Any, event: Event) -> set[Any]:
        _redraw_viewports(context)
        if event.type in ("ESC", "RIGHTMOUSE") and event.value == "PRESS":
            self.cancel(context)
            return {"CANCELLED"}
        pixel = Vector((event.mouse_region_x, event.mouse_region_y))
        previous, current = (
            region_2d_to_location_3d(context.region, context.region_data, point[:], drag_preview.start)
            for point in (self._last_pixel, pixel)
        )
        drag_preview.end += (current - previous) * (_PRECISION_FACTOR if event.shift else 1)
        self._last_pixel = pixel
        if event.type not in ("LEFTMOUSE", "RET") or event.value != "RELEASE":
            return {"RUNNING_MODAL"}
        self.offset = drag_preview.end - drag_preview.start
        self.cancel(context)
        return self.execute(context) if (pixel - self._start_pixel).length >= _MIN_DRAG_PX else {"CANCELLED"}

    def cancel(self, context: Any) -> None:
        drag_preview.part = ""
        if context.workspace:
            context.workspace.status_text_set(None)


class LIMBWISE_OT_pin(_PoseCorrectionOperator):
    """Pin the hand or foot from frame From to frame To, where it is on the current frame"""

    bl_idname = "limbwise.pin"
    bl_label = "Pin"

    def build_corrections(self, scene: Scene, take: Take, performer: int) -> Sequence[Correction]:
        review = get_review_state(scene)
        first, last = sorted((review.first, review.last))
        span = get_range_span(scene, take)
        # The nearest frame of the range stands in for a current frame that is outside it.
        frame = min(max(scene.frame_current, first), last)
        time_s = float(np.clip(convert_frame_to_time(scene, take, frame), *take.views[0].span))
        pin = Correction("pin", "", performer, review.pin_part, span, (time_s,))
        if review.pin_to == "WORLD":
            return [pin]
        if review.pin_to == "BODY":
            return [replace(pin, kind="attach", target=review.pin_body_part)]
        if (target := review.pin_object) is None or not target.users_scene:
            raise SceneError("No object is chosen. Choose the Object to pin to.")
        frames = np.arange(first, last + 1)
        original_frame = scene.frame_current, scene.frame_subframe
        try:
            matrices = _sample_world_matrices(scene, target, frames.tolist())
            scene.frame_set(frame)
            position = read_character_pose(scene, performer).get_part_position(review.pin_part)
            local_position = np.linalg.pinv(matrices[frame - first]) @ np.append(position, 1)
            path = matrices @ (local_position if review.pin_keep_offset else np.array([0, 0, 0, 1]))
            positions = convert_positions_to_take(scene, take, performer, review.pin_part, path[:, :3])
        finally:
            scene.frame_set(original_frame[0], subframe=original_frame[1])
        return [replace(pin, value=tuple(positions.ravel().tolist()), target=target.name)]


class LIMBWISE_OT_set_seated(_PoseCorrectionOperator):
    """Keep the hips still on a seat, and give legs that are not visible a sitting pose"""

    bl_idname = "limbwise.set_seated"
    bl_label = "Mark as Seated"

    def build_corrections(self, scene: Scene, take: Take, performer: int) -> Sequence[Correction]:
        review = get_review_state(scene)
        value = (review.seat_height * get_meters_per_unit(scene),) if review.use_seat_height else ()
        return [Correction("seated", "", performer, "body", get_range_span(scene, take, review.use_whole_take), value)]


class LIMBWISE_OT_set_posture(_PoseCorrectionOperator):
    """Apply the posture controls"""

    bl_idname = "limbwise.set_posture"
    bl_label = "Apply Posture"

    def build_corrections(self, scene: Scene, take: Take, performer: int) -> Sequence[Correction]:
        span = get_range_span(scene, take, get_review_state(scene).use_whole_take)
        amounts = read_posture_amounts(scene)
        return [Correction("posture", "", performer, name, span, (amount,)) for name, amount in amounts.items()]


class LIMBWISE_OT_set_upright(_PoseCorrectionOperator):
    """The performer stands upright on the current frame. Set the posture controls so that the character does too"""

    bl_idname = "limbwise.set_upright"
    bl_label = "Set from Upright Frame"

    def build_corrections(self, scene: Scene, take: Take, performer: int) -> Sequence[Correction]:
        span = get_range_span(scene, take, get_review_state(scene).use_whole_take)
        return [Correction("upright", "", performer, "body", span, (_get_current_time(scene, take),))]


class LIMBWISE_OT_smooth(_PoseCorrectionOperator):
    """Remove jitter from a body part. Planted feet stay where they are"""

    bl_idname = "limbwise.smooth"
    bl_label = "Smooth"

    def build_corrections(self, scene: Scene, take: Take, performer: int) -> Sequence[Correction]:
        review = get_review_state(scene)
        fps = get_scene_fps(scene)
        if review.smooth_radius > (max_frames := math.floor(MAX_SMOOTHING_RADIUS_S * fps + 1e-6)):
            raise SceneError(f"Radius must be at most {max_frames} frames, not {review.smooth_radius}.")
        span = get_range_span(scene, take, review.use_whole_take)
        return [Correction("smooth", "", performer, review.smooth_part, span, (review.smooth_radius / fps,))]


def _sample_world_matrices(scene: Scene, scene_object: Object, frames: Sequence[int]) -> Array:
    """Return the object's world matrices (frames, 4, 4). This changes the current frame."""
    matrices = []
    for frame in frames:
        scene.frame_set(frame)
        matrices.append(np.array(scene_object.matrix_world))
    return np.array(matrices)


def _redraw_viewports(context: Context) -> None:
    for area in context.screen.areas if context.screen else ():
        if area.type == "VIEW_3D":
            area.tag_redraw()


CLASSES = (
    LIMBWISE_OT_drag,
    LIMBWISE_OT_pin,
    LIMBWISE_OT_set_seated,
    LIMBWISE_OT_set_posture,
    LIMBWISE_OT_set_upright,
    LIMBWISE_OT_smooth,
)
