"""Applying a take's result to the scene: the choice of armature, and the conversion to scene coordinates."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...mocap_core.formats.take_file import read_take
from ...mocap_core.geometry.camera import Camera
from ...mocap_core.numerics.arrays import Array, compute_norms
from ...mocap_core.retarget.anchors import restore_uncorrected_roots
from ...mocap_core.retarget.cycles import check_loop
from ...mocap_core.retarget.editing import resample_motion
from ...mocap_core.retarget.rig import compute_leg_length
from ...mocap_core.retarget.settings import RetargetingSettings
from ...mocap_core.skeleton.humanoid import Skeleton
from ...mocap_core.skeleton.motion import Motion, compute_forward_kinematics
from ...mocap_core.take import Result, Take
from ..blender.armature import create_armature, has_dependents, is_limbwise_armature, read_limbwise_rest_pose
from ..blender.compat import get_fcurves
from ..blender.errors import SceneError
from ..blender.scene import enter_object_mode, get_meters_per_unit, get_scene_fps
from ..state.properties import LimbwiseTake, get_performer_slot, get_retargeting_settings, get_scene_state
from ..state.take_store import ensure_take_entry, find_current_entry, load_take, store_take
from .actions import replace_action
from .hand_poses import pose_hands

# About the error of the best captures. An armature whose proportions shift no joint by more than this is reused.
_MAX_JOINT_SHIFT_M = 0.02
# Called after a take has been keyframed or selected, with the scene and whether only corrections changed.
keyframe_handlers: list[Callable[[Scene, bool], None]] = []


def find_target(scene: Scene, performer: int = 0) -> Object | None:
    """Return the target armature of the 0-based `performer`, or None. Raises SceneError if it cannot be keyframed."""
    target = get_performer_slot(scene, performer).target
    if target is None or not target.users_scene:  # the pointer property keeps a deleted object in `bpy.data`
        return None
    if target.type != "ARMATURE":
        raise SceneError(f'"{target.name}" is not an armature. Choose one, or clear Target to get a new one.')
    if target.library or (target.override_library and target.override_library.is_system_override):
        raise SceneError(f'"{target.name}" is linked from another file. Make an editable library override of it.')
    if target.animation_data and target.animation_data.use_tweak_mode:
        raise SceneError(f'"{target.name}" is in the NLA Editor\'s tweak mode. Leave that mode first.')
    return target


def check_target(scene: Scene, performer_count: int = 1) -> None:
    """Raise, before a long job starts, any error that applying a take to the targets would raise."""
    from .animate import check_character  # deferred to keep start-up fast

    targets = [find_target(scene, index) for index in range(performer_count)]
    settings = get_retargeting_settings(scene)
    for target in filter(None, targets):
        if targets.count(target) > 1:
            raise SceneError(f'"{target.name}" is the target of two performers. Give each their own.')
        check_character(scene, target, settings)
    if targets[0] is None and settings.root_motion == "root":
        raise SceneError("A new armature has no root bone. Put Root Motion on the hips or the object.")


def apply_take(scene: Scene, take_path: Path) -> list[str]:
    """Import the take file and keyframe its motions. Returns messages for the user."""
    # The take is imported first, so that Re-solve and Apply Take still work if keyframing fails.
    return keyframe_take(scene, import_take(scene, take_path))


def apply_revised_take(scene: Scene, take_path: Path, *, is_correction: bool = False) -> list[str]:
    """As `apply_take`, for a re-solve of the scene's take. With `is_correction`, its actions are replaced."""
    entry = find_current_entry(scene)
    name = entry.sources[0].name if entry else "take"
    get_scene_state(scene).take = str(store_take(take_path, name, temporary=is_correction))
    if entry:
        entry.filepath = get_scene_state(scene).take
    return keyframe_take(scene, load_take(scene), refresh=is_correction)


def import_take(scene: Scene, take_path: Path) -> Take:
    """Copy the take file into the takes directory, add it to the list, and make it the scene's take."""
    take = read_take(take_path)
    get_scene_state(scene).take = str(store_take(take_path, take.views[0].name))
    ensure_take_entry(scene, take)
    return take


def keyframe_take(scene: Scene, take: Take, *, refresh: bool = False) -> list[str]:
    """Keyframe each motion of `take`, which must be the scene's take. Returns messages for the user.

    The take's previous action on the same armature is replaced unless the user has edited it or uses it elsewhere.
    With `refresh`, the user's NLA strips of that action get the new one too.
    """
    # Deferred to keep start-up fast.
    from ...mocap_core.retarget.retargeting import select_motion
    from .animate import animate_armature

    entry = ensure_take_entry(scene, take)
    _preserve_fk_legs(scene, entry)
    settings = get_retargeting_settings(scene)
    motions = pose_hands(entry, get_scene_motions(scene, take))
    anchors = get_anchor_motions(scene, take)
    selected = select_motion(motions[0], settings)  # these two calls raise before any armature is created
    messages = check_loop(selected) if settings.loop else []
    with enter_object_mode():
        if not refresh:
            check_target(scene, len(motions))
        for performer, motion in enumerate(motions):
            assignment = entry.keyed[performer] if performer < len(entry.keyed) else entry.keyed.add()
            is_same_target = bool(
                refresh
                and assignment.action
                and assignment.armature
                and assignment.armature == find_target(scene, performer)
            )
            if is_same_target:
                target = assignment.armature
            else:
                target, target_messages = _choose_armature(scene, motion, performer)
                messages += target_messages
            performer_settings = get_performer_retargeting(scene, target, performer, len(motions))
            if is_same_target:
                performer_settings = replace(performer_settings, nla_strip=False)
            write = partial(
                animate_armature, scene, target, motion, take.views[0].name, performer_settings, anchors[performer]
            )
            messages += replace_action(
                assignment, target, write, is_refresh=is_same_target, keep_previous=performer_settings.nla_strip
            )
    start_frame_offset = round(selected.start_s * get_scene_fps(scene))
    first_frame = settings.start_frame or scene.frame_start + round(motions[0].start_s * get_scene_fps(scene))
    entry.zero_frame = first_frame - start_frame_offset
    for handler in keyframe_handlers:
        handler(scene, refresh)
    return messages


def get_scene_motions(scene: Scene, take: Take) -> list[Motion]:
    """Return each performer's motion in scene units, at the scene's frame rate."""
    return [resample_motion(motion, get_scene_fps(scene)) for motion in convert_result_to_scene(scene, take).motions]


def get_anchor_motions(scene: Scene, take: Take) -> tuple[Motion, ...]:
    """Return each performer's motion in scene units, with the uncorrected hips that determine its placement."""
    uncorrected = replace(take, result=take.result and restore_uncorrected_roots(take.result))
    return convert_result_to_scene(scene, uncorrected).motions


def get_performer_retargeting(
    scene: Scene, target: Object, performer: int, performer_count: int
) -> RetargetingSettings:
    """Return the scene's retargeting settings, adjusted for one of `performer_count` performers."""
    settings = get_retargeting_settings(scene)
    if performer and is_limbwise_armature(target) and settings.root_motion == "root":
        return replace(settings, root_motion="hips")
    if performer_count > 1 and settings.placement == "auto" and (settings.loop or not is_limbwise_armature(target)):
        return replace(settings, placement="filmed")  # preserves the performers' relative positions
    return settings


def convert_result_to_scene(scene: Scene, take: Take) -> Result:
    """Return the take's result in scene units, aligned with the scene's cameras if they are its calibration."""
    if take.result is None:
        raise SceneError("This take has no result yet. Press Re-solve.")
    scene_cameras = take.calibration if get_scene_state(scene).use_scene_cameras else ()
    # Cameras are matched by name, since the solver may have reassigned a view to another calibrated camera.
    cameras_by_name = {camera.name: camera for camera in scene_cameras}
    has_unique_names = len(cameras_by_name) == len(scene_cameras)
    pairs = [
        (solved, cameras_by_name.get(solved.name, specified) if has_unique_names else specified)
        for solved, specified in zip(take.result.cameras, scene_cameras)
        if solved
    ]
    rotation, translation, scale = _estimate_similarity(pairs, get_meters_per_unit(scene))

    def transform_motion(motion: Motion) -> Motion:
        rotations = motion.rotations.copy()
        rotations[:, 0] = rotation @ rotations[:, 0]
        hips = scale * motion.hips @ rotation.T + translation
        return replace(motion, skeleton=Skeleton(scale * motion.skeleton.offsets), hips=hips, rotations=rotations)

    cameras = tuple(
        camera and camera.apply_world_transform(rotation, translation, scale) for camera in take.result.cameras
    )
    return replace(take.result, motions=tuple(map(transform_motion, take.result.motions)), cameras=cameras)


def _preserve_fk_legs(scene: Scene, entry: LimbwiseTake) -> None:
    """Set Rigify Limbs to FK if it was never set and the take has FK legs, the default up to release 0.3.

    Otherwise the user's keyframes on the FK controls, such as an edit layer, would stop having any effect.
    """
    retargeting = get_scene_state(scene).retargeting
    if retargeting.is_property_set("limbs"):
        return
    for assignment in entry.keyed:
        curves = get_fcurves(assignment.action) if assignment.action else []
        # Without the hips or the spine, every release keys FK.
        has_trunk = all(any(f'["{name}"]' in curve.data_path for curve in curves) for name in ("torso", "chest"))
        switches = [curve for curve in curves if re.search(r'thigh.*\["IK_FK"\]$', curve.data_path)]
        if has_trunk and switches and all(curve.evaluate(0) == 1 for curve in switches):
            retargeting.limbs = "fk"


def _estimate_similarity(pairs: Sequence[tuple[Camera, Camera]], unit_m: float) -> tuple[Array, Array, float]:
    """Return the rotation, translation and scale that map each pair's first camera to its second, in scene units."""
    if not pairs:
        return np.eye(3), np.zeros(3), 1 / unit_m
    rotation = pairs[0][1].rotation.T @ pairs[0][0].rotation
    source_centers, target_centers = (np.array([camera.center for camera in cameras]) for cameras in zip(*pairs))
    extents = [np.linalg.norm(centers - centers.mean(0)) for centers in (source_centers, target_centers)]
    scale = float(extents[1] / extents[0]) if min(extents) > 0 else 1.0
    return rotation, (target_centers.mean(0) - scale * rotation @ source_centers.mean(0)) / unit_m, scale / unit_m


def _compute_max_joint_shift(motion: Motion, skeleton: Skeleton) -> float:
    """Return the largest joint displacement if `motion` plays on `skeleton`, with root motion scaled by leg length."""
    relative_leg_difference = compute_leg_length(skeleton) / compute_leg_length(motion.skeleton) - 1
    shifts = compute_forward_kinematics(
        skeleton.offsets - motion.skeleton.offsets, relative_leg_difference * motion.hips, motion.rotations
    )[1]
    return float(compute_norms(shifts).max())


def _choose_armature(scene: Scene, motion: Motion, performer: int) -> tuple[Object, list[str]]:
    """Return the armature for `performer`, created if necessary, and messages for the user.

    A target that the user chose, or that has dependent objects, is always used. An automatic target is reused only if
    its proportions match the performer's.
    """
    slot = get_performer_slot(scene, performer)
    target = find_target(scene, performer)
    messages = []
    if target and not is_limbwise_armature(target):
        return target, []
    if target:
        shift_m = _compute_max_joint_shift(motion, read_limbwise_rest_pose(target)[0]) * get_meters_per_unit(scene)
        if shift_m <= _MAX_JOINT_SHIFT_M:
            return target, []
        if not slot.target_is_automatic or has_dependents(target):
            return target, [
                f'"{target.name}" is not built like the performer, so its joints are up to {100 * shift_m:.0f} cm '
                "from theirs. For an exact armature, clear Target and press Re-solve."
            ]
        messages = [f'The performer is not built like "{target.name}", so the motion is on a new armature.']
    slot.target = target = create_armature(scene, motion.skeleton)
    slot.target_is_automatic = True
    bpy.context.view_layer.update()
    return target, messages
