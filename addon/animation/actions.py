"""Replacing a take's action without losing the user's keyframes, and the NLA layer for the user's edits."""

from collections.abc import Callable
from typing import Any

import bpy
from bpy.types import Action, Object

from ..blender.action_state import has_recorded_state, has_users, is_unmodified, mark_unmodified
from ..blender.compat import create_nla_strip, set_action
from ..blender.keyframes import reset_rest_channels
from ..state.properties import LimbwiseActionAssignment

_CAPTURE_TRACK = "Limbwise Capture"


def replace_action(
    assignment: LimbwiseActionAssignment,
    armature: Object,
    write: Callable[[], list[str]],
    *,
    is_refresh: bool,
    keep_previous: bool,
) -> list[str]:
    """Call `write`, which creates an action on `armature`, and make that the action of `assignment`.

    The previous action is deleted unless the user has modified it, it has other users, or `keep_previous` is True.
    With `is_refresh`, the user's NLA strips of it get the new action.
    Returns messages for the user.
    """
    animation: Any = armature.animation_data_create()
    if assignment.armature != armature:
        assignment.armature = armature
        assignment.action = None
        assignment.edits = None
    previous_action = assignment.action
    active_action = animation.action
    blend_type = animation.action_blend_type
    existing_actions = set(bpy.data.actions)
    capture_strips = _get_strips(animation, on_capture_track=True)
    has_edit_layer = previous_action and previous_action in [strip.action for strip in capture_strips]
    user_strips = [
        strip
        for strip in _get_strips(animation, on_capture_track=False)
        if is_refresh and previous_action and strip.action == previous_action
    ]
    is_replaceable = not keep_previous and previous_action and is_unmodified(previous_action)
    animation.action_blend_type = "REPLACE"
    try:
        messages = write()
    finally:
        animation.action_blend_type = blend_type
    assignment.action = new_action = next(action for action in bpy.data.actions if action not in existing_actions)
    for strip in user_strips:  # preserves the user's NLA arrangement
        set_action(strip, new_action)
    if has_edit_layer:
        _set_capture_strip(animation, new_action)
    else:
        assignment.edits = None
    if (has_edit_layer or user_strips) and active_action != previous_action:
        set_action(animation, active_action)
    elif animation.action == new_action:
        activate_action(assignment)
    if is_replaceable and not has_users(previous_action):
        name = previous_action.name
        bpy.data.actions.remove(previous_action)
        new_action.name = name
    elif is_refresh and previous_action:
        previous_action.use_fake_user = True
        if not is_replaceable:
            messages = [*messages, _format_kept_message(previous_action, new_action)]
    mark_unmodified(new_action)
    return messages


def _format_kept_message(previous_action: Action, new_action: Action) -> str:
    cause = "You edited" if has_recorded_state(previous_action) else "You may have edited"
    return (
        f'{cause} "{previous_action.name}", so it is kept, and the motion is in "{new_action.name}". For edits '
        "that outlast a re-solve, press Add Edit Layer."
    )


def activate_action(assignment: LimbwiseActionAssignment) -> None:
    """Make the take's action active or, if it has an edit layer, an NLA strip below that layer."""
    animation: Any = assignment.armature.animation_data_create()
    if animation.action and not animation.action.library:
        animation.action.use_fake_user = True  # an action with no users is not saved
    if assignment.edits:
        _set_capture_strip(animation, assignment.action)
    elif track := animation.nla_tracks.get(_CAPTURE_TRACK):
        animation.nla_tracks.remove(track)
    if assignment.action:
        reset_rest_channels(assignment.armature, assignment.action)
    set_action(animation, assignment.edits or assignment.action)
    animation.action_blend_type = "COMBINE" if assignment.edits else "REPLACE"


def add_edit_layer(assignment: LimbwiseActionAssignment) -> None:
    """Create the edit layer's action if there is none, and make it the active action."""
    if not assignment.edits:
        assignment.edits = bpy.data.actions.new(f"{assignment.action.name} edits")
        assignment.edits.use_fake_user = True
    activate_action(assignment)


def _set_capture_strip(animation: Any, action: Action) -> None:
    track = animation.nla_tracks.get(_CAPTURE_TRACK) or animation.nla_tracks.new()
    track.name = _CAPTURE_TRACK
    for strip in list(track.strips):
        track.strips.remove(strip)
    create_nla_strip(track, action, action.frame_range[0])


def _get_strips(animation: Any, *, on_capture_track: bool) -> list[Any]:
    tracks = [track for track in animation.nla_tracks if (track.name == _CAPTURE_TRACK) == on_capture_track]
    return [strip for track in tracks for strip in track.strips]
