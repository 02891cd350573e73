"""Writing channels onto an armature as a new action, in bulk."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import bpy
import numpy as np
from bpy.types import Action, FCurve, Object

from ...mocap_core.numerics.arrays import Array, Indices, Mask
from ...mocap_core.retarget.bezier import BezierCurve
from ...mocap_core.retarget.channels import Channel
from ...mocap_core.retarget.reduction import REST_VALUES
from .compat import assign_action, create_nla_strip, preserve_active_action
from .fcurves import write_fcurve
from .object_animation import keep_active_action, link_control_actions

# Custom property on an action: by property name, the bones that have no F-curves for it because they stay at rest.
_REST_CHANNELS = "limbwise_rest_channels"
_MAX_CONSTANT_RANGE = 1e-9


@dataclass(frozen=True)
class ChannelKeyframes:
    """A channel, and the frames on which it is keyframed."""

    channel: Channel
    frame_indices: Indices  # the rows of `channel.values` that get a keyframe
    visible: Mask | None = None  # (frames,) keyframes on occluded frames get the Jitter type
    curve: BezierCurve | None = None  # replaces the rows of `channel.values` and their linear interpolation


def write_action(
    armature: Object, name: str, frames: Array, keys: Iterable[ChannelKeyframes], *, loop: bool = False
) -> Action:
    """Write `keys` to a new active action of `armature`. The previous action is kept in the file.

    `frames` has the scene frame of each channel value. With `loop`, each F-curve gets a Cycles modifier.
    """
    keep_active_action(armature)
    action = bpy.data.actions.new(name)
    action.use_fake_user = True
    add_curve = assign_action(armature, action)
    for channel_keys in keys:
        channel = channel_keys.channel
        owner = armature if channel.bone is None else armature.pose.bones.get(channel.bone)
        if owner is not None and channel.constraint is not None:
            owner = owner.constraints.get(channel.constraint)
        if owner is None or (channel.is_custom and owner.get(channel.name) is None):
            continue  # an IK/FK switch that this version of the rig does not have
        if channel.is_custom:
            path = f'{owner.path_from_id() if channel.bone else ""}["{bpy.utils.escape_identifier(channel.name)}"]'
        else:
            path = owner.path_from_id(channel.name)
        if channel.constraint is not None and armature.animation_data.drivers.find(path):
            path = owner.path_from_id("enabled")  # a driver overrides keyframes on the influence
        write_channel(add_curve, path, channel.bone or "Object Transforms", frames, channel_keys, loop=loop)
    return action


def write_channel(
    add_curve: Callable[[str, int, str], FCurve],
    path: str,
    group: str,
    frames: Array,
    channel_keys: ChannelKeyframes,
    *,
    loop: bool,
) -> None:
    """Write an F-curve for each component of the property at the data path `path`. `add_curve` is `assign_action`'s."""
    channel = channel_keys.channel
    frame_indices = channel_keys.frame_indices
    visible = None
    if channel_keys.visible is not None and len(channel.values) > 1:
        visible = channel_keys.visible[frame_indices]
    bezier = channel_keys.curve
    for index, column in enumerate((bezier.values if bezier else channel.values[frame_indices]).T):
        curve = add_curve(path, index, group)
        if bezier and np.ptp(column) + abs(bezier.slopes[:, index]).max() < _MAX_CONSTANT_RANGE:
            write_fcurve(curve, frames[:1], column[:1], slopes=np.zeros(1))
            continue
        write_fcurve(curve, frames[frame_indices], column, visible, bezier.slopes[:, index] if bezier else None)
        if loop and len(frame_indices) > 1:
            cycles = curve.modifiers.new("CYCLES")
            cycles.mode_before = cycles.mode_after = "REPEAT_OFFSET" if channel.name == "location" else "REPEAT"


def record_rest_channels(action: Action, channels: Iterable[Channel]) -> None:
    """Record on `action` the bone transforms that it omits because they stay at rest."""
    bones: dict[str, list[str | None]] = {}
    for channel in channels:
        bones.setdefault(channel.name, []).append(channel.bone)
    if bones:
        action[_REST_CHANNELS] = bones


def reset_rest_channels(armature: Object, action: Action) -> None:
    """Reset the bone transforms that `action` omits, which would otherwise keep the values of the previous action."""
    for name, bone_names in action.get(_REST_CHANNELS, {}).items():
        for bone in filter(None, map(armature.pose.bones.get, bone_names)):
            setattr(bone, name, REST_VALUES[name])


def write_strip(armature: Object, name: str, frames: Array, keys: Iterable[ChannelKeyframes], *, loop: bool) -> Action:
    """As `write_action`, but add the action on a new NLA track and leave the active action unchanged."""
    with preserve_active_action(armature):
        action = write_action(armature, name, frames, keys, loop=loop)
    track = armature.animation_data.nla_tracks.new()
    track.name = action.name
    create_nla_strip(track, action, float(frames[0]))
    return action


def write_control_actions(action: Action, frames: Array, keys: Iterable[ChannelKeyframes], *, loop: bool) -> None:
    """Write an action for each object that `keys` name, and link those to the armature's `action`."""
    object_keys: dict[str, list[ChannelKeyframes]] = {}
    for channel_keys in keys:
        if object_name := channel_keys.channel.object_name:
            object_keys.setdefault(object_name, []).append(channel_keys)
    control_actions = {}
    for object_name, control_keys in object_keys.items():
        control_object = bpy.data.objects[object_name]
        with preserve_active_action(control_object):
            # The name sorts after that of `action`, which `replace_action` finds as the first new action.
            control_actions[control_object] = write_action(
                control_object, f"{action.name} {object_name}", frames, control_keys, loop=loop
            )
    link_control_actions(action, control_actions)
