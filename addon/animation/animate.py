"""Retargeting one motion to one armature and keyframing it."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...mocap_core.geometry.rotations import compute_dot_products, transform_points
from ...mocap_core.numerics.arrays import Array, normalize_vectors
from ...mocap_core.retarget.channels import Channel, create_object_location_channel
from ...mocap_core.retarget.collision_cache import CollisionCache
from ...mocap_core.retarget.controls import create_generic_channels, create_rigify_channels, get_ik_roles, is_rigify
from ...mocap_core.retarget.facing import get_facing_warnings
from ...mocap_core.retarget.reduction import compute_contact_levers, is_at_rest, reduce_channel
from ...mocap_core.retarget.retargeting import RetargetedMotion, resolve_root_motion, retarget_motion
from ...mocap_core.retarget.rig import ARM_ROLES, LEG_ROLES, REQUIRED_ROLES, SIDES, BoneMap, compute_leg_length
from ...mocap_core.retarget.settings import RetargetingSettings
from ...mocap_core.skeleton.fingers import FINGER_BONES
from ...mocap_core.skeleton.humanoid import AVERAGE_SKELETON, BONES
from ...mocap_core.skeleton.motion import Motion
from ..blender.armature import is_limbwise_armature, read_limbwise_rest_pose
from ..blender.keyframes import (
    ChannelKeyframes,
    record_rest_channels,
    reset_rest_channels,
    write_action,
    write_control_actions,
    write_strip,
)
from ..blender.object_animation import set_start_location, suspend_root_motion, sync_object_animation
from ..blender.rig_reader import read_rest_pose
from ..blender.scene import get_scene_fps, sample_bone_matrices
from ..blender.skin_reader import read_skin_sample
from ..state.mappings import get_bone_mapping
from ..state.properties import get_scene_state
from .faces import build_face_keyframes, write_face_actions
from .rig_checks import check_rotation_drivers, check_uniform_scale

_MAX_LIMB_ERROR_DEG = 3.0  # empirical: a larger error between the evaluated and keyframed limb direction is reported


def check_character(scene: Scene, armature: Object, settings: RetargetingSettings) -> None:
    """Retarget a single pose, to raise any error that a captured motion would raise for `armature`."""
    rotations = np.tile(np.eye(3), (1, len(BONES), 1, 1))
    visible = np.ones((1, len(BONES)), bool)
    single_pose = Motion(AVERAGE_SKELETON, 1.0, 0.0, AVERAGE_SKELETON.offsets[:1], rotations, visible)
    _build_channels(
        scene, armature, single_pose, replace(settings, start=0.0, end=None, loop=False, skin_collisions=False), None
    )


def animate_armature(
    scene: Scene,
    armature: Object,
    motion: Motion,
    name: str,
    settings: RetargetingSettings,
    anchor: Motion | None = None,
) -> list[str]:
    """Keyframe `motion`, which is in scene units at the scene's frame rate, as the action `name`. Returns warnings.

    `anchor` is as in `retarget_motion`.
    """
    with suspend_root_motion(armature) as start_location:
        retargeted, channels = _build_channels(scene, armature, motion, settings, anchor)
    first_frame = settings.start_frame or scene.frame_start + round(motion.start_s * get_scene_fps(scene))
    frames = first_frame + np.arange(len(retargeted.transforms), dtype=float)
    keys, rest_channels = _select_keyframes(scene, armature, retargeted, channels, settings)
    face = build_face_keyframes(scene, armature, retargeted.rest_pose, motion, settings, channels)
    keys += face.armature_keys
    playback_warning = _get_playback_warning(armature, bool(channels) or face.has_keyframes, settings)
    armature_keys = [channel_keys for channel_keys in keys if channel_keys.channel.object_name is None]
    write = write_strip if settings.nla_strip else write_action
    action = write(armature, name, frames, armature_keys, loop=settings.loop)
    record_rest_channels(action, rest_channels)
    reset_rest_channels(armature, action)
    write_control_actions(action, frames, keys, loop=settings.loop)
    warnings = write_face_actions(armature, action, frames, face, settings)
    set_start_location(armature, action, start_location)
    sync_object_animation(armature)
    scene.frame_end = max(scene.frame_end, int(frames[-1]))
    if playback_warning:
        return [playback_warning, *warnings]
    warnings += _get_finger_warnings(armature, motion, retargeted, settings)
    if is_limbwise_armature(armature):
        return warnings
    rig = retargeted.rest_pose.rig
    bone_indices = {
        role: rig.bone_indices[name] for role, name in get_bone_mapping(get_scene_state(scene), armature).items()
    }
    return [
        *warnings,
        *get_facing_warnings(rig, bone_indices),
        *_get_constraint_warnings(scene, armature, retargeted, frames, settings),
    ]


def compute_world_placement(
    scene: Scene, armature: Object, motion: Motion, settings: RetargetingSettings, anchor: Motion | None = None
) -> Array:
    """Return the transform (4, 4) from the motion's world to the scene's that `animate_armature` applies.

    Its scale is the ratio of the character's leg length to the performer's.
    """
    # Neither the fingers nor the collisions affect the placement.
    body_motion = replace(motion, fingers=None)
    settings = replace(settings, skin_collisions=False)
    with suspend_root_motion(armature):
        retargeted, in_world, _ = _retarget_to_armature(scene, armature, body_motion, settings, anchor)
        armature_matrix = np.array(armature.matrix_world)
    scale = retargeted.rest_pose.leg_length / compute_leg_length(motion.skeleton)
    placement = retargeted.placement @ np.diag([scale, scale, scale, 1])
    return placement if in_world else armature_matrix @ placement


def _select_keyframes(
    scene: Scene, armature: Object, retargeted: RetargetedMotion, channels: list[Channel], settings: RetargetingSettings
) -> tuple[list[ChannelKeyframes], list[Channel]]:
    """Return the keyframes of `channels`, and the channels that Key Reduction omits because they stay at rest."""
    if not settings.tolerance:
        return [
            ChannelKeyframes(channel, np.arange(len(channel.values)), retargeted.visible[:, channel.joint])
            for channel in channels
        ], []
    has_ik = settings.hips and settings.spine
    has_ik &= is_rigify(retargeted.rest_pose.rig, get_bone_mapping(get_scene_state(scene), armature))
    contact_levers = compute_contact_levers(retargeted, get_ik_roles(settings.limbs) if has_ik else ())
    # In the NLA stack, a lower strip would show through an omitted channel.
    is_layered = settings.nla_strip or bool(armature.animation_data and armature.animation_data.nla_tracks)
    keys = []
    rest_channels = []
    for channel in channels:
        levers = contact_levers[:, channel.joint]
        if not is_layered and is_at_rest(channel, settings.tolerance, levers):
            rest_channels.append(channel)
        else:
            curve = reduce_channel(channel, settings.tolerance, levers, cyclic=settings.loop)
            keys.append(ChannelKeyframes(channel, curve.frame_indices, retargeted.visible[:, channel.joint], curve))
    return keys, rest_channels


def _get_playback_warning(armature: Object, has_keyframes: bool, settings: RetargetingSettings) -> str | None:
    """Return the reason why new keyframes will not move `armature`, or None."""
    animation: Any = armature.animation_data_create()
    if not has_keyframes:
        parts = "the face was" if settings.fingers != "always" else "fingers were"
        return f"Only {parts} to be keyed, and the take or the target has none. Turn on a part under Parts to Key."
    if solo_track := next((track for track in animation.nla_tracks if track.is_solo), None):
        return f'Only the NLA track "{solo_track.name}" plays, since it is soloed. Turn off its star to see the rest.'
    if settings.nla_strip and (action := animation.action):
        return f'The active action "{action.name}" plays over the new strip. Push it down or clear it to see both.'
    return None


def _get_finger_warnings(
    armature: Object, motion: Motion, retargeted: RetargetedMotion, settings: RetargetingSettings
) -> list[str]:
    has_finger_motion = (
        motion.fingers and motion.fingers.seen.any() and any(map(settings.is_role_enabled, FINGER_BONES))
    )
    if not has_finger_motion or retargeted.rest_pose.joint_indices.keys() & FINGER_BONES:
        return []
    if is_limbwise_armature(armature):
        remedy = "Clear Target to get a new armature that has them."
    else:
        remedy = "If it has any, choose them under Bone Mapping."
    return [f'Fingers were captured, but no finger bones were found in "{armature.name}". {remedy}']


def _retarget_to_armature(
    scene: Scene, armature: Object, motion: Motion, settings: RetargetingSettings, anchor: Motion | None
) -> tuple[RetargetedMotion, bool, BoneMap]:
    """Return the retargeted motion, whether it is in world space rather than armature space, and the bone mapping."""
    bpy.context.view_layer.update()  # `matrix_world` is stale if a script has just moved the object
    is_limbwise = is_limbwise_armature(armature)
    bones = get_bone_mapping(get_scene_state(scene), armature)
    # A Limbwise armature is animated in armature space, so that it stays aligned with its cameras.
    in_world = not (is_limbwise and settings.placement == "auto")
    rest_pose = read_rest_pose(armature, bones, in_world=in_world)
    if is_limbwise and not (settings.loop or settings.arm_spacing):
        skeleton = read_limbwise_rest_pose(armature)[0]
        if np.allclose(skeleton.offsets, motion.skeleton.offsets, atol=1e-3 * rest_pose.leg_length):
            # The contacts were already solved for these proportions.
            settings = replace(settings, plant_feet=False, hand_contacts=False)
    start_transforms = {"origin": np.eye(4), "cursor": np.array(scene.cursor.matrix), "filmed": None}
    start_transform = start_transforms.get(settings.placement, rest_pose.world_from_canonical)
    if not in_world:
        start_transform = np.eye(4) if settings.loop else None
    skin = read_skin_sample(armature, rest_pose.rig, rest_pose.leg_length) if settings.skin_collisions else None
    retargeted = retarget_motion(
        rest_pose,
        motion,
        settings,
        start_transform,
        anchor=anchor,
        skin=skin,
        collision_cache=_get_collision_cache(armature.name),
    )
    return retargeted, in_world, bones


@lru_cache(4)
def _get_collision_cache(_armature_name: str) -> CollisionCache:
    return CollisionCache()


def _build_channels(
    scene: Scene, armature: Object, motion: Motion, settings: RetargetingSettings, anchor: Motion | None
) -> tuple[RetargetedMotion, list[Channel]]:
    retargeted, in_world, bones = _retarget_to_armature(scene, armature, motion, settings, anchor)
    rest_pose = retargeted.rest_pose
    check_uniform_scale(armature, rest_pose, in_world=in_world)
    # IK targets would not follow the body if another action animates the hips or spine.
    use_ik = settings.hips and settings.spine
    if is_rigify(rest_pose.rig, bones):
        channels = list(create_rigify_channels(retargeted, settings.limbs if use_ik else "fk", has_trunk=use_ik))
    else:
        channels = list(create_generic_channels(retargeted, use_ik=use_ik))
    if resolve_root_motion(rest_pose, settings).root_motion == "object":
        basis = np.array(armature.matrix_basis)[:3, :3]
        axes = (np.array(armature.matrix_world)[:3, :3] if in_world else np.eye(3)) @ np.linalg.inv(basis)
        channels.append(create_object_location_channel(retargeted, np.array(armature.location), axes))
    channels = [channel for channel in channels if settings.is_role_enabled(rest_pose.joints[channel.joint].role)]
    body_bones = {bones.get(role) for role in REQUIRED_ROLES}
    rotation_paths = {
        armature.pose.bones[channel.bone].path_from_id(channel.name): channel.bone
        for channel in channels
        if channel.bone and channel.bone in body_bones and channel.name.startswith("rotation")
    }
    check_rotation_drivers(armature, rotation_paths)
    return retargeted, channels


def _get_constraint_warnings(
    scene: Scene, armature: Object, retargeted: RetargetedMotion, frames: Array, settings: RetargetingSettings
) -> list[str]:
    """Evaluate the rig on three frames, and warn if constraints or drivers override a limb's keyframes."""
    rest_pose = retargeted.rest_pose
    if not all(settings.is_role_enabled(joint.role) for joint in rest_pose.remove_fingers().joints):
        return []
    limbs = [rest_pose.get_limb_joints(side, roles) for side in SIDES for roles in (ARM_ROLES, LEG_ROLES)]
    bones = [rest_pose.joints[joint].bone for limb in limbs for joint in limb]
    sample_indices = np.unique(np.linspace(0, len(frames) - 1, 3).astype(int))
    actual_matrices = sample_bone_matrices(
        scene, armature, [rest_pose.rig.names[bone] for bone in bones], frames[sample_indices].astype(int).tolist()
    )
    expected_positions = transform_points(
        retargeted.transforms[sample_indices][:, np.ravel(limbs)], rest_pose.rig.heads[bones]
    )
    directions = (
        normalize_vectors(np.diff(points.reshape(-1, 4, 3, 3), axis=2))
        for points in (actual_matrices[..., :3, 3], expected_positions)
    )
    errors_deg = np.degrees(np.arccos(compute_dot_products(*directions).clip(-1, 1))).max(0)
    if errors_deg.max() <= _MAX_LIMB_ERROR_DEG + 6 * settings.tolerance:
        return []
    limb, segment = np.unravel_index(errors_deg.argmax(), errors_deg.shape)
    bone_name = rest_pose.rig.names[bones[3 * limb + segment]]
    return [
        f'"{bone_name}" points {errors_deg.max():.0f} degrees away from the capture. '
        "A constraint or a driver in the rig overrides its keys. If the rig has an IK switch, set it to FK."
    ]
