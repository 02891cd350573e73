"""State that belongs to an armature's action: its start location, and its IK objects' and face's actions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import bpy
from bpy.types import Action, Key, Object

from .action_state import is_unmodified, mark_unmodified
from .compat import create_nla_strip, get_fcurves, set_action
from .face_reader import find_shape_key_owners, get_shape_keys

# Custom properties. On an action, and on the armature that plays it: the object's location without root motion.
_START_LOCATION = "limbwise_start_location"
_CONTROL_ACTIONS = "limbwise_control_actions"  # on an armature's action: a list of {"object": ..., "action": ...}
_SHAPE_KEY_ACTIONS = "limbwise_shape_key_actions"  # the same, for the shape keys of mesh objects
# On an action, and on the armature that plays it: a list of {"bone": ..., "name": ...} that the face animates.
_FACE_PROPERTIES = "limbwise_face_properties"
_IS_CONTROL_ACTION = "limbwise_is_control_action"  # on the actions in both lists
_CONTROL_TRACK = "Limbwise IK"
_FACE_TRACK = "Limbwise Face"
_UNBOUNDED_END_FRAME = 300_000  # over an hour at 60 fps
_STRIP_SETTINGS = (
    *("action_frame_start", "action_frame_end", "scale", "repeat", "frame_start_ui"),
    *("extrapolation", "blend_type", "blend_in", "blend_out", "use_reverse", "mute"),
)


@contextmanager
def suspend_root_motion(armature: Object) -> Iterator[tuple[float, ...]]:
    """Temporarily remove the root motion that the add-on keyed on the object, and yield the resulting location."""
    bpy.context.view_layer.update()
    current_location = armature.location.to_tuple()
    start_location = _find_start_location(armature) or current_location
    armature.location = start_location
    try:
        yield start_location
    finally:
        armature.location = current_location


def set_start_location(armature: Object, action: Action, location: tuple[float, ...]) -> None:
    """Move `armature` to `location`, and record that on its new `action` if that has root motion on the object."""
    if any(curve.data_path == "location" for curve in get_fcurves(action)):
        action[_START_LOCATION] = location
    armature.location = location
    if armature.get(_START_LOCATION):
        del armature[_START_LOCATION]


def link_control_actions(action: Action, control_actions: dict[Object, Action]) -> None:
    """Record the actions that IK targets and poles must play along with the armature's `action`."""
    _link_actions(action, _CONTROL_ACTIONS, control_actions)


def link_face_animation(
    action: Action, mesh_actions: dict[Object, Action], properties: Sequence[tuple[str | None, str]]
) -> None:
    """Record the actions that the meshes' shape keys must play along with the armature's `action`.

    `properties` has the bone and property name of each face channel in `action`. The bone of a custom property is None.
    """
    _link_actions(action, _SHAPE_KEY_ACTIONS, mesh_actions)
    if properties:
        action[_FACE_PROPERTIES] = [{"bone": bone or "", "name": name} for bone, name in properties]


def get_edited_shape_key_action(mesh: Object) -> Action | None:
    """Return the active action of the mesh's shape keys if the add-on wrote it and the user has modified it."""
    animation = mesh.data.shape_keys.animation_data
    action = animation and animation.action
    return action if action and action.get(_IS_CONTROL_ACTION) and not is_unmodified(action) else None


def sync_object_animation(armature: Object) -> None:
    """Make the armature's location, its IK objects and its face agree with its active action and NLA strips."""
    if start_location := _find_start_location(armature):
        armature[_START_LOCATION] = start_location
    elif armature.get(_START_LOCATION):
        armature.location = tuple(armature.pop(_START_LOCATION))
    played_actions = _get_played_actions(armature)
    for control_object in {item for action in played_actions for item in _get_linked_actions(action, _CONTROL_ACTIONS)}:
        _sync_control_object(armature.animation_data, control_object)
    if armature.animation_data:
        for mesh in find_shape_key_owners(armature):
            _sync_shape_keys(armature.animation_data, mesh)
    _reset_face_properties(armature, played_actions)
    for action in [action for action in bpy.data.actions if action.get(_IS_CONTROL_ACTION) and not action.library]:
        if not is_unmodified(action):
            action.use_fake_user = True
        elif not action.users:
            bpy.data.actions.remove(action)


def keep_active_action(owner: Object | Key) -> None:
    """Give the active action a fake user before it is unassigned, unless it is an unmodified control action."""
    action = owner.animation_data and owner.animation_data.action
    if action and not action.library and not (action.get(_IS_CONTROL_ACTION) and is_unmodified(action)):
        action.use_fake_user = True


def _sync_control_object(armature_animation: Any, control_object: Object) -> None:
    animation: Any = control_object.animation_data_create()
    if animation.use_tweak_mode:
        return
    active_action = _get_linked_actions(armature_animation.action, _CONTROL_ACTIONS).get(control_object)
    is_control_action = animation.action and _IS_CONTROL_ACTION in animation.action
    if active_action or is_control_action or not armature_animation.action:
        keep_active_action(control_object)
        set_action(animation, active_action)
    _sync_strips(armature_animation, animation, control_object, _CONTROL_ACTIONS, _CONTROL_TRACK)


def _sync_shape_keys(armature_animation: Any, mesh: Object) -> None:
    key: Any = mesh.data.shape_keys
    if mesh.data.library or (key.animation_data and key.animation_data.use_tweak_mode):
        return
    previous_paths = _get_linked_paths(key)
    played_actions = _get_played_actions(armature_animation.id_data)
    if not (
        previous_paths or any(mesh in _get_linked_actions(action, _SHAPE_KEY_ACTIONS) for action in played_actions)
    ):
        return
    animation: Any = key.animation_data_create()
    active_action = _get_linked_actions(armature_animation.action, _SHAPE_KEY_ACTIONS).get(mesh)
    is_user_action = animation.action and _IS_CONTROL_ACTION not in animation.action
    if active_action and is_user_action:
        _push_down_action(animation)  # it keeps animating the shape keys that the face does not
    if active_action or not is_user_action:
        keep_active_action(key)
        set_action(animation, active_action)
    _sync_strips(armature_animation, animation, mesh, _SHAPE_KEY_ACTIONS, _FACE_TRACK)
    released_paths = previous_paths - _get_linked_paths(key)
    for shape_key in get_shape_keys(mesh):
        if shape_key.path_from_id("value") in released_paths:
            shape_key.value = 0


def _get_linked_paths(key: Key) -> set[str]:
    """Return the data paths of `key` that the add-on's actions animate."""
    actions = [action for action in _get_played_actions(key) if action.get(_IS_CONTROL_ACTION)]
    return {curve.data_path for action in actions for curve in get_fcurves(action)}


def _push_down_action(animation: Any) -> None:
    """Add a strip that plays the active action as it plays now, unless a strip has that action already."""
    action = animation.action
    if any(strip.action == action for track in animation.nla_tracks for strip in track.strips):
        return
    track = animation.nla_tracks.new()
    track.name = action.name
    strip = track.strips.new(action.name, int(action.frame_range[0]), action)
    strip.frame_start_ui = action.frame_range[0]
    if any(curve.modifiers for curve in get_fcurves(action)):  # a strip stops a Cycles modifier at its end
        strip.use_sync_length = False
        strip.action_frame_end = max(strip.action_frame_end, _UNBOUNDED_END_FRAME)
    strip.blend_type = animation.action_blend_type
    animation.action_blend_type = "REPLACE"
    if slot := getattr(animation, "action_slot", None):
        strip.action_slot = slot


def _reset_face_properties(armature: Object, played_actions: Sequence[Action]) -> None:
    """Reset the face bones and properties that are no longer animated, which would keep their last expression."""

    def read_properties(owner: Any) -> set[tuple[str, str]]:
        return {(entry["bone"], entry["name"]) for entry in owner.get(_FACE_PROPERTIES, ())}

    properties = {item for action in played_actions for item in read_properties(action)}
    for bone_name, name in read_properties(armature) - properties:
        if bone := armature.pose.bones.get(bone_name):
            setattr(bone, name, tuple(bone.bl_rna.properties[name].default_array))
        elif not bone_name and armature.get(name) is not None:
            armature[name] = 0.0
    if properties:
        armature[_FACE_PROPERTIES] = [{"bone": bone_name, "name": name} for bone_name, name in sorted(properties)]
    elif armature.get(_FACE_PROPERTIES) is not None:
        del armature[_FACE_PROPERTIES]


def _sync_strips(armature_animation: Any, animation: Any, owner: Object, link_property: str, track_name: str) -> None:
    """Give `animation` a strip of the linked action of `owner` for each of the armature's strips."""
    for track in [track for track in animation.nla_tracks if track.name.startswith(track_name)]:
        if all(strip.action and _IS_CONTROL_ACTION in strip.action for strip in track.strips):
            animation.nla_tracks.remove(track)
    for source_track in armature_animation.nla_tracks:
        for source_strip in source_track.strips:
            if action := _get_linked_actions(source_strip.action, link_property).get(owner):
                track = animation.nla_tracks.new()
                track.name = track_name
                track.mute = source_track.mute
                create_nla_strip(track, action, source_strip.frame_start)
                for name in _STRIP_SETTINGS:
                    setattr(track.strips[0], name, getattr(source_strip, name))
                if source_strip != source_track.strips[0] and source_strip.extrapolation == "HOLD":
                    track.strips[0].extrapolation = "HOLD_FORWARD"


def _link_actions(action: Action, link_property: str, linked_actions: dict[Object, Action]) -> None:
    for linked_action in linked_actions.values():
        linked_action.use_fake_user = False  # `action` is its user
        linked_action[_IS_CONTROL_ACTION] = True
        mark_unmodified(linked_action)
    if linked_actions:
        action[link_property] = [{"object": key, "action": value} for key, value in linked_actions.items()]


def _get_linked_actions(action: Any, link_property: str) -> dict[Object, Action]:
    entries = action.get(link_property, ()) if action else ()
    return {entry["object"]: entry["action"] for entry in entries if entry.get("object") and entry.get("action")}


def _get_played_actions(owner: Object | Key) -> list[Action]:
    """Return the active action and those of the unmuted NLA strips, top layer first."""
    animation: Any = owner.animation_data
    if not animation:
        return []
    strips = [strip for track in animation.nla_tracks if not track.mute for strip in track.strips if not strip.mute]
    return [action for action in (animation.action, *(strip.action for strip in reversed(strips))) if action]


def _find_start_location(armature: Object) -> tuple[float, ...] | None:
    """Return None unless an action of the add-on's animates the location of `armature`."""
    for action in _get_played_actions(armature):
        curves = [curve for curve in get_fcurves(action) if curve.data_path == "location" and curve.keyframe_points]
        if curves and action.get(_START_LOCATION):
            return tuple(action[_START_LOCATION])
        if len(curves) == 3 and any(key.startswith("limbwise") for key in list(action.keys())):  # release 0.2.1
            return tuple(curve.keyframe_points[0].co.y for curve in sorted(curves, key=lambda curve: curve.array_index))
    return None
