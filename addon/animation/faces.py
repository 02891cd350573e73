"""Keyframing a motion's face on a character's shape keys and bones."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import bpy
import numpy as np
from bpy.types import Action, Object, Scene

from ...mocap_core.numerics.arrays import Array, Mask
from ...mocap_core.retarget.channels import Channel
from ...mocap_core.retarget.face_bones import create_face_bone_channels
from ...mocap_core.retarget.face_editing import close_face_loop, scale_face
from ...mocap_core.retarget.face_mapping import FaceMapping
from ...mocap_core.retarget.face_sources import SOURCE_REGIONS, compute_face_sources
from ...mocap_core.retarget.reduction import reduce_channel
from ...mocap_core.retarget.rest_pose import RestPose
from ...mocap_core.retarget.retargeting import select_motion
from ...mocap_core.retarget.settings import RetargetingSettings
from ...mocap_core.skeleton.motion import Motion
from ..blender.armature import is_limbwise_armature
from ..blender.compat import assign_action, get_fcurves, preserve_active_action
from ..blender.face_reader import (
    find_character_meshes,
    find_shape_key_owners,
    get_driven_paths,
    get_shape_keys,
    list_face_properties,
)
from ..blender.keyframes import ChannelKeyframes, write_channel
from ..blender.object_animation import get_edited_shape_key_action, link_face_animation
from ..blender.scene import get_scene_fps
from ..state.mappings import get_face_mapping
from ..state.properties import get_scene_state

_RADIANS_PER_WEIGHT = np.radians(50)  # each degree of Key Reduction allows an error of 0.02 in a shape key's value
_MAX_TOLERANCE_DEG = 4.0  # with a larger error, eyelids and lips no longer look closed
_CONSTANT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class FaceKeyframes:
    """The keyframes of one character's face."""

    armature_keys: list[ChannelKeyframes] = field(default_factory=list)
    shape_keys: dict[Object, list[ChannelKeyframes]] = field(default_factory=dict)  # channels are named by shape key
    warnings: list[str] = field(default_factory=list)

    @property
    def has_keyframes(self) -> bool:
        """Whether any bone, property or shape key is keyed."""
        return bool(self.armature_keys or self.shape_keys)


def build_face_keyframes(
    scene: Scene,
    armature: Object,
    rest_pose: RestPose,
    motion: Motion,
    settings: RetargetingSettings,
    body_channels: list[Channel],
) -> FaceKeyframes:
    """Return the keyframes of the face of `motion`, on the frames that `settings` selects for its body.

    Bones that have one of `body_channels`, and properties that have a driver, are not keyed.
    """
    face = select_motion(motion, settings).face if motion.face and settings.is_face_enabled else None
    if face is None:
        return FaceKeyframes()
    mapping = get_face_mapping(get_scene_state(scene), armature)
    if mapping.is_empty:
        if is_limbwise_armature(armature) or not face.seen.any():
            return FaceKeyframes()
        warning = f'The face was captured, but no face shape keys or bones were found in "{armature.name}".'
        return FaceKeyframes(warnings=[f"{warning} If it has any, choose them under Face Mapping."])

    strengths = {"mouth": settings.mouth_strength, "eyes": settings.eye_strength, "brows": settings.brow_strength}
    regions = [region for region, strength in strengths.items() if strength]
    face = scale_face(close_face_loop(face, get_scene_fps(scene)) if settings.loop else face, strengths)
    sources = compute_face_sources(face.weights)
    warnings = _get_mapping_warnings(armature, mapping)
    active_sources = {name: values for name, values in sources.items() if SOURCE_REGIONS[name] in regions}

    driven_paths = get_driven_paths(armature)
    keyed_bones = {channel.bone for channel in body_channels}
    channels = []
    for channel in create_face_bone_channels(rest_pose, mapping, sources, face.gaze, regions):
        path = armature.pose.bones[channel.bone or ""].path_from_id(channel.name)
        if channel.bone not in keyed_bones and path not in driven_paths:
            channels.append(channel)
            keyed_bones.add(channel.bone)
    channels += _create_weight_channels(armature, list_face_properties(armature), mapping, active_sources)
    shape_keys = {}
    for mesh in find_shape_key_owners(armature):
        key = mesh.data.shape_keys
        driven_paths = get_driven_paths(key)
        names = [block.name for block in get_shape_keys(mesh) if block.path_from_id("value") not in driven_paths]
        if not (mesh_channels := _create_weight_channels(mesh, names, mapping, active_sources)):
            continue
        if mesh.data.library or (mesh.data.override_library and mesh.data.override_library.is_system_override):
            warnings.append(f'The shape keys of "{mesh.name}" are linked from another file. Make its mesh editable.')
        elif key.animation_data and key.animation_data.use_tweak_mode:
            warnings.append(f'The shape keys of "{mesh.name}" are in the NLA Editor\'s tweak mode. Leave that mode.')
        else:
            shape_keys[mesh] = [_select_keyframes(channel, face.seen, settings) for channel in mesh_channels]
    return FaceKeyframes(
        [_select_keyframes(channel, face.seen, settings) for channel in channels], shape_keys, warnings
    )


def write_face_actions(
    armature: Object, action: Action, frames: Array, face: FaceKeyframes, settings: RetargetingSettings
) -> list[str]:
    """Write an action for each mesh's shape keys, and link those to the armature's `action`. Returns messages."""
    messages = list(face.warnings)
    mesh_actions = {}
    for mesh, keys in face.shape_keys.items():
        key: Any = mesh.data.shape_keys
        # The name sorts after that of `action`, which `replace_action` finds as the first new action.
        mesh_actions[mesh] = mesh_action = bpy.data.actions.new(f"{action.name} {mesh.name}")
        with preserve_active_action(key):
            add_curve = assign_action(key, mesh_action)
            for channel_keys in keys:
                path = key.key_blocks[channel_keys.channel.name].path_from_id("value")
                write_channel(add_curve, path, "Face", frames, channel_keys, loop=settings.loop)
        if not settings.nla_strip and (edited_action := get_edited_shape_key_action(mesh)):
            messages.append(f'You edited "{edited_action.name}", so it is kept, and the face is in a new action.')
    properties = [(keys.channel.bone, keys.channel.name) for keys in face.armature_keys]
    link_face_animation(action, mesh_actions, properties)
    # Strips and exports take their range from the armature's action, whose own keyframes may not span the face's.
    if mesh_actions and not any(len(curve.keyframe_points) > 1 for curve in get_fcurves(action)):
        action.use_frame_range = True
        action.frame_start = frames[0]
        action.frame_end = frames[-1]
        for strip in (strip for track in armature.animation_data.nla_tracks for strip in track.strips):
            if strip.action == action:
                strip.action_frame_end = frames[-1]
                strip.action_frame_start = frames[0]
    return messages


def _create_weight_channels(
    owner: Object, names: list[str], mapping: FaceMapping, sources: dict[str, Array]
) -> list[Channel]:
    """Return a channel for each of the shape keys or custom properties `names` that is bound to one of `sources`."""
    terms = defaultdict(list)
    for binding in mapping.bindings:
        if binding.shape_key in names and binding.mesh in ("", owner.name) and binding.source in sources:
            terms[binding.shape_key].append(binding.gain * sources[binding.source])
    return [
        Channel(None, name, np.sum(values, axis=0)[:, None], _RADIANS_PER_WEIGHT, is_custom=True)
        for name, values in terms.items()
    ]


def _select_keyframes(channel: Channel, visible: Mask, settings: RetargetingSettings) -> ChannelKeyframes:
    frame_count = len(channel.values)
    if settings.tolerance:
        tolerance_deg = min(settings.tolerance, _MAX_TOLERANCE_DEG)
        curve = reduce_channel(channel, tolerance_deg, np.zeros(frame_count), cyclic=settings.loop)
        return ChannelKeyframes(channel, curve.frame_indices, visible, curve)
    is_constant = np.ptp(channel.values, axis=0).max() < _CONSTANT_TOLERANCE
    return ChannelKeyframes(channel, np.arange(1 if is_constant else frame_count), visible)


def _get_mapping_warnings(armature: Object, mapping: FaceMapping) -> list[str]:
    """Return a warning about the first entry of `mapping` that names something that does not exist."""
    targets = {(armature.name, name) for name in list_face_properties(armature)}
    targets |= {(mesh.name, key.name) for mesh in find_character_meshes(armature) for key in get_shape_keys(mesh)}
    targets |= {("", name) for _, name in targets}
    missing = [
        *(f'bone "{name}"' for name in mapping.bones.values() if name not in armature.pose.bones),
        *(f'source "{item.source}"' for item in mapping.bindings if item.source not in SOURCE_REGIONS),
        *(f'shape key "{item.shape_key}"' for item in mapping.bindings if (item.mesh, item.shape_key) not in targets),
    ]
    return [f'The face mapping of "{armature.name}" has the unknown {missing[0]}. Press Detect.'] if missing else []
