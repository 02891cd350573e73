"""The API differences between the supported Blender versions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import bpy
from bpy.types import Camera, FCurve, Key, Object

# Since Blender 4.5, a path property must declare that it supports the `//` prefix.
PATH_OPTIONS = {"PATH_SUPPORTS_BLEND_RELATIVE"} if bpy.app.version >= (4, 5) else set()


def assign_action(owner: Object | Key | Camera, action: Any) -> Callable[[str, int, str], FCurve]:
    """Assign an empty action to `owner`. Return a function that adds an F-curve by data path, index and group name."""
    animation = owner.animation_data_create()
    animation.action = action
    if bpy.app.version < (4, 4):
        return lambda path, index, group: action.fcurves.new(path, index=index, action_group=group)

    animation.action_slot = slot = action.slots.new(owner.id_type, owner.name)
    channelbag = action.layers.new("Layer").strips.new(type="KEYFRAME").channelbag(slot, ensure=True)

    def add_curve(path: str, index: int, group: str) -> FCurve:
        curve = channelbag.fcurves.new(path, index=index)
        curve.group = channelbag.groups.get(group) or channelbag.groups.new(group)
        return curve

    return add_curve


@contextmanager
def preserve_active_action(owner: Object) -> Iterator[None]:
    """Restore the active action and slot of `owner` on exit."""
    animation = owner.animation_data_create()
    action = animation.action
    slot = getattr(animation, "action_slot", None)
    try:
        yield
    finally:
        animation.action = action
        if slot:
            animation.action_slot = slot


def create_nla_strip(track: Any, action: Any, frame: float) -> None:
    """Add a strip of `action` to an NLA track, starting at `frame`."""
    strip = track.strips.new(action.name, int(frame), action)
    if bpy.app.version >= (4, 4):
        strip.action_slot = action.slots[0]


def get_fcurves(action: Any) -> list[FCurve]:
    """Return all F-curves of `action`, in every slot."""
    if bpy.app.version < (4, 4):
        return list(action.fcurves)
    channelbags = (channelbag for layer in action.layers for strip in layer.strips for channelbag in strip.channelbags)
    return [curve for channelbag in channelbags for curve in channelbag.fcurves]


def set_action(owner: Any, action: Any) -> None:
    """Assign `action` and its first slot to `owner`, which is an NLA strip or animation data."""
    owner.action = action
    if action and bpy.app.version >= (4, 4) and action.slots:
        owner.action_slot = action.slots[0]
