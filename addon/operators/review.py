"""Reviewing a take against its footage, and correcting it."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, IntProperty, StringProperty
from bpy.types import Context, Scene

from ...mocap_core.take import Correction, Take
from ...mocap_core.take.body_parts import get_keypoint_part
from ...mocap_core.take.corrections import add_corrections, get_view_names, get_view_offset
from ..animation.actions import add_edit_layer
from ..animation.results import find_target
from ..blender.camera_conversion import is_limbwise_camera
from ..blender.errors import SceneError
from ..blender.movie_clips import requires_proxy
from ..blender.viewports import clear_local_cameras, set_local_camera
from ..cameras.footage_preview import hide_footage
from ..cameras.scene_cameras import add_result_cameras, get_view_camera
from ..jobs.solve_requests import start_solve, update_markers
from ..jobs.supervisor import status
from ..jobs.workers import prewarm_worker
from ..review.markers import parse_track_name
from ..review.side_view import request_side_view, request_side_view_closing
from ..state.review import get_range_span, get_review_state, get_selected_performer, sync_posture_controls
from ..state.take_store import ensure_take_entry, find_current_entry, load_take
from .base import LimbwiseOperator
from .clip_editor import open_view, restore_viewports

_CORRECTION_DESCRIPTIONS = {
    "swap": "Swap the left and right keypoints of this body part, from frame From to frame To",
    "toward": "The limb points toward the camera, from frame From to frame To",
    "away": "The limb points away from the camera, from frame From to frame To",
    "planted": "This foot is in stationary ground contact, from frame From to frame To",
    "free": "This foot is not planted, from frame From to frame To",
    "disable": "Ignore the selected markers from frame From to frame To, and infer those joints from the others",
}
# For each keypoint name: the limb that ends at it, and the part that Smooth filters.
_KEYPOINT_LIMBS = {
    "elbow": ("upper_arm", "arm"),
    "wrist": ("forearm", "arm"),
    "knee": ("thigh", "leg"),
    "ankle": ("shin", "leg"),
}


def sync_review_with_take(scene: Scene, is_correction: bool) -> None:
    """Update the markers after the scene's take has been keyframed, and the review cameras unless `is_correction`."""
    update_markers(scene)
    sync_posture_controls(scene, reset=True)
    if get_review_state(scene).reviewing:
        prewarm_worker()  # for the next correction
    if not is_correction and get_review_state(scene).reviewing and any(map(is_limbwise_camera, scene.objects)):
        add_result_cameras(scene, load_take(scene))


def _resolve_view_index(scene: Scene, take: Take, index: int) -> int:
    """Validate `index`. A negative one selects the view in the current Movie Clip Editor, or else the last opened."""
    if index >= len(take.views):
        raise SceneError(f"The take has {len(take.views)} views. Choose an index below that.")
    if index >= 0:
        return index
    entry = find_current_entry(scene)
    clip = getattr(bpy.context.space_data, "clip", None)
    for view_index, source in enumerate(entry.sources if entry else ()):
        if clip and source.clip == clip:
            return view_index
    return min(get_review_state(scene).view, len(take.views) - 1)


class LIMBWISE_OT_review(LimbwiseOperator):
    """Look through the view's camera with the footage as its background, beside a side view with drag handles"""

    bl_idname = "limbwise.review"
    bl_label = "Review"
    bl_options = {"UNDO"}

    index: IntProperty(name="View", description="The index of the view, from 0", min=0, options={"SKIP_SAVE"})

    def execute_in_scene(self, scene: Scene) -> None:
        take = load_take(scene)
        view_index = _resolve_view_index(scene, take, self.index)
        hide_footage(scene)
        status.notes = add_result_cameras(scene, take)
        camera = get_view_camera(scene, take.views[view_index])
        restore_viewports(camera)
        set_local_camera(camera)
        review = get_review_state(scene)
        if review.use_side_view:
            request_side_view(camera)
        prewarm_worker()
        review.reviewing = True
        review.show_timeline = True
        review.view = view_index
        if requires_proxy(Path(take.views[view_index].source)):
            open_view(self.bl_label, scene, view_index, lambda scene: add_result_cameras(scene, load_take(scene)))
        for area in bpy.context.screen.areas if bpy.context.screen else ():
            area.tag_redraw()


class LIMBWISE_OT_end_review(LimbwiseOperator):
    """Return the viewports to the scene's camera, and stop updating the review cameras"""

    bl_idname = "limbwise.end_review"
    bl_label = "End Review"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        restore_viewports(None)
        clear_local_cameras()
        request_side_view_closing()
        get_review_state(scene).reviewing = False


def _select_limb(review: Any, keypoint: str) -> None:
    """Select, in every tool, the part that `keypoint` belongs to."""
    side, _, name = keypoint.partition("_")
    review.part = get_keypoint_part(keypoint)
    if name in _KEYPOINT_LIMBS:
        review.limb, review.smooth_part = (f"{side}_{part}" for part in _KEYPOINT_LIMBS[name])
        review.pin_part = f"{side}_{'hand' if review.smooth_part.endswith('arm') else 'foot'}"
    else:
        review.smooth_part = "hips" if name == "hip" else "spine"


class LIMBWISE_OT_jump(LimbwiseOperator):
    """Jump to these frames, and make them the frame range for corrections"""

    bl_idname = "limbwise.jump"
    bl_label = "Go There"
    bl_options = {"INTERNAL"}

    frame: IntProperty()
    first: IntProperty()
    last: IntProperty()
    performer: IntProperty(default=1, min=1)
    joint: StringProperty(options={"SKIP_SAVE"})
    tool: StringProperty(options={"SKIP_SAVE"})  # an item of `LimbwiseReview.tool`; empty keeps the current one
    words: StringProperty(options={"SKIP_SAVE"})  # the start of the tooltip

    @classmethod
    def description(cls, context: Context, properties: Any) -> str:
        return f"{properties.words}. Click to go there, and make these frames the range for corrections"

    def execute_in_scene(self, scene: Scene) -> None:
        review = get_review_state(scene)
        entry = find_current_entry(scene)
        review.first = self.first
        review.last = self.last
        review.performer = self.performer
        review.use_whole_take = False
        review.tool = self.tool or review.tool
        if self.joint:
            _select_limb(review, self.joint)
        scene.frame_set(self.frame)
        scene.frame_current = self.frame  # unlike `frame_set`, this also moves the Movie Clip Editors
        for tracks in (source.clip.tracking.tracks for source in (entry.sources if entry else ()) if source.clip):
            for track in tracks if self.joint else ():
                track.select = parse_track_name(track.name) == (self.performer - 1, self.joint)
                if track.select:
                    tracks.active = track


class LIMBWISE_OT_set_range(LimbwiseOperator):
    """Use the current frame"""

    bl_idname = "limbwise.set_range"
    bl_label = "Set Range"
    bl_options = {"INTERNAL"}

    end: EnumProperty(items=[("first", "From", ""), ("last", "To", "")])

    def execute_in_scene(self, scene: Scene) -> None:
        review = get_review_state(scene)
        frame = scene.frame_current
        if self.end == "first":
            review.first = frame
            review.last = max(review.last, frame)
        else:
            review.first = min(review.first, frame)
            review.last = frame


class LIMBWISE_OT_show_markers(LimbwiseOperator):
    """Show the joints as markers on the footage. Drag, track or disable those that are wrong, then Re-solve"""

    bl_idname = "limbwise.show_markers"
    bl_label = "Show Markers"

    index: IntProperty(name="View", description="The index of the view, from 0", min=0, options={"SKIP_SAVE"})

    def execute_in_scene(self, scene: Scene) -> None:
        view_index = _resolve_view_index(scene, load_take(scene), self.index)
        get_review_state(scene).view = view_index
        get_review_state(scene).tool = "MARKERS"
        open_view(self.bl_label, scene, view_index)


class LIMBWISE_OT_correct(LimbwiseOperator):
    """Add a correction over a frame range, and re-solve that interval"""

    bl_idname = "limbwise.correct"
    bl_label = "Correct"

    kind: EnumProperty(
        name="Kind", items=[(kind, kind.title(), text) for kind, text in _CORRECTION_DESCRIPTIONS.items()]
    )
    subject: StringProperty(name="Subject", description="A joint, a part, a limb or a foot", options={"SKIP_SAVE"})
    index: IntProperty(name="View", description="The index of the view", default=-1, options={"SKIP_SAVE"})

    @classmethod
    def description(cls, context: Context, properties: Any) -> str:
        return _CORRECTION_DESCRIPTIONS[properties.kind]

    def execute_in_scene(self, scene: Scene) -> None:
        take = load_take(scene)
        view_index = _resolve_view_index(scene, take, self.index)
        start_s, end_s = (time_s - get_view_offset(take, view_index) for time_s in get_range_span(scene, take))
        subjects = [(get_selected_performer(scene, take), self.subject)]
        if self.kind == "disable" and not self.subject:
            clip = ensure_take_entry(scene, take).sources[view_index].clip
            tracks = [track for track in (clip.tracking.tracks if clip else ()) if track.select and not track.hide]
            if not (subjects := list(filter(None, (parse_track_name(track.name) for track in tracks)))):
                raise SceneError("No marker is selected. Press Show Markers, and click the joint to disable.")
        view_name = get_view_names(take)[view_index]
        corrections = [Correction(self.kind, view_name, *subject, (start_s, end_s)) for subject in subjects]
        add_corrections(take, corrections)  # validates them before the worker starts
        start_solve(self.bl_label, scene, add=corrections)


class LIMBWISE_OT_remove_correction(LimbwiseOperator):
    """Remove this correction, and re-solve its interval"""

    bl_idname = "limbwise.remove_correction"
    bl_label = "Remove Correction"

    number: IntProperty(name="Number", description="The correction's number in the list, from 1", default=1, min=1)

    def execute_in_scene(self, scene: Scene) -> None:
        start_solve(self.bl_label, scene, remove=[self.number])


class LIMBWISE_OT_clear_corrections(LimbwiseOperator):
    """Remove all of this take's corrections, and restore the uncorrected motion"""

    bl_idname = "limbwise.clear_corrections"
    bl_label = "Clear Corrections"

    def execute_in_scene(self, scene: Scene) -> None:
        start_solve(self.bl_label, scene, clear=True)


class LIMBWISE_OT_add_edit_layer(LimbwiseOperator):
    """Add an NLA layer above the capture. Its keyframes are combined with the motion, and kept by every re-solve"""

    bl_idname = "limbwise.add_edit_layer"
    bl_label = "Add Edit Layer"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        assignments = entry.keyed if (entry := find_current_entry(scene)) else ()
        performer = min(get_review_state(scene).performer, len(assignments)) - 1
        assignment = assignments[performer] if assignments else None
        armature = assignment.armature if assignment and assignment.action else None
        if not (assignment and armature and armature == find_target(scene, performer)):
            raise SceneError("The target has no action from this take. Press Capture, or Apply Take.")
        add_edit_layer(assignment)
        status.notes = [f'Pose "{armature.name}" and set keys as usual. They go into "{assignment.edits.name}".']


CLASSES = (
    LIMBWISE_OT_review,
    LIMBWISE_OT_end_review,
    LIMBWISE_OT_jump,
    LIMBWISE_OT_set_range,
    LIMBWISE_OT_show_markers,
    LIMBWISE_OT_correct,
    LIMBWISE_OT_remove_correction,
    LIMBWISE_OT_clear_corrections,
    LIMBWISE_OT_add_edit_layer,
)
