"""Creating and reading the scene's cameras, one for each footage entry."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Object, Scene
from mathutils import Vector

from ...mocap_core.geometry.camera import Camera
from ...mocap_core.geometry.rotations import orthogonalize_matrices
from ...mocap_core.numerics.arrays import Array
from ...mocap_core.numerics.time_series import interpolate_linearly
from ...mocap_core.retarget.editing import resample_motion
from ...mocap_core.settings import Settings
from ...mocap_core.skeleton.motion import Motion
from ...mocap_core.take import Take, View
from ..animation.results import convert_result_to_scene, find_target, get_anchor_motions, get_performer_retargeting
from ..blender.camera_conversion import (
    clear_camera_animation,
    create_camera_object,
    get_stored_image_size,
    is_limbwise_camera,
    keyframe_camera,
    keyframe_zoom,
    read_camera,
    write_camera,
)
from ..blender.errors import SceneError
from ..blender.movie_clips import clear_background, read_footage_size, requires_proxy, set_background
from ..blender.scene import get_meters_per_unit, get_scene_fps
from ..state.clip_mapping import read_clip_mapping
from ..state.footage_identity import format_mismatch_warning, is_other_footage
from ..state.properties import PANEL_SETTING_SPECS, get_scene_state, read_setting_values, resolve_path
from ..state.take_store import ensure_take_entry, find_current_entry

# For each candidate length unit in meters: the largest plausible distance between cameras, in that unit.
# The limits are empirical, and are used to infer the unit of a calibration file.
_MAX_EXTENT_BY_UNIT_M = {1.0: 30, 0.01: 700, 0.001: np.inf}
_FOOTAGE_PROPERTY = "limbwise_footage"  # custom property of a camera object: the path of its footage


def read_scene_calibration(scene: Scene) -> tuple[Camera, ...]:
    """Return the calibration of each footage entry's camera, in meters."""
    bpy.context.view_layer.update()
    cameras = []
    for entry in get_scene_state(scene).footage:
        path = resolve_path(entry.filepath)
        if entry.camera is None or not entry.camera.users_scene:
            raise SceneError(f"{path.name} has no camera. Choose one for it, or turn off Use Scene Cameras.")
        size = _resolve_image_size(scene, entry.camera, path)
        cameras.append(read_camera(entry.camera, _get_view_name(path), size, get_meters_per_unit(scene)))
    return tuple(cameras)


def add_result_cameras(scene: Scene, take: Take) -> list[str]:
    """Create or update a camera for each solved view, aligned with the target. Returns messages for the user."""
    result = convert_result_to_scene(scene, take)
    zero_frame = ensure_take_entry(scene, take).zero_frame
    rotation, translation, scale = _compute_target_similarity(scene, take, result.motions)
    view_indices = [index for index, camera in enumerate(result.cameras) if camera]
    cameras = [camera for camera in result.cameras if camera]
    paths = [Path(take.views[index].source) for index in view_indices]
    cameras_with_footage = [
        (camera.apply_world_transform(rotation, translation, scale), path) for camera, path in zip(cameras, paths)
    ]
    offsets = {Path(view.source): offset for view, offset in zip(take.views, result.offsets)}
    camera_objects, messages = _add_cameras(
        scene, cameras_with_footage, take.settings.footage_fps, zero_frame, offsets, take.views
    )
    motion = result.motions[0]
    fps = get_scene_fps(scene)
    frames = zero_frame + round(motion.start_s * fps) + (motion.time - motion.start_s) * fps
    for camera_object, camera, view_index in zip(camera_objects, cameras, view_indices):
        if trajectory := _compute_camera_trajectory(take, view_index, camera, get_meters_per_unit(scene)):
            rotations, centers = trajectory
            keyframe_camera(camera_object, rotations @ rotation.T, scale * centers @ rotation.T + translation, frames)
        if result.camera_zoom is not None:
            keyframe_zoom(camera_object, result.camera_zoom, frames)
    return messages


def _compute_target_similarity(scene: Scene, take: Take, motions: Sequence[Motion]) -> tuple[Array, Array, float]:
    """Return the rotation, translation and scale that map the first performer onto the target."""
    if (target := find_target(scene)) is None:
        return np.eye(3), np.zeros(3), 1.0
    from ..animation.animate import compute_world_placement  # deferred to keep start-up fast

    settings = get_performer_retargeting(scene, target, 0, len(motions))
    motion = resample_motion(motions[0], get_scene_fps(scene))
    placement = compute_world_placement(scene, target, motion, settings, get_anchor_motions(scene, take)[0])
    return orthogonalize_matrices(placement[:3, :3]), placement[:3, 3], float(np.linalg.norm(placement[:3, 0]))


def _compute_camera_trajectory(
    take: Take, view_index: int, transformed: Camera, unit_m: float
) -> tuple[Array, Array] | None:
    """Return a camera's rotations (frames, 3, 3) and centers (frames, 3), or None if it is static.

    A camera moves if it was tracked or the motion is in place. `transformed` is the view's camera from
    `convert_result_to_scene`, and the trajectory is in the same coordinates.
    """
    result = take.result
    if (
        not result
        or not (solved := result.cameras[view_index])
        or (result.camera_path is None and not take.settings.in_place)
    ):
        return None
    time = result.motions[0].time
    extrinsics = result.camera_path
    if extrinsics is None:
        extrinsics = np.tile(np.column_stack([solved.rotation, solved.translation]), (len(time), 1, 1))
    centers = -(extrinsics[:, None, :, 3] @ extrinsics[..., :3])[:, 0]
    for solve_state in result.bases if take.settings.in_place else ():
        start_s, end_s = solve_state.span
        rows = (time >= start_s - 1e-6) & (time <= end_s + 1e-6) & (solve_state.person == 0)
        centers[rows] += interpolate_linearly(time[rows], solve_state.uncorrected.time, solve_state.root_offset)
    alignment = transformed.rotation.T @ solved.rotation
    return extrinsics[..., :3] @ alignment.T, transformed.center + (centers - solved.center) @ alignment.T / unit_m


def add_calibrated_cameras(scene: Scene, cameras: Sequence[Camera]) -> list[str]:
    """Add the cameras of a calibration file, matched to footage by name or else by order. Returns messages."""
    paths = [resolve_path(entry.filepath) for entry in get_scene_state(scene).footage]
    paths_by_name = {_get_view_name(path): path for path in paths}
    is_matched_by_order = len(paths) == len(cameras) and not all(camera.name in paths_by_name for camera in cameras)
    matched_paths = paths if is_matched_by_order else [paths_by_name.get(camera.name) for camera in cameras]
    extent = np.ptp([camera.center for camera in cameras], axis=0).max()
    unit_m = next(unit_m for unit_m, limit in _MAX_EXTENT_BY_UNIT_M.items() if extent < limit)
    rotation = _compute_z_up_rotation(cameras)
    transformed = [
        camera.apply_world_transform(rotation, np.zeros(3), unit_m / get_meters_per_unit(scene)) for camera in cameras
    ]
    footage_fps = read_setting_values(get_scene_state(scene), Settings, PANEL_SETTING_SPECS)["footage_fps"]
    offsets = {path: entry.offset for path, entry in zip(paths, get_scene_state(scene).footage) if entry.use_offset}
    _, messages = _add_cameras(scene, list(zip(transformed, matched_paths)), footage_fps, scene.frame_start, offsets)
    caveat = "A file's unit and up direction are guessed. Cameras from the last capture match its armature."
    return [*messages, caveat]


def set_render_camera(scene: Scene, camera_object: Object, path: Path | None) -> None:
    """Make `camera_object` the active camera, and set the render resolution to that of the footage at `path`."""
    scene.camera = camera_object
    scene.render.resolution_x, scene.render.resolution_y = _resolve_image_size(scene, camera_object, path)
    scene.render.pixel_aspect_x = scene.render.pixel_aspect_y = 1


def get_view_camera(scene: Scene, view: View) -> Object:
    """Return the camera that `add_result_cameras` created for `view`. Raises SceneError if there is none."""
    if not (camera_objects := _find_footage_cameras(scene, Path(view.source))):
        raise SceneError(f"{view.name} was left out of the solve, so it has no camera.")
    return camera_objects[0]


def _find_footage_cameras(scene: Scene, path: Path | None) -> list[Object]:
    return [
        candidate
        for candidate in scene.objects
        if is_limbwise_camera(candidate) and candidate.get(_FOOTAGE_PROPERTY) == str(path)
    ]


def _add_cameras(
    scene: Scene,
    cameras_with_footage: Sequence[tuple[Camera, Path | None]],
    footage_fps: float | None,
    zero_frame: int,
    offsets: Mapping[Path, float],
    views: Sequence[View] = (),
) -> tuple[list[Object], list[str]]:
    """Create or update a camera object with a background for each pair. Return the objects, and messages."""
    entries = {resolve_path(entry.filepath): entry for entry in get_scene_state(scene).footage}
    camera_objects = []
    messages = []
    views_by_path = {Path(view.source): view for view in views}
    for camera, path in cameras_with_footage:
        entry = entries.get(path) if path else None
        if entry and is_limbwise_camera(entry.camera) and entry.camera.users_scene:
            camera_object = entry.camera
        elif existing_cameras := _find_footage_cameras(scene, path):
            camera_object = existing_cameras[0]
        else:
            camera_object = create_camera_object(camera.name)
            scene.collection.objects.link(camera_object)
        if entry and not (entry.camera and entry.camera.users_scene):
            entry.camera = camera_object
        if path:
            camera_object[_FOOTAGE_PROPERTY] = str(path)
        clear_camera_animation(camera_object)
        camera_objects.append(camera_object)
        write_camera(camera_object, camera, scene)
        clear_background(camera_object)
        view = views_by_path.get(path) if path else None
        if view and is_other_footage(view, Path(view.source)):
            messages.append(format_mismatch_warning(view))
        elif view and path and requires_proxy(path):
            offset_s = offsets.get(path, 0.0)
            view_index = list(views_by_path).index(path)
            if not _set_proxy_background(scene, camera_object, camera, view_index, zero_frame, offset_s):
                messages.append(f"Blender cannot play the image sequence {view.name}. Press Review to create a proxy.")
        elif not path or not set_background(
            scene,
            camera_object,
            camera,
            path,
            footage_fps,
            zero_frame,
            offsets.get(path, 0.0),
            view.rate if view else 0.0,
        ):
            messages.append(f'"{camera_object.name}" has no footage that Blender can show behind it.')
    return camera_objects, messages


def _set_proxy_background(
    scene: Scene, camera_object: Object, camera: Camera, view_index: int, zero_frame: int, offset_s: float
) -> bool:
    """Set the proxy of a view of the scene's take as the camera's background. Return False if there is no proxy."""
    entry = find_current_entry(scene)
    clip = entry.sources[view_index].clip if entry and view_index < len(entry.sources) else None
    if clip is None or (mapping := read_clip_mapping(clip)) is None:
        return False
    proxy_path = resolve_path(clip.filepath)
    return set_background(scene, camera_object, camera, proxy_path, mapping.fps, zero_frame, offset_s + mapping.start_s)


def _compute_z_up_rotation(cameras: Sequence[Camera]) -> Array:
    """Return the rotation (3, 3) that maps the world axis nearest to the cameras' mean up direction onto +Z."""
    up = -np.mean([camera.rotation[1] for camera in cameras], axis=0)
    axis = np.where(np.arange(3) == np.abs(up).argmax(), np.sign(up), 0)
    return np.array(Vector(axis.tolist()).rotation_difference((0, 0, 1)).to_matrix())


def _resolve_image_size(scene: Scene, camera_object: Object, path: Path | None) -> tuple[int, int]:
    return (
        (path and read_footage_size(path))
        or get_stored_image_size(camera_object)
        or (scene.render.resolution_x, scene.render.resolution_y)
    )


def _get_view_name(path: Path) -> str:
    return path.name if path.is_dir() else path.stem
